//! What a group's coordinator knows and does: its members in either protocol, and its offsets.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result};
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest, FindCoordinatorRequest, GroupId,
    ListGroupsRequest, OffsetCommitRequest, OffsetDeleteRequest, OffsetFetchRequest, list_groups_response,
};

use super::failure::accepted;
use super::layout::{Node, TopicPartition, address, by_topic, text, topic_name};
use super::offsets::Offsets;
use super::{Cluster, Target};
use crate::coordinator::group::{ClassicAssignment, PROTOCOL_TYPE};
use crate::types::ErrorCode;

/// The first versions that take many keys at once.
const BATCHED_FIND: Option<i16> = Some(4);
const BATCHED_FETCH: Option<i16> = Some(8);

#[derive(Clone, Copy)]
pub enum KeyType {
    Group = 0,
    Transaction = 1,
}

pub struct Group {
    pub coordinator: Node,
    /// `classic` or `consumer`.
    pub protocol: &'static str,
    pub state: String,
    pub assignor: String,
    pub members: Vec<Member>,
}

pub struct Member {
    pub id: String,
    pub instance: Option<String>,
    pub client_id: String,
    pub host: String,
    pub partitions: Vec<TopicPartition>,
}

/// The coordinator of each key, and its address.
pub fn find(cluster: &mut Cluster, key_type: KeyType, keys: &[String]) -> Result<Vec<(Node, String)>> {
    let (request, mut found) = (FindCoordinatorRequest::default().with_key_type(key_type as i8), BTreeMap::new());
    if cluster.version::<FindCoordinatorRequest>(Target::Any)? >= BATCHED_FIND {
        for it in
            cluster.call_any(&request.with_coordinator_keys(keys.iter().map(|key| text(key)).collect()))?.coordinators
        {
            accepted(it.error_code, it.error_message.as_deref())?;
            found.insert(it.key.to_string(), (it.node_id.0, address(&it.host, it.port)));
        }
    } else {
        for key in keys {
            let it = cluster.call_any(&request.clone().with_key(text(key)))?;
            accepted(it.error_code, it.error_message.as_deref())?;
            found.insert(key.clone(), (it.node_id.0, address(&it.host, it.port)));
        }
    }
    in_order(keys, found)
}

/// What each group has committed, for some partitions of one topic or else for all. `to` is their coordinator.
pub fn fetch_offsets(
    cluster: &mut Cluster,
    to: Target,
    groups: &[String],
    only: Option<(&str, Range<i32>)>,
) -> Result<Vec<Offsets>> {
    // The two forms of the answer have the same fields in different types.
    macro_rules! offsets_in {
        ($answer:expr) => {{
            accepted($answer.error_code, None)?;
            let mut offsets = Offsets::new();
            for (topic, held) in $answer.topics.iter().flat_map(|t| t.partitions.iter().map(move |p| (&t.name, p))) {
                accepted(held.error_code, None)?;
                let name = TopicPartition::new(topic, held.partition_index);
                offsets.extend((held.committed_offset >= 0).then_some((name, held.committed_offset)));
            }
            offsets
        }};
    }
    let (only, mut found) = (only.map(|(topic, range)| (topic_name(topic), Vec::from_iter(range))), BTreeMap::new());
    if cluster.version::<OffsetFetchRequest>(to)? >= BATCHED_FETCH {
        let only = only.map(|(t, p)| vec![OffsetFetchRequestTopics::default().with_name(t).with_partition_indexes(p)]);
        let ask = OffsetFetchRequestGroup::default().with_topics(only);
        let asked = groups.iter().map(|group| ask.clone().with_group_id(GroupId(text(group))));
        for answer in cluster.call(to, &OffsetFetchRequest::default().with_groups(asked.collect()))?.groups {
            found.insert(answer.group_id.to_string(), offsets_in!(answer));
        }
    } else {
        let only = only.map(|(t, p)| vec![OffsetFetchRequestTopic::default().with_name(t).with_partition_indexes(p)]);
        let request = OffsetFetchRequest::default().with_topics(only);
        for group in groups {
            let answer = cluster.call(to, &request.clone().with_group_id(GroupId(text(group))))?;
            found.insert(group.clone(), offsets_in!(answer));
        }
    }
    in_order(groups, found)
}

fn in_order<T>(keys: &[String], mut found: BTreeMap<String, T>) -> Result<Vec<T>> {
    keys.iter().map(|key| found.remove(key).with_context(|| format!("the broker says nothing of {key}"))).collect()
}

/// Every group with its coordinator, by name.
pub fn list(cluster: &mut Cluster) -> Result<Vec<(Node, list_groups_response::ListedGroup)>> {
    cluster.retrying(|cluster| {
        let mut groups = Vec::new();
        for node in cluster.live_brokers()?.into_keys() {
            let response = cluster.call(node, &ListGroupsRequest::default())?;
            accepted(response.error_code, None).with_context(|| format!("broker {node} cannot list its groups"))?;
            groups.extend(response.groups.into_iter().map(|group| (node, group)));
        }
        groups.sort_by(|a, b| a.1.group_id.cmp(&b.1.group_id));
        Ok(groups)
    })
}

/// `None` if there is no such group.
pub fn describe(cluster: &mut Cluster, group: &str) -> Result<Option<Group>> {
    at_coordinator(cluster, group, |cluster, node, id| match describe_consumer(cluster, node, id.clone())? {
        None => describe_classic(cluster, node, id),
        described => Ok(described),
    })
}

pub fn committed(cluster: &mut Cluster, group: &str) -> Result<Offsets> {
    let names = [group.to_owned()];
    at_coordinator(cluster, group, |cluster, node, _| Ok(fetch_offsets(cluster, node.into(), &names, None)?.remove(0)))
}

/// Commits as no member, which a coordinator allows only while the group has none.
pub fn commit(cluster: &mut Cluster, group: &str, offsets: &Offsets) -> Result<()> {
    let partitions = offsets.iter().map(|(name, &offset)| {
        (name, OffsetCommitRequestPartition::default().with_partition_index(name.index).with_committed_offset(offset))
    });
    let topics = by_topic(partitions).map(|(n, p)| OffsetCommitRequestTopic::default().with_name(n).with_partitions(p));
    let request = OffsetCommitRequest::default().with_topics(topics.collect());
    at_coordinator(cluster, group, |cluster, node, id| {
        let topics = cluster.call(node, &request.clone().with_group_id(id))?.topics;
        let mut answers = topics.iter().flat_map(|topic| topic.partitions.iter().map(move |p| (&topic.name, p)));
        answers.try_for_each(|(topic, p)| accepted_for(topic, p.partition_index, p.error_code))
    })
}

pub fn delete(cluster: &mut Cluster, group: &str) -> Result<()> {
    at_coordinator(cluster, group, |cluster, node, id| {
        let results = cluster.call(node, &DeleteGroupsRequest::default().with_groups_names(vec![id]))?.results;
        results.iter().try_for_each(|result| accepted(result.error_code, None))
    })
}

pub fn delete_offsets(cluster: &mut Cluster, group: &str, partitions: &[TopicPartition]) -> Result<()> {
    let partitions =
        partitions.iter().map(|p| (p, OffsetDeleteRequestPartition::default().with_partition_index(p.index)));
    let topics = by_topic(partitions).map(|(n, p)| OffsetDeleteRequestTopic::default().with_name(n).with_partitions(p));
    let request = OffsetDeleteRequest::default().with_topics(topics.collect());
    at_coordinator(cluster, group, |cluster, node, id| {
        let response = cluster.call(node, &request.clone().with_group_id(id))?;
        accepted(response.error_code, None)?;
        let mut answers = response.topics.iter().flat_map(|t| t.partitions.iter().map(move |p| (&t.name, p)));
        answers.try_for_each(|(topic, p)| accepted_for(topic, p.partition_index, p.error_code))
    })
}

fn accepted_for(topic: &str, index: i32, code: i16) -> Result<()> {
    accepted(code, None).with_context(|| TopicPartition::new(topic, index))
}

fn at_coordinator<T>(
    cluster: &mut Cluster,
    group: &str,
    mut attempt: impl FnMut(&mut Cluster, Node, GroupId) -> Result<T>,
) -> Result<T> {
    let outcome = cluster.retrying(|cluster| {
        let (node, _) = find(cluster, KeyType::Group, &[group.to_owned()])?[0];
        attempt(cluster, node, GroupId(text(group)))
    });
    outcome.with_context(|| format!("group {group}"))
}

fn describe_consumer(cluster: &mut Cluster, coordinator: Node, id: GroupId) -> Result<Option<Group>> {
    if cluster.version::<ConsumerGroupDescribeRequest>(Target::Any)?.is_none() {
        return Ok(None);
    }
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![id]);
    let not_of_this_kind = [ErrorCode::GroupIdNotFound.code(), ErrorCode::UnsupportedVersion.code()];
    let group = cluster.call(coordinator, &request)?.groups.pop();
    let Some(group) = group.filter(|group| !not_of_this_kind.contains(&group.error_code)) else { return Ok(None) };
    accepted(group.error_code, group.error_message.as_deref())?;
    let members = group.members.iter().map(|member| {
        let topics = member.assignment.topic_partitions.iter();
        Member {
            id: member.member_id.to_string(),
            instance: member.instance_id.as_deref().map(str::to_owned),
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            partitions: topics.flat_map(|topic| each_of(&topic.topic_name, &topic.partitions)).collect(),
        }
    });
    let (state, assignor) = (group.group_state.to_string(), group.assignor_name.to_string());
    Ok(Some(Group { coordinator, protocol: "consumer", state, assignor, members: members.collect() }))
}

fn describe_classic(cluster: &mut Cluster, coordinator: Node, id: GroupId) -> Result<Option<Group>> {
    let group = cluster.call(coordinator, &DescribeGroupsRequest::default().with_groups(vec![id]))?.groups.pop();
    let Some(group) = group.filter(|group| &*group.group_state != "Dead") else { return Ok(None) };
    accepted(group.error_code, group.error_message.as_deref())?;
    let members = group.members.iter().map(|member| {
        // Other users of groups, such as Kafka Connect, assign other things than partitions.
        let assignment =
            ClassicAssignment::parse(&member.member_assignment).filter(|_| &*group.protocol_type == PROTOCOL_TYPE);
        let topics = assignment.unwrap_or_default().partitions;
        Member {
            id: member.member_id.to_string(),
            instance: member.group_instance_id.as_deref().map(str::to_owned),
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            partitions: topics.iter().flat_map(|(topic, indexes)| each_of(topic, indexes)).collect(),
        }
    });
    let (state, assignor) = (group.group_state.to_string(), group.protocol_data.to_string());
    Ok(Some(Group { coordinator, protocol: "classic", state, assignor, members: members.collect() }))
}

fn each_of(topic: &str, indexes: &[i32]) -> impl Iterator<Item = TopicPartition> {
    indexes.iter().map(|&index| TopicPartition::new(topic, index))
}
