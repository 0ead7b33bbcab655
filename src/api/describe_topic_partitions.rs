//! DescribeTopicPartitions: pages of partitions, in the order of topic names. No names means all topics.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as PartitionAnswer,
    DescribeTopicPartitionsResponseTopic as TopicAnswer,
};
use kafka_protocol::messages::{DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};

use super::convert::{broker_id, broker_ids, topic_name};
use super::listener_view::ListenerView;
use super::metadata::unknown_topic;
use super::prelude::*;
use crate::metadata::{Partition, Topic};
use crate::shard::View;

impl Handler for DescribeTopicPartitionsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const SHAPE: Shape = shape! {
        topics: [{ name: string }],
        response_partition_limit: i32,
        cursor: ({ topic_name: string, partition_index: i32 }),
    };
    const RULE: Rule = Rule::EachResource;

    async fn serve<E: Env>(api: &Api<E>, call: Call, caller: &Caller, access: &Access) -> Result<Output, Fatal> {
        let (request, view): (Self, _) = (call.decode()?, api.shard.view());
        // Any number of hidden topics may lie between the first of a page and the last.
        let searches = request.topics.is_empty() && access.subject.is_restricted;
        let entries = if searches { view.image.partition_count() } else { request.topics.len() };
        let (shown, access) = (ListenerView::of(&view.image, &caller.listener), access.detached());
        api.respond_sized(call, entries, move || page(&request, &view, &shown, &access)).await
    }
}

impl_answer! { DescribeTopicPartitionsResponse, errors: topics.error_code }

fn page(
    request: &DescribeTopicPartitionsRequest,
    view: &View,
    shown: &ListenerView,
    access: &Access,
) -> DescribeTopicPartitionsResponse {
    let mut response = DescribeTopicPartitionsResponse::default();
    let asked: BTreeSet<&str> = request.topics.iter().map(|topic| &*topic.name.0).collect();
    let (first_name, first_index) = request.cursor.as_ref().map_or(("", 0), |c| (&*c.topic_name.0, c.partition_index));
    let failed =
        |name, code: ErrorCode| TopicAnswer::default().with_name(Some(topic_name(name))).with_error_code(code.code());
    if first_index < 0 || (request.cursor.is_some() && !asked.is_empty() && !asked.contains(first_name)) {
        return response.with_topics(asked.iter().map(|name| failed(name, ErrorCode::InvalidRequest)).collect());
    }

    let all = view.image.topics_from(first_name).map(|topic| &*topic.name).take_while(|_| asked.is_empty());
    let all = all.filter(|name| access.may(Operation::Describe, Resource::Topic(name)));
    let limit = usize::try_from(request.response_partition_limit).unwrap_or(0);
    let mut room = limit.min(view.config.max_request_partition_size_limit).max(1);
    for name in all.chain(asked.range(first_name..).copied()) {
        let allowed = access.check(Operation::Describe, Resource::Topic(name));
        let topic = match allowed.and_then(|()| view.image.topic_named(name).ok_or_else(|| unknown_topic(name))) {
            Ok(topic) => topic,
            Err(code) => {
                response.topics.push(failed(name, code));
                continue;
            }
        };
        let start = if name == first_name { first_index as usize } else { 0 };
        let end = topic.partitions.len().min(start + room).max(start);
        if room > 0 {
            let answer = TopicAnswer::default()
                .with_name(Some(topic_name(name)))
                .with_topic_id(topic.id.0)
                .with_is_internal(Topic::is_internal(name))
                .with_partitions((start..end).map(|index| describe(index, &topic.partitions[index], shown)).collect())
                .with_topic_authorized_operations(access.listed(true, Resource::Topic(name)));
            response.topics.push(answer);
        }
        room -= end - start;
        if end < topic.partitions.len() {
            response.next_cursor =
                Some(Cursor::default().with_topic_name(topic_name(name)).with_partition_index(end as i32));
            break;
        }
    }
    response
}

fn describe(index: usize, partition: &Partition, shown: &ListenerView) -> PartitionAnswer {
    PartitionAnswer::default()
        .with_partition_index(index as i32)
        .with_leader_id(broker_id(shown.leader(partition).ok()))
        .with_leader_epoch(partition.leader_epoch.0)
        .with_replica_nodes(broker_ids(&partition.replicas))
        .with_isr_nodes(broker_ids(&partition.isr))
        .with_eligible_leader_replicas(Some(broker_ids(&partition.eligible)))
        .with_last_known_elr(Some(broker_ids(&[&partition.last_eligible, partition.last_known.as_slice()].concat())))
        .with_offline_replicas(shown.offline_replicas(partition))
}
