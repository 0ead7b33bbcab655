//! The longest time that any partition went without an acknowledgement. All threads share it, as they do partitions.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub struct Silence {
    from: Instant,
    /// By partition, in nanoseconds after `from`.
    last_heard: Vec<AtomicU64>,
    longest: AtomicU64,
}

impl Silence {
    pub fn new(from: Instant, partitions: usize) -> Self {
        Self { from, last_heard: (0..partitions).map(|_| AtomicU64::new(0)).collect(), longest: AtomicU64::new(0) }
    }

    pub fn heard(&self, partition: i32, now: Instant) {
        let now = now.saturating_duration_since(self.from).as_nanos() as u64;
        let length = now.saturating_sub(self.last_heard[partition as usize].fetch_max(now, Relaxed));
        if length > self.longest.load(Relaxed) {
            self.longest.fetch_max(length, Relaxed);
        }
    }

    /// Silences that last until `end` count too.
    pub fn longest(&self, end: Instant) -> Duration {
        (0..self.last_heard.len()).for_each(|partition| self.heard(partition as i32, end));
        Duration::from_nanos(self.longest.load(Relaxed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_quiet_partition_shows_however_busy_the_others_are() {
        let start = Instant::now();
        let at = |ms| start + Duration::from_millis(ms);
        let silence = Silence::new(at(100), 2);
        (0..200).for_each(|ms| silence.heard(0, at(ms)));
        [10, 120, 170].into_iter().for_each(|ms| silence.heard(1, at(ms)));
        assert_eq!(silence.longest(at(200)).as_millis(), 50);
        assert_eq!(silence.longest(at(260)).as_millis(), 60);
    }
}
