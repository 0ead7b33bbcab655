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

/// `None` unless a coordinator should run here.
pub fn lead<E: Env>(shard: &Shard<E>, id: PartitionId) -> Option<Lead<E>> {
    let lead = shard.partitions.with_leader(id, |leader| {
        let log = leader.log();
        let replicas = match leader.in_sync_followers() {
            _ if !log.is_writable() => return None,
            Some(1..) if !log.takes_batches() => return None,
            // Its disk is full or slow, and no other replica could serve its clients.
            _ if !log.takes_batches() => Replicas::TooFew,
            None => Replicas::One,
            Some(_) if leader.lacks_replicas() => Replicas::TooFew,
            Some(_) => Replicas::Enough,
        };
        Some(Lead { epoch: leader.epoch(), store: leader.store().clone(), log: log.clone(), replicas })
    });
    lead.ok().flatten()
}

/// The log's end, unless that is committed.
pub fn uncommitted_end<E: Env>(shard: &Shard<E>, id: PartitionId) -> Option<Offset> {
    let (committed, end) = shard.partitions.with(id, |it| (it.log().committed_offset(), it.log().next_offset()))?;
    (committed < end).then_some(end)
}

/// Gives the offset after the batch.
pub fn append<E: Env>(shard: &Rc<Shard<E>>, id: PartitionId, batch: Checked) -> Result<Offset, ErrorCode> {
    let written = shard.update(id, |it, cx| Some(it.writer(cx).ok()?.write_for_coordinator(cx.clock, batch)));
    Ok(written.flatten().ok_or(ErrorCode::NotCoordinator)??.0)
}
