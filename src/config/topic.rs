//! The settings of one topic, as the data path reads them.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;
use std::sync::LazyLock;

use super::broker::BrokerConfig;
use super::kind::{Kind, items};
use super::report::quote;
use super::setting::Status;
use super::table::{TABLE, TopicSetting, nearest, scale};
use super::values::Values;
use crate::types::NodeId;

/// It must fit a frame between nodes, beside what else a follower is being sent.
const LARGEST_BATCH: usize = crate::env::MAX_FRAME_BYTES / 2;

/// Overrides are stored as they came, in every shard's metadata. Only a list of replicas has reason to be longer.
const MAX_OVERRIDE_BYTES: usize = 256;

/// A codec for record batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Compression {
    /// As `compression.type` names it.
    pub(super) fn named(name: &str) -> Option<Self> {
        match name {
            "uncompressed" => Some(Self::None),
            "gzip" => Some(Self::Gzip),
            "snappy" => Some(Self::Snappy),
            "lz4" => Some(Self::Lz4),
            "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }
}

/// The replicas of a topic that a throttle applies to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Throttled {
    is_all: bool,
    listed: BTreeSet<(i32, NodeId)>,
}

impl Throttled {
    fn parse(list: &str) -> Self {
        let replica = |item: &str| {
            let (partition, node) = item.split_once(':')?;
            Some((partition.parse().ok()?, NodeId(node.parse().ok()?)))
        };
        Self { is_all: list == "*", listed: items(list).filter_map(replica).collect() }
    }

    pub fn contains(&self, partition: i32, node: NodeId) -> bool {
        self.is_all || self.listed.contains(&(partition, node))
    }
}

/// A topic's own settings laid over the broker's.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicConfig {
    pub max_message_bytes: usize,
    /// `None` keeps the producer's codec.
    pub compression: Option<Compression>,
    /// 1 to 9, or -1 for the codec's default.
    pub gzip_level: i32,
    pub zstd_level: i32,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    /// `cleanup.policy` holds `compact`, so every record needs a key.
    pub compacted: bool,
    /// `cleanup.policy` holds `delete`.
    pub deletes: bool,
    /// `None` is no limit.
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    pub delete_retention_ms: i64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub min_dirty_ratio: f64,
    pub segment_bytes: u32,
    pub segment_ms: i64,
    pub segment_jitter_ms: i64,
    pub segment_index_bytes: u32,
    pub index_interval_bytes: u32,
    /// As set. A partition with fewer replicas needs only all of them.
    pub min_insync_replicas: usize,
    pub unclean_election: bool,
    /// As set. It has no effect on an internal topic, or before the level that brought it.
    pub acks_from_memory: bool,
    pub throttled_leaders: Throttled,
    pub throttled_followers: Throttled,
}

impl Default for TopicConfig {
    fn default() -> Self {
        static DEFAULT: LazyLock<TopicConfig> = LazyLock::new(|| Values::default().topic_config(&BTreeMap::new()));
        DEFAULT.clone()
    }
}

impl BrokerConfig {
    pub fn default_min_isr(&self) -> u32 {
        self.topic_config(&BTreeMap::new()).min_insync_replicas as u32
    }

    pub fn topic_config(&self, overrides: &BTreeMap<String, String>) -> TopicConfig {
        self.values.topic_config(overrides)
    }

    /// Whether a topic's own settings ask for it, whatever the broker's say.
    pub fn asks_for_memory(overrides: &BTreeMap<String, String>) -> bool {
        TABLE.topic["ack.durability"].own_value(overrides).is_some_and(|value| value == "memory")
    }

    /// The keys among `overrides` that have no effect, or else the message for INVALID_CONFIG.
    pub fn check_topic_overrides(&self, overrides: &BTreeMap<String, String>) -> Result<Vec<&'static str>, String> {
        let mut without_effect = Vec::new();
        for (key, value) in overrides {
            let Some(TopicSetting { setting, .. }) = TABLE.topic.get(key.as_str()) else {
                let synonym = TABLE.broker.get(key.as_str()).and_then(|setting| setting.topic);
                let name = synonym.map_or_else(|| nearest(key, TABLE.topic.keys().copied()).0, |(name, _)| name);
                return Err(format!("unknown topic setting {}; the nearest known one is {name}", quote(key)));
            };
            if value.len() > MAX_OVERRIDE_BYTES && !matches!(setting.kind, Kind::Replicas) {
                return Err(format!("{key} is {} bytes long, but must be at most {MAX_OVERRIDE_BYTES}", value.len()));
            }
            setting.check(value).map_err(|objection| format!("{key} {objection}"))?;
            if let Status::NoEffect(_) = setting.status {
                without_effect.push(setting.name);
            }
        }
        match self.compaction_lag_exceeds(overrides) {
            Some(most) => Err(format!("min.compaction.lag.ms must not be above max.compaction.lag.ms, {most}")),
            None => Ok(without_effect),
        }
    }

    /// The maximum compaction lag, if the minimum is above it.
    pub(super) fn compaction_lag_exceeds(&self, overrides: &BTreeMap<String, String>) -> Option<i64> {
        let most = self.values.topic_number("max.compaction.lag.ms", overrides);
        (self.values.topic_number::<i64>("min.compaction.lag.ms", overrides) > most).then_some(most)
    }
}

impl Values {
    fn topic_config(&self, overrides: &BTreeMap<String, String>) -> TopicConfig {
        let text = |name| self.topic_value(name, overrides);
        TopicConfig {
            max_message_bytes: LARGEST_BATCH.min(self.topic_number("max.message.bytes", overrides)),
            compression: Compression::named(&text("compression.type")),
            gzip_level: self.topic_number("compression.gzip.level", overrides),
            zstd_level: self.topic_number("compression.zstd.level", overrides),
            log_append_time: text("message.timestamp.type") == "LogAppendTime",
            timestamp_before_max_ms: self.topic_number("message.timestamp.before.max.ms", overrides),
            timestamp_after_max_ms: self.topic_number("message.timestamp.after.max.ms", overrides),
            compacted: items(&text("cleanup.policy")).any(|policy| policy == "compact"),
            deletes: items(&text("cleanup.policy")).any(|policy| policy == "delete"),
            retention_ms: Some(self.topic_number("retention.ms", overrides)).filter(|&ms| ms >= 0),
            retention_bytes: self.topic_number::<i64>("retention.bytes", overrides).try_into().ok(),
            delete_retention_ms: self.topic_number("delete.retention.ms", overrides),
            min_compaction_lag_ms: self.topic_number("min.compaction.lag.ms", overrides),
            max_compaction_lag_ms: self.topic_number("max.compaction.lag.ms", overrides),
            min_dirty_ratio: self.topic_number("min.cleanable.dirty.ratio", overrides),
            segment_bytes: self.topic_number("segment.bytes", overrides),
            segment_ms: self.topic_number("segment.ms", overrides),
            segment_jitter_ms: self.topic_number("segment.jitter.ms", overrides),
            segment_index_bytes: self.topic_number("segment.index.bytes", overrides),
            index_interval_bytes: self.topic_number("index.interval.bytes", overrides),
            min_insync_replicas: self.topic_number("min.insync.replicas", overrides),
            unclean_election: text("unclean.leader.election.enable") == "true",
            acks_from_memory: text("ack.durability") == "memory",
            throttled_leaders: Throttled::parse(&text("leader.replication.throttled.replicas")),
            throttled_followers: Throttled::parse(&text("follower.replication.throttled.replicas")),
        }
    }

    /// The topic's own value, else the broker's, else the default.
    pub(super) fn topic_value(&self, name: &str, overrides: &BTreeMap<String, String>) -> String {
        let topic = &TABLE.topic[name];
        let inherited = || topic.synonyms.iter().find_map(|&(key, factor)| Some(scale(self.given(key)?, factor)));
        let value = topic.own_value(overrides).or_else(inherited).or_else(|| topic.setting.default.clone());
        value.expect("every topic setting has a default")
    }

    fn topic_number<T: FromStr>(&self, name: &str, overrides: &BTreeMap<String, String>) -> T {
        self.topic_value(name, overrides).parse().unwrap_or_else(|_| panic!("the range of {name} must fit its field"))
    }
}
