//! `env` on glommio. Each way around one of that library's faults lives in this folder, with its reason.

mod allocator;
mod bulk;
mod dial;
mod directories;
mod disk;
mod frames;
mod gentle;
mod link;
mod loans;
mod pages;
mod pool;
mod readiness;
mod resident;
mod resolver;
mod socket;
mod splice;
#[cfg(any(test, fuzzing))]
mod testing;
mod wire;

use std::cell::{Cell, RefCell};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};

use futures_lite::future::poll_once;
use glommio::sync::Semaphore;
use glommio::timer::Timer;
use glommio::{Latency, LocalExecutorBuilder, Placement, PoolPlacement, Shares, TaskQueueHandle};

pub use self::allocator::{keep_freed_memory, keep_small_state_out_of_huge_pages};
use self::directories::Directories;
pub use self::disk::space_of;
pub use self::frames::{Frames, ReadError};
use self::gentle::GentleThread;
pub use self::link::{LinkCloser, PeerLink};
pub use self::pages::reserve as reserve_lendable_memory;
pub use self::resident::{memory_use, watch_memory};
use self::resolver::Resolver;
pub use self::socket::{LooseSocket, Socket};
#[cfg(any(test, fuzzing))]
pub use self::testing::with_sockets;
use crate::env::{Clock, Disk, Env, MemoryUse, Rank};
use crate::metrics::{Sheet, Timings, families};
use crate::security::Security;

/// glommio pins this three times for each executor. We do not use its registered buffers, so it gets the least that
/// it accepts, and many shards fit the usual 8 MiB memlock limit.
const IO_MEMORY: usize = 64 << 10;
const BLOCKING_THREADS: usize = 3;
/// Computation leaves one of those free to start the threads of the pools, so that no file or name waits for it.
const MAX_COMPUTING: u64 = 2;
/// glommio can park while tasks are runnable, until its next event. This bounds such a stall.
const TICK: Duration = Duration::from_millis(100);

const LATE_TIMER: Duration = Duration::from_millis(10);
const CLOCKS_AGREE_WITHIN: Duration = Duration::from_micros(20);

/// All shards share it, so that one can compare its times with another's.
static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);

#[derive(Clone)]
pub struct Runtime(Rc<Inner>);

struct Inner {
    stalls: Timings,
    last_reading: Cell<Duration>,
    last_wall_reading: Cell<(Duration, Duration)>,
    control: TaskQueueHandle,
    data: TaskQueueHandle,
    background: TaskQueueHandle,
    random: RefCell<fastrand::Rng>,
    computing: Semaphore,
    directories: Directories,
    resolver: Rc<Resolver>,
    gentle: Arc<GentleThread>,
    security: Arc<Security>,
    /// When a failure to authenticate with another node was last logged.
    complained: Cell<Option<Duration>>,
}

/// Turns the calling thread into an executor pinned to `cpu`. It returns only if that fails.
///
/// An executor is never dropped, since other threads may hold its buffers and wakers until the process ends.
pub fn run_forever(
    cpu: usize,
    busy_poll: Duration,
    security: Arc<Security>,
    data_dirs: &[PathBuf],
    main: impl AsyncFnOnce(Runtime),
) -> io::Error {
    prefer_local_memory();
    let builder = LocalExecutorBuilder::new(Placement::Fixed(cpu))
        .io_memory(IO_MEMORY)
        .spin_before_park(busy_poll)
        .blocking_thread_pool_placement(PoolPlacement::Unbound(BLOCKING_THREADS));
    match builder.make().map_err(io::Error::from).and_then(|executor| Ok((executor, readiness::open()?))) {
        Err(error) => error,
        Ok((executor, watch_sockets)) => executor.run(async {
            let runtime = Runtime::new(security, data_dirs);
            runtime.spawn(Rank::Control, watch_sockets);
            runtime.spawn(Rank::Control, runtime.clone().tick_forever());
            main(runtime).await;
            std::future::pending().await
        }),
    }
}

/// Undoes any policy that the process inherited, such as interleaving: a shard's pages come from its own node.
fn prefer_local_memory() {
    const MPOL_LOCAL: libc::c_int = 4;
    // SAFETY: this mode takes no node mask, so the call reads no memory. It fails harmlessly without NUMA.
    unsafe { libc::syscall(libc::SYS_set_mempolicy, MPOL_LOCAL, std::ptr::null::<libc::c_ulong>(), 0) };
}

/// Asks the kernel for a ring as glommio will, because glommio's own failure does not say why.
pub fn probe_io_uring() -> io::Result<()> {
    directories::new_ring().map(drop)
}

impl Runtime {
    async fn tick_forever(self) {
        loop {
            let due = self.now() + TICK;
            Timer::new(TICK).await;
            self.0.stalls.record(self.now().saturating_sub(due));
            self.read_wall_clock();
            loans::collect_returned();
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
        sheet.add(&families::ZERO_COPY_BYTES, [], splice::spliced_bytes());
        sheet.time(&families::SHARD_STALLS, [shard], &self.0.stalls);
    }

    fn new(security: Arc<Security>, data_dirs: &[PathBuf]) -> Self {
        // No queue asks for low latency: that arms short preemption timers, with which glommio stalls. Our tasks
        // yield by themselves.
        let queue =
            |shares, name| glommio::executor().create_task_queue(Shares::Static(shares), Latency::NotImportant, name);
        let control = queue(1000, "control");
        Self(Rc::new(Inner {
            stalls: Timings::default(),
            last_reading: Cell::default(),
            last_wall_reading: Cell::new((STARTED.elapsed(), since_epoch())),
            control,
            data: queue(500, "data"),
            background: queue(100, "background"),
            random: RefCell::new(fastrand::Rng::with_seed(uuid::Uuid::new_v4().as_u64_pair().1)),
            computing: Semaphore::new(MAX_COMPUTING),
            directories: Directories::new(data_dirs, control),
            resolver: Resolver::new(control),
            gentle: Arc::default(),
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
        // After a stall, what arrived meanwhile must be seen before a timeout decides that nothing did.
        if Timer::new(time).await.elapsed() > LATE_TIMER {
            self.yield_now().await;
        }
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

    fn spawn(&self, rank: Rank, task: impl Future<Output = ()> + 'static) {
        let queue = match rank {
            Rank::Control => self.0.control,
            Rank::Data => self.0.data,
            Rank::Background => self.0.background,
        };
        glommio::spawn_local_into(task, queue).expect("the queues live as long as the executor").detach();
    }

    /// glommio's own yield leaves the task runnable, and the reactor does not get a turn while any task is. A timer
    /// that is still pending when first polled can only be fired by the reactor.
    async fn yield_now(&self) {
        let mut delay = Duration::from_nanos(500);
        loop {
            let mut timer = Timer::new(delay);
            if poll_once(&mut timer).await.is_none() {
                timer.await;
                return;
            }
            delay *= 2;
        }
    }

    async fn offload<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let _place = self.0.computing.acquire_permit(1).await.expect("the semaphore is never closed");
        glommio::executor().spawn_blocking(work).await
    }

    async fn offload_gently<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let gentle = self.0.gentle.clone();
        self.offload(move || gentle.run(work)).await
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

    fn random(&self) -> u64 {
        self.0.random.borrow_mut().u64(..)
    }

    fn secret(&self) -> [u64; 2] {
        uuid::Uuid::new_v4().as_u64_pair().into()
    }
}
