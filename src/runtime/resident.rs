//! Measures the process against its budget. Counting buffers cannot do that alone: the allocator keeps what is freed,
//! a slice keeps its whole buffer, and one live object keeps a huge page.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{io, thread};

use tracing::warn;

use super::allocator;
use crate::env::MemoryUse;

const PURGE_EVERY: Duration = Duration::from_secs(10);
/// About the fastest that a shard fills new memory.
const BYTES_PER_SECOND: f64 = (2_u64 << 30) as f64;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const WARN_EVERY: Duration = Duration::from_secs(60);

static BUDGET: OnceLock<Budget> = OnceLock::new();
/// Resident, above what the process had when it began to serve.
static USED: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy)]
struct Budget {
    bytes: usize,
    shards: usize,
}

impl Budget {
    fn high(self) -> usize {
        self.bytes / 8 * 7
    }

    fn judge(self, used: usize) -> (MemoryUse, Duration) {
        let verdict = match used {
            _ if used > self.bytes => MemoryUse::Over,
            _ if used > self.high() => MemoryUse::High,
            _ => MemoryUse::Normal,
        };
        let room = self.high().saturating_sub(used) / self.shards;
        (verdict, Duration::from_secs_f64(room as f64 / BYTES_PER_SECOND).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
    }
}

/// Also gives the time after which it is worth asking again.
pub fn memory_use() -> (MemoryUse, Duration) {
    BUDGET.get().map_or((MemoryUse::Normal, SHORTEST_PAUSE), |budget| budget.judge(USED.load(Relaxed)))
}

/// Starts the thread that measures, and that gives freed memory back: after a delay, or at once near the budget.
pub fn watch_memory(bytes: usize, shards: usize) -> io::Result<()> {
    let budget = *BUDGET.get_or_init(|| Budget { bytes, shards });
    let statm = File::open("/proc/self/statm").inspect_err(|error| warn!("cannot measure memory: {error}")).ok();
    let resident = move || statm.as_ref().and_then(anonymous_bytes).unwrap_or(0);
    let watch = move || {
        // Recovery has read whole journals.
        allocator::purge(true);
        let (idle, mut purged, mut warned) = (resident(), Instant::now(), None::<Instant>);
        loop {
            let mut used = resident().saturating_sub(idle);
            if used > budget.high() || purged.elapsed() > PURGE_EVERY {
                allocator::purge(used > budget.high());
                (used, purged) = (resident().saturating_sub(idle), Instant::now());
            }
            USED.store(used, Relaxed);
            if used > bytes && warned.is_none_or(|at| at.elapsed() > WARN_EVERY) {
                warned = Some(Instant::now());
                warn!("{} MiB are in use, which is over memory.budget.bytes: clients are made to wait", used >> 20);
            }
            thread::sleep(budget.judge(used).1);
        }
    };
    thread::Builder::new().name("purge".into()).spawn(watch).map(drop)
}

/// Code is left out, since the kernel can drop it.
fn anonymous_bytes(statm: &File) -> Option<usize> {
    let mut text = [0; 160];
    let len = statm.read_at(&mut text, 0).ok()?;
    let mut pages = str::from_utf8(&text[..len]).ok()?.split(' ').skip(1).map(|field| field.parse::<usize>().ok());
    let (resident, of_files) = (pages.next()??, pages.next()??);
    // SAFETY: the call has no preconditions.
    let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
    Some(resident.saturating_sub(of_files) * page_size as usize)
}
