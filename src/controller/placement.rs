//! Which brokers hold a new partition.

use std::ops::Range;

use super::Rejection;
use crate::metadata::{Image, Partition};
use crate::types::{ErrorCode, NodeId};

pub fn place(image: &Image, indexes: Range<usize>, factor: usize) -> Result<Vec<Partition>, Rejection> {
    let brokers: Vec<NodeId> = image.brokers.keys().copied().collect();
    if factor > brokers.len() {
        let message = format!("Replication factor {factor} needs more brokers than the {} registered.", brokers.len());
        return Err(Rejection::new(ErrorCode::InvalidReplicationFactor, message));
    }
    let replicas = |index: usize| brokers.iter().copied().cycle().skip(index % brokers.len()).take(factor).collect();
    Ok(indexes.map(|index| Partition::new(replicas(index))).collect())
}

pub fn check_manual(image: &Image, assignment: Vec<Vec<NodeId>>, factor: usize) -> Result<Vec<Partition>, Rejection> {
    let check = |replicas: Vec<NodeId>| {
        let problem = if replicas.is_empty() {
            "A partition is assigned no replicas.".to_owned()
        } else if let Some(unknown) = replicas.iter().find(|&node| !image.brokers.contains_key(node)) {
            format!("Broker {} is assigned a replica but is not registered.", unknown.0)
        } else if let Some(at) = (1..replicas.len()).find(|&at| replicas[..at].contains(&replicas[at])) {
            format!("Broker {} is assigned the same partition twice.", replicas[at].0)
        } else if replicas.len() != factor {
            format!("A partition is assigned {} replicas, but the others have {factor}.", replicas.len())
        } else {
            return Ok(Partition::new(replicas));
        };
        Err(Rejection::new(ErrorCode::InvalidReplicaAssignment, problem))
    };
    assignment.into_iter().map(check).collect()
}
