//! A histogram of durations that belongs to one shard.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use hdrhistogram::Histogram;

const LONGEST_MICROS: u64 = 600_000_000;
/// The upper bounds of the buckets that are shown, in microseconds.
pub const BOUNDS: [u64; 18] = [
    50, 100, 200, 350, 500, 1000, 2000, 3500, 5000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    5_000_000, 30_000_000,
];

/// Takes no memory until it is used, and then only as far as the longest time.
#[derive(Default)]
pub struct Timings {
    micros: RefCell<Option<Histogram<u64>>>,
    total: Cell<Duration>,
}

#[derive(Clone, Default)]
pub struct Buckets {
    /// One for each bound, and one for the rest.
    pub counts: [u64; BOUNDS.len() + 1],
    pub total: Duration,
}

impl Timings {
    pub fn record(&self, time: Duration) {
        let mut micros = self.micros.borrow_mut();
        let micros = micros.get_or_insert_with(|| Histogram::new(2).expect("two digits are within its range"));
        micros.record((time.as_micros() as u64).min(LONGEST_MICROS)).expect("it grows as needed");
        self.total.update(|total| total.saturating_add(time));
    }

    pub fn buckets(&self) -> Buckets {
        let mut buckets = Buckets { total: self.total.get(), ..Buckets::default() };
        for micros in self.micros.borrow().iter() {
            for step in micros.iter_recorded() {
                let least = micros.lowest_equivalent(step.value_iterated_to());
                buckets.counts[BOUNDS.partition_point(|&bound| bound < least)] += step.count_at_value();
            }
        }
        buckets
    }
}

impl Buckets {
    pub fn add(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.total = self.total.saturating_add(other.total);
    }
}
