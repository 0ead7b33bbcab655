//! Moving a partition to other brokers. It first gains the new replicas, and loses the old ones once those are in sync.

use std::sync::Arc;

use super::draft::Draft;
use super::partition_change::PartitionChangeBuilder;
use super::{Decision, Outcome, Rejection, placement};
use crate::metadata::{Move, Partition};
use crate::types::codec::stored_fields;
use crate::types::{ErrorCode, NodeId, PartitionId};

#[derive(Clone, Debug)]
pub struct Reassignment {
    pub id: PartitionId,
    /// `None` cancels the move that is under way.
    pub to: Option<Vec<NodeId>>,
}
stored_fields!(Reassignment { id, to });

pub fn alter(mut draft: Draft, changes: Vec<Reassignment>, may_change_factor: bool) -> Decision {
    let verdicts = changes.into_iter().map(|Reassignment { id, to }| {
        let unknown = || Rejection::new(ErrorCode::UnknownTopicOrPartition, "There is no such partition.");
        let partition = draft.image.partition(id).ok_or_else(unknown)?.clone();
        match to {
            Some(to) => begin(&mut draft, id, &partition, to, may_change_factor),
            None => cancel(&mut draft, id, &partition),
        }
    });
    let outcome = Outcome::Verdicts(verdicts.collect());
    draft.finish(outcome)
}

fn begin(
    draft: &mut Draft,
    id: PartitionId,
    now: &Partition,
    to: Vec<NodeId>,
    may_change_factor: bool,
) -> Result<(), Rejection> {
    placement::check_replicas(&draft.image, &to)?;
    let factor = now.moving.as_ref().map_or(now.replicas.len(), |moving| moving.to.len());
    if !may_change_factor && to.len() != factor {
        let message = format!("The replication factor would change from {factor} to {}.", to.len());
        return Err(Rejection::new(ErrorCode::InvalidReplicationFactor, message));
    }
    let from = now.moving.as_ref().map_or(&now.replicas, |moving| &moving.from).clone();
    // What an earlier move was adding stays only if it may have to lead.
    let is_needed = |node: NodeId| from.contains(&node) || now.may_have_to_lead(node);
    let leaving = now.replicas.iter().copied().filter(|&node| !to.contains(&node) && is_needed(node));
    let replicas = to.iter().copied().chain(leaving).collect();
    draft.change(id, "a client reassigned it", |builder| {
        builder.set_replicas(replicas);
        builder.partition.moving = Some(Arc::new(Move { from, to }));
    });
    Ok(())
}

fn cancel(draft: &mut Draft, id: PartitionId, now: &Partition) -> Result<(), Rejection> {
    let Some(Move { from, .. }) = now.moving.as_deref() else {
        return Err(Rejection::new(ErrorCode::NoReassignmentInProgress, "The partition is not being reassigned."));
    };
    let is_whole = |node: &NodeId| now.may_have_to_lead(*node);
    let [kept, all] = [from, &now.replicas].map(|nodes| nodes.iter().copied().filter(is_whole).count());
    if all > 0 && kept == 0 {
        let message = "Only the new replicas are in sync, so going back would lose records. \
                       Reassign the partition to its old replicas instead, which waits for them.";
        return Err(Rejection::new(ErrorCode::InvalidReplicaAssignment, message));
    }

    draft.change(id, "a client cancelled its reassignment", |builder| {
        if kept == all || kept >= builder.min_insync_replicas.min(from.len()) {
            return builder.end_move(from.clone());
        }
        // Acknowledged records would be left on too few disks, so the new replicas stay until the old have caught up.
        let staying = now.replicas.iter().filter(|node| !from.contains(node) && is_whole(node));
        builder.set_replicas(from.iter().chain(staying).copied().collect());
        builder.partition.moving = Some(Arc::new(Move { from: from.clone(), to: from.clone() }));
    });
    Ok(())
}

impl PartitionChangeBuilder<'_> {
    /// Ends the move if that leaves the partition able to take writes. Says whether it has.
    pub fn complete_move(&mut self) -> bool {
        let Partition { moving: Some(moving), replicas, isr, leader, .. } = &self.partition else { return false };
        let Move { from, to } = &**moving;
        let in_sync = to.iter().filter(|node| isr.contains(node));
        let only_reorders = replicas.len() == to.len() && to.len() == from.len();
        let has_arrived = to.iter().all(|node| from.contains(node) || isr.contains(node))
            && in_sync.clone().count() >= self.min_insync_replicas.min(to.len())
            && in_sync.clone().any(|&node| *leader == Some(node) || self.image.is_active(node));
        let is_complete = only_reorders || has_arrived;
        if is_complete {
            self.end_move(to.clone());
        }
        is_complete
    }

    fn end_move(&mut self, replicas: Vec<NodeId>) {
        self.partition.moving = None;
        self.set_replicas(replicas);
        self.clear_eligible_if_isr_suffices();
        self.elect_if_leaderless();
        // Those that are left may all be stopping, and an ISR must have a leader.
        if let (None, Some(&node)) = (self.partition.leader, self.partition.isr.first()) {
            self.elect(node);
        }
    }

    fn set_replicas(&mut self, kept: Vec<NodeId>) {
        let Partition { replicas, isr, leader, eligible, last_known, offline, last_eligible, .. } = &mut self.partition;
        // The leader must forget a dropped replica's progress, which would be wrong were it added again.
        self.renews_leader_epoch |= replicas.iter().any(|node| !kept.contains(node));
        [isr, eligible, offline, last_eligible].into_iter().for_each(|nodes| nodes.retain(|node| kept.contains(node)));
        [leader, last_known].into_iter().for_each(|node| _ = node.take_if(|node| !kept.contains(node)));
        *replicas = kept;
    }
}
