//! Puts a directory's synced writes before clients' cold reads. A disk serves whoever asks, and a consumer that is far
//! behind would ask for dozens of windows at once, with every produce queued behind them.
//!
//! While there are writes, reads go one at a time, in the gaps between them. That alone could starve a consumer for as
//! long as the producers keep the disk busy, so each byte written also earns the waiting reads a right to go first.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use tokio::sync::Semaphore;

use crate::env::{Clock, Signal, timeout};

/// This long after a write, another is expected.
const BUSY_TIME: Duration = Duration::from_millis(100);
/// After a read that met a write, the next waits this many times as long as it took, and then up to half as long again
/// for a gap. A crowded disk makes reads slow, and so rare.
const REST_PER_READ: u32 = 5;
const LONGEST_REST: Duration = Duration::from_millis(25);
/// Reads gain on the writes by at least half, so that a consumer does catch up.
const EARNED_PERCENT: usize = 150;
/// So much must be earned before a read goes first. Less would turn every burst of writes into one of reads.
const LEEWAY_BYTES: usize = 8 << 20;
/// And so much more for each read in flight, so that what a large write earns is spent one read after another.
const LEEWAY_PER_READ: usize = 2 << 20;

/// Synced writes to one directory, which any shard may count.
#[derive(Debug, Default)]
pub struct Writes {
    in_flight: AtomicU32,
    /// In microseconds, and zero before the first.
    last_end: AtomicU64,
}

impl Writes {
    fn begin(&self) {
        self.in_flight.fetch_add(1, Relaxed);
    }

    fn end(&self, now: Duration) {
        self.last_end.store(now.as_micros() as u64, Relaxed);
        self.in_flight.fetch_sub(1, Relaxed);
    }

    fn any_lately(&self, clock: &impl Clock) -> bool {
        self.any_since(clock.now().saturating_sub(BUSY_TIME))
    }

    fn any_since(&self, time: Duration) -> bool {
        self.in_flight.load(Relaxed) > 0 || u128::from(self.last_end.load(Relaxed)) > time.as_micros()
    }
}

pub struct Precedence {
    shared: Arc<Writes>,
    own: Writes,
    /// A moving average.
    write_time: Cell<Duration>,
    reads: Cell<u32>,
    /// Held by the read whose turn is next.
    front: Semaphore,
    earned_bytes: Cell<usize>,
    rest: Cell<Duration>,
    last_read_end: Cell<Duration>,
    changed: Signal,
}

impl Precedence {
    pub fn new(shared: Arc<Writes>) -> Self {
        let (own, write_time, reads, earned_bytes, rest, last_read_end, changed) = Default::default();
        let front = Semaphore::new(1);
        Self { shared, own, write_time, reads, front, earned_bytes, rest, last_read_end, changed }
    }

    /// Never waits. Like `read`, it must run to its end, or it stays counted.
    pub async fn write<T>(&self, clock: &impl Clock, len: usize, write: impl Future<Output = T>) -> T {
        self.own.begin();
        self.shared.begin();
        let began = clock.now();
        let outcome = write.await;
        let now = clock.now();
        self.own.end(now);
        self.shared.end(now);
        self.write_time.update(|average| (average * 7 + (now - began)) / 8);
        if self.front.available_permits() == 0 {
            self.earned_bytes.update(|bytes| bytes.saturating_add(len * EARNED_PERCENT / 100));
        }
        self.changed.notify();
        outcome
    }

    /// For a read whose turn has come, or that cannot wait for it any longer.
    pub async fn read<T>(&self, clock: &impl Clock, len: usize, read: impl Future<Output = T>) -> T {
        self.earned_bytes.update(|bytes| bytes.saturating_sub(len));
        self.reads.update(|count| count + 1);
        let began = clock.now();
        let outcome = read.await;
        self.reads.update(|count| count - 1);
        let now = clock.now();
        let rest = if self.shared.any_since(began) { (now - began) * REST_PER_READ } else { Duration::ZERO };
        self.rest.set(rest.min(LONGEST_REST));
        self.last_read_end.set(now);
        self.changed.notify();
        outcome
    }

    /// What this shard's synced writes take at present, if it has any.
    pub fn write_time(&self, clock: &impl Clock) -> Option<Duration> {
        self.own.any_lately(clock).then(|| self.write_time.get())
    }

    /// Returns once this shard has no write in flight, or after `patience`.
    pub async fn await_gap(&self, clock: &impl Clock, patience: Duration) {
        timeout(clock, patience, self.changed.until(|| self.own.in_flight.load(Relaxed) == 0)).await;
    }

    /// `read` must follow at once. This may be dropped.
    pub async fn await_turn(&self, clock: &impl Clock) {
        let _front = self.front.acquire().await.expect("the semaphore is never closed");
        let has_earned = || self.earned_bytes.get() >= LEEWAY_BYTES + LEEWAY_PER_READ * self.reads.get() as usize;
        let goes_first = || has_earned() || !self.shared.any_lately(clock);
        let give_way = async {
            // One that hangs on a bad sector must not hold up the rest.
            timeout(clock, BUSY_TIME, self.changed.until(|| self.reads.get() == 0)).await;
            let rest = self.rest.get();
            if let Some(left) = (self.last_read_end.get() + rest).checked_sub(clock.now()) {
                clock.sleep(left).await;
            }
            self.await_gap(clock, rest / 2).await;
        };
        futures_lite::future::or(self.changed.until(goes_first), give_way).await;
    }
}
