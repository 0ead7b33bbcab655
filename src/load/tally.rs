//! What one thread has completed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use super::silence::Silence;
use super::trace::Traced;

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub records: u64,
    pub batches: u64,
    /// Of whole batches, as they travel.
    pub bytes: u64,
}

impl Counts {
    pub fn batch(records: u64, bytes: usize) -> Self {
        Self { records, batches: 1, bytes: bytes as u64 }
    }

    pub fn add(&mut self, other: Self) {
        self.records += other.records;
        self.batches += other.batches;
        self.bytes += other.bytes;
    }
}

/// Times in nanoseconds, to three digits.
#[derive(Clone)]
pub struct Latencies(pub Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        const DAY: u64 = 86_400_000_000_000;
        Self(Histogram::new_with_max(DAY, 3).expect("the bounds are valid"))
    }
}

impl Latencies {
    pub fn record(&mut self, time: Duration) {
        self.0.saturating_record(time.as_nanos() as u64);
    }
}

/// Work that began during the warm-up shows only in `total`.
#[derive(Clone)]
pub struct Tally {
    pub measure_from: Instant,
    pub total: Counts,
    pub measured: Counts,
    /// Of produces or commits, if there are any, else of fetches: one entry for each request.
    pub requests: Latencies,
    /// From a batch's intended send time until it was read back.
    pub end_to_end: Latencies,
    /// Each of `requests`, if that is wanted.
    pub trace: Option<Vec<Traced>>,
    /// This and `failures` include the warm-up.
    pub retries: u64,
    pub failures: u64,
    silence: Arc<Silence>,
}

impl Tally {
    pub fn new(measure_from: Instant, tracing: bool, silence: Arc<Silence>) -> Self {
        let (total, measured, requests, end_to_end) = Default::default();
        let trace = tracing.then(Vec::new);
        Self { measure_from, total, measured, requests, end_to_end, trace, retries: 0, failures: 0, silence }
    }

    pub fn count(&mut self, began: Instant, counts: Counts) {
        self.total.add(counts);
        if began >= self.measure_from {
            self.measured.add(counts);
        }
    }

    pub fn answered(&mut self, began: Instant, now: Instant, partition: Option<i32>) {
        if let Some(partition) = partition {
            self.silence.heard(partition, now);
        }
        if began >= self.measure_from {
            self.requests.record(now - began);
            if let Some(trace) = &mut self.trace {
                trace.push(Traced { due: began, latency: now - began, partition });
            }
        }
    }

    pub fn delivered(&mut self, began: Instant, now: Instant) {
        if began >= self.measure_from {
            self.end_to_end.record(now - began);
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.total.add(other.total);
        self.measured.add(other.measured);
        self.retries += other.retries;
        self.failures += other.failures;
        self.requests.0 += &other.requests.0;
        self.end_to_end.0 += &other.end_to_end.0;
        if let Some(trace) = &mut self.trace {
            trace.extend(other.trace.iter().flatten());
        }
    }
}

/// A thread's running totals, for the progress line. Each has a cache line to itself.
#[derive(Default)]
#[repr(align(64))]
pub struct Progress {
    records: AtomicU64,
    bytes: AtomicU64,
}

impl Progress {
    pub fn publish(&self, total: Counts) {
        self.records.store(total.records, Relaxed);
        self.bytes.store(total.bytes, Relaxed);
    }

    pub fn read(&self) -> Counts {
        Counts { records: self.records.load(Relaxed), batches: 0, bytes: self.bytes.load(Relaxed) }
    }
}
