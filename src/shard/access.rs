//! Whether this node's replica may serve a client, and where to send the client if another should.

use std::rc::Rc;

use super::Shard;
use super::appends::AppendReply;
use super::mailbox::{Message, ReplyTo};
use super::messages::{PartitionRead, Reader, Redirect};
use super::partitions::{Partition, Role};
use crate::env::{Env, Priority};
use crate::protocol::operator::ReplicaState;
use crate::replica::epochs::{Comparison, History};
use crate::replica::{Leader, follower};
use crate::storage::ProducerSummary;
use crate::types::{ErrorCode, LeaderEpoch, LogEnd, NodeId, Offset, PartitionId};

pub struct ListProducers(pub Vec<PartitionId>);

impl Message for ListProducers {
    type Reply = Vec<Result<Vec<ProducerSummary>, ErrorCode>>;

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        shard.answer_later(Priority::Background, to, async move |shard| {
            let mut lists = Vec::with_capacity(self.0.len());
            for id in self.0 {
                lists.push(shard.with_replica(id, None, |partition| Ok(partition.log.describe_producers())));
                shard.env.yield_now().await;
            }
            lists
        });
    }
}

pub struct Inspect(pub PartitionId);

impl Message for Inspect {
    type Reply = Result<ReplicaState, ErrorCode>;

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        let state = shard.with_replica(self.0, None, |Partition { log, .. }| {
            let (start, committed, epochs) = (log.start_offset(), log.committed_offset(), log.epochs().to_vec());
            Ok(ReplicaState { start, end: follower::log_end(log), committed, epochs })
        });
        shard.reply(to, state);
    }
}

impl<E: Env> Shard<E> {
    /// `known` is the epoch that a client believes in, if it names one (KIP-320).
    pub(super) fn with_replica<T>(
        &self,
        id: PartitionId,
        known: Option<LeaderEpoch>,
        action: impl FnOnce(&Partition<E>) -> Result<T, ErrorCode>,
    ) -> Result<T, ErrorCode> {
        let partitions = self.partitions.borrow();
        let partition = partitions.owned.get(&id).ok_or(ErrorCode::NotLeaderOrFollower)?;
        match known {
            _ if !partition.log.is_readable() => Err(ErrorCode::KafkaStorageError),
            Some(known) if known < partition.state.leader_epoch => Err(ErrorCode::FencedLeaderEpoch),
            Some(known) if known > partition.state.leader_epoch => Err(ErrorCode::UnknownLeaderEpoch),
            _ => action(partition),
        }
    }

    pub(super) fn with_leader<T>(
        &self,
        id: PartitionId,
        known: Option<LeaderEpoch>,
        action: impl FnOnce(&Leader<E, ReplyTo<AppendReply>>) -> Result<T, ErrorCode>,
    ) -> Result<T, ErrorCode> {
        self.with_replica(id, known, |partition| match &partition.role {
            Role::Leading(leading) => action(&leading.leader),
            _ => Err(ErrorCode::NotLeaderOrFollower),
        })
    }

    /// A follower outside the ISR may lack committed records, and would send the client out of range.
    pub(super) fn with_readable<T>(
        &self,
        part: &PartitionRead,
        reader: &Reader,
        action: impl FnOnce(&Partition<E>) -> Result<T, ErrorCode>,
    ) -> Result<T, ErrorCode> {
        let is_follower =
            |partition: &Partition<E>, node| node != self.config.node_id && partition.state.replicas.contains(&node);
        self.with_replica(part.id, part.leader_epoch, |partition| match partition.role {
            _ if part.last_epoch > Some(partition.state.leader_epoch) => Err(ErrorCode::OffsetOutOfRange),
            Role::Leading(_) if reader.follower.is_some_and(|node| !is_follower(partition, node)) => {
                Err(if part.leader_epoch.is_some() {
                    ErrorCode::UnknownLeaderEpoch
                } else {
                    ErrorCode::NotLeaderOrFollower
                })
            }
            Role::Leading(_) => action(partition),
            Role::Following(_) if reader.takes_followers && partition.state.isr.contains(&self.config.node_id) => {
                action(partition)
            }
            _ => Err(ErrorCode::NotLeaderOrFollower),
        })
    }

    pub(super) fn redirect(&self, partition: &Partition<E>, part: &PartitionRead, reader: &Reader) -> Option<Redirect> {
        let Role::Leading(leading) = &partition.role else { return None };
        let history = || {
            History { epochs: &partition.log.epochs(), end: partition.log.next_offset() }
                .compare(LogEnd { epoch: part.last_epoch, offset: part.from })
        };
        if let Some(Comparison::Diverged(end)) = part.last_epoch.map(|_| history()) {
            return Some(Redirect::Diverged(end));
        }
        self.replica_in(reader.rack.as_deref()?, &leading.leader, part.from).map(Redirect::Replica)
    }

    /// The follower of that rack that is furthest along, unless the leader is in it too (KIP-392).
    fn replica_in(&self, rack: &str, leader: &Leader<E, ReplyTo<AppendReply>>, from: Offset) -> Option<NodeId> {
        let (cluster, isr) = (self.cluster(), leader.isr.as_ref()?);
        let is_there = |node| cluster.brokers.get(&node).is_some_and(|broker| broker.rack.as_deref() == Some(rack));
        let near = isr.members().filter(|&(node, _)| is_there(node) && !is_there(self.config.node_id));
        let able = near.filter_map(|(node, progress)| Some((node, progress?)));
        let covering = able.filter(|(_, progress)| (progress.log_start..=progress.held).contains(&from));
        covering.max_by_key(|(_, progress)| progress.held).map(|(node, _)| node)
    }
}

#[cfg(test)]
pub struct Inspected<E: Env> {
    pub store: std::rc::Rc<crate::storage::Store<E>>,
    pub log: std::rc::Rc<crate::storage::Log>,
    pub high_watermark: Offset,
    pub leads: Option<LeaderEpoch>,
}

#[cfg(test)]
impl<E: Env> Shard<E> {
    pub fn replica(&self, id: PartitionId) -> Option<Inspected<E>> {
        self.with_partition(id, |partition| Inspected {
            store: partition.store.clone(),
            log: partition.log.clone(),
            high_watermark: partition.log.committed_offset(),
            leads: partition.leading().map(|leading| leading.leader.epoch),
        })
    }
}
