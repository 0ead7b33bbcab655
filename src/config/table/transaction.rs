//! Settings of transactions.

use super::{DAY, MIB, MINUTE};
use crate::config::setting::{Setting, flag, int, short};

pub fn rows() -> Vec<Setting> {
    vec![
        short("transaction.version", 2, 1..=2)
            .means("At 1, clients are not offered an epoch for each transaction (KIP-890). In Kafka it is a feature."),
        int("transaction.max.timeout.ms", 15 * MINUTE, 1..)
            .means("The longest transaction.timeout.ms that a producer may ask for."),
        flag("transaction.partition.verification.enable", true)
            .means("Whether a leader confirms that a partition is in the transaction before its first write there."),
        int("transactional.id.expiration.ms", 7 * DAY, 1..)
            .means("How long a transactional id is kept after its last transaction."),
        int("transaction.state.log.num.partitions", 50, 1..)
            .means("The partitions that __transaction_state is created with."),
        short("transaction.state.log.replication.factor", 3, 1..)
            .means("The replicas of __transaction_state, or as many as there are brokers."),
        int("transaction.state.log.min.isr", 2, 1..)
            .means("The min.insync.replicas that __transaction_state is created with."),
        int("transaction.state.log.segment.bytes", 100 * MIB, 1..)
            .means("The segment.bytes that __transaction_state is created with, raised to at least 1 MiB."),
    ]
}
