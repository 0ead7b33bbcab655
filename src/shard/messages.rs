//! What shards ask of each other. A shard asks itself in the same way.

use std::sync::Arc;

use super::view::{Change, View};
use crate::controller::{Command, Outcome, Rejection};
use crate::coordinator::group;
use crate::protocol::validate::Checked;
use crate::replica::Appended;
use crate::storage::Records;
use crate::types::{ErrorCode, LeaderEpoch, Offset, PartitionId};

pub enum Request {
    Append(PartitionId, Checked),
    Read(Read),
    FindOffsets(Vec<OffsetQuery>),
    Trim(Vec<(PartitionId, TrimPoint)>),
    Group(PartitionId, Box<group::Request>),
    Command(Box<Command>),
    /// Open and drop partitions. No shard routes by the new view until all have done so.
    Apply(Vec<Change>),
    Publish(Arc<View>),
}

pub enum Reply {
    Appended(Result<Appended, ErrorCode>),
    Read(Vec<Result<Fetched, ErrorCode>>),
    Offsets(Vec<Result<Option<Found>, ErrorCode>>),
    Trimmed(Vec<Result<Offset, ErrorCode>>),
    Group(group::Answer),
    Outcome(Result<Outcome, Rejection>),
    Done,
}

#[derive(Clone)]
pub struct Read {
    pub partitions: Vec<PartitionRead>,
    pub max_bytes: usize,
    /// One high watermark for each partition. The answer waits until one of them has moved, or until a cancel.
    pub after: Option<Vec<Offset>>,
}

#[derive(Clone, Copy)]
pub struct PartitionRead {
    pub id: PartitionId,
    pub from: Offset,
    pub max_bytes: usize,
    pub leader_epoch: Option<LeaderEpoch>,
}

pub struct Fetched {
    pub records: Records,
    pub high_watermark: Offset,
    pub log_start: Offset,
}

pub struct OffsetQuery {
    pub id: PartitionId,
    pub wanted: Wanted,
    pub leader_epoch: Option<LeaderEpoch>,
}

#[derive(Clone, Copy)]
pub enum Wanted {
    Earliest,
    Latest,
    MaxTimestamp,
    AtOrAfter(i64),
    /// An offset that concerns tiered storage, of which there is none.
    Tiered,
}

pub struct Found {
    pub offset: Offset,
    pub timestamp: Option<i64>,
    pub leader_epoch: LeaderEpoch,
}

#[derive(Clone, Copy)]
pub enum TrimPoint {
    HighWatermark,
    Before(Offset),
}
