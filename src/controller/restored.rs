//! Replicas that have lost committed records without being damaged: their directory was put back from a copy.

use std::collections::BTreeMap;

use super::draft::Draft;
use super::partition_change::PartitionChangeBuilder;
use super::{BrokerRun, Decision, Outcome, Rejection};
use crate::metadata::{Generation, Record};
use crate::replica::truncation::LogMismatch;
use crate::types::codec::stored_fields;
use crate::types::{Id, LeaderEpoch, NodeId, PartitionId};

/// A leader's account of a follower that will not cut its log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MismatchReport {
    pub id: PartitionId,
    pub leader_epoch: LeaderEpoch,
    pub follower: BrokerRun,
    pub mismatch: LogMismatch,
}
stored_fields!(MismatchReport { id, leader_epoch, follower, mismatch });

/// A directory that is left out keeps the generation that it had.
pub fn record_generations(
    mut draft: Draft,
    run: BrokerRun,
    directories: &[Id],
    count: u64,
) -> Result<Decision, Rejection> {
    let (node, broker, new) = (run.node, draft.broker(run)?, Generation { broker_epoch: run.epoch, count });
    let generation_of =
        |id: &Id| Some((*id, draft.image.generation(node, *id).max(directories.contains(id).then_some(new))?));
    let generations: BTreeMap<_, _> = broker.directories.iter().filter_map(generation_of).collect();
    draft.push(Record::DirectoryGenerations { node, generations });
    Ok(draft.finish(Outcome::Done))
}

/// A partition's only replica is kept, since there is no better one to wait for.
pub fn mark_restored(draft: &mut Draft, node: NodeId, id: PartitionId) {
    // A copy of the command that comes late, after the broker has been unfenced, has nothing to add.
    if draft.is_fenced(node) {
        draft.change(id, format_args!("broker {} was put back from an older copy", node.0), |builder| {
            if builder.partition.replicas.len() > 1 {
                builder.mark_lost(node);
            }
        });
    }
}

/// Each ends the leader's epoch, whatever else comes of it, since the leader and the follower wait for that.
pub fn resolve_mismatches(
    mut draft: Draft,
    leader: BrokerRun,
    reports: &[MismatchReport],
) -> Result<Decision, Rejection> {
    draft.broker(leader)?;
    for &MismatchReport { id, leader_epoch, follower, mismatch } in reports {
        let Some(partition) = draft.image.partition(id) else { continue };
        if (partition.leader, partition.leader_epoch) != (Some(leader.node), leader_epoch) {
            continue;
        }
        // A later run may have other disks.
        let is_current = draft.broker(follower).is_ok() && partition.replicas.contains(&follower.node);
        let (leader, follower) = (leader.node, follower.node);
        let what = match mismatch {
            LogMismatch::LeaderIsShort => "has committed records that the leader lacks",
            LogMismatch::FollowerIsLonger => "has more than the leader, which had not stopped cleanly",
            LogMismatch::Conflict => "has committed records whose offsets have been used again: they are lost",
        };
        draft.change(id, format_args!("broker {} {what}", follower.0), |builder| {
            builder.renews_leader_epoch = true;
            match mismatch {
                LogMismatch::LeaderIsShort if is_current => replace_short_leader(builder, leader, follower),
                LogMismatch::FollowerIsLonger if is_current && builder.image.is_active(follower) => {
                    builder.elect(follower)
                }
                _ => {}
            }
        });
        if is_current && mismatch == LogMismatch::Conflict {
            draft.record_loss(id);
        }
    }
    Ok(draft.finish(Outcome::Done))
}

fn replace_short_leader(builder: &mut PartitionChangeBuilder, leader: NodeId, follower: NodeId) {
    // Unless the follower is among them, the others got into the ISR by matching the short log.
    let isr = &builder.partition.isr;
    for node in if isr.contains(&follower) { vec![leader] } else { isr.clone() } {
        builder.disqualify(node);
    }
    // A replica that is eligible has all that was committed, and this follower may have only some.
    if builder.partition.leader.is_none() && !builder.partition.awaits_replicas() {
        builder.partition.eligible.push(follower);
        builder.elect_if_leaderless();
    }
}
