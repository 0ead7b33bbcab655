//! Groups as the admin requests show them.

use std::collections::BTreeSet;

use kafka_protocol::messages::consumer_group_describe_response as modern;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{GroupId, TopicName};

use super::assignor::Assignment;
use super::classic::Phase;
use super::consumer::{Consumer, Member};
use super::context::Context;
use super::embedded::PROTOCOL_TYPE;
use super::messages::{Position, text};
use super::records::{Progress, by_topic};
use super::state::{Group, Members};
use super::{Answer, Denial, Filter, Response};
use crate::metadata::Image;
use crate::types::{ErrorCode, PartitionId};

const NOT_FOUND: Denial = Denial::new(ErrorCode::GroupIdNotFound, "No group has this id.");

pub fn positions(groups: &[&Group], image: &Image) -> Vec<Position> {
    let topics = groups.iter().flat_map(|group| group.offsets.iter().map(move |topic| (group, topic)));
    let known = topics.filter_map(|(group, (name, offsets))| Some((group, image.topic_named(name)?.id, offsets)));
    let positions = known.flat_map(|(group, topic, offsets)| {
        offsets.iter().map(move |(&index, at)| Position {
            group: group.id.clone(),
            id: PartitionId { topic, index },
            offset: at.offset,
        })
    });
    positions.collect()
}

pub fn list<'a>(groups: impl Iterator<Item = &'a Group>, filter: &Filter) -> Vec<ListedGroup> {
    let passes = |wanted: &BTreeSet<String>, word: &str| wanted.is_empty() || wanted.contains(&word.to_lowercase());
    let listed = groups.filter_map(|group| {
        let kind = if matches!(group.members, Members::Consumer(_)) { "consumer" } else { "classic" };
        let state = group.state();
        (passes(&filter.types, kind) && passes(&filter.states, state)).then(|| {
            ListedGroup::default()
                .with_group_id(GroupId(text(&group.id)))
                .with_protocol_type(text(group.protocol_type()))
                .with_group_state(state.into())
                .with_group_type(kind.into())
        })
    });
    listed.collect()
}

impl Group {
    pub(super) fn state(&self) -> &'static str {
        match &self.members {
            Members::None => "Empty",
            Members::Classic(group) => match group.phase {
                Phase::Empty => "Empty",
                Phase::Preparing { .. } => "PreparingRebalance",
                Phase::Completing => "CompletingRebalance",
                Phase::Stable => "Stable",
            },
            Members::Consumer(group) => consumer_state(group),
        }
    }

    fn protocol_type(&self) -> &str {
        match &self.members {
            Members::None => "",
            Members::Classic(group) => &group.protocol_type,
            Members::Consumer(_) => PROTOCOL_TYPE,
        }
    }

    pub(super) fn describe(&self) -> Answer {
        let mut described = DescribedGroup::default()
            .with_group_state(self.state().into())
            .with_protocol_type(text(self.protocol_type()));
        match &self.members {
            Members::None if self.is_vacant() => return Err(NOT_FOUND),
            Members::None => {}
            Members::Consumer(_) => {
                return Err(Denial::new(ErrorCode::GroupIdNotFound, "This is not a classic group."));
            }
            Members::Classic(group) => {
                let is_stable = group.phase == Phase::Stable;
                described.protocol_data = text(group.protocol.as_deref().filter(|_| is_stable).unwrap_or_default());
                described.members.extend(group.members.iter().map(|(id, member)| {
                    let (metadata, assignment) = if is_stable {
                        (group.metadata_of(member), member.assignment.clone())
                    } else {
                        Default::default()
                    };
                    DescribedGroupMember::default()
                        .with_member_id(text(id))
                        .with_group_instance_id(member.joiner.instance.as_deref().map(text))
                        .with_client_id(text(&member.joiner.client.id))
                        .with_client_host(text(&member.joiner.client.host))
                        .with_member_metadata(metadata)
                        .with_member_assignment(assignment)
                }));
            }
        }
        Ok(Response::Described(Box::new(described)))
    }

    pub(super) fn describe_consumer(&self, cx: &Context) -> Answer {
        let group = match &self.members {
            Members::Consumer(group) => group,
            _ if self.is_vacant() => return Err(NOT_FOUND),
            _ => return Err(Denial::new(ErrorCode::GroupIdNotFound, "This is not a consumer group.")),
        };
        let described = modern::DescribedGroup::default()
            .with_group_state(self.state().into())
            .with_group_epoch(group.epoch.number)
            .with_assignment_epoch(group.target_epoch)
            .with_assignor_name(group.assignor(cx).name().into())
            .with_members(group.members.iter().map(|(id, member)| consumer_member(cx, id, member)).collect());
        Ok(Response::DescribedConsumer(Box::new(described)))
    }
}

fn consumer_state(group: &Consumer) -> &'static str {
    let has_arrived = |m: &Member| m.current.progress == Progress::Stable && m.current.epoch == group.target_epoch;
    match () {
        _ if group.members.is_empty() => "Empty",
        _ if group.epoch.number != group.target_epoch => "Assigning",
        _ if group.members.values().all(has_arrived) => "Stable",
        _ => "Reconciling",
    }
}

fn consumer_member(cx: &Context, id: &str, Member { profile, current, target, .. }: &Member) -> modern::Member {
    modern::Member::default()
        .with_member_id(text(id))
        .with_instance_id(profile.instance.as_deref().map(text))
        .with_rack_id(profile.rack.as_deref().map(text))
        .with_member_epoch(current.epoch)
        .with_client_id(text(&profile.client.id))
        .with_client_host(text(&profile.client.host))
        .with_subscribed_topic_names(profile.topics.iter().map(|name| TopicName(text(name))).collect())
        .with_subscribed_topic_regex(profile.pattern.as_deref().map(text))
        .with_assignment(named(cx, &by_topic(current.assigned.keys())))
        .with_target_assignment(named(cx, target))
        .with_member_type(profile.classic.is_none().into())
}

fn named(cx: &Context, assignment: &Assignment) -> modern::Assignment {
    let topics = assignment.iter().filter_map(|(&id, indexes)| {
        let name = TopicName(text(&cx.image.topic(id)?.name));
        let topic = modern::TopicPartitions::default().with_topic_id(id.0).with_topic_name(name);
        Some(topic.with_partitions(indexes.clone()))
    });
    modern::Assignment::default().with_topic_partitions(topics.collect())
}
