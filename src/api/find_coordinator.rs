//! FindCoordinator. It takes many keys from version 4. The first look-up of each type creates its topic.

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};

use super::convert::{code_and_message, invalid, text};
use super::prelude::*;
use crate::controller::{Command, Rejection, internal_topic};
use crate::coordinator::group::OFFSETS_TOPIC;
use crate::coordinator::transaction::TRANSACTIONS_TOPIC;
use crate::coordinator::{home_of, partition_for};
use crate::metadata::Image;
use crate::shard::Route;

const BATCHED_FROM: i16 = 4;
const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const SHARE: i8 = 2;

fn unavailable(message: impl Into<String>) -> Rejection {
    Rejection::new(ErrorCode::CoordinatorNotAvailable, message)
}

impl Handler for FindCoordinatorRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=6;
    const SHAPE: Shape = shape! { key: string until 3, key_type: i8 since 1, coordinator_keys: [string] since 4 };
    const RULE: Rule = Rule::EachResource;

    async fn serve<E: Env>(api: &Api<E>, call: Call, caller: &Caller, access: &Access) -> Result<Output, Fatal> {
        let (request, version): (Self, _) = (call.decode()?, call.version);
        let keys = if version >= BATCHED_FROM { request.coordinator_keys } else { vec![request.key] };
        let allowed = Vec::from_iter(keys.iter().map(|key| match request.key_type {
            GROUP => access.require(Operation::Describe, Resource::Group(key)),
            TRANSACTION => access.require(Operation::Describe, Resource::TransactionalId(key)),
            SHARE => access.require(Operation::ClusterAction, Resource::Cluster),
            _ => Ok(()),
        }));
        let ready = match request.key_type {
            _ if allowed.iter().all(Result::is_err) => Err(unavailable("No key may be looked up.")),
            GROUP => api.create_if_missing(OFFSETS_TOPIC).await.map(|()| OFFSETS_TOPIC),
            TRANSACTION => api.create_if_missing(TRANSACTIONS_TOPIC).await.map(|()| TRANSACTIONS_TOPIC),
            SHARE => Err(unavailable("This broker has no share groups.")),
            other => Err(invalid(format!("{other} is not a type of key."))),
        };
        let view = api.shard.view();
        let mut found = keys.into_iter().zip(allowed).map(|(key, allowed)| {
            let found = allowed.and(ready.clone()).and_then(|topic| locate(&view.image, topic, &key, &caller.listener));
            let (code, message) = code_and_message(&found);
            let found = found.unwrap_or_else(|_| Coordinator::default().with_node_id(BrokerId(-1)).with_port(-1));
            found.with_error_code(code).with_error_message(message).with_key(key)
        });
        let response = FindCoordinatorResponse::default();
        if version >= BATCHED_FROM {
            return call.answer(response.with_coordinators(found.collect()));
        }
        let Coordinator { node_id, host, port, error_code, error_message, .. } = found.next().expect("it has one key");
        let response = response.with_error_code(error_code).with_error_message(error_message);
        call.answer(response.with_node_id(node_id).with_host(host).with_port(port))
    }
}

impl_answer! { FindCoordinatorResponse, errors: error_code, coordinators.error_code }

impl<E: Env> Api<E> {
    /// The replica here of the partition that `key` belongs to.
    pub(super) fn coordinator_route(&self, topic: &str, key: &str) -> Result<Route, ErrorCode> {
        let view = self.shard.view();
        let route = view.by_name(topic).and_then(|topic| topic.route(partition_for(key, topic.topic.partitions.len())));
        route.map_err(|_| ErrorCode::NotCoordinator)
    }

    pub(super) async fn create_if_missing(&self, name: &str) -> Result<(), Rejection> {
        if self.shard.view().image.topic_named(name).is_some() {
            return Ok(());
        }
        let topic =
            internal_topic(&self.shard.view().config, name).expect("coordinators keep their state in internal topics");
        let creation = Ok((name.to_owned(), Command::CreateInternalTopic(topic)));
        match self.auto_creator.create(&self.shard, [creation]).await.pop().flatten() {
            Some(refusal) => Err(unavailable(format!("{name} cannot be created. {}", refusal.message))),
            None if self.shard.view().image.topic_named(name).is_some() => Ok(()),
            None => Err(unavailable(format!("{name} is being created."))),
        }
    }
}

fn locate(image: &Image, topic: &str, key: &str, listener: &str) -> Result<Coordinator, Rejection> {
    let leader = home_of(image, topic, key).and_then(|home| image.partition(home)?.leader);
    let (broker, endpoint) = image
        .brokers_on(listener)
        .find(|(broker, _)| Some(broker.id) == leader)
        .ok_or_else(|| unavailable(format!("The key's partition of {topic} has no leader.")))?;
    let found = Coordinator::default().with_node_id(BrokerId(broker.id.0));
    Ok(found.with_host(text(&endpoint.host)).with_port(endpoint.port.into()))
}
