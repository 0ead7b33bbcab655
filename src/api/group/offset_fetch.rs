//! OffsetFetch. A null list of topics means all. It takes many groups from version 8, and version 1 has no place
//! for the group's error but each partition.

use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};

use crate::api::convert::without_repeats;
use crate::api::prelude::*;
use crate::api::response_budget::BYTES_PER_ENTRY;
use crate::coordinator::group::{Denial, Request};

const GROUP_ERROR_FROM: i16 = 2;
const BATCHED_FROM: i16 = 8;

impl Handler for OffsetFetchRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=9;
    const SHAPE: Shape = shape! {
        group_id: string until 7,
        topics: [{ name: string, partition_indexes: [i32] }] until 7,
        groups: [{
            group_id: string,
            member_id: string since 9,
            member_epoch: i32 since 9,
            topics: [{ name: string, partition_indexes: [i32] }],
        }] since 8,
        require_stable: bool since 7,
    };
    const RULE: Rule = Rule::EachResource;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let (mut request, version): (Self, _) = (call.decode()?, call.version);
        if version < BATCHED_FROM {
            request.groups = vec![only_group(&request)];
        }
        let _turn = api.responses.turn_to_collect_offsets(request.groups.iter().map(named_offsets).sum()).await;
        let asked = without_repeats(request.groups, |group| group.group_id.clone());
        let fetch = async |(mut group, _): (OffsetFetchRequestGroup, _)| {
            let forbidden = (group.topics.as_mut())
                .map(|topics| super::take_forbidden(topics, |topic| &topic.name, Operation::Describe, access));
            let id = group.group_id.clone();
            let answer = api.ask_coordinator(Request::fetch_offsets(group, request.require_stable), access).await;
            fetched(answer, forbidden, access).with_group_id(id)
        };
        let mut groups = api.join_in_batches(asked.into_iter().map(fetch)).await;

        let offsets = groups.iter().flat_map(|group| &group.topics).flat_map(|topic| &topic.partitions);
        let entries = offsets.map(|it| 1 + it.metadata.as_ref().map_or(0, |text| text.len()) / BYTES_PER_ENTRY).sum();
        api.respond_sized(call, entries, move || {
            let response = OffsetFetchResponse::default();
            match groups.pop_if(|_| version < BATCHED_FROM) {
                None => response.with_groups(groups),
                Some(group) if group.error_code != 0 && version < GROUP_ERROR_FROM => {
                    let topics = request.topics.into_iter().flatten().map(newer);
                    response.with_topics(topics.map(|topic| older(refused(topic, group.error_code))).collect())
                }
                Some(group) => response
                    .with_error_code(group.error_code)
                    .with_topics(group.topics.into_iter().map(older).collect()),
            }
        })
        .await
    }
}

impl_answer! {
    OffsetFetchResponse,
    errors: error_code, topics.partitions.error_code, groups.error_code, groups.topics.partitions.error_code
}

fn named_offsets(group: &OffsetFetchRequestGroup) -> Option<usize> {
    Some(group.topics.as_ref()?.iter().map(|topic| topic.partition_indexes.len()).sum())
}

fn only_group(request: &OffsetFetchRequest) -> OffsetFetchRequestGroup {
    let topics = request.topics.clone().map(|topics| topics.into_iter().map(newer).collect());
    OffsetFetchRequestGroup::default().with_group_id(request.group_id.clone()).with_topics(topics)
}

/// `forbidden` is `None` if the request was for all topics, of which hidden ones are left out.
fn fetched(
    answer: Result<Vec<OffsetFetchResponseTopics>, Denial>,
    forbidden: Option<Vec<OffsetFetchRequestTopics>>,
    access: &Access,
) -> OffsetFetchResponseGroup {
    let unauthorized = ErrorCode::TopicAuthorizationFailed.code();
    match answer {
        Ok(mut topics) => {
            match forbidden {
                Some(forbidden) => topics.extend(forbidden.into_iter().map(|topic| refused(topic, unauthorized))),
                None => topics.retain(|topic| access.may(Operation::Describe, Resource::Topic(&topic.name))),
            }
            OffsetFetchResponseGroup::default().with_topics(topics)
        }
        Err(denial) => OffsetFetchResponseGroup::default().with_error_code(denial.code.code()),
    }
}

fn refused(topic: OffsetFetchRequestTopics, code: i16) -> OffsetFetchResponseTopics {
    let refused = OffsetFetchResponsePartitions::default().with_committed_offset(-1).with_error_code(code);
    let partitions = topic.partition_indexes.into_iter().map(|index| refused.clone().with_partition_index(index));
    OffsetFetchResponseTopics::default().with_name(topic.name).with_partitions(partitions.collect())
}

fn newer(topic: OffsetFetchRequestTopic) -> OffsetFetchRequestTopics {
    OffsetFetchRequestTopics::default().with_name(topic.name).with_partition_indexes(topic.partition_indexes)
}

fn older(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|partition| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_metadata(partition.metadata)
            .with_error_code(partition.error_code)
    });
    OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}
