//! The settings of transactions.

use super::group::MIN_SEGMENT_BYTES;
use super::values::Values;

#[derive(Clone, Debug)]
pub struct TransactionConfig {
    /// The level of the feature that clients are told: 2 lets them use the second part of KIP-890.
    pub version: i16,
    pub verifies_partitions: bool,
    pub max_timeout_ms: i32,
    pub id_expiration_ms: i32,
    pub topic_partitions: i32,
    pub topic_replication_factor: i16,
    pub topic_min_isr: usize,
    pub topic_segment_bytes: u32,
}

impl TransactionConfig {
    pub(super) fn new(values: &Values) -> Self {
        Self {
            version: values.get("transaction.version"),
            verifies_partitions: values.get("transaction.partition.verification.enable"),
            max_timeout_ms: values.get("transaction.max.timeout.ms"),
            id_expiration_ms: values.get("transactional.id.expiration.ms"),
            topic_partitions: values.get("transaction.state.log.num.partitions"),
            topic_replication_factor: values.get("transaction.state.log.replication.factor"),
            topic_min_isr: values.get("transaction.state.log.min.isr"),
            topic_segment_bytes: values.get::<u32>("transaction.state.log.segment.bytes").max(MIN_SEGMENT_BYTES),
        }
    }
}
