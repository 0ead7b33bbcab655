//! A shard's event loop. glommio runs the tasks, and one ring of ours does all the waiting.
//!
//! glommio's own sleep costs 13 system calls and interrupts every other core. So it is never left without a runnable
//! task: when the last one has been polled, a task of ours blocks in the ring. glommio's reactor then gets no turn,
//! and its timers, files and sockets would never complete. clippy.toml bans them.

mod doorbell;
mod operations;
mod ring;
mod tasks;
#[cfg(test)]
mod tests;
mod timers;

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use glommio::{LocalExecutor, LocalExecutorBuilder, Placement, PoolPlacement};

use self::doorbell::Doorbell;
use self::operations::Operations;
pub use self::operations::{Completion, Token};
pub use self::ring::Kernel;
use self::ring::{Ring, Wait};
use self::tasks::Tasks;
use self::timers::Timers;

/// A busy shard looks at its ring and timers, and chooses among the priorities again, this often.
const SLICE: Duration = Duration::from_micros(200);
/// A preemption would send glommio to its own reactor, where it can park for good.
const NEVER: Duration = Duration::from_secs(100 * 365 * 86_400);
/// glommio pins this for each of its three rings. It is the least that it accepts.
const GLOMMIO_IO_MEMORY: usize = 64 << 10;

thread_local! {
    static CURRENT: Cell<Option<&'static Reactor>> = const { Cell::new(None) };
}

pub struct Reactor {
    executor: LocalExecutor,
    ring: Ring,
    operations: Operations,
    timers: Timers,
    tasks: Tasks,
    doorbell: &'static Doorbell,
    busy_poll: Duration,
    slice_end: Cell<Instant>,
    sleeper: Cell<Option<Waker>>,
}

pub fn current() -> &'static Reactor {
    try_current().expect("this thread has a reactor")
}

pub fn try_current() -> Option<&'static Reactor> {
    CURRENT.get()
}

pub fn probe() -> io::Result<()> {
    Ring::open(Kernel::Recent).map(drop)
}

impl Reactor {
    /// Gives this thread its reactor, which is never dropped: the kernel and other threads hold parts of it.
    pub fn start(cpu: Option<usize>, busy_poll: Duration, at_most: Kernel) -> io::Result<&'static Self> {
        let executor = LocalExecutorBuilder::new(cpu.map_or(Placement::Unbound, Placement::Fixed))
            .io_memory(GLOMMIO_IO_MEMORY)
            .preempt_timer(NEVER)
            .blocking_thread_pool_placement(PoolPlacement::Unbound(1))
            .make()?;
        let reactor = Box::leak(Box::new(Self {
            tasks: executor.run(async { Tasks::new() }),
            executor,
            ring: Ring::open(at_most)?,
            operations: Operations::default(),
            timers: Timers::default(),
            doorbell: Box::leak(Box::new(Doorbell::new()?)),
            busy_poll,
            slice_end: Cell::new(Instant::now()),
            sleeper: Cell::new(None),
        }));
        CURRENT.set(Some(reactor));
        reactor.listen_to_doorbell();
        Ok(reactor)
    }

    /// Runs all tasks until `work` is done. It shares a queue with the sleeping, so it should spawn what takes time.
    pub fn block_on<T>(&'static self, work: impl Future<Output = T>) -> T {
        let (mut work, task) = (pin!(work), self.enlist());
        // This queue is empty after each sleep, so glommio forgets the time that the sleep took.
        self.executor.run(poll_fn(|cx| {
            if task.is_runnable()
                && let Poll::Ready(done) = self.poll_task(&task, cx, work.as_mut())
            {
                self.retire(&task);
                return Poll::Ready(done);
            }
            self.keep_slice();
            self.wait_for_work();
            self.sleeper.set(Some(cx.waker().clone()));
            Poll::Pending
        }))
    }

    pub fn kernel(&self) -> Kernel {
        self.ring.kernel()
    }

    /// How many operations that block, such as syncs, the kernel may run at once. The default is four for each CPU.
    pub fn allow_blocking_operations(&self, count: u32) -> io::Result<()> {
        self.ring.allow_workers(count)
    }

    fn after_poll(&'static self) {
        match self.tasks.are_idle() {
            true => self.sleeper.take().into_iter().for_each(Waker::wake),
            false => self.keep_slice(),
        }
    }

    fn keep_slice(&'static self) {
        if !self.tasks.are_idle() && Instant::now() >= self.slice_end.get() {
            self.turn(Wait::No);
            tasks::choose_priority_again();
        }
    }

    fn wait_for_work(&'static self) {
        if !self.busy_poll.is_zero() {
            let end = Instant::now() + self.busy_poll;
            while self.tasks.are_idle() && Instant::now() < end {
                self.turn(Wait::No);
            }
        }
        while self.tasks.are_idle() {
            self.turn(if self.doorbell.fall_asleep() { self.wait_for_next_timer() } else { Wait::No });
        }
    }

    /// Submits, and wakes tasks. Timers come last, so that what has arrived is seen before a timeout.
    fn turn(&'static self, wait: Wait) {
        self.ring.enter(wait);
        self.doorbell.wake_up();
        while let Some(entry) = self.ring.next_completion() {
            self.operations.complete(&entry);
        }
        self.doorbell.answer();
        let now = Instant::now();
        self.timers.fire(now, self.tasks.are_idle());
        self.slice_end.set(now + SLICE);
    }
}
