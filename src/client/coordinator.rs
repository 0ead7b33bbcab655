//! What a group's coordinator knows and does: its members in either protocol, and its offsets.

use anyhow::{Context, Result};
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest, FindCoordinatorRequest, GroupId,
    ListGroupsRequest, OffsetCommitRequest, OffsetDeleteRequest, OffsetFetchRequest, list_groups_response,
};

use super::Cluster;
use super::failure::accepted;
use super::layout::{Node, TopicPartition, by_topic, text};
use super::offsets::Offsets;
use crate::coordinator::group::{ClassicAssignment, PROTOCOL_TYPE};
use crate::types::ErrorCode;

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
    at_coordinator(cluster, group, |cluster, node, id| {
        let asked = OffsetFetchRequestGroup::default().with_group_id(id).with_topics(None);
        let mut offsets = Offsets::new();
        for answer in cluster.call(node, &OffsetFetchRequest::default().with_groups(vec![asked]))?.groups {
            accepted(answer.error_code, None)?;
            for topic in answer.topics {
                for held in topic.partitions {
                    accepted(held.error_code, None)?;
                    let name = TopicPartition::new(&topic.name, held.partition_index);
                    offsets.extend((held.committed_offset >= 0).then_some((name, held.committed_offset)));
                }
            }
        }
        Ok(offsets)
    })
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
    let find = FindCoordinatorRequest::default().with_coordinator_keys(vec![text(group)]);
    let outcome = cluster.retrying(|cluster| {
        let found = cluster.call_any(&find)?.coordinators.pop().context("the broker names no coordinator")?;
        accepted(found.error_code, found.error_message.as_deref())?;
        attempt(cluster, found.node_id.0, GroupId(text(group)))
    });
    outcome.with_context(|| format!("group {group}"))
}

fn describe_consumer(cluster: &mut Cluster, coordinator: Node, id: GroupId) -> Result<Option<Group>> {
    if cluster.version::<ConsumerGroupDescribeRequest>()?.is_none() {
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
        let share =
            ClassicAssignment::parse(&member.member_assignment).filter(|_| &*group.protocol_type == PROTOCOL_TYPE);
        let topics = share.unwrap_or_default().partitions;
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
