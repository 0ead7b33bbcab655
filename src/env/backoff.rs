//! Exponential back-off. It has no jitter, so that a simulated run depends on its seed alone.

use std::time::Duration;

/// Pauses that double from the first to the longest. A fresh copy starts again.
#[derive(Clone, Copy)]
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { next: first, longest }
    }

    pub const fn from_millis(first: u64, longest: u64) -> Self {
        Self::new(Duration::from_millis(first), Duration::from_millis(longest))
    }

    pub fn next_pause(&mut self) -> Duration {
        let pause = self.after(0);
        self.next = self.after(1);
        pause
    }

    /// The pause that follows `failures` others, for a caller that counts them itself.
    pub fn after(&self, failures: u32) -> Duration {
        self.next.saturating_mul(2_u32.saturating_pow(failures)).min(self.longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_longest() {
        let mut backoff = Backoff::from_millis(10, 50);
        assert_eq!([0, 1, 2, 3, u32::MAX].map(|failures| backoff.after(failures).as_millis()), [10, 20, 40, 50, 50]);
        assert_eq!([(); 5].map(|()| backoff.next_pause().as_millis()), [10, 20, 40, 50, 50]);
    }
}
