//! `env` on Linux: a reactor on io_uring, and threads for what it cannot do.

mod allocator;
mod buffer;
mod bulk;
mod copy;
mod dial;
mod directories;
mod disk;
mod file;
mod pages;
mod pool;
mod reactor;
mod readiness;
mod resident;
mod resolver;
mod socket;
mod wire;
mod zero_copy;

use std::cell::{Cell, RefCell};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};

pub use self::allocator::{keep_freed_memory, keep_small_state_out_of_huge_pages};
use self::directories::Directories;
pub use self::disk::{file_system_of, space_of};
use self::pool::{Pool, Purpose};
pub use self::reactor::probe as probe_io_uring;
use self::reactor::{Kernel, Reactor};
pub use self::resident::{memory_use, watch_memory};
use self::resolver::Resolver;
pub use self::socket::Tcp;
pub use self::zero_copy::enable as enable_zero_copy;
use crate::env::{Clock, Disk, Env, MemoryUse, Priority};
use crate::metrics::{Sheet, Timings, families};
use crate::security::Security;

/// Few calls are queued, so that work whose caller gives up meanwhile is never done.
const COMPUTING: Purpose = Purpose { name: "compute", max_threads: 2, max_calls: 4, niceness: 0 };
/// Beside a busy shard this still gets a tenth of the core. With the idle policy it could wait for many seconds.
const LOW_PRIORITY: Purpose = Purpose { name: "responses", max_threads: 1, max_calls: 2, niceness: 10 };
const TICK: Duration = Duration::from_millis(100);

const CLOCKS_AGREE_WITHIN: Duration = Duration::from_micros(20);

/// All shards share it, so that one can compare its times with another's.
static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);

#[derive(Clone)]
pub struct Runtime(Rc<Inner>);

struct Inner {
    reactor: &'static Reactor,
    stalls: Timings,
    last_reading: Cell<Duration>,
    last_wall_reading: Cell<(Duration, Duration)>,
    random: RefCell<fastrand::Rng>,
    computing: Pool,
    low_priority: Pool,
    directories: Directories,
    resolver: Rc<Resolver>,
    security: Arc<Security>,
    /// When a failure to authenticate with another node was last logged.
    complained: Cell<Option<Duration>>,
}

/// Turns the calling thread into a reactor pinned to `cpu`. It returns only if that fails.
pub fn run_forever(
    cpu: usize,
    busy_poll: Duration,
    security: Arc<Security>,
    data_dirs: &[PathBuf],
    main: impl AsyncFnOnce(Runtime) + 'static,
) -> io::Error {
    prefer_local_memory();
    match pool::prepare().and_then(|()| Reactor::start(Some(cpu), busy_poll, Kernel::Recent)) {
        Err(error) => error,
        Ok(reactor) => reactor.block_on(async {
            let runtime = Runtime::new(reactor, security, data_dirs);
            runtime.spawn(Priority::Control, runtime.clone().tick_forever());
            runtime.clone().spawn(Priority::Control, async move { main(runtime).await });
            std::future::pending().await
        }),
    }
}

#[cfg(any(test, fuzzing))]
pub fn with_sockets<T>(work: impl Future<Output = T>) -> T {
    let start = || Reactor::start(None, Duration::ZERO, Kernel::Recent).expect("io_uring is allowed");
    reactor::try_current().unwrap_or_else(start).block_on(work)
}

/// Undoes any policy that the process inherited, such as interleaving: a shard's pages come from its own node.
fn prefer_local_memory() {
    const MPOL_LOCAL: libc::c_int = 4;
    // SAFETY: this mode takes no node mask, so the call reads no memory. It fails harmlessly without NUMA.
    unsafe { libc::syscall(libc::SYS_set_mempolicy, MPOL_LOCAL, std::ptr::null::<libc::c_ulong>(), 0) };
}

impl Runtime {
    async fn tick_forever(self) {
        loop {
            self.0.stalls.record(self.0.reactor.sleep(TICK).await.elapsed());
            self.read_wall_clock();
            zero_copy::settle_all(Instant::now());
            buffer::collect_returned();
            let is_short = memory_use().0 > MemoryUse::Normal;
            pages::trim(is_short);
            if is_short {
                // Only this thread can take back what others have freed of its memory.
                allocator::purge(false);
            }
        }
    }

    /// A pause between the two clocks' readings would put every later time out by as much, so such a pair is left out.
    fn read_wall_clock(&self) {
        let (before, wall, after) = (self.now(), since_epoch(), self.now());
        if after - before < CLOCKS_AGREE_WITHIN {
            self.0.last_wall_reading.set((after, wall));
        }
    }

    pub fn report(&self, shard: &str, sheet: &mut Sheet) {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the call only writes the struct that it is given.
        unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
        sheet.add(&families::SHARD_CPU, [shard], Duration::new(time.tv_sec as u64, time.tv_nsec as u32));
        sheet.add(&families::SHARD_BUFFERS, [shard], self.buffered_bytes());
        zero_copy::report(sheet);
        sheet.time(&families::SHARD_STALLS, [shard], &self.0.stalls);
    }

    fn new(reactor: &'static Reactor, security: Arc<Security>, data_dirs: &[PathBuf]) -> Self {
        Self(Rc::new(Inner {
            reactor,
            stalls: Timings::default(),
            last_reading: Cell::default(),
            last_wall_reading: Cell::new((STARTED.elapsed(), since_epoch())),
            random: RefCell::new(fastrand::Rng::with_seed(uuid::Uuid::new_v4().as_u64_pair().1)),
            computing: Pool::new(COMPUTING),
            low_priority: Pool::new(LOW_PRIORITY),
            directories: Directories::new(data_dirs),
            resolver: Resolver::new(),
            security,
            complained: Cell::new(None),
        }))
    }
}

impl Clock for Runtime {
    fn now(&self) -> Duration {
        let now = STARTED.elapsed();
        self.0.last_reading.set(now);
        now
    }

    fn wall_ms(&self) -> i64 {
        wall_ms()
    }

    fn recent(&self) -> Duration {
        self.0.last_reading.get()
    }

    fn recent_wall_ms(&self) -> i64 {
        let (read_at, wall) = self.0.last_wall_reading.get();
        (wall + self.recent().saturating_sub(read_at)).as_millis() as i64
    }

    async fn sleep(&self, time: Duration) {
        self.0.reactor.sleep(time).await;
    }
}

fn wall_ms() -> i64 {
    since_epoch().as_millis() as i64
}

fn since_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Env for Runtime {
    type Bulk = bulk::Bulk;

    fn spawn(&self, priority: Priority, task: impl Future<Output = ()> + 'static) {
        self.0.reactor.spawn(priority, Box::pin(task));
    }

    fn change_priority(&self, priority: Priority) {
        self.0.reactor.change_priority(priority);
    }

    /// The task stays runnable, so its priority goes on being charged for it.
    async fn yield_now(&self) {
        futures_lite::future::yield_now().await;
    }

    async fn offload<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.0.computing.run(work).await
    }

    async fn offload_niced<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.0.low_priority.run(work).await
    }

    async fn in_bulk<J: Send + 'static, T: Send + 'static>(
        &self,
        root: &Path,
        threads: usize,
        jobs: Vec<J>,
        work: impl AsyncFn(&Self::Bulk, J) -> T + Send + Sync + 'static,
    ) -> io::Result<Vec<T>> {
        self.on_thread(root, move |root| bulk::run(&root, threads, jobs, work)).await
    }

    fn memory_use(&self) -> (MemoryUse, Duration) {
        memory_use()
    }

    fn random(&self) -> u64 {
        self.0.random.borrow_mut().u64(..)
    }

    fn secret(&self) -> [u64; 2] {
        uuid::Uuid::new_v4().as_u64_pair().into()
    }
}
