//! CreateTopics. -1 stands for the broker's default count, or for counts that follow from a manual assignment.

use std::collections::BTreeMap;

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse, TopicName};

use super::convert::{invalid, node_ids, without_repeats};
use super::describe_configs::ENTRIES_PER_TOPIC;
use super::prelude::*;
use crate::config::BrokerConfig;
use crate::controller::{Command, NewTopic, Outcome, Rejection};
use crate::types::{Id, NodeId};

/// The answer lists every setting of every topic, so it is far larger than the request.
const MAX_TOPICS: usize = 10_000;

impl Handler for CreateTopicsRequest {
    const VERSIONS: RangeInclusive<i16> = 2..=7;
    const SHAPE: Shape = shape! {
        topics: [{
            name: string,
            num_partitions: i32,
            replication_factor: i16,
            assignments: [{ partition_index: i32, broker_ids: [i32] }],
            configs: [{ name: string, value: string }],
        }],
        timeout_ms: i32,
        validate_only: bool,
    };
    const RULE: Rule = Rule::EachResource;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let request: Self = call.decode()?;
        let (view, is_too_many) = (api.shard.view(), request.topics.len() > MAX_TOPICS);
        let config = view.config.clone();
        let admit = |topic: &CreatableTopic, unique: Result<(), Rejection>| {
            if is_too_many {
                let message = format!("A request makes at most {MAX_TOPICS} topics.");
                return Err(Rejection::new(ErrorCode::PolicyViolation, message));
            }
            unique?;
            access.require_for_topic(Operation::Create, &topic.name)?;
            // Clients that create what may exist look for this error, whatever else is wrong.
            let taken = view.image.topic_named(&topic.name).map(|_| Rejection::topic_exists(&topic.name));
            check(topic, &config, request.validate_only).map_err(|other| taken.unwrap_or(other))
        };
        let topics = without_repeats(request.topics, |topic| topic.name.clone()).into_iter();
        let topics = Vec::from_iter(topics.map(|(topic, unique)| (topic.name.clone(), admit(&topic, unique))));
        let outcomes =
            api.run_commands(access, topics.iter().map(|(_, topic)| topic.clone().map(Command::CreateTopic))).await;
        let access = access.detached();
        api.respond_sized(call, topics.len() * ENTRIES_PER_TOPIC, move || {
            let results = topics.into_iter().zip(outcomes).map(|((name, topic), outcome)| {
                let id = outcome.map(|outcome| if let Outcome::Created { id } = outcome { id } else { Id::default() });
                describe(name, id.and_then(|id| Ok((id, topic?))), &config, &access)
            });
            CreateTopicsResponse::default().with_topics(results.collect())
        })
        .await
    }
}

impl_answer! { CreateTopicsResponse, errors: topics.error_code }

fn check(topic: &CreatableTopic, config: &BrokerConfig, validate_only: bool) -> Result<NewTopic, Rejection> {
    let invalid_config = |message: String| Rejection::new(ErrorCode::InvalidConfig, message);
    if topic.name.as_str() == "__cluster_metadata" {
        return Err(invalid("This name is reserved for the metadata log."));
    }
    let mut overrides = BTreeMap::new();
    for setting in &topic.configs {
        let value =
            setting.value.as_ref().ok_or_else(|| invalid_config(format!("{:?} has no value.", &*setting.name)))?;
        overrides.insert(setting.name.to_string(), value.to_string());
    }
    let assignment = manual_assignment(topic)?;
    let (partitions, replication_factor) = match &assignment {
        Some(assignment) => (assignment.len() as i32, assignment[0].len().try_into().unwrap_or(i16::MAX)),
        None => (
            if topic.num_partitions == -1 { config.num_partitions } else { topic.num_partitions },
            if topic.replication_factor == -1 { config.default_replication_factor } else { topic.replication_factor },
        ),
    };
    Ok(NewTopic { name: topic.name.to_string(), partitions, replication_factor, assignment, overrides, validate_only })
}

fn manual_assignment(topic: &CreatableTopic) -> Result<Option<Vec<Vec<NodeId>>>, Rejection> {
    if topic.assignments.is_empty() {
        return Ok(None);
    }
    if (topic.num_partitions, topic.replication_factor) != (-1, -1) {
        return Err(invalid("With a manual assignment, the partition count and the replication factor must be -1."));
    }
    let mut assigned: Vec<_> = topic.assignments.iter().collect();
    assigned.sort_by_key(|partition| partition.partition_index);
    if !assigned.iter().zip(0..).all(|(partition, index)| partition.partition_index == index) {
        let message = "A manual assignment must name each partition once, from 0 up.";
        return Err(Rejection::new(ErrorCode::InvalidReplicaAssignment, message));
    }
    Ok(Some(assigned.iter().map(|partition| node_ids(&partition.broker_ids)).collect()))
}

fn describe(
    name: TopicName,
    made: Result<(Id, NewTopic), Rejection>,
    config: &BrokerConfig,
    access: &Access,
) -> CreatableTopicResult {
    let result = answer_for!(CreatableTopicResult, &made).with_name(name);
    let Ok((id, topic)) = made else { return result };
    if !access.may(Operation::DescribeConfigs, Resource::Topic(&topic.name)) {
        return result.with_topic_id(id.0).with_topic_config_error_code(ErrorCode::TopicAuthorizationFailed.code());
    }
    let settings = config.describe_topic(&topic.overrides).into_iter().map(|setting| {
        CreatableTopicConfigs::default()
            .with_name(setting.name.into_owned().into())
            .with_value(setting.value.map(Into::into))
            .with_read_only(setting.read_only)
            .with_config_source(setting.source)
            .with_is_sensitive(setting.sensitive)
    });
    result
        .with_topic_id(id.0)
        .with_num_partitions(topic.partitions)
        .with_replication_factor(topic.replication_factor)
        .with_configs(Some(settings.collect()))
}
