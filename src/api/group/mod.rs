//! The requests that a group's coordinator answers, and the way to it.

pub mod consumer_group_describe;
pub mod consumer_group_heartbeat;
pub mod delete_groups;
pub mod describe_groups;
pub mod heartbeat;
pub mod join_group;
pub mod leave_group;
pub mod list_groups;
pub mod offset_commit;
pub mod offset_delete;
pub mod offset_fetch;
pub mod sync_group;

use std::hash::Hash;

use indexmap::IndexSet;
use kafka_protocol::messages::TopicName;

use super::{Access, Api, Call};
use crate::coordinator::group::{Client, Denial, Groups, OFFSETS_TOPIC, Request, Typed};
use crate::env::Env;
use crate::security::acl::{Operation, Resource};
use crate::shard::{Coordinate, Route};
use crate::types::ErrorCode;

impl<E: Env> Api<E> {
    async fn ask_coordinator<T>(&self, asked: Typed<T>, access: &Access) -> Result<T, Denial> {
        access.check(operation_of(&asked.request), Resource::Group(asked.request.group()))?;
        self.ask_partition(self.coordinator_route(OFFSETS_TOPIC, asked.request.group())?, asked).await
    }

    /// For the requests that refuse an empty group id. The others take it, as Kafka's always have.
    async fn ask_named_group<T>(&self, asked: Typed<T>, access: &Access) -> Result<T, Denial> {
        if asked.request.group().is_empty() {
            access.check(operation_of(&asked.request), Resource::Group(""))?;
            return Err(ErrorCode::InvalidGroupId.into());
        }
        self.ask_coordinator(asked, access).await
    }

    async fn ask_partition<T>(&self, route: Route, Typed { request, open }: Typed<T>) -> Result<T, Denial> {
        self.shard.ask(route.shard, Coordinate::<Groups>(route.id, request)).await.map(open)
    }
}

/// What a request needs on its group.
fn operation_of(request: &Request) -> Operation {
    use Request::*;
    match request {
        Join { .. } | Sync(_) | Heartbeat(_) | Leave(_) | ConsumerHeartbeat { .. } | Commit { .. } => Operation::Read,
        FetchOffsets { .. } | Describe(_) | DescribeConsumer(_) | List(..) | Positions(_) => Operation::Describe,
        Delete(_) | DeleteOffsets(_) => Operation::Delete,
    }
}

/// Takes out the topics on which the user lacks `operation`, so that no coordinator hears of them.
pub fn take_forbidden<T>(
    topics: &mut Vec<T>,
    name: impl Fn(&T) -> &TopicName,
    operation: Operation,
    access: &Access,
) -> Vec<T> {
    topics.extract_if(.., |topic| access.check(operation, Resource::Topic(name(topic))).is_err()).collect()
}

/// Naming a large group many times must not multiply the answer.
pub fn distinct<T: Hash + Eq>(items: Vec<T>) -> IndexSet<T> {
    items.into_iter().collect()
}

fn client(call: &Call, access: &Access) -> Client {
    // Java prints an address after a slash, and tools show it so.
    Client { id: call.client_id.clone().unwrap_or_default(), host: format!("/{}", access.subject.host).into() }
}
