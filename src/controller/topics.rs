//! Creating, growing and deleting topics.

use std::collections::BTreeMap;

use super::{Decision, Outcome, Rejection, placement, settings};
use crate::config::{BrokerConfig, TopicConfig};
use crate::metadata::{Image, Partition, Record, Topic};
use crate::types::codec::{stored_fields, stored_variants};
use crate::types::{ErrorCode, Id, NodeId};

const MAX_NAME_LEN: usize = 249;
/// With the longest name, a sixth digit would not fit a directory's name.
const MAX_PARTITIONS_PER_TOPIC: usize = 100_000;
const MAX_PARTITIONS: usize = 200_000;

#[derive(Clone, Debug, Default)]
pub struct NewTopic {
    pub name: String,
    pub partitions: i32,
    pub replication_factor: i16,
    /// Each partition's replicas. When it is given, the two counts are not looked at.
    pub assignment: Option<Vec<Vec<NodeId>>>,
    pub overrides: BTreeMap<String, String>,
    pub validate_only: bool,
}
stored_fields!(NewTopic { name, partitions, replication_factor, assignment, overrides, validate_only });

#[derive(Clone, Debug)]
pub struct MorePartitions {
    pub topic: String,
    pub total: i32,
    pub assignment: Option<Vec<Vec<NodeId>>>,
    pub validate_only: bool,
}
stored_fields!(MorePartitions { topic, total, assignment, validate_only });

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TopicRef {
    Name(String),
    Id(Id),
}
stored_variants!(TopicRef { 1 => Name(name), 2 => Id(id) });

impl Rejection {
    pub fn topic_exists(name: &str) -> Self {
        Self::new(ErrorCode::TopicAlreadyExists, format!("Topic '{name}' already exists."))
    }
}

pub fn check_topic_name(name: &str) -> Result<(), Rejection> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    let problem = match name {
        "" => "A topic name cannot be empty.".to_owned(),
        "." | ".." => format!("A topic cannot be named {name:?}."),
        "__cluster_metadata" => format!("The name {name:?} is reserved."),
        _ if name.len() > MAX_NAME_LEN => format!("A topic name has at most {MAX_NAME_LEN} characters."),
        _ if !name.chars().all(is_legal) => {
            format!("The topic name {name:?} has characters other than ASCII letters, digits, '.', '_' and '-'.")
        }
        _ => return Ok(()),
    };
    Err(Rejection::new(ErrorCode::InvalidTopicException, problem))
}

pub fn create(image: &Image, config: &BrokerConfig, topic: NewTopic, id: Id) -> Result<Decision, Rejection> {
    let NewTopic { name, overrides, .. } = topic;
    check_topic_name(&name)?;
    if image.topic_named(&name).is_some() {
        return Err(Rejection::topic_exists(&name));
    }
    // The other is not named, since the caller may have no right to see it.
    if image.topic_colliding_with(&name).is_some() {
        let message = format!("Topic '{name}' collides with another: metric names do not tell '.' from '_'.");
        return Err(Rejection::new(ErrorCode::InvalidTopicException, message));
    }
    settings::check_topic_overrides(config, &name, &overrides, topic.validate_only)?;
    let partitions = match topic.assignment {
        Some(assignment) => {
            check_count(image, 0, assignment.len())?;
            let factor = assignment.first().map_or(0, Vec::len);
            placement::check_manual(image, assignment, factor)?
        }
        None => {
            let Ok(factor @ 1..) = usize::try_from(topic.replication_factor) else {
                let message = "The replication factor must be at least 1, or -1 for the default.";
                return Err(Rejection::new(ErrorCode::InvalidReplicationFactor, message));
            };
            let count = usize::try_from(topic.partitions).unwrap_or(0);
            check_count(image, 0, count)?;
            placement::place(image, None, if topic.validate_only { 0 } else { count }, factor)?
        }
    };
    let partitions = with_eligible(partitions, &config.topic_config(&overrides));
    Ok(match topic.validate_only {
        true => Decision::new(Vec::new(), Outcome::Created { id: Id::default() }),
        false => Decision::new(vec![Record::TopicCreated { id, name, overrides, partitions }], Outcome::Created { id }),
    })
}

pub fn add_partitions(image: &Image, config: &BrokerConfig, more: MorePartitions) -> Result<Decision, Rejection> {
    let topic = image.topic_named(&more.topic).ok_or_else(Rejection::unknown_topic)?;
    if Topic::is_internal(&topic.name) {
        let message = "An internal topic cannot grow: keys are placed in it by its number of partitions.";
        return Err(Rejection::new(ErrorCode::InvalidTopicException, message));
    }
    let (had, total) = (topic.partitions.len(), usize::try_from(more.total).unwrap_or(0));
    check_count(image, had, total)?;
    let factor = topic.partitions[0].replication_factor();
    let partitions = match more.assignment {
        Some(assignment) if assignment.len() != total - had => {
            let message = format!("{} partitions are added, but {} are assigned.", total - had, assignment.len());
            return Err(Rejection::new(ErrorCode::InvalidReplicaAssignment, message));
        }
        Some(assignment) => placement::check_manual(image, assignment, factor)?,
        None => placement::place(image, Some(topic), if more.validate_only { 0 } else { total - had }, factor)?,
    };
    let partitions = with_eligible(partitions, &config.topic_config(&topic.overrides));
    Ok(Decision::done((!more.validate_only).then_some(Record::PartitionsAdded { topic: topic.id, partitions })))
}

/// Where the first ISR is too small to commit, the absent replicas hold all that is committed: nothing.
fn with_eligible(mut partitions: Vec<Partition>, config: &TopicConfig) -> Vec<Partition> {
    for Partition { replicas, isr, eligible, .. } in &mut partitions {
        if isr.len() < config.min_insync_replicas {
            eligible.extend(replicas.iter().filter(|node| !isr.contains(node)));
        }
    }
    partitions
}

pub fn delete(image: &Image, topic: &TopicRef) -> Result<Decision, Rejection> {
    let topic = match topic {
        TopicRef::Name(name) => image.topic_named(name).ok_or_else(Rejection::unknown_topic)?,
        TopicRef::Id(id) => {
            image.topic(*id).ok_or_else(|| Rejection::new(ErrorCode::UnknownTopicId, "No topic has this id."))?
        }
    };
    let (id, name) = (topic.id, topic.name.to_string());
    Ok(Decision::new(vec![Record::TopicDeleted { id }], Outcome::Deleted { id, name }))
}

fn check_count(image: &Image, had: usize, total: usize) -> Result<(), Rejection> {
    let (code, message) = match total {
        _ if had == 0 && total == 0 => (ErrorCode::InvalidPartitions, "A topic needs at least 1 partition.".to_owned()),
        _ if total <= had => {
            (ErrorCode::InvalidPartitions, format!("The topic has {had} partitions, and can only gain."))
        }
        _ if total > MAX_PARTITIONS_PER_TOPIC => {
            (ErrorCode::PolicyViolation, format!("A topic has at most {MAX_PARTITIONS_PER_TOPIC} partitions."))
        }
        _ if image.partition_count() + total - had > MAX_PARTITIONS => {
            (ErrorCode::PolicyViolation, format!("A cluster has at most {MAX_PARTITIONS} partitions."))
        }
        _ => return Ok(()),
    };
    Err(Rejection::new(code, message))
}
