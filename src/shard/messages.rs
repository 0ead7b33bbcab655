//! What shards ask of each other. A shard asks itself in the same way.

use std::sync::Arc;
use std::time::Duration;

use super::view::{Change, View};
use crate::controller::{Command, Outcome, Rejection};
use crate::coordinator::group;
use crate::protocol::validate::Checked;
use crate::replica::{Acks, Appended};
use crate::storage::Records;
use crate::types::{ErrorCode, LeaderEpoch, LogEnd, NodeId, Offset, PartitionId};

pub enum Request {
    Append(PartitionId, Checked, Acks),
    Read(Read),
    FindOffsets(Vec<OffsetQuery>),
    /// With how long to wait for followers.
    Trim(Vec<(PartitionId, TrimPoint)>, Duration),
    LogEnds(Vec<PartitionId>),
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
    LogEnds(Vec<Option<LogEnd>>),
    Group(group::Answer),
    Outcome(Result<Outcome, Rejection>),
    Done,
}

impl Reply {
    pub fn into_offsets(self) -> Option<Vec<Result<Option<Found>, ErrorCode>>> {
        if let Self::Offsets(offsets) = self { Some(offsets) } else { None }
    }
}

#[derive(Clone, Default)]
pub struct Reader {
    pub takes_followers: bool,
    /// Given if it should be sent to a replica in its own rack.
    pub rack: Option<Arc<str>>,
}

#[derive(Clone)]
pub struct Read {
    pub reader: Reader,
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
    /// The epoch of the record before `from`, if the client wants that checked.
    pub last_epoch: Option<LeaderEpoch>,
}

pub struct Fetched {
    pub records: Records,
    pub high_watermark: Offset,
    pub log_start: Offset,
    /// Comes in place of records.
    pub redirect: Option<Redirect>,
}

#[derive(Clone, Copy)]
pub enum Redirect {
    Replica(NodeId),
    Diverged(LogEnd),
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
    EndOfEpoch(LeaderEpoch),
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
