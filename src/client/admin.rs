//! Finding, creating and measuring topics.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    CreateTopicsRequest, FindCoordinatorRequest, InitProducerIdRequest, ListOffsetsRequest, MetadataRequest, TopicName,
    TransactionalId,
};
use kafka_protocol::protocol::StrBytes;

use super::{Connection, check_code};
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

pub struct ProducerIdentity {
    pub id: i64,
    pub epoch: i16,
}

/// Repeats `attempt` while the cluster catches up with a change; gives the last error after `timeout`.
pub fn patiently<T>(timeout: Duration, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + timeout;
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(50)),
            outcome => return outcome,
        }
    }
}

/// `None` if there is no such topic; an error if one of its partitions has no leader.
pub fn describe_topic(connection: &mut Connection, name: &str) -> Result<Option<Topic>> {
    let response = connection.call(&metadata_request(topic_name(name)))?;
    let topic = response.topics.first().with_context(|| format!("the broker says nothing of topic {name}"))?;
    if topic.error_code == ErrorCode::UnknownTopicOrPartition.code() {
        return Ok(None);
    }
    check_code(topic.error_code, None).with_context(|| format!("topic {name}"))?;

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
        check_code(result.error_code, result.error_message.as_deref())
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
            check_code(answer.error_code, None)
                .with_context(|| format!("cannot list the offsets of {name}-{index}"))?;
            offsets[*index as usize] = Offset(answer.offset);
        }
    }
    Ok(offsets)
}

/// A fresh identity for an idempotent producer.
pub fn init_producer(connection: &mut Connection) -> Result<ProducerIdentity> {
    let response = connection.call(&InitProducerIdRequest::default().with_transactional_id(None))?;
    check_code(response.error_code, None).context("cannot get a producer id")?;
    Ok(ProducerIdentity { id: response.producer_id.0, epoch: response.producer_epoch })
}

/// Asks `broker` for the coordinator of `id`, and that for an identity. Gives the coordinator's address too.
pub fn init_transactions(
    broker: &str,
    id: &TransactionalId,
    transaction_timeout: Duration,
    timeout: Duration,
) -> Result<(String, ProducerIdentity)> {
    const TRANSACTION: i8 = 1;
    let find = FindCoordinatorRequest::default().with_key_type(TRANSACTION).with_coordinator_keys(vec![id.0.clone()]);
    let found = Connection::open(broker, timeout)?.call(&find)?.coordinators;
    let found = found.first().context("the broker names no transaction coordinator")?;
    check_code(found.error_code, found.error_message.as_deref()).context("cannot find a transaction coordinator")?;
    let request = InitProducerIdRequest::default()
        .with_transactional_id(Some(id.clone()))
        .with_transaction_timeout_ms(transaction_timeout.as_millis().try_into().unwrap_or(i32::MAX));
    let coordinator = address(&found.host, found.port);
    let response = Connection::open(&coordinator, timeout)?.call(&request)?;
    check_code(response.error_code, None).context("cannot get a transactional producer id")?;
    Ok((coordinator, ProducerIdentity { id: response.producer_id.0, epoch: response.producer_epoch }))
}

pub(super) fn metadata_request(topic: TopicName) -> MetadataRequest {
    let wanted = MetadataRequestTopic::default().with_name(Some(topic));
    MetadataRequest::default().with_topics(Some(vec![wanted])).with_allow_auto_topic_creation(false)
}

fn topic_name(name: &str) -> TopicName {
    TopicName(StrBytes::from_string(name.to_owned()))
}

pub(super) fn address(host: &str, port: i32) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
