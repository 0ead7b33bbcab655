//! Elections that no broker's coming or going causes: of the preferred replica, and of one that may lack records.

use super::draft::{Draft, TopicSettings};
use super::{BrokerRun, Decision, Outcome, Rejection, UncleanElection};
use crate::config::BrokerConfig;
use crate::metadata::{Image, Partition};
use crate::types::{ErrorCode, LeaderEpoch, NodeId, PartitionId};

pub fn preferred(mut draft: Draft, ids: &[PartitionId]) -> Decision {
    let results = ids.iter().map(|&id| elect_preferred(&mut draft, id, "a client asked for the preferred leader"));
    let outcome = Outcome::Each(results.collect());
    draft.finish(outcome)
}

pub fn rebalance(mut draft: Draft) -> Decision {
    let image = draft.image.clone();
    let active = image.brokers.keys().copied().filter(|&node| image.is_active(node));
    for id in active.flat_map(|node| image.displaced_from(node)) {
        // One that is still catching up gets its turn in a later round.
        _ = elect_preferred(&mut draft, id, "the preferred leader is back in sync");
    }
    draft.finish(Outcome::Done)
}

fn elect_preferred(draft: &mut Draft, id: PartitionId, reason: &str) -> Result<(), ErrorCode> {
    let partition = draft.image.partition(id).ok_or(ErrorCode::UnknownTopicOrPartition)?;
    let preferred = partition.replicas[0];
    if partition.leader == Some(preferred) {
        return Err(ErrorCode::ElectionNotNeeded);
    }
    if !partition.isr.contains(&preferred) || !draft.image.is_active(preferred) {
        return Err(ErrorCode::PreferredLeaderNotAvailable);
    }
    // One that is stopping has stayed only for want of a successor.
    let stopping = partition.leader.filter(|&leader| !draft.image.is_active(leader));
    draft.change(id, reason, |builder| {
        builder.elect(preferred);
        stopping.into_iter().for_each(|node| builder.leave(node));
    });
    Ok(())
}

/// The partitions whose replicas should be asked where their logs end.
pub fn wants_unclean_election(image: &Image, config: &BrokerConfig) -> Vec<PartitionId> {
    let mut settings = TopicSettings::new(config);
    let has_candidate = |partition: &Partition| partition.replicas.iter().any(|&node| image.is_active(node));
    let possible = image.leaderless().filter(|&id| image.partition(id).is_some_and(has_candidate));
    possible.filter(|id| image.topic(id.topic).is_some_and(|topic| settings.of(topic).unclean_election)).collect()
}

pub fn unclean(mut draft: Draft, elections: &[UncleanElection]) -> Decision {
    let results = elections.iter().map(|election| {
        let node = most_complete(&draft.image, election)?;
        let reason = "an unclean election chose the most complete live replica: acknowledged records may be lost";
        elect_uncleanly(&mut draft, election.id, node, reason);
        Ok(())
    });
    let outcome = Outcome::Each(results.collect());
    draft.finish(outcome)
}

/// The partitions whose eligible replicas have all stopped uncleanly, and are all back.
pub fn wants_longest_log(image: &Image) -> Vec<PartitionId> {
    let are_back = |it: &Partition| it.last_eligible.iter().all(|&node| image.is_active(node));
    let is_due = |it: &Partition| it.eligible.is_empty() && !it.last_eligible.is_empty() && are_back(it);
    image.leaderless().filter(|&id| image.partition(id).is_some_and(is_due)).collect()
}

/// Each of them had all that was committed, so the longest log has all that any of them synced. Another replica's may
/// look longer, and be of a history that was given up.
pub fn longest(mut draft: Draft, elections: &[UncleanElection]) -> Decision {
    for election in elections {
        let Some(partition) = draft.image.partition(election.id).filter(|it| it.eligible.is_empty()) else { continue };
        let mut election = election.clone();
        let is_current = |run: &BrokerRun| draft.image.active_epoch(run.node) == Some(run.epoch);
        election.ends.retain(|(run, _)| partition.last_eligible.contains(&run.node) && is_current(run));
        let has_answered = |&node: &NodeId| election.ends.iter().any(|(run, _)| run.node == node);
        if partition.last_eligible.iter().all(has_answered)
            && let Ok(node) = most_complete(&draft.image, &election)
        {
            let reason = "it has the longest log of the replicas that were last eligible";
            draft.change(election.id, reason, |builder| builder.elect(node));
        }
    }
    draft.finish(Outcome::Done)
}

pub fn chosen(mut draft: Draft, id: PartitionId, epoch: LeaderEpoch, node: NodeId) -> Result<Decision, Rejection> {
    let (code, problem) = match draft.image.partition(id) {
        None => (ErrorCode::UnknownTopicOrPartition, "There is no such partition."),
        Some(it) if it.leader.is_some() => (ErrorCode::ElectionNotNeeded, "The partition has a leader."),
        Some(it) if it.leader_epoch != epoch => (ErrorCode::FencedLeaderEpoch, "The partition had a leader meanwhile."),
        Some(it) if !it.replicas.contains(&node) || it.offline.contains(&node) || !draft.image.is_active(node) => {
            (ErrorCode::EligibleLeadersNotAvailable, "That broker is not live, or has no undamaged replica.")
        }
        Some(_) => {
            elect_uncleanly(&mut draft, id, node, "an operator chose this replica: acknowledged records may be lost");
            return Ok(draft.finish(Outcome::Done));
        }
    };
    Err(Rejection::new(code, problem))
}

fn elect_uncleanly(draft: &mut Draft, id: PartitionId, node: NodeId, reason: &str) {
    draft.change(id, reason, |builder| {
        // What they hold is no longer the partition's history.
        builder.partition.eligible.clear();
        builder.partition.last_eligible.clear();
        builder.elect(node);
    });
    draft.record_loss(id);
}

fn most_complete(image: &Image, election: &UncleanElection) -> Result<NodeId, ErrorCode> {
    let partition = image.partition(election.id).ok_or(ErrorCode::UnknownTopicOrPartition)?;
    if partition.leader.is_some() {
        return Err(ErrorCode::ElectionNotNeeded);
    }
    // Someone has led since the logs were measured.
    if partition.leader_epoch != election.leader_epoch {
        return Err(ErrorCode::FencedLeaderEpoch);
    }
    let end_of = |node: NodeId| {
        let epoch = image.active_epoch(node)?;
        election.ends.iter().find(|(run, _)| (run.node, run.epoch) == (node, epoch)).map(|&(_, end)| (node, end))
    };
    // Of equals the last wins, so in reverse it is the most preferred.
    let best = partition.replicas.iter().rev().copied().filter_map(end_of).max_by_key(|&(_, end)| end);
    best.map(|(node, _)| node).ok_or(ErrorCode::EligibleLeadersNotAvailable)
}
