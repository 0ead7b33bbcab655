//! The settings that slow a reassignment, set and removed as Kafka's tool does, so that either tool can finish.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use crate::client::Cluster;
use crate::client::layout::{Node, TopicPartition};
use crate::client::settings::{self, Edit, Resource};

const LEADER_REPLICAS: &str = "leader.replication.throttled.replicas";
const FOLLOWER_REPLICAS: &str = "follower.replication.throttled.replicas";
const LEADER_RATE: &str = "leader.replication.throttled.rate";
const FOLLOWER_RATE: &str = "follower.replication.throttled.rate";
const DIRECTORY_RATE: &str = "replica.alter.log.dirs.io.max.bytes.per.second";
/// It may be the operator's own, and does nothing without a rate, so it is never removed.
const EVERY_REPLICA: &str = "*";
/// The longest value that a setting can have.
const MAX_LIST_LEN: usize = i16::MAX as usize;

pub struct Route {
    pub from: Vec<Node>,
    pub to: Vec<Node>,
}

/// `routes` must include the moves in progress, since a topic's lists are replaced whole.
pub fn limit_brokers(cluster: &mut Cluster, routes: &BTreeMap<TopicPartition, Route>, rate: u64) -> Result<()> {
    let (mut lists, mut nodes) = (BTreeMap::<&str, [Vec<String>; 2]>::new(), BTreeSet::new());
    for (name, Route { from, to }) in routes {
        let added: Vec<_> = to.iter().filter(|node| !from.contains(node)).collect();
        if !added.is_empty() {
            // Any of the old replicas may come to lead.
            let [senders, receivers] = lists.entry(&name.topic).or_default();
            senders.extend(from.iter().map(|node| format!("{}:{node}", name.index)));
            receivers.extend(added.iter().map(|node| format!("{}:{node}", name.index)));
            nodes.extend(from.iter().chain(to).copied());
        }
    }
    for (side, key) in [LEADER_REPLICAS, FOLLOWER_REPLICAS].into_iter().enumerate() {
        let old = settings::of_topics(cluster, lists.keys(), key)?;
        for (&topic, lists) in lists.iter().filter(|&(&topic, _)| old.get(topic).is_none_or(|old| old != EVERY_REPLICA))
        {
            let list = Some(lists[side].join(",")).filter(|list| list.len() <= MAX_LIST_LEN);
            let edit = (key.into(), list.or(Some(EVERY_REPLICA.into())));
            settings::alter(cluster, &Resource::Topic(topic.into()), &[edit], false)?;
        }
    }
    let edits = [LEADER_RATE, FOLLOWER_RATE].map(|key| (key.to_owned(), Some(rate.to_string())));
    alter_live(cluster, |node| nodes.contains(&node), &edits)
}

pub fn limit_directories(cluster: &mut Cluster, is_moving: impl Fn(Node) -> bool, rate: u64) -> Result<()> {
    alter_live(cluster, is_moving, &[(DIRECTORY_RATE.to_owned(), Some(rate.to_string()))])
}

/// Removes the lists of `topics`, and the rates of all running brokers.
pub fn lift(cluster: &mut Cluster, topics: impl IntoIterator<Item: AsRef<str>> + Clone) -> Result<()> {
    for key in [LEADER_REPLICAS, FOLLOWER_REPLICAS] {
        let lists = settings::of_topics(cluster, topics.clone(), key)?;
        for (topic, _) in lists.into_iter().filter(|(_, list)| !list.is_empty() && list != EVERY_REPLICA) {
            settings::alter(cluster, &Resource::Topic(topic), &[(key.into(), None)], false)?;
        }
    }
    alter_live(cluster, |_| true, &[LEADER_RATE, FOLLOWER_RATE, DIRECTORY_RATE].map(|key| (key.to_owned(), None)))
}

fn alter_live(cluster: &mut Cluster, is_chosen: impl Fn(Node) -> bool, edits: &[Edit]) -> Result<()> {
    cluster.retrying(|cluster| {
        let mut nodes = cluster.live_brokers()?.into_keys().filter(|&node| is_chosen(node));
        nodes.try_for_each(|node| settings::alter(cluster, &Resource::Broker(node), edits, false))
    })
}
