//! Brokers starting, stopping and dying, and their replicas failing.

use std::collections::BTreeSet;

use super::draft::Draft;
use super::partition_change::PartitionChangeBuilder;
use super::{BrokerRun, Decision, FenceCause, Outcome, Rejection, internal};
use crate::metadata::{Broker, BrokerState, Partition, Record};
use crate::types::codec::Codec;
use crate::types::{ErrorCode, Id, NodeId, PartitionId};

const MAX_BROKERS: usize = 1000;
/// So that its host names and its rack fit the strings of every response.
const MAX_REGISTRATION_BYTES: usize = i16::MAX as usize;

/// The earlier run gives up all that it led, so this one leads under new epochs: that run may have sent out
/// batches that it never synced. It stays eligible however it ended, unless `mark_replicas_unsynced` follows.
pub fn register(mut draft: Draft, broker: Broker) -> Result<Decision, Rejection> {
    let (node, known) = (broker.id, draft.image.brokers.get(&broker.id));
    if let Some(known) = known.filter(|known| known.run == broker.run) {
        return Ok(Decision::new(Vec::new(), Outcome::Registered { epoch: known.epoch }));
    }
    let invalid = |message: String| Err(Rejection::new(ErrorCode::InvalidRegistration, message));
    if node.0 < 0 || broker.to_bytes().len() > MAX_REGISTRATION_BYTES {
        return invalid(format!(
            "A registration needs a node id from 0 up, and at most {MAX_REGISTRATION_BYTES} bytes."
        ));
    }
    if known.is_none() && draft.image.brokers.len() >= MAX_BROKERS {
        return invalid(format!("A cluster has at most {MAX_BROKERS} brokers."));
    }
    let is_wiped = known.map_or(Ok(false), |known| has_new_disks(known, &broker))?;
    let epoch = known.map_or(draft.image.first_broker_epoch, |known| known.epoch + 1);
    let broker = Broker { epoch, state: BrokerState::Fenced, ..broker };
    let event = if is_wiped { "without its earlier disks" } else { "a new run" };
    draft.change_broker(broker, &format!("broker {} registered {event}", node.0), |builder| {
        builder.partition.offline.retain(|&other| other != node);
        if is_wiped { builder.mark_lost(node) } else { builder.leave(node) }
    });
    Ok(draft.finish(Outcome::Registered { epoch }))
}

/// Its directories are forgotten with it, so nothing could tell later whether it returns with its data.
pub fn unregister(mut draft: Draft, node: NodeId) -> Result<Decision, Rejection> {
    let unknown = || Rejection::new(ErrorCode::BrokerIdNotRegistered, format!("Broker {} is not registered.", node.0));
    let (image, broker) = (&draft.image, Broker::clone(draft.image.brokers.get(&node).ok_or_else(unknown)?));
    let leads_alone = |partition: &&Partition| partition.isr == [node] && partition.eligible.is_empty();
    let sole = image.partitions_on(node).filter_map(|id| image.partition(id)).filter(leads_alone).count();
    if sole > 0 {
        let message = format!("Broker {} is running, and has the only whole copy of {sole} partitions.", node.0);
        return Err(Rejection::new(ErrorCode::InvalidRequest, message));
    }
    let (event, next_epoch) = (format!("broker {} is unregistered", node.0), broker.epoch + 1);
    draft.change_broker(Broker { state: BrokerState::Fenced, ..broker }, &event, |builder| builder.mark_lost(node));
    draft.push(Record::BrokerUnregistered { id: node, next_epoch });
    Ok(draft.finish(Outcome::Done))
}

/// One commit, so that no start finds the directories forgotten and their replicas still counted on.
pub fn lose_directories(
    mut draft: Draft,
    run: BrokerRun,
    directories: &[Id],
    ids: Vec<PartitionId>,
) -> Result<Decision, Rejection> {
    let mut broker = draft.broker(run)?;
    broker.directories.retain(|id| !directories.contains(id));
    draft.push(Record::BrokerRegistered { broker });
    each_replica(draft, run, ids, |draft, node, id| {
        draft.change(id, format_args!("broker {} has lost a log directory", node.0), |builder| builder.mark_lost(node));
    })
}

/// Refuses what looks like a second process with this node id, or like a disk that is not mounted.
fn has_new_disks(known: &Broker, new: &Broker) -> Result<bool, Rejection> {
    let missing = known.directories.iter().filter(|id| !new.directories.contains(id));
    let (node, missing) = (known.id.0, missing.map(ToString::to_string).collect::<Vec<_>>());
    if missing.is_empty() {
        return Ok(false);
    }
    if missing.len() < known.directories.len() {
        let message = format!(
            "Of broker {node}'s log.dirs, none has directory.id={} in its meta.properties: is its disk mounted?",
            missing.join(" or ")
        );
        return Err(Rejection::new(ErrorCode::LogDirNotFound, message));
    }
    if known.state != BrokerState::Fenced && known.endpoints != new.endpoints {
        return Err(in_use_by(known));
    }
    Ok(true)
}

pub fn in_use_by(known: &Broker) -> Rejection {
    let addresses: Vec<_> = known.endpoints.iter().map(|at| format!("{}:{}", at.host, at.port)).collect();
    let message = format!("node.id {} is already in use by the broker at {}.", known.id.0, addresses.join(" and "));
    Rejection::new(ErrorCode::DuplicateBrokerRegistration, message)
}

pub fn unfence(mut draft: Draft, run: BrokerRun, lost: Option<Vec<PartitionId>>) -> Result<Decision, Rejection> {
    let (node, broker) = (run.node, draft.broker(run)?);
    let lost = lost.map(BTreeSet::from_iter);
    // First, or a damaged replica would be elected.
    lost.iter().flatten().for_each(|&id| lose(&mut draft, node, id));
    if broker.state != BrokerState::Fenced {
        return Ok(draft.finish(Outcome::Done));
    }
    let broker = Broker { state: BrokerState::Active, ..broker };
    draft.change_broker(broker, &format!("broker {} is unfenced", node.0), |builder| {
        // min.insync.replicas may have been lowered without a record, by a restart or with a broker's unregistering.
        builder.clear_eligible_if_isr_suffices();
        builder.elect_if_leaderless();
    });
    if let Some(lost) = lost {
        let restored: Vec<_> = draft.image.leaderless().filter(|id| !lost.contains(id)).collect();
        restored.into_iter().for_each(|id| regain(&mut draft, node, id));
    }
    internal::widen(&mut draft);
    Ok(draft.finish(Outcome::Done))
}

/// Asking again hands over what has gained a successor since.
pub fn retire(mut draft: Draft, run: BrokerRun) -> Result<Decision, Rejection> {
    let (node, broker) = (run.node, draft.broker(run)?);
    let event = format!("broker {} is shutting down", node.0);
    let hand_over = |builder: &mut PartitionChangeBuilder| _ = builder.leave_unless_needed(node);
    match broker.state {
        BrokerState::Active => {
            draft.change_broker(Broker { state: BrokerState::Stopping, ..broker }, &event, hand_over)
        }
        BrokerState::Stopping => draft.change_partitions_on(node, &event, hand_over),
        BrokerState::Fenced => {}
    }
    Ok(draft.finish(Outcome::Done))
}

pub fn fence(mut draft: Draft, run: BrokerRun, cause: FenceCause) -> Result<Decision, Rejection> {
    let (node, broker) = (run.node, draft.broker(run)?);
    let cause = match cause {
        FenceCause::Silent => "its session timed out",
        FenceCause::Refused => "its port refuses connections",
        FenceCause::Stopped => "it has stopped",
    };
    if broker.state != BrokerState::Fenced {
        let event = format!("broker {} is fenced: {cause}", node.0);
        draft.change_broker(Broker { state: BrokerState::Fenced, ..broker }, &event, |builder| builder.leave(node));
    }
    Ok(draft.finish(Outcome::Done))
}

/// Calls `step` once for each of the replicas that a broker has reported.
pub fn each_replica(
    mut draft: Draft,
    run: BrokerRun,
    ids: Vec<PartitionId>,
    step: fn(&mut Draft, NodeId, PartitionId),
) -> Result<Decision, Rejection> {
    draft.broker(run)?;
    BTreeSet::from_iter(ids).into_iter().for_each(|id| step(&mut draft, run.node, id));
    Ok(draft.finish(Outcome::Done))
}

/// Only a replica that was the last to have all committed records becomes eligible by this. Any other catches up.
/// Nothing has been committed since the last replica that had it all was found damaged.
pub fn regain(draft: &mut Draft, node: NodeId, id: PartitionId) {
    if draft.image.partition(id).is_some_and(|it| it.last_known == Some(node)) {
        draft.change(id, format_args!("the replica on broker {} is whole again", node.0), |builder| {
            builder.partition.last_known = None;
            builder.partition.eligible.insert(0, node);
            builder.elect_if_leaderless();
        });
    }
}

pub fn mark_unsynced(draft: &mut Draft, node: NodeId, id: PartitionId) {
    // A copy of the command that comes late, after the broker has been unfenced, has nothing to add.
    if draft.is_fenced(node) {
        let reason = format_args!("broker {} may have lost records that it acknowledged from memory", node.0);
        draft.change(id, reason, |builder| builder.mark_unsynced(node));
    }
}

pub fn halt(draft: &mut Draft, node: NodeId, id: PartitionId) {
    draft.change(id, format_args!("the replica on broker {} takes no writes", node.0), |builder| {
        // The leader must forget its progress, or would propose it again.
        builder.renews_leader_epoch = builder.partition.isr.contains(&node) && builder.leave_unless_needed(node);
        builder.note_offline(node);
    });
}

pub fn lose(draft: &mut Draft, node: NodeId, id: PartitionId) {
    draft.change(id, format_args!("the replica on broker {} is damaged", node.0), |builder| {
        if !builder.partition.replicas.contains(&node) {
            return;
        }
        // Even outside the ISR: the leader must forget its progress, or could propose it on the strength of that.
        builder.renews_leader_epoch = builder.partition.leader.is_some();
        if builder.disqualify(node) {
            builder.partition.last_known = Some(node);
        }
        builder.note_offline(node);
    });
}
