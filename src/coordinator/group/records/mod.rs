//! What `__consumer_offsets` stores. Keys and values have Kafka's layouts, so its tools and lag monitors read them.

mod decode;
mod encode;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;

pub use self::decode::decode;
pub use self::encode::Keyed;
use super::assignor::Assignment;
use super::{Client, Name};
use crate::types::{Id, PartitionId};

// The number that starts a key.
const OLD_OFFSET: i16 = 0;
const OFFSET: i16 = 1;
const CLASSIC: i16 = 2;
const EPOCH: i16 = 3;
const PROFILE: i16 = 5;
const TARGET_EPOCH: i16 = 6;
const TARGET: i16 = 7;
const CURRENT: i16 = 8;
const PATTERN: i16 = 16;

/// Our own field of an offset, which other readers skip. Kafka's only layout with an expiry lacks the topic's id,
/// without which a load would give the offset to a later topic of the same name.
const EXPIRY_TAG: u32 = 10_000;

/// A change to one group. `None` is a tombstone, and a leading name is a member's id or a pattern.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    Offset(&'a str, i32, Option<Committed>),
    Classic(Option<Box<Generation>>),
    Epoch(Option<Epoch>),
    Profile(Name, Option<Arc<Profile>>),
    TargetEpoch(Option<i32>),
    Target(Name, Option<Arc<Assignment>>),
    Current(Name, Option<Current>),
    Pattern(Name, Option<Matches>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: Box<str>,
    pub committed_ms: i64,
    /// Old clients may choose their own retention.
    pub expires_ms: Option<i64>,
    /// Tells the topic from a later one of the same name. Nil in the layouts that lack it.
    pub topic: Id,
}

/// A classic group as its last rebalance left it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Generation {
    pub protocol_type: Name,
    pub number: i32,
    pub protocol: Option<Name>,
    /// Members without a leader have yet to rebalance.
    pub leader: Option<Name>,
    pub changed_ms: i64,
    pub members: Vec<GenerationMember>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GenerationMember {
    pub id: Name,
    pub instance: Option<Name>,
    pub client: Client,
    pub rebalance_timeout_ms: i32,
    pub session_timeout_ms: i32,
    pub subscription: Bytes,
    pub assignment: Bytes,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Epoch {
    pub number: i32,
    /// Of the ids and sizes of the subscribed topics.
    pub topics_hash: i64,
}

/// What a member of a consumer group has said about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    pub instance: Option<Name>,
    pub rack: Option<Name>,
    pub client: Client,
    pub topics: Arc<BTreeSet<Name>>,
    pub pattern: Option<Name>,
    pub rebalance_timeout_ms: i32,
    pub assignor: Option<Name>,
    /// Set for a member that speaks the classic protocol.
    pub classic: Option<JoinParams>,
}

/// What a classic member joins with.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JoinParams {
    pub session_timeout_ms: i32,
    /// Names with their metadata, the favourite first.
    pub protocols: Vec<(Name, Bytes)>,
}

impl JoinParams {
    pub fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        super::count_visits(1);
        self.protocols.iter().find(|(name, _)| **name == *protocol).map(|(_, metadata)| metadata)
    }
}

/// Partitions, each with the member's epoch when it was given.
pub type Held = BTreeMap<PartitionId, i32>;

/// How far a member has come towards its target.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Current {
    pub epoch: i32,
    pub previous_epoch: i32,
    pub progress: Progress,
    pub assigned: Held,
    pub revoking: Held,
}

impl Current {
    pub fn held(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.keys().chain(self.revoking.keys())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Progress {
    #[default]
    Stable = 0,
    /// It must give partitions up before its epoch can rise.
    Revoking = 1,
    /// Others still hold partitions that are meant for it.
    Waiting = 2,
}

/// The topics that a pattern matched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Matches {
    pub topics: Arc<BTreeSet<Name>>,
    pub found_ms: i64,
}

/// `partitions` must be in order.
pub fn by_topic<'a>(partitions: impl IntoIterator<Item = &'a PartitionId>) -> Assignment {
    let mut assignment = Assignment::new();
    partitions.into_iter().for_each(|id| assignment.entry(id.topic).or_default().push(id.index));
    assignment
}

pub fn flatten(assignment: &Assignment) -> impl Iterator<Item = PartitionId> {
    assignment.iter().flat_map(|(&topic, indexes)| indexes.iter().map(move |&index| PartitionId { topic, index }))
}
