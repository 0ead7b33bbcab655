//! What transaction coordinators and the leaders of partitions ask of each other: markers, and verifications.

mod channel;
mod link;
mod verifier;

pub use self::channel::LeaderChannel;
pub use self::verifier::{Verification, Verifier};
use crate::coordinator::Name;
use crate::coordinator::transaction::AddPartitions;
use crate::env::Backoff;
use crate::protocol::marker::Marker;
use crate::types::codec::{stored_fields, stored_variants};
use crate::types::{ErrorCode, LeaderEpoch, PartitionId};

pub const RETRY: Backoff = Backoff::from_millis(2, 200);

pub enum Operation {
    WriteMarker(Marker),
    /// For the leader of a partition of the transactions topic.
    AddPartitions(Name, AddPartitions),
}
stored_variants!(Operation { 1 => WriteMarker(marker), 2 => AddPartitions(id, request) });

pub struct LeaderRequest {
    partition: PartitionId,
    /// A marker that was held up on its way, while leadership left and came back, must not end a later transaction.
    leader_epoch: LeaderEpoch,
    operation: Operation,
}
stored_fields!(LeaderRequest { partition, leader_epoch, operation });

/// For `AddPartitions`, one result for each of its partitions.
pub type LeaderResponse = Result<Vec<Result<(), ErrorCode>>, ErrorCode>;
