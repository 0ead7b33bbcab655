//! Conversions between Kafka's wire types and ours, for all handlers.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::ops::Deref;
use std::time::Duration;

use kafka_protocol::messages::{BrokerId, TopicName};
use kafka_protocol::protocol::StrBytes;

use crate::controller::Rejection;
use crate::protocol::cursor::TopicKey;
use crate::shard::Isolation;
use crate::types::{ErrorCode, Id, LeaderEpoch, NodeId};

/// No topic has a longer name, so one that is longer need not be hashed for each of its partitions.
pub const MAX_TOPIC_LEN: usize = 255;

/// A `TopicKey` with a copy of the name, since a slice would keep its whole request in memory.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum OwnedTopicKey<Name> {
    Name(Name),
    Id(Id),
}

impl<Name: Deref<Target = str> + for<'a> From<&'a str>> OwnedTopicKey<Name> {
    pub fn new(key: TopicKey) -> Self {
        match key {
            TopicKey::Name(name) => Self::Name(name.into()),
            TopicKey::Id(id) => Self::Id(id),
        }
    }

    pub fn key(&self) -> TopicKey<'_> {
        match self {
            Self::Name(name) => TopicKey::Name(name),
            Self::Id(id) => TopicKey::Id(*id),
        }
    }
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

pub fn broker_id(node: Option<NodeId>) -> BrokerId {
    BrokerId(node.map_or(-1, |node| node.0))
}

pub fn broker_ids(nodes: &[NodeId]) -> Vec<BrokerId> {
    nodes.iter().map(|node| BrokerId(node.0)).collect()
}

pub fn node_ids(brokers: &[BrokerId]) -> Vec<NodeId> {
    brokers.iter().map(|broker| NodeId(broker.0)).collect()
}

pub fn millis(ms: i32) -> Duration {
    Duration::from_millis(ms.try_into().unwrap_or(0))
}

pub fn isolation(level: i8) -> Isolation {
    if level == 1 { Isolation::Committed } else { Isolation::Uncommitted }
}

pub fn known_epoch(epoch: i32) -> Option<LeaderEpoch> {
    (epoch != -1).then_some(LeaderEpoch(epoch))
}

pub fn invalid(message: impl Into<String>) -> Rejection {
    Rejection::new(ErrorCode::InvalidRequest, message)
}

/// The error code and message of a response.
pub fn code_and_message<T>(result: &Result<T, Rejection>) -> (i16, Option<StrBytes>) {
    // A message may quote the client, and must still fit a string of the old versions.
    let shortened = |message: &str| text(&message[..message.floor_char_boundary(2000)]);
    result.as_ref().err().map_or((0, None), |rejection| (rejection.code.code(), Some(shortened(&rejection.message))))
}

/// A filter for the partitions of a request, which passes each once. `key` tells those of one topic apart.
pub fn once_each<K: Eq + Hash>() -> impl FnMut(&TopicName, K) -> bool {
    let mut seen = HashSet::new();
    move |topic, key| topic.len() > MAX_TOPIC_LEN || seen.insert((topic.clone(), key))
}

/// Keeps the first item with each key, and refuses it if its key came again.
pub fn without_repeats<T, K: Eq + Hash>(items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<(T, Result<(), Rejection>)> {
    let mut places = HashMap::new();
    let mut kept: Vec<(T, Result<(), Rejection>)> = Vec::new();
    for item in items {
        match *places.entry(key(&item)).or_insert(kept.len()) {
            place if place == kept.len() => kept.push((item, Ok(()))),
            place => kept[place].1 = Err(invalid("The request names this more than once.")),
        }
    }
    kept
}
