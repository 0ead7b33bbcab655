//! The sizes and times that steer a store. The simulator shrinks them to reach every path with little data.

use std::time::Duration;

use super::producers::BYTES_PER_PRODUCER;
use crate::config::CleanerConfig;
use crate::env::align_down;
use crate::types::Level;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const SMALLEST_JOURNAL: usize = 8 * MIB;

#[derive(Clone, Debug)]
pub struct Tuning {
    /// Decides the formats that are written.
    pub level: Level,
    /// The length of the journal's ring. It must hold two commits of `commit_bytes` plus `bulk_bytes`.
    pub journal_bytes: u64,
    /// A commit takes no further partition once it is this large.
    pub commit_bytes: usize,
    /// How much of a new journal is written with zeros at a time.
    pub prefill_bytes: u64,
    /// A partition with this much waiting skips the journal.
    pub bulk_bytes: usize,
    /// Journaled bytes go to their segment once there are this many, without waiting for a checkpoint.
    pub write_behind_bytes: usize,
    /// A segment write takes no further batch once it is this large.
    pub write_bytes: usize,
    /// A segment is grown ahead by what its log writes in this time, and that is given back after as long unused.
    pub growth_time: Duration,
    /// It grows by at most this much, and by at most this part of the log's size.
    pub growth_bytes: u64,
    pub growth_percent: u64,
    /// How often the disk's free space is measured, if the broker's own writes do not call for it sooner.
    pub space_interval: Duration,
    /// A checkpoint starts after this many appended bytes, dirty partitions or this long, to bound recovery.
    pub checkpoint_bytes: u64,
    pub checkpoint_partitions: usize,
    pub checkpoint_interval: Duration,
    /// A shard's checkpoint holds at most this much of states or their changes. More goes to its file of states.
    pub inline_state_bytes: usize,
    /// From this many on, partitions that are recovered or get their first files share syncs of the whole file system.
    pub bulk_partitions: usize,
    /// A log's new index bytes stay in the checkpoint, which spares two file writes, while they are fewer than the
    /// first number, or up to four times that within its share of the second.
    pub index_spill_bytes: (usize, usize),
    /// How long the last write may go without a commit that confirms it.
    pub confirm_delay: Duration,
    /// How long batches that were acknowledged from memory wait for others to share their write.
    pub linger_time: Duration,
    /// No more are acknowledged from memory while this much is unsynced, or anything for this long.
    pub unsynced_bytes: usize,
    pub unsynced_time: Duration,
    /// The usual size of a large cold read.
    pub window_bytes: u64,
    /// The cache of recent batches starts at the first size, and may grow to the second.
    pub least_tail_cache_bytes: usize,
    pub tail_cache_bytes: usize,
    pub cold_cache_bytes: usize,
    pub index_cache_bytes: usize,
    /// Past this many bytes of buffers on the core, cold reads take one batch at a time.
    pub buffer_limit_bytes: usize,
    pub open_files: usize,
    pub producer_expiry_ms: i64,
    /// Over all logs. A producer counts once for each that it writes to.
    pub max_producers: usize,
    /// This store's share.
    pub cleaner: CleanerConfig,
    /// The unit of compaction's reads and writes. A commit may have to queue behind one.
    pub clean_io_bytes: usize,
    /// Compacted segments are swapped in once they take this much room beside the old ones.
    pub swap_bytes: u64,
    /// A deleted segment's space is given back a few of these at a time.
    pub free_unit_bytes: u64,
    /// How many stores write to the directory.
    pub shards: u64,
    pub stall_timeout: Duration,
}

impl Tuning {
    /// For one of `dirs` stores that share a shard's memory and files.
    pub fn new(
        shard_memory: usize,
        shard_files: usize,
        dirs: usize,
        producer_expiry_ms: i64,
        cleaner: CleanerConfig,
    ) -> Self {
        let (memory, cleaner) = (shard_memory / dirs, cleaner.shared_by(dirs));
        Self {
            level: Level::LATEST,
            // Journaled batches stay in memory until they reach their segments, so the ring counts as memory.
            journal_bytes: align_down((memory / 4).clamp(SMALLEST_JOURNAL, 128 * MIB) as u64),
            commit_bytes: 2 * MIB,
            prefill_bytes: MIB as u64,
            bulk_bytes: 64 * KIB,
            write_behind_bytes: MIB,
            write_bytes: 2 * MIB,
            growth_time: Duration::from_secs(10),
            growth_bytes: 64 * MIB as u64,
            growth_percent: 12,
            space_interval: Duration::from_secs(5),
            checkpoint_bytes: 512 * MIB as u64,
            checkpoint_partitions: 8192,
            checkpoint_interval: Duration::from_secs(30),
            inline_state_bytes: 32 * KIB,
            bulk_partitions: 1024,
            index_spill_bytes: (KIB, 2 * MIB),
            confirm_delay: Duration::from_millis(50),
            linger_time: Duration::from_millis(10),
            unsynced_bytes: (memory / 16).clamp(2 * MIB, 32 * MIB),
            unsynced_time: Duration::from_millis(500),
            window_bytes: MIB as u64,
            least_tail_cache_bytes: 32 * MIB,
            tail_cache_bytes: memory / 2,
            cold_cache_bytes: memory / 8,
            index_cache_bytes: memory / 32,
            buffer_limit_bytes: shard_memory,
            open_files: (shard_files / dirs).max(4),
            producer_expiry_ms,
            max_producers: (shard_memory / 16).max((shard_memory / 8).min(16 * MIB)) / dirs / BYTES_PER_PRODUCER,
            cleaner: fit(cleaner, memory / 16),
            clean_io_bytes: 512 * KIB,
            swap_bytes: 256 * MIB as u64,
            free_unit_bytes: MIB as u64,
            shards: 1,
            stall_timeout: Duration::MAX,
        }
    }

    pub(super) fn within_memory(&self, cleaner: CleanerConfig) -> CleanerConfig {
        fit(cleaner, self.cold_cache_bytes / 2)
    }

    /// Keeps the journal from taking much of a small disk, of which this store's shard has `share` bytes.
    pub fn fit_disk(&mut self, share: u64) {
        self.journal_bytes = self.journal_bytes.min(align_down(share / 16).max(SMALLEST_JOURNAL as u64));
    }
}

fn fit(cleaner: CleanerConfig, most_map_bytes: usize) -> CleanerConfig {
    CleanerConfig { map_bytes: cleaner.map_bytes.min(most_map_bytes).max(64 * KIB), ..cleaner }
}
