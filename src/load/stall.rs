//! How long something has been waited for. It is looked at now and then, which keeps the clock off each request's path.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

#[derive(Default)]
pub struct Stall {
    since: Option<Instant>,
}

impl Stall {
    pub fn end(&mut self) {
        self.since = None;
    }

    pub fn length(&mut self, waiting: bool, now: Instant) -> Duration {
        self.since = waiting.then(|| self.since.unwrap_or(now));
        self.since.map_or(Duration::ZERO, |since| now - since)
    }

    pub fn check(&mut self, waiting: bool, now: Instant, timeout: Duration) -> Result<()> {
        ensure!(self.length(waiting, now) < timeout, "stalled: no progress for {timeout:?}");
        Ok(())
    }
}
