//! Which brokers hold a partition.

mod planner;

pub use self::planner::Planner;
use super::draft::Draft;
use super::{BrokerRun, Decision, Outcome, Rejection, internal};
use crate::metadata::{Image, Partition, Record, Topic};
use crate::types::{ErrorCode, NodeId};

/// Those that are given new partitions unasked. As in Kafka, a manual assignment may name the others too.
pub fn open_brokers(image: &Image) -> impl Iterator<Item = NodeId> {
    image.brokers.keys().copied().filter(|&node| !image.is_cordoned(node))
}

pub fn cordon(mut draft: Draft, run: BrokerRun, is_cordoned: bool) -> Result<Decision, Rejection> {
    draft.broker(run)?;
    draft.push(Record::BrokerCordoned { node: run.node, is_cordoned });
    internal::widen(&mut draft);
    Ok(draft.finish(Outcome::Done))
}

/// `count` partitions for a new topic, or to add to `topic`.
pub fn place(image: &Image, topic: Option<&Topic>, count: usize, factor: usize) -> Result<Vec<Partition>, Rejection> {
    let (registered, open) = (image.brokers.len(), open_brokers(image).count());
    let problem = if factor > registered {
        format!("Replication factor {factor} needs more brokers than the {registered} registered.")
    } else if factor > open {
        format!("Replication factor {factor} needs more brokers than the {open} that are not cordoned.")
    } else if !open_brokers(image).any(|node| image.is_active(node)) {
        "Every broker is fenced, cordoned or shutting down.".to_owned()
    } else {
        let planned = Planner::new(image, topic).plan(count, factor);
        return Ok(planned.into_iter().map(|replicas| first_state(image, replicas)).collect());
    };
    Err(Rejection::new(ErrorCode::InvalidReplicationFactor, problem))
}

pub fn check_replicas(image: &Image, replicas: &[NodeId]) -> Result<(), Rejection> {
    let problem = if replicas.is_empty() {
        "A partition is assigned no replicas.".to_owned()
    } else if let Some(unknown) = replicas.iter().find(|&node| !image.brokers.contains_key(node)) {
        format!("Broker {} is assigned a replica but is not registered.", unknown.0)
    } else if let Some(at) = (1..replicas.len()).find(|&at| replicas[..at].contains(&replicas[at])) {
        format!("Broker {} is assigned the same partition twice.", replicas[at].0)
    } else {
        return Ok(());
    };
    Err(Rejection::new(ErrorCode::InvalidReplicaAssignment, problem))
}

pub fn check_manual(image: &Image, assignment: Vec<Vec<NodeId>>, factor: usize) -> Result<Vec<Partition>, Rejection> {
    let check = |replicas: Vec<NodeId>| {
        check_replicas(image, &replicas)?;
        let problem = if replicas.len() != factor {
            format!("A partition is assigned {} replicas, but the others have {factor}.", replicas.len())
        } else if !replicas.iter().any(|&node| image.is_active(node)) {
            "A partition is assigned only to brokers that are fenced or shutting down.".to_owned()
        } else {
            return Ok(first_state(image, replicas));
        };
        Err(Rejection::new(ErrorCode::InvalidReplicaAssignment, problem))
    };
    assignment.into_iter().map(check).collect()
}

fn first_state(image: &Image, replicas: Vec<NodeId>) -> Partition {
    let mut partition = Partition::new(replicas);
    partition.isr.retain(|&node| image.is_active(node));
    partition.leader = partition.isr.first().copied();
    partition
}
