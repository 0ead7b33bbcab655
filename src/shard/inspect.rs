//! What operators' tools, and tests, may see of a replica.

use std::rc::Rc;

use super::Shard;
use super::mailbox::{Message, ReplyTo};
use crate::env::{Env, Priority};
use crate::protocol::operator::ReplicaState;
use crate::replica::follower;
use crate::storage::ProducerSummary;
use crate::types::{ErrorCode, PartitionId};

pub struct ListProducers(pub Vec<PartitionId>);

impl Message for ListProducers {
    type Reply = Vec<Result<Vec<ProducerSummary>, ErrorCode>>;

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        shard.answer_later(Priority::Background, to, async move |shard| {
            let mut lists = Vec::with_capacity(self.0.len());
            for id in self.0 {
                lists.push(
                    shard.partitions.with_readable(id, None, |partition| Ok(partition.log().describe_producers())),
                );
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
        let state = shard.partitions.with_readable(self.0, None, |partition| {
            let log = partition.log();
            let (start, committed, epochs) = (log.start_offset(), log.committed_offset(), log.epochs().to_vec());
            Ok(ReplicaState { start, end: follower::log_end(log), committed, epochs })
        });
        shard.reply(to, state);
    }
}

#[cfg(test)]
pub struct Inspected<E: Env> {
    pub store: std::rc::Rc<crate::storage::Store<E>>,
    pub log: std::rc::Rc<crate::storage::Log>,
    pub high_watermark: crate::types::Offset,
    pub leads: Option<crate::types::LeaderEpoch>,
}

#[cfg(test)]
impl<E: Env> Shard<E> {
    pub fn replica(&self, id: PartitionId) -> Option<Inspected<E>> {
        self.partitions.with(id, |partition| Inspected {
            store: partition.store().clone(),
            log: partition.log().clone(),
            high_watermark: partition.log().committed_offset(),
            leads: partition.leader().map(|leader| leader.epoch()),
        })
    }
}
