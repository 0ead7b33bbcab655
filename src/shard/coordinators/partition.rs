//! All that a coordinator needs of its partition.

use std::rc::Rc;

use crate::coordinator::Replicas;
use crate::env::Env;
use crate::protocol::validate::Checked;
use crate::shard::Shard;
use crate::storage::{Log, Store};
use crate::types::{ErrorCode, LeaderEpoch, Offset, PartitionId};

/// A partition that is led here.
pub struct Lead<E: Env> {
    pub epoch: LeaderEpoch,
    pub store: Rc<Store<E>>,
    pub log: Rc<Log>,
    pub replicas: Replicas,
}

pub fn internal_topic<E: Env>(shard: &Shard<E>, id: PartitionId) -> Option<&'static str> {
    shard.with_partition(id, |partition| partition.internal_topic).flatten()
}

/// `None` unless a coordinator should run here.
pub fn lead<E: Env>(shard: &Shard<E>, id: PartitionId) -> Option<Lead<E>> {
    let lead = shard.with_leader(id, None, |leader| {
        let has_successor = leader.isr.as_ref().is_some_and(|isr| isr.members().next().is_some());
        let replicas = match leader.isr {
            _ if !leader.log.is_writable() => return Ok(None),
            _ if !leader.log.takes_batches() && has_successor => return Ok(None),
            // Its disk is full or slow, and no other replica could serve its clients.
            _ if !leader.log.takes_batches() => Replicas::TooFew,
            None => Replicas::One,
            Some(_) if leader.lacks_replicas() => Replicas::TooFew,
            Some(_) => Replicas::Enough,
        };
        Ok(Some(Lead { epoch: leader.epoch, store: leader.store.clone(), log: leader.log.clone(), replicas }))
    });
    lead.ok().flatten()
}

/// The log's end, unless that is committed.
pub fn uncommitted_end<E: Env>(shard: &Shard<E>, id: PartitionId) -> Option<Offset> {
    let (committed, end) = shard.with_partition(id, |it| (it.log.committed_offset(), it.log.next_offset()))?;
    (committed < end).then_some(end)
}

/// Gives the offset after the batch.
pub fn append<E: Env>(shard: &Shard<E>, id: PartitionId, batch: Checked) -> Result<Offset, ErrorCode> {
    let admitted = shard.write_to(id, |leader| leader.admit(&shard.env, batch));
    Ok(admitted.map_err(|_| ErrorCode::NotCoordinator)??.0)
}
