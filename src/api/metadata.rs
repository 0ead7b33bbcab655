//! Metadata. A null list of topics means all, and so does an empty one in version 0. Ids are looked up from
//! version 12. The answer that makes a topic says that it is unknown, as Kafka's does; a later one has it.

use std::sync::Arc;

use bytes::Bytes;
use indexmap::IndexSet;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{ApiKey, BrokerId, MetadataRequest, MetadataResponse};
use kafka_protocol::protocol::Encodable;

use super::answer::Answer;
use super::convert::{broker_id, broker_ids, text, topic_name};
use super::forward::in_name_of;
use super::listener_view::ListenerView;
use super::metadata_cache::{Encoded, Key};
use super::prelude::*;
use super::response_budget::INLINE_ENTRIES;
use crate::controller::{Command, NewTopic, TopicRef, check_topic_name, internal_topic};
use crate::metadata::{Image, Topic};
use crate::shard::View;
use crate::types::Id;

const THROTTLE_FROM: i16 = 3;
const LISTENER_ERRORS_FROM: i16 = 6;
const TOPIC_IDS_FROM: i16 = 12;

type Lookup = Result<Arc<Topic>, (TopicRef, ErrorCode)>;

impl Handler for MetadataRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=13;
    const SHAPE: Shape = shape! {
        topics: [{ topic_id: uuid since 10, name: string }],
        allow_auto_topic_creation: bool since 4,
        include_cluster_authorized_operations: bool since 8 until 10,
        include_topic_authorized_operations: bool since 8,
    };
    const RULE: Rule = Rule::EachResource;

    async fn serve<E: Env>(api: &Api<E>, call: Call, caller: &Caller, access: &Access) -> Result<Output, Fatal> {
        let (view, version, listener) = (api.shard.view(), call.version, &caller.listener);
        let key = Key { view: &view, listener, subject: &access.subject, version, request: &call.body };
        let encoded = match api.metadata_cache.get(&key) {
            Some(encoded) => encoded,
            None => encode_metadata(api, call.decode()?, &key, access).await?,
        };
        if let Some(until) = caller.metadata_rate.charge(encoded.bytes.len(), api.shard.env.recent()) {
            caller.mute_until(until);
        }
        let (mut out, throttle) = (Output::default(), call.throttle_ms.to_be_bytes());
        out.error = encoded.error;
        let head = &throttle[..throttle_len(version)];
        let pushed =
            out.push_encoded::<MetadataResponse>(call.correlation_id, version, head, encoded.bytes, encoded.is_shared);
        pushed.map(|()| out).map_err(|error| Fatal::Coding(ApiKey::Metadata, error))
    }
}

impl_answer! { MetadataResponse, errors: error_code, topics.error_code }

async fn encode_metadata<E: Env>(
    api: &Api<E>,
    mut request: MetadataRequest,
    key: &Key<'_>,
    access: &Access,
) -> Result<Encoded, Fatal> {
    let (view, listener, version) = (key.view, key.listener, key.version);
    let image = view.image.clone();
    let is_by_id = |topic: &MetadataRequestTopic| topic.name.is_none() || !topic.topic_id.is_nil();
    let asks_too_early = version < TOPIC_IDS_FROM && request.topics.iter().flatten().any(is_by_id);
    let asked = request.topics.take().filter(|topics| version > 0 || !topics.is_empty()).map(|topics| {
        let refer = |topic: MetadataRequestTopic| match topic.name {
            _ if version >= TOPIC_IDS_FROM && !topic.topic_id.is_nil() => TopicRef::Id(Id(topic.topic_id)),
            name => TopicRef::Name(name.unwrap_or_default().to_string()),
        };
        topics.into_iter().map(refer).collect::<IndexSet<_>>()
    });
    let look_up = |topic| {
        if asks_too_early { Err((topic, ErrorCode::InvalidRequest)) } else { look_up(view, access, topic) }
    };
    let mut topics: Option<Vec<Lookup>> = asked.map(|asked| asked.into_iter().map(look_up).collect());
    let may_create = request.allow_auto_topic_creation && api.shard.config.auto_create_topics;
    // Creations and the audit of denials must happen each time.
    let has_effect = |(_, code): &(TopicRef, ErrorCode)| match code {
        ErrorCode::TopicAuthorizationFailed => true,
        // A hidden topic's id is refused as unknown.
        ErrorCode::UnknownTopicId => access.subject.is_restricted,
        ErrorCode::UnknownTopicOrPartition => may_create,
        _ => false,
    };
    let has_effects = topics.iter().flatten().filter_map(|topic| topic.as_ref().err()).any(has_effect);
    if let Some(topics) = topics.as_mut().filter(|_| may_create && has_effects) {
        create_missing(api, topics, access).await;
    }

    let size = |topic: &Lookup| topic.as_ref().map_or(1, |topic| topic.partitions.len());
    let entries = topics.as_ref().map_or(image.partition_count(), |topics| topics.iter().map(size).sum());
    let shown = ListenerView::of(&image, listener);
    let operations = access.listed(request.include_cluster_authorized_operations, Resource::Cluster);
    let response = MetadataResponse::default()
        .with_brokers(brokers(&image, listener))
        .with_cluster_id(Some(text(&image.identity.cluster_id)))
        .with_controller_id(shown.controller(api.shard.config.node_id))
        .with_cluster_authorized_operations(operations);
    let access = access.detached();
    let encode = move || {
        let visible = image.topics().filter(|topic| access.may(Operation::Describe, Resource::Topic(&topic.name)));
        let topics = topics.unwrap_or_else(|| visible.cloned().map(Ok).collect());
        let operations = |name: &str| access.listed(request.include_topic_authorized_operations, Resource::Topic(name));
        let topics = topics.into_iter().map(|topic| describe(topic, &shown, version, operations));
        let response = response.with_topics(topics.collect());
        let mut bytes = Vec::with_capacity(response.compute_size(version)?);
        response.encode(&mut bytes, version)?;
        let bytes = Bytes::from(bytes).slice(throttle_len(version)..);
        anyhow::Ok(Encoded { bytes, error: response.first_error(), is_shared: false })
    };
    let encoded = if entries <= INLINE_ENTRIES {
        encode()
    } else {
        let _turn = api.responses.turn_to_build().await;
        // Clients that asked together have waited for the first of them.
        if let Some(encoded) = api.metadata_cache.get(key) {
            return Ok(encoded);
        }
        api.shard.env.offload_niced(encode).await
    };
    let encoded = encoded.map_err(|error| Fatal::Coding(ApiKey::Metadata, error))?;
    Ok(if has_effects { encoded } else { api.metadata_cache.keep(key, encoded) })
}

async fn create_missing<E: Env>(api: &Api<E>, topics: &mut [Lookup], access: &Access) {
    let config = &api.shard.view().config.clone();
    let can_be_made = |name: &str| !Topic::is_internal(name) || internal_topic(config, name).is_some();
    let missing = Vec::from_iter(topics.iter_mut().filter_map(|topic| match topic {
        Err((TopicRef::Name(name), code @ ErrorCode::UnknownTopicOrPartition)) if can_be_made(name) => {
            Some((name.clone(), code))
        }
        _ => None,
    }));
    let commands = missing.iter().map(|(name, _)| {
        access.require_for_topic(Operation::Create, name)?;
        let command = internal_topic(config, name).map(Command::CreateInternalTopic).unwrap_or_else(|| {
            Command::CreateTopic(NewTopic {
                name: name.clone(),
                partitions: config.num_partitions,
                replication_factor: config.default_replication_factor,
                assignment: None,
                overrides: Default::default(),
                validate_only: false,
            })
        });
        Ok((name.clone(), in_name_of(access, command)))
    });
    let refusals = api.auto_creator.create(&api.shard, commands).await;
    for ((_, code), refusal) in missing.into_iter().zip(refusals) {
        *code = refusal.map_or(*code, |refusal| refusal.code);
    }
}

fn throttle_len(version: i16) -> usize {
    if version >= THROTTLE_FROM { size_of::<i32>() } else { 0 }
}

fn look_up(view: &View, access: &Access, topic: TopicRef) -> Lookup {
    let found = match &topic {
        TopicRef::Id(id) => access.topic_with_id(Operation::Describe, view, *id),
        TopicRef::Name(name) => access.topic_named(Operation::Describe, view, name).map_err(|code| match code {
            ErrorCode::UnknownTopicOrPartition => unknown_topic(name),
            refusal => refusal,
        }),
    };
    found.map(|found| found.topic.clone()).map_err(|code| (topic, code))
}

pub(super) fn unknown_topic(name: &str) -> ErrorCode {
    check_topic_name(name).map_or_else(|rejection| rejection.code, |()| ErrorCode::UnknownTopicOrPartition)
}

fn brokers(image: &Image, listener: &str) -> Vec<MetadataResponseBroker> {
    let brokers = image.brokers_on(listener).map(|(broker, endpoint)| {
        MetadataResponseBroker::default()
            .with_node_id(BrokerId(broker.id.0))
            .with_host(text(&endpoint.host))
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.as_deref().map(text))
    });
    brokers.collect()
}

fn describe(
    topic: Lookup,
    shown: &ListenerView,
    version: i16,
    operations: impl Fn(&str) -> i32,
) -> MetadataResponseTopic {
    let failed = |code: ErrorCode| MetadataResponseTopic::default().with_error_code(code.code());
    let topic = match topic {
        Ok(topic) => topic,
        Err((TopicRef::Name(name), code)) => return failed(code).with_name(Some(topic_name(&name))),
        Err((TopicRef::Id(id), code)) => return failed(code).with_name(None).with_topic_id(id.0),
    };
    let partitions = topic.partitions_with_ids().map(|(id, partition)| {
        let leader = shown.leader(partition);
        let error = leader
            .err()
            .map(|error| if version < LISTENER_ERRORS_FROM { ErrorCode::LeaderNotAvailable } else { error });
        MetadataResponsePartition::default()
            .with_error_code(error.map_or(0, |error| error.code()))
            .with_partition_index(id.index)
            .with_leader_id(broker_id(leader.ok()))
            .with_leader_epoch(partition.leader_epoch.0)
            .with_replica_nodes(broker_ids(&partition.replicas))
            .with_isr_nodes(broker_ids(&partition.isr))
            .with_offline_replicas(shown.offline_replicas(partition))
    });
    MetadataResponseTopic::default()
        .with_name(Some(topic_name(&topic.name)))
        .with_topic_id(topic.id.0)
        .with_is_internal(Topic::is_internal(&topic.name))
        .with_partitions(partitions.collect())
        .with_topic_authorized_operations(operations(&topic.name))
}
