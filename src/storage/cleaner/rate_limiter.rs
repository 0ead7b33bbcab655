//! Makes retention and compaction give way. Priorities share out only the CPU.

use std::time::Duration;

use crate::env::{Env, timeout};
use crate::storage::Log;
use crate::storage::context::Context;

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

pub struct RateLimiter<'a, E: Env> {
    cx: &'a Context<E>,
    log: &'a Log,
    slice_began: Duration,
    bytes: usize,
    /// The seconds that those bytes may take at the configured rate.
    allowed: f64,
}

impl<'a, E: Env> RateLimiter<'a, E> {
    pub fn new(cx: &'a Context<E>, log: &'a Log) -> Self {
        Self { cx, log, slice_began: cx.env.now(), bytes: 0, allowed: 0.0 }
    }

    /// Counts bytes read or written against `log.cleaner.io.max.bytes.per.second`.
    pub fn count(&mut self, bytes: usize, bytes_per_second: f64) {
        self.bytes += bytes;
        self.allowed += bytes as f64 / bytes_per_second.max(1.0);
    }

    pub async fn pause(&mut self, time: Duration) {
        self.cx.env.sleep(time).await;
        self.cx.precedence.await_gap(&self.cx.env, time).await;
        self.slice_began = self.cx.env.now();
    }

    /// Rests if a slice is over. A deletion of the log, or a stop, cuts a long rest short.
    pub async fn step(&mut self) {
        let Self { cx, log, .. } = *self;
        let worked = cx.env.now() - self.slice_began;
        if worked < SLICE && self.bytes < cx.tuning.clean_io_bytes {
            return;
        }
        // Other shards use the same disk, so even an idle store leaves it some room.
        let is_busy = (cx.env.wall_ms() - cx.appended_ms.get()).abs() < BUSY_MS;
        let rest = match is_busy {
            true if worked >= SLOW_SLICE => worked * REST_AFTER_SLOW_SLICE,
            true => worked,
            false => worked / 4,
        };
        let allowed = std::mem::take(&mut self.allowed);
        self.bytes = 0;
        let throttle = Duration::from_secs_f64(allowed).min(LONGEST_THROTTLE).saturating_sub(worked);
        if throttle > LONGEST_REST {
            timeout(&cx.env, throttle, cx.progress.until(|| !cx.may_change(log))).await;
        } else {
            cx.env.sleep(rest.clamp(SLICE / 4, LONGEST_REST).max(throttle)).await;
            cx.precedence.await_gap(&cx.env, rest.min(SLOW_SLICE)).await;
        }
        self.slice_began = cx.env.now();
    }
}
