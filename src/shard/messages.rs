//! What shards ask of each other. A shard asks itself in the same way.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::OffsetCommitRequest;

use super::appends::{Append, Deferred};
use super::meters::{Spending, Throttle};
use super::relocation::LogDir;
use super::subscriptions::{Look, News};
use super::transactions::Confirmation;
use super::view::{Change, View};
use crate::controller::{Command, Outcome, Rejection};
use crate::coordinator::{group, transaction};
use crate::protocol::marker::Marker;
use crate::protocol::operator::{ClientUsage, ReplicaState};
use crate::replica::{Appended, Turn, Uncommitted};
use crate::storage::{Aborted, Log, ProducerSummary, Records};
use crate::types::{ErrorCode, LeaderEpoch, LogEnd, NodeId, Offset, PartitionId};

pub enum Request {
    Append(Append),
    /// With its deadline.
    AwaitCommit(PartitionId, Uncommitted, Duration),
    /// The connection has gone, and will not send again the batches that were deferred.
    Withdraw(PartitionId, Turn),
    /// Answered as an append is, once the marker is committed.
    Mark(PartitionId, Marker),
    Producers(Vec<PartitionId>),
    Read(Read),
    Look(Box<Look>),
    FindOffsets(Vec<OffsetQuery>),
    /// With how long to wait for followers.
    Trim(Vec<(PartitionId, TrimPoint)>, Duration),
    LogEnds(Vec<PartitionId>),
    Group(PartitionId, Box<group::Request>),
    /// For the group coordinator of the confirmation's partition.
    CommitInTransaction(Box<(OffsetCommitRequest, Confirmation)>),
    Transaction(PartitionId, Box<transaction::Request>),
    Command(Box<Command>),
    /// Open and drop partitions. No shard routes by the new view until all have done so.
    Apply(Vec<Change>),
    Publish(Arc<View>),
    Inspect(PartitionId),
    LogDirs,
    Relocate(Vec<(PartitionId, Arc<Path>)>),
    Clients,
    /// With its rate, and the bytes wanted.
    Draw(Throttle, u64, usize),
    Settle(Vec<Spending>),
}

pub enum Reply {
    Appended(Result<Appended, ErrorCode>),
    Deferred(Box<Deferred>),
    Producers(Vec<Result<Vec<ProducerSummary>, ErrorCode>>),
    Read(Vec<Result<Fetched, ErrorCode>>),
    News(News),
    Offsets(Vec<Result<Option<Found>, ErrorCode>>),
    Trimmed(Vec<Result<Offset, ErrorCode>>),
    LogEnds(Vec<Option<LogEnd>>),
    Group(group::Answer),
    Transaction(transaction::Answer),
    Outcome(Result<Outcome, Rejection>),
    Replica(Result<ReplicaState, ErrorCode>),
    LogDirs(Vec<LogDir>),
    Relocated(Vec<Result<(), ErrorCode>>),
    Clients(Vec<ClientUsage>),
    Wait(Duration),
    Balances(Vec<f64>),
    Done,
}

impl Reply {
    pub fn into_offsets(self) -> Option<Vec<Result<Option<Found>, ErrorCode>>> {
        if let Self::Offsets(offsets) = self { Some(offsets) } else { None }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Isolation {
    #[default]
    Uncommitted,
    Committed,
}

impl Isolation {
    /// Where the log ends for such a reader.
    pub fn end_of(self, log: &Log) -> Offset {
        match self {
            Self::Uncommitted => log.committed_offset(),
            Self::Committed => log.stable_offset(),
        }
    }
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Reader {
    pub isolation: Isolation,
    pub takes_followers: bool,
    /// Given if it should be sent to a replica in its own rack.
    pub rack: Option<Arc<str>>,
    /// The follower that it claims to be. Real ones do not fetch, so it gets only what is committed and moves nothing.
    pub follower: Option<NodeId>,
}

pub struct Read {
    pub reader: Reader,
    pub partitions: Vec<PartitionRead>,
    pub max_bytes: usize,
    /// Set once the asker has reserved the memory.
    pub may_use_disk: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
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
    /// Those among the records, by first offset. Only a reader of committed records gets them.
    pub aborted: Option<Vec<Aborted>>,
    pub high_watermark: Offset,
    pub last_stable: Offset,
    pub log_start: Offset,
    /// Comes in place of records.
    pub redirect: Option<Redirect>,
    /// Comes in place of records that need the disk, with the size of the largest batch there.
    pub on_disk: Option<usize>,
}

impl Fetched {
    /// Where the log ended for its reader.
    pub fn end(&self) -> Offset {
        if self.aborted.is_some() { self.last_stable } else { self.high_watermark }
    }
}

#[derive(Clone, Copy)]
pub enum Redirect {
    Replica(NodeId),
    Diverged(LogEnd),
}

pub struct OffsetQuery {
    pub id: PartitionId,
    pub wanted: Wanted,
    /// `None` for an asker that is no consumer, and sees to the log's end.
    pub isolation: Option<Isolation>,
    pub takes_followers: bool,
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
