//! Starting, listing and cancelling reassignments, and electing leaders.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use kafka_protocol::messages::alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, ElectLeadersRequest, ListPartitionReassignmentsRequest,
};

use super::Cluster;
use super::failure::accepted;
use super::layout::{Node, TopicPartition, broker_ids, by_topic, nodes};
use crate::types::ErrorCode;

/// Keeps a request within a broker's limit on array items.
const PARTITIONS_PER_REQUEST: usize = 10_000;

/// Each partition's replicas, the preferred leader first.
pub type Assignment = BTreeMap<TopicPartition, Vec<Node>>;

/// Each partition succeeds or fails alone.
pub type Outcomes = BTreeMap<TopicPartition, Result<()>>;

pub struct Move {
    /// The old and the new together.
    pub replicas: Vec<Node>,
    pub adding: Vec<Node>,
    pub removing: Vec<Node>,
}

impl Move {
    pub fn source(&self) -> Vec<Node> {
        self.replicas.iter().copied().filter(|node| !self.adding.contains(node)).collect()
    }

    pub fn target(&self) -> Vec<Node> {
        self.replicas.iter().copied().filter(|node| !self.removing.contains(node)).collect()
    }
}

#[derive(Clone, Copy)]
pub enum Election {
    Preferred = 0,
    Unclean = 1,
}

pub fn list(cluster: &mut Cluster) -> Result<BTreeMap<TopicPartition, Move>> {
    let request = ListPartitionReassignmentsRequest::default().with_topics(None).with_timeout_ms(cluster.timeout_ms());
    let response = cluster.call_any(&request)?;
    accepted(response.error_code, response.error_message.as_deref()).context("cannot list the reassignments")?;
    let moves = response.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|p| {
            let (adding, removing) = (nodes(&p.adding_replicas), nodes(&p.removing_replicas));
            (
                TopicPartition::new(&topic.name, p.partition_index),
                Move { replicas: nodes(&p.replicas), adding, removing },
            )
        })
    });
    Ok(moves.collect())
}

pub fn start(cluster: &mut Cluster, targets: &Assignment) -> Result<Outcomes> {
    alter(cluster, targets.iter().map(|(name, replicas)| (name, Some(&replicas[..]))).collect())
}

pub fn cancel(cluster: &mut Cluster, partitions: &[TopicPartition]) -> Result<Outcomes> {
    alter(cluster, partitions.iter().map(|name| (name, None)).collect())
}

/// Leaves out the partitions that needed no election.
pub fn elect(cluster: &mut Cluster, election: Election, partitions: &[TopicPartition]) -> Result<Outcomes> {
    let mut outcomes = Outcomes::new();
    for partitions in partitions.chunks(PARTITIONS_PER_REQUEST) {
        let topics = by_topic(partitions.iter().map(|name| (name, name.index)));
        let topics = topics.map(|(name, indexes)| TopicPartitions::default().with_topic(name).with_partitions(indexes));
        let request = ElectLeadersRequest::default()
            .with_election_type(election as i8)
            .with_topic_partitions(Some(topics.collect()))
            .with_timeout_ms(cluster.timeout_ms());
        let response = cluster.call_any(&request)?;
        accepted(response.error_code, None).context("cannot elect leaders")?;
        for topic in response.replica_election_results {
            for result in topic.partition_result.iter().filter(|r| r.error_code != ErrorCode::ElectionNotNeeded.code())
            {
                let outcome = accepted(result.error_code, result.error_message.as_deref());
                outcomes.insert(TopicPartition::new(&topic.topic, result.partition_id), outcome);
            }
        }
    }
    Ok(outcomes)
}

fn alter(cluster: &mut Cluster, changes: Vec<(&TopicPartition, Option<&[Node]>)>) -> Result<Outcomes> {
    let mut outcomes = Outcomes::new();
    for changes in changes.chunks(PARTITIONS_PER_REQUEST) {
        let partitions = changes.iter().map(|&(name, replicas)| {
            let partition = ReassignablePartition::default().with_partition_index(name.index);
            (name, partition.with_replicas(replicas.map(broker_ids)))
        });
        let topics = by_topic(partitions).map(|(n, p)| ReassignableTopic::default().with_name(n).with_partitions(p));
        let request = AlterPartitionReassignmentsRequest::default().with_topics(topics.collect());
        let response = cluster.call_any(&request.with_timeout_ms(cluster.timeout_ms()))?;
        accepted(response.error_code, response.error_message.as_deref()).context("cannot change the reassignments")?;
        for topic in response.responses {
            for result in topic.partitions {
                let outcome = accepted(result.error_code, result.error_message.as_deref());
                outcomes.insert(TopicPartition::new(&topic.name, result.partition_index), outcome);
            }
        }
    }
    Ok(outcomes)
}
