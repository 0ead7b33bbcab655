//! The node's settings for retention, compaction and scrubbing.

use std::time::Duration;

use super::values::Values;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CleanerConfig {
    pub initial_delay: Duration,
    pub retention_interval: Duration,
    pub compacts: bool,
    pub backoff: Duration,
    pub map_bytes: usize,
    pub bytes_per_second: f64,
    /// `None` if nothing is scrubbed.
    pub scrub_interval: Option<Duration>,
    pub scrub_bytes_per_second: f64,
}

impl CleanerConfig {
    pub(super) fn new(values: &Values) -> Self {
        let time = |key| Duration::from_millis(values.get(key));
        Self {
            initial_delay: time("log.initial.task.delay.ms"),
            retention_interval: time("log.retention.check.interval.ms"),
            compacts: values.get("log.cleaner.enable"),
            backoff: time("log.cleaner.backoff.ms"),
            map_bytes: values.get::<i64>("log.cleaner.dedupe.buffer.size").try_into().unwrap_or(0),
            bytes_per_second: values.get("log.cleaner.io.max.bytes.per.second"),
            scrub_interval: Some(time("log.scrub.interval.ms")).filter(|interval| !interval.is_zero()),
            scrub_bytes_per_second: values.get::<i64>("log.scrub.bytes.per.second") as f64,
        }
    }

    /// What each of `count` cleaners may use.
    pub fn shared_by(self, count: usize) -> Self {
        Self {
            map_bytes: self.map_bytes / count,
            bytes_per_second: self.bytes_per_second / count as f64,
            scrub_bytes_per_second: self.scrub_bytes_per_second / count as f64,
            ..self
        }
    }
}
