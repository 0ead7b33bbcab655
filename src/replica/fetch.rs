//! Whether a replica may serve a client, and where to send the client if another should.

use std::sync::Arc;

use super::Partition;
use super::epochs::{Comparison, History};
use crate::env::Env;
use crate::metadata::Image;
use crate::storage::Log;
use crate::types::{ErrorCode, LeaderEpoch, LogEnd, NodeId, Offset, PartitionId};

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

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PartitionRead {
    pub id: PartitionId,
    pub from: Offset,
    pub max_bytes: usize,
    pub leader_epoch: Option<LeaderEpoch>,
    /// The epoch of the record before `from`, if the client wants that checked.
    pub last_epoch: Option<LeaderEpoch>,
}

#[derive(Clone, Copy)]
pub enum Redirect {
    Replica(NodeId),
    Diverged(LogEnd),
}

impl<E: Env> Partition<E> {
    /// `known` is the epoch that a client believes in, if it names one (KIP-320).
    pub fn check_readable(&self, known: Option<LeaderEpoch>) -> Result<(), ErrorCode> {
        match known {
            _ if !self.log().is_readable() => Err(ErrorCode::KafkaStorageError),
            Some(known) if known < self.state().leader_epoch => Err(ErrorCode::FencedLeaderEpoch),
            Some(known) if known > self.state().leader_epoch => Err(ErrorCode::UnknownLeaderEpoch),
            _ => Ok(()),
        }
    }

    /// For a fetch of a readable log. `own` is this broker.
    pub fn check_fetch(
        &self,
        part: &PartitionRead,
        reader: &Reader,
        own: NodeId,
        cluster: &Image,
    ) -> Result<Option<Redirect>, ErrorCode> {
        let state = self.state();
        let is_stranger = reader.follower.is_some_and(|node| node == own || !state.replicas.contains(&node));
        match self.leader() {
            _ if part.last_epoch > Some(state.leader_epoch) => Err(ErrorCode::OffsetOutOfRange),
            Some(_) if !is_stranger => Ok(self.redirect(part, reader, own, cluster)),
            Some(_) if part.leader_epoch.is_some() => Err(ErrorCode::UnknownLeaderEpoch),
            // A follower outside the ISR may lack committed records, and would send the client out of range.
            None if self.follower().is_some() && reader.takes_followers && state.isr.contains(&own) => Ok(None),
            _ => Err(ErrorCode::NotLeaderOrFollower),
        }
    }

    fn redirect(&self, part: &PartitionRead, reader: &Reader, own: NodeId, cluster: &Image) -> Option<Redirect> {
        let (leader, log) = (self.leader()?, self.log());
        let end = LogEnd { epoch: part.last_epoch, offset: part.from };
        let compare = |_| History { epochs: &log.epochs(), end: log.next_offset() }.compare(end);
        if let Some(Comparison::Diverged(end)) = part.last_epoch.map(compare) {
            return Some(Redirect::Diverged(end));
        }
        // To a follower in the client's rack, unless the leader is in it too (KIP-392).
        let rack = reader.rack.as_deref()?;
        let is_there = |node| cluster.brokers.get(&node).is_some_and(|broker| broker.rack.as_deref() == Some(rack));
        leader.best_follower(part.from, |node| is_there(node) && !is_there(own)).map(Redirect::Replica)
    }
}
