//! The memory that each part of a group takes. The constants cover its structures and its entries in half-full trees.

use std::collections::BTreeSet;

use super::Name;
use super::assignor::Assignment;
use super::classic::Joiner;
use super::records::{JoinParams, Profile};
use crate::coordinator::memory::{allocated, allocated_name};

const GROUP: usize = 832;
const TOPIC: usize = 336;
const OFFSET: usize = 112;
const PENDING_OFFSET: usize = 768;
/// Of a group that has, or has had, members.
pub const MEMBERSHIP: usize = 1024;
/// The first nodes of the trees that hold members.
pub const FIRST_MEMBER: usize = 3328;
/// With the longest id.
pub const INVITATION: usize = 384;
const CLASSIC_MEMBER: usize = 640;
const CONSUMER_MEMBER: usize = 1792;
const PROTOCOL: usize = 96;
const SUBSCRIBED_TOPIC: usize = 96;
const ASSIGNED_TOPIC: usize = 96;
/// In a member's target, in what it holds, and in the count of holders.
pub const ASSIGNED_PARTITION: usize = 112;
const PATTERN: usize = 1024;

pub fn of_group(id: &str) -> usize {
    GROUP + allocated_name(id)
}

pub fn of_topic(name: &str) -> usize {
    TOPIC + allocated(name.len())
}

pub fn of_offset(metadata: &str) -> usize {
    OFFSET + allocated(metadata.len())
}

pub fn of_pending_offset(topic: &str, metadata: &str) -> usize {
    PENDING_OFFSET + allocated_name(topic) + allocated(metadata.len())
}

fn of_names<'a>(names: impl IntoIterator<Item = &'a Name>) -> usize {
    names.into_iter().map(|name| allocated_name(name)).sum()
}

fn of_params(params: &JoinParams) -> usize {
    params.protocols.iter().map(|(name, metadata)| PROTOCOL + allocated_name(name) + allocated(metadata.len())).sum()
}

/// Without its assignment. Its id is short, or else is its instance's name.
pub fn of_classic_member(Joiner { instance, client, params, .. }: &Joiner) -> usize {
    CLASSIC_MEMBER + of_names([&client.id, &client.id, &client.host].into_iter().chain(instance)) + of_params(params)
}

/// Without its partitions.
pub fn of_consumer_member(id: &Name, profile: &Profile) -> usize {
    let Profile { instance, rack, client, topics, pattern, assignor, classic, .. } = profile;
    let names =
        [id, &client.id, &client.host].into_iter().chain([instance, rack, pattern, assignor].into_iter().flatten());
    let subscription = SUBSCRIBED_TOPIC * topics.len() + of_names(topics.iter());
    CONSUMER_MEMBER + of_names(names) + subscription + classic.as_ref().map_or(0, of_params)
}

pub fn of_target(target: &Assignment) -> usize {
    target.values().map(|indexes| ASSIGNED_TOPIC + ASSIGNED_PARTITION * indexes.len()).sum()
}

pub fn of_matches(pattern: &str, topics: &BTreeSet<Name>) -> usize {
    PATTERN + allocated_name(pattern) + SUBSCRIBED_TOPIC * topics.len()
}
