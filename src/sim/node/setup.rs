//! The directories, shards and tuning of a simulated node.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::config::{CleanerConfig, TopicConfig};
use crate::metadata::Topic;
use crate::storage::Tuning;
use crate::storage::recovery::Wanted;
use crate::types::{Level, ShardId};

#[derive(Clone)]
pub struct Setup {
    pub roots: Vec<PathBuf>,
    pub shards: u16,
    /// A topic that is made again may then move to other shards.
    pub shards_follow_ids: bool,
    /// The seeded workload uses topics that expire and are compacted.
    pub cleans: bool,
    /// Its logs are a follower's: they copy batches, are told what is committed, and are cut.
    pub follows: bool,
    pub tuning: Tuning,
}

impl Setup {
    /// Small enough that a few dozen batches reach every path.
    pub fn small(dirs: usize, shards: u16) -> Self {
        let tuning = Tuning {
            level: Level::LATEST,
            journal_bytes: 64 << 10,
            commit_bytes: 3000,
            prefill_bytes: 20 << 10,
            bulk_bytes: 3000,
            write_behind_bytes: 3500,
            write_bytes: 8000,
            growth_time: Duration::from_millis(40),
            growth_bytes: 8 << 10,
            growth_percent: 100,
            space_interval: Duration::from_millis(200),
            checkpoint_bytes: 1 << 20,
            checkpoint_partitions: 100,
            checkpoint_interval: Duration::from_secs(30),
            inline_state_bytes: 500,
            bulk_partitions: usize::MAX,
            index_spill_bytes: (40, 0),
            confirm_delay: Duration::from_millis(2),
            linger_time: Duration::from_millis(10),
            unsynced_bytes: 16 << 10,
            unsynced_time: Duration::from_millis(200),
            window_bytes: 4096,
            least_tail_cache_bytes: 32 << 20,
            tail_cache_bytes: 20 << 10,
            cold_cache_bytes: 16 << 10,
            index_cache_bytes: 64,
            buffer_limit_bytes: usize::MAX,
            open_files: 2,
            producer_expiry_ms: 86_400_000,
            max_producers: 10_000,
            cleaner: CleanerConfig {
                initial_delay: Duration::ZERO,
                retention_interval: Duration::from_millis(5),
                compacts: true,
                backoff: Duration::from_millis(5),
                map_bytes: 1 << 20,
                bytes_per_second: f64::MAX,
                scrub_interval: None,
                scrub_bytes_per_second: 1e6,
            },
            clean_io_bytes: 4096,
            swap_bytes: 3000,
            free_unit_bytes: 2000,
            shards: shards.into(),
            stall_timeout: Duration::from_secs(1),
        };
        Self {
            roots: (0..dirs).map(|dir| format!("/data{dir}").into()).collect(),
            shards,
            shards_follow_ids: false,
            cleans: false,
            follows: false,
            tuning,
        }
    }

    pub(super) fn wanted(&self, topic: &Topic) -> impl Iterator<Item = Wanted> {
        let segment_bytes = match &*topic.name {
            "tiny" => 400,
            "long" => 1 << 30,
            "keyed" | "aging" => 2500,
            _ => 14_000,
        };
        let config = Arc::new(TopicConfig {
            segment_bytes,
            index_interval_bytes: 600,
            retention_ms: None,
            ..TopicConfig::default()
        });
        topic.partitions_with_ids().map(move |(id, _)| {
            let first = if self.shards_follow_ids { id.topic.0.as_bytes()[0].into() } else { 0 };
            let shard = ShardId((first + id.index as u16) % self.shards);
            Wanted { id, topic: topic.name.clone(), config: config.clone(), shard }
        })
    }
}
