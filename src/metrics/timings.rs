//! A histogram of durations that belongs to one shard.

use std::cell::RefCell;
use std::time::Duration;

/// The upper bounds of the buckets that are shown, in microseconds.
pub const BOUNDS: [u64; 18] = [
    50, 100, 200, 350, 500, 1000, 2000, 3500, 5000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    5_000_000, 30_000_000,
];

#[derive(Default)]
pub struct Timings(RefCell<Buckets>);

#[derive(Clone, Default)]
pub struct Buckets {
    /// One for each bound, and one for the rest.
    pub counts: [u64; BOUNDS.len() + 1],
    pub total: Duration,
}

impl Timings {
    pub fn record(&self, time: Duration) {
        let (mut buckets, micros) = (self.0.borrow_mut(), u64::try_from(time.as_micros()).unwrap_or(u64::MAX));
        buckets.counts[BOUNDS.partition_point(|&bound| bound < micros)] += 1;
        buckets.total = buckets.total.saturating_add(time);
    }

    pub fn buckets(&self) -> Buckets {
        self.0.borrow().clone()
    }
}

impl Buckets {
    pub fn add(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.total = self.total.saturating_add(other.total);
    }
}
