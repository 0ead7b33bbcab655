//! The settings of groups, and the two that a group may have its own values of.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::report::{Report, quote};
use super::values::Values;

const SESSION_TIMEOUT: &str = "consumer.session.timeout.ms";
const HEARTBEAT_INTERVAL: &str = "consumer.heartbeat.interval.ms";
/// Each of a group's own settings, with the broker setting that it falls back to.
pub(super) const OWN_SETTINGS: [(&str, &str); 2] = [
    (HEARTBEAT_INTERVAL, "group.consumer.heartbeat.interval.ms"),
    (SESSION_TIMEOUT, "group.consumer.session.timeout.ms"),
];
/// The least that any topic's may be.
pub(super) const MIN_SEGMENT_BYTES: u32 = 1 << 20;

type Overrides = BTreeMap<String, String>;

#[derive(Clone, Debug)]
pub struct GroupConfig {
    pub initial_rebalance_delay_ms: i32,
    pub classic_session_timeout_ms: RangeInclusive<i32>,
    pub classic_max_size: usize,
    pub has_consumer_protocol: bool,
    pub consumer_max_size: usize,
    pub assignors: Vec<String>,
    pub may_upgrade: bool,
    pub may_downgrade: bool,
    pub offset_metadata_max_bytes: usize,
    pub commit_timeout: std::time::Duration,
    pub offsets_retention_ms: i64,
    pub retention_check_interval_ms: i64,
    pub topic_partitions: i32,
    pub topic_replication_factor: i16,
    pub topic_segment_bytes: u32,
    default_timing: Timing,
    session_timeouts_ms: RangeInclusive<i32>,
    heartbeats_ms: RangeInclusive<i32>,
}

/// For members in the consumer protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    pub session_timeout_ms: i32,
    pub heartbeat_ms: i32,
}

impl GroupConfig {
    pub(super) fn new(values: &Values, report: &mut Report) -> Self {
        let mut range = |least: &str, most: &str| {
            let range = values.get(least)..=values.get::<i32>(most);
            if range.is_empty() {
                values.object(least, format!("must not be above {most}, {}", range.end()), report);
            }
            range
        };
        let policy: String = values.get("group.consumer.migration.policy");
        let config = Self {
            initial_rebalance_delay_ms: values.get("group.initial.rebalance.delay.ms"),
            classic_session_timeout_ms: range("group.min.session.timeout.ms", "group.max.session.timeout.ms"),
            classic_max_size: values.get("group.max.size"),
            has_consumer_protocol: values.list("group.coordinator.rebalance.protocols").contains(&"consumer"),
            consumer_max_size: values.get("group.consumer.max.size"),
            assignors: values.list("group.consumer.assignors").into_iter().map(str::to_owned).collect(),
            may_upgrade: matches!(&*policy, "bidirectional" | "upgrade"),
            may_downgrade: matches!(&*policy, "bidirectional" | "downgrade"),
            offset_metadata_max_bytes: values.get("offset.metadata.max.bytes"),
            commit_timeout: std::time::Duration::from_millis(values.get("offsets.commit.timeout.ms")),
            offsets_retention_ms: values.get::<i64>("offsets.retention.minutes") * 60_000,
            retention_check_interval_ms: values.get("offsets.retention.check.interval.ms"),
            topic_partitions: values.get("offsets.topic.num.partitions"),
            topic_replication_factor: values.get("offsets.topic.replication.factor"),
            topic_segment_bytes: values.get::<u32>("offsets.topic.segment.bytes").max(MIN_SEGMENT_BYTES),
            default_timing: Timing {
                session_timeout_ms: values.get("group.consumer.session.timeout.ms"),
                heartbeat_ms: values.get("group.consumer.heartbeat.interval.ms"),
            },
            session_timeouts_ms: range(
                "group.consumer.min.session.timeout.ms",
                "group.consumer.max.session.timeout.ms",
            ),
            heartbeats_ms: range(
                "group.consumer.min.heartbeat.interval.ms",
                "group.consumer.max.heartbeat.interval.ms",
            ),
        };
        let Timing { session_timeout_ms, heartbeat_ms } = config.default_timing;
        if heartbeat_ms >= session_timeout_ms {
            let why = format!("must be below group.consumer.session.timeout.ms, {session_timeout_ms}");
            values.object("group.consumer.heartbeat.interval.ms", why, report);
        }
        if config.assignors.is_empty() {
            values.object("group.consumer.assignors", "must name an assignor", report);
        }
        config
    }

    /// A group's own values count only within the broker's limits, which may have changed since they were set.
    pub fn timing(&self, overrides: Option<&Overrides>) -> Timing {
        let own = |key, allowed: &RangeInclusive<i32>| {
            Some(overrides?.get(key)?.trim().parse::<i32>().ok()?.clamp(*allowed.start(), *allowed.end()))
        };
        let Timing { session_timeout_ms, heartbeat_ms } = self.default_timing;
        Timing {
            session_timeout_ms: own(SESSION_TIMEOUT, &self.session_timeouts_ms).unwrap_or(session_timeout_ms),
            heartbeat_ms: own(HEARTBEAT_INTERVAL, &self.heartbeats_ms).unwrap_or(heartbeat_ms),
        }
    }

    /// Gives the values in their plainest form, or else the message for INVALID_CONFIG.
    pub fn check_overrides(&self, mut overrides: Overrides) -> Result<Overrides, String> {
        for (key, value) in &mut overrides {
            let allowed = match key.as_str() {
                SESSION_TIMEOUT => &self.session_timeouts_ms,
                HEARTBEAT_INTERVAL => &self.heartbeats_ms,
                _ => return Err(format!("a group has {SESSION_TIMEOUT} and {HEARTBEAT_INTERVAL}, not {}", quote(key))),
            };
            let Some(ms) = value.trim().parse::<i32>().ok().filter(|ms| allowed.contains(ms)) else {
                let (least, most) = (allowed.start(), allowed.end());
                return Err(format!("{key} is {}, but must be a whole number from {least} to {most}", quote(value)));
            };
            *value = ms.to_string();
        }
        match self.timing(Some(&overrides)) {
            Timing { session_timeout_ms, heartbeat_ms } if heartbeat_ms < session_timeout_ms => Ok(overrides),
            _ => Err(format!("{HEARTBEAT_INTERVAL} must be below {SESSION_TIMEOUT}")),
        }
    }
}
