//! What readers ask of the shard that owns a partition, and what they get.

use std::sync::Arc;

use crate::storage::{Aborted, Log, Records};
use crate::types::{LeaderEpoch, LogEnd, NodeId, Offset, PartitionId};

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
