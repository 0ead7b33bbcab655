//! Slows a connection that asks for large Metadata responses without a pause. Only its own use counts.

use std::cell::Cell;
use std::time::Duration;

const LARGE_BYTES: usize = 32 << 10;
const BYTES_PER_SECOND: f64 = (4 << 20) as f64;
/// Kafka's clients back off for as long by themselves.
const LONGEST_WAIT: Duration = Duration::from_millis(100);
/// What a quiet connection saves up.
const CREDIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct MetadataRate {
    spent_until: Cell<Duration>,
}

impl MetadataRate {
    /// Gives the time until which the connection must rest, if its credit is spent.
    pub fn charge(&self, bytes: usize, now: Duration) -> Option<Duration> {
        if bytes < LARGE_BYTES {
            return None;
        }
        let cost = Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND).min(LONGEST_WAIT);
        self.spent_until.update(|until| until.max(now) + cost);
        self.spent_until.get().checked_sub(CREDIT).filter(|&until| until > now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_rests_only_after_a_run_of_large_responses_and_then_briefly() {
        let (rate, now) = (MetadataRate::default(), Duration::from_secs(5));
        assert!((0..1000).all(|_| rate.charge(LARGE_BYTES - 1, now).is_none()));
        assert!((0..10).all(|_| rate.charge(50 << 20, now).is_none()));
        assert_eq!(rate.charge(50 << 20, now), Some(now + LONGEST_WAIT));
        assert_eq!(rate.charge(50 << 20, now + CREDIT), None);
    }
}
