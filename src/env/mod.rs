//! The trait through which the broker sees the outside. `runtime` implements it on Linux, `sim` from a seed.

mod backoff;
mod clock;
mod disk;
mod held;
mod link;
mod signal;
mod stream;

use std::io;
use std::path::Path;
use std::time::Duration;

pub use backoff::Backoff;
pub use clock::{Clock, first_success, timeout};
pub use disk::{BLOCK, Buffer, Capacity, Disk, Entry, File, Frozen, align_down, align_up};
pub use held::HeldBytes;
pub use link::{Link, MAX_FRAME_BYTES, Network, Role};
pub use signal::{Promise, Signal};
pub use stream::{Part, Stream, Unsent, pending_if_blocked};

/// How urgent a task is when the core is busy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// The metadata quorum and the mailbox.
    Control,
    /// Produce and tail reads.
    Data,
    /// Cold reads, checkpoints and new connections.
    Background,
}

/// How the process stands to its memory budget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemoryUse {
    #[default]
    Normal,
    /// Caches give way.
    High,
    /// So does all that clients can wait for.
    Over,
}

impl MemoryUse {
    /// What the shares of requests and responses are divided by.
    pub fn divisor(self) -> usize {
        if self == Self::Over { 4 } else { 1 }
    }
}

/// One core's view of the world. Clones are cheap and stay on that core.
pub trait Env: Disk + Clock + Network + Clone + 'static {
    type Bulk: Disk + Clock;

    fn spawn(&self, priority: Priority, task: impl Future<Output = ()> + 'static);

    /// Moves the running task to another priority, from its next poll on.
    fn change_priority(&self, priority: Priority);

    /// Lets other tasks run, and the reactor collect its events if it is time. Long work calls this between slices.
    fn yield_now(&self) -> impl Future<Output = ()>;

    /// Runs work that cannot be sliced on an ordinary thread.
    fn offload<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> impl Future<Output = T>;

    /// Small work costs less than its trip to another thread, and runs here.
    async fn offload_if<T: Send + 'static>(&self, is_large: bool, work: impl FnOnce() -> T + Send + 'static) -> T {
        if is_large { self.offload(work).await } else { work() }
    }

    /// As `offload`, for work that clients can ask for without end. Its thread gives way to the shards.
    fn offload_niced<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> impl Future<Output = T> {
        self.offload(work)
    }

    /// Runs jobs on the files below `root`, up to `threads` at once, and gives their results in order. Their syncs take
    /// effect only when all have ended, and together cost about as much as one. So a power cut before that may keep
    /// any part of what they did. No other task may use those files meanwhile.
    fn in_bulk<J: Send + 'static, T: Send + 'static>(
        &self,
        root: &Path,
        threads: usize,
        jobs: Vec<J>,
        work: impl AsyncFn(&Self::Bulk, J) -> T + Send + Sync + 'static,
    ) -> impl Future<Output = io::Result<Vec<T>>>;

    /// Also gives the time after which it is worth asking again.
    fn memory_use(&self) -> (MemoryUse, Duration);

    fn random(&self) -> u64;

    /// Bits that nobody can work out from those that `random` gave.
    fn secret(&self) -> [u64; 2];
}
