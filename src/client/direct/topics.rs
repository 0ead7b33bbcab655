//! Finding, creating and measuring topics.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{CreateTopicsRequest, ListOffsetsRequest, MetadataRequest, TopicName};

use crate::client::Connection;
use crate::client::failure::accepted;
use crate::client::layout::{address, topic_name};
use crate::types::{ErrorCode, Id, Offset};

pub struct Topic {
    pub name: TopicName,
    pub id: Id,
    pub partitions: usize,
    /// The partitions that each broker leads, by its address.
    pub leaders: BTreeMap<String, Vec<i32>>,
    /// The address of every broker, leader or not.
    pub brokers: Vec<String>,
}

pub struct NewTopic<'a> {
    pub name: &'a str,
    pub partitions: i32,
    pub replication_factor: Option<i16>,
    pub settings: &'a [(String, String)],
}

#[derive(Clone, Copy)]
pub enum LogEdge {
    Earliest = -2,
    Latest = -1,
}

/// `None` if there is no such topic; an error if one of its partitions has no leader.
pub fn describe_topic(connection: &mut Connection, name: &str) -> Result<Option<Topic>> {
    let response = connection.call(&metadata_request(topic_name(name)))?;
    let topic = response.topics.first().with_context(|| format!("the broker says nothing of topic {name}"))?;
    if topic.error_code == ErrorCode::UnknownTopicOrPartition.code() {
        return Ok(None);
    }
    accepted(topic.error_code, None).with_context(|| format!("topic {name}"))?;

    let mut partitions: Vec<_> = topic.partitions.iter().map(|p| (p.partition_index, p.leader_id)).collect();
    partitions.sort_unstable();
    let complete = !partitions.is_empty() && partitions.iter().zip(0..).all(|(&(index, _), place)| index == place);
    ensure!(complete, "the broker does not list every partition of topic {name}");
    let mut leaders = BTreeMap::<_, Vec<_>>::new();
    for &(index, leader) in &partitions {
        let broker = response.brokers.iter().find(|broker| broker.node_id == leader);
        let broker = broker.with_context(|| format!("{name}-{index} has no leader"))?;
        leaders.entry(address(&broker.host, broker.port)).or_default().push(index);
    }
    let brokers = response.brokers.iter().map(|broker| address(&broker.host, broker.port)).collect();
    Ok(Some(Topic { name: topic_name(name), id: Id(topic.topic_id), partitions: partitions.len(), leaders, brokers }))
}

/// Succeeds too if someone else has just created it.
pub fn create_topic(connection: &mut Connection, new: &NewTopic, timeout: Duration) -> Result<()> {
    let setting = |(key, value): &(String, String)| {
        CreatableTopicConfig::default().with_name(key.clone().into()).with_value(Some(value.clone().into()))
    };
    let topic = CreatableTopic::default()
        .with_name(topic_name(new.name))
        .with_num_partitions(new.partitions)
        .with_replication_factor(new.replication_factor.unwrap_or(-1))
        .with_configs(new.settings.iter().map(setting).collect());
    let timeout_ms = timeout.as_millis().try_into().unwrap_or(i32::MAX);
    let response =
        connection.call(&CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(timeout_ms))?;
    for result in response.topics.iter().filter(|result| result.error_code != ErrorCode::TopicAlreadyExists.code()) {
        accepted(result.error_code, result.error_message.as_deref())
            .with_context(|| format!("cannot create topic {}", new.name))?;
    }
    Ok(())
}

/// Asks each leader where its partitions begin or end. The result is indexed by partition.
pub fn list_offsets(topic: &Topic, edge: LogEdge, timeout: Duration) -> Result<Vec<Offset>> {
    let name = topic.name.as_str();
    let mut offsets = vec![Offset(0); topic.partitions];
    for (address, led) in &topic.leaders {
        let ask = |&index| ListOffsetsPartition::default().with_partition_index(index).with_timestamp(edge as i64);
        let wanted =
            ListOffsetsTopic::default().with_name(topic.name.clone()).with_partitions(led.iter().map(ask).collect());
        let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![wanted]);
        let response = Connection::open(address, timeout)?.call(&request)?;
        let answers: BTreeMap<_, _> =
            response.topics.iter().flat_map(|topic| &topic.partitions).map(|p| (p.partition_index, p)).collect();
        for index in led {
            let answer = answers.get(index).with_context(|| format!("{address} gives no offset for {name}-{index}"))?;
            accepted(answer.error_code, None).with_context(|| format!("cannot list the offsets of {name}-{index}"))?;
            offsets[*index as usize] = Offset(answer.offset);
        }
    }
    Ok(offsets)
}

pub(super) fn metadata_request(topic: TopicName) -> MetadataRequest {
    let wanted = MetadataRequestTopic::default().with_name(Some(topic));
    MetadataRequest::default().with_topics(Some(vec![wanted])).with_allow_auto_topic_creation(false)
}
