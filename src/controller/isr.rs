//! A leader's proposals to change its ISR. Only the controller commits one (KIP-497).

use std::cmp::Ordering;

use super::draft::Draft;
use super::{BrokerRun, Decision, IsrChange, Outcome, Rejection};
use crate::metadata::{Image, Partition};
use crate::types::planted::{Fault, is_planted};
use crate::types::{ErrorCode, NodeId};

pub fn alter(mut draft: Draft, leader: BrokerRun, changes: &[IsrChange]) -> Result<Decision, Rejection> {
    if checks_epochs() {
        draft.broker(leader)?;
    }
    let results = changes.iter().map(|change| {
        let partition = check(&draft.image, leader.node, change)?;
        let isr: Vec<_> = change.isr.iter().map(|&(node, _)| node).collect();
        let drops_one = partition.isr.iter().any(|node| !isr.contains(node));
        let found = if drops_one { "lagging" } else { "caught up" };
        draft.change(change.id, format_args!("leader {} found a follower {found}", leader.node.0), |builder| {
            // Proposing the same ISR is how a leader voids an earlier proposal whose fate it does not know.
            builder.renews_epoch = true;
            builder.set_isr(isr);
        });
        Ok(())
    });
    let outcome = Outcome::Each(results.collect());
    Ok(draft.finish(outcome))
}

/// The simulator turns the checks off, to show that it would miss them.
fn checks_epochs() -> bool {
    !is_planted(Fault::NoIsrEpochCheck)
}

fn check<'a>(image: &'a Image, sender: NodeId, change: &IsrChange) -> Result<&'a Partition, ErrorCode> {
    image.topic(change.id.topic).ok_or(ErrorCode::UnknownTopicId)?;
    let partition = image.partition(change.id).ok_or(ErrorCode::UnknownTopicOrPartition)?;
    match change.leader_epoch.cmp(&partition.leader_epoch) {
        Ordering::Less if checks_epochs() => return Err(ErrorCode::FencedLeaderEpoch),
        Ordering::Greater => return Err(ErrorCode::UnknownLeaderEpoch),
        _ => {}
    }
    if partition.leader != Some(sender) {
        return Err(ErrorCode::InvalidRequest);
    }
    if checks_epochs() && change.partition_epoch != partition.epoch {
        return Err(ErrorCode::InvalidUpdateVersion);
    }
    // As many distinct replicas as members means that none is named twice, and that none is a stranger.
    let is_member = |node: NodeId| change.isr.iter().any(|&(member, _)| member == node);
    if !is_member(sender) || partition.replicas.iter().filter(|&&node| is_member(node)).count() != change.isr.len() {
        return Err(ErrorCode::InvalidRequest);
    }
    // A broker that is fenced or stopping may not join (KIP-841). Nor may one that has restarted since the leader
    // saw it catch up: its disk may be empty now (KIP-903).
    let may_join = |node, seen| image.is_active(node) && (!checks_epochs() || image.active_epoch(node) == seen);
    if !change.isr.iter().all(|&(node, seen)| partition.isr.contains(&node) || may_join(node, seen)) {
        return Err(ErrorCode::IneligibleReplica);
    }
    Ok(partition)
}
