//! Makes retention and compaction give way. Priorities share out only the CPU.

use std::time::Duration;

use super::{Log, Store};
use crate::env::{Env, timeout};

/// How long work goes on, waits for the disk included, before it rests.
const SLICE: Duration = Duration::from_micros(200);
/// A store that had an append this recently is taken to have producers.
const BUSY_MS: i64 = 1000;
/// While there are producers, a rest is as long as the slice before it. A slice this slow met a busy disk or fresh
/// memory, and requests have queued behind it, so it is followed by a rest several times as long.
const SLOW_SLICE: Duration = Duration::from_millis(2);
const REST_AFTER_SLOW_SLICE: u32 = 6;
/// A slice that was slow because the disk or the core is overloaded must not bring the work to a stop.
const LONGEST_REST: Duration = Duration::from_millis(50);
const LONGEST_THROTTLE: Duration = Duration::from_secs(60);

pub struct Pace<'a, E: Env> {
    store: &'a Store<E>,
    log: &'a Log,
    slice_began: Duration,
    bytes: usize,
}

impl<'a, E: Env> Pace<'a, E> {
    pub fn new(store: &'a Store<E>, log: &'a Log) -> Self {
        Self { store, log, slice_began: store.env.now(), bytes: 0 }
    }

    /// Counts bytes read or written against `log.cleaner.io.max.bytes.per.second`.
    pub fn count(&mut self, bytes: usize) {
        self.bytes += bytes;
    }

    pub async fn pause(&mut self, time: Duration) {
        self.store.env.sleep(time).await;
        self.store.precedence.await_gap(&self.store.env, time).await;
        self.slice_began = self.store.env.now();
    }

    /// Rests if a slice is over. A deletion of the log, or a stop, cuts a long rest short.
    pub async fn step(&mut self) {
        let Self { store, log, .. } = *self;
        let worked = store.env.now() - self.slice_began;
        if worked < SLICE && self.bytes < store.tuning.clean_io_bytes {
            return;
        }
        // Other shards use the same disk, so even an idle store leaves it some room.
        let is_busy = (store.env.wall_ms() - store.appended_ms.get()).abs() < BUSY_MS;
        let rest = match is_busy {
            true if worked >= SLOW_SLICE => worked * REST_AFTER_SLOW_SLICE,
            true => worked,
            false => worked / 4,
        };
        let allowed = std::mem::take(&mut self.bytes) as f64 / store.cleaner.get().bytes_per_second.max(1.0);
        let throttle = Duration::from_secs_f64(allowed).min(LONGEST_THROTTLE).saturating_sub(worked);
        if throttle > LONGEST_REST {
            timeout(&store.env, throttle, store.progress.until(|| !store.may_change(log))).await;
        } else {
            store.env.sleep(rest.clamp(SLICE / 4, LONGEST_REST).max(throttle)).await;
            store.precedence.await_gap(&store.env, rest.min(SLOW_SLICE)).await;
        }
        self.slice_began = store.env.now();
    }
}
