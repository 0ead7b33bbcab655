//! Which brokers are live and where each partition is, as one broker sees it.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::{BrokerId, MetadataResponse, TopicName};
use kafka_protocol::protocol::StrBytes;

use super::failure::{accepted, refused};
use crate::types::{ErrorCode, Id};

/// A node's id, as operators type it.
pub type Node = i32;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TopicPartition {
    pub topic: String,
    pub index: i32,
}

impl TopicPartition {
    pub fn new(topic: &str, index: i32) -> Self {
        Self { topic: topic.to_owned(), index }
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}

#[derive(Clone)]
pub struct Broker {
    pub address: String,
    pub rack: Option<String>,
}

pub struct Topic {
    pub id: Id,
    pub is_internal: bool,
    pub partitions: BTreeMap<i32, Partition>,
}

pub struct Partition {
    pub leader: Option<Node>,
    pub leader_epoch: i32,
    pub replicas: Vec<Node>,
    pub isr: Vec<Node>,
    pub offline: Vec<Node>,
}

impl From<MetadataResponsePartition> for Partition {
    fn from(partition: MetadataResponsePartition) -> Self {
        Self {
            leader: Some(partition.leader_id.0).filter(|&node| node >= 0),
            leader_epoch: partition.leader_epoch,
            replicas: nodes(&partition.replica_nodes),
            isr: nodes(&partition.isr_nodes),
            offline: nodes(&partition.offline_replicas),
        }
    }
}

pub struct Layout {
    pub brokers: BTreeMap<Node, Broker>,
    pub topics: BTreeMap<String, Topic>,
}

impl Layout {
    pub fn new(response: MetadataResponse) -> Result<Self> {
        let brokers = response.brokers.iter().map(|broker| {
            let rack = broker.rack.as_deref().map(str::to_owned);
            (broker.node_id.0, Broker { address: address(&broker.host, broker.port), rack })
        });
        let mut topics = BTreeMap::new();
        for topic in response.topics {
            let name = topic.name.unwrap_or_default().to_string();
            ensure!(topic.error_code != ErrorCode::InvalidTopicException.code(), "{name:?} cannot be a topic's name");
            if topic.error_code != ErrorCode::UnknownTopicOrPartition.code() {
                accepted(topic.error_code, None).with_context(|| format!("topic {name}"))?;
                let partitions = topic.partitions.into_iter().map(|p| (p.partition_index, p.into())).collect();
                topics.insert(name, Topic { id: Id(topic.topic_id), is_internal: topic.is_internal, partitions });
            }
        }
        Ok(Self { brokers: brokers.collect(), topics })
    }

    pub fn topic(&self, name: &str) -> Result<&Topic> {
        self.topics.get(name).with_context(|| format!("there is no topic {name}"))
    }

    pub fn partition(&self, name: &TopicPartition) -> Result<&Partition> {
        let partition = self.topic(&name.topic)?.partitions.get(&name.index);
        partition.with_context(|| format!("topic {} has no partition {}", name.topic, name.index))
    }

    pub fn partitions(&self) -> impl Iterator<Item = (TopicPartition, &Partition)> {
        self.topics.iter().flat_map(|(name, topic)| {
            topic.partitions.iter().map(|(&index, partition)| (TopicPartition::new(name, index), partition))
        })
    }

    /// The lack of one is an error that `Cluster::retrying` waits out.
    pub fn leader(&self, name: &TopicPartition) -> Result<Node> {
        let leader = self.partition(name)?.leader.ok_or_else(|| refused(ErrorCode::LeaderNotAvailable, None));
        leader.with_context(|| format!("{name} has no leader"))
    }
}

/// Groups a request's items as the protocol nests them.
pub fn by_topic<'a, T>(
    items: impl IntoIterator<Item = (&'a TopicPartition, T)>,
) -> impl Iterator<Item = (TopicName, Vec<T>)> {
    let mut topics = BTreeMap::<&str, Vec<T>>::new();
    items.into_iter().for_each(|(name, item)| topics.entry(&name.topic).or_default().push(item));
    topics.into_iter().map(|(name, items)| (topic_name(name), items))
}

pub(super) fn address(host: &str, port: i32) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

pub(super) fn host_and_port(address: &str) -> Result<(&str, u16)> {
    let parts =
        address.rsplit_once(':').and_then(|(host, port)| Some((host.trim_matches(['[', ']']), port.parse().ok()?)));
    parts.with_context(|| format!("expected HOST:PORT, not {address:?}"))
}

pub fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

pub fn nodes(ids: &[BrokerId]) -> Vec<Node> {
    ids.iter().map(|id| id.0).collect()
}

pub fn broker_ids(nodes: &[Node]) -> Vec<BrokerId> {
    nodes.iter().copied().map(BrokerId).collect()
}
