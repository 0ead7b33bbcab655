//! The settings of one topic, as the data path reads them.

/// A codec for record batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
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
    pub segment_bytes: u32,
    pub segment_ms: i64,
    pub segment_jitter_ms: i64,
    pub segment_index_bytes: u32,
    pub index_interval_bytes: u32,
    pub min_insync_replicas: i32,
}

impl Default for TopicConfig {
    fn default() -> Self {
        Self {
            max_message_bytes: 1_048_588,
            compression: None,
            gzip_level: -1,
            zstd_level: 3,
            log_append_time: false,
            timestamp_before_max_ms: i64::MAX,
            timestamp_after_max_ms: 3_600_000,
            compacted: false,
            segment_bytes: 1 << 30,
            segment_ms: 604_800_000,
            segment_jitter_ms: 0,
            segment_index_bytes: 10 << 20,
            index_interval_bytes: 4096,
            min_insync_replicas: 1,
        }
    }
}
