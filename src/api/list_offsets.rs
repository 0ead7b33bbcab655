//! ListOffsets. Negative timestamps are requests by name, each from the version that brought it.

use std::collections::HashSet;

use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse, TopicName};

use super::convert::{MAX_TOPIC_LEN, isolation, known_epoch, once_each};
use super::prelude::*;
use crate::shard::{FindOffsets, Found, OffsetQuery, Route, Wanted};

/// Replica ids. Any but a consumer's sees to the log's end, and a debugger may ask a follower.
const CONSUMER: i32 = -1;
const DEBUGGER: i32 = -2;
const LEADER_EPOCH_FROM: i16 = 4;
const OFFSET_NOT_AVAILABLE_FROM: i16 = 5;

fn wanted(timestamp: i64, version: i16) -> Result<Wanted, ErrorCode> {
    match (timestamp, version) {
        (0.., _) => Ok(Wanted::AtOrAfter(timestamp)),
        (-1, _) => Ok(Wanted::Latest),
        (-2, _) | (-4, 8..) => Ok(Wanted::Earliest),
        (-3, 7..) => Ok(Wanted::MaxTimestamp),
        (-5, 9..) | (-6, 11..) => Ok(Wanted::Tiered),
        _ => Err(ErrorCode::UnsupportedVersion),
    }
}

impl Handler for ListOffsetsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=11;
    const SHAPE: Shape = shape! {
        replica_id: i32,
        isolation_level: i8 since 2,
        topics: [{
            name: string,
            partitions: [{ partition_index: i32, current_leader_epoch: i32 since 4, timestamp: i64 }],
        }],
        timeout_ms: i32 since 10,
    };
    const RULE: Rule = Rule::EachResource;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let (request, version): (Self, _) = (call.decode()?, call.version);
        let isolation = (request.replica_id.0 == CONSUMER).then(|| isolation(request.isolation_level));
        let takes_followers = request.replica_id.0 == DEBUGGER;
        let (mut is_first, mut repeated) = (once_each(), HashSet::new());
        for topic in &request.topics {
            let again = topic.partitions.iter().map(|it| it.partition_index).filter(|&it| !is_first(&topic.name, it));
            repeated.extend(again.map(|index| (&topic.name, index)));
        }
        let is_repeated = &|name: &TopicName, index| name.len() <= MAX_TOPIC_LEN && repeated.contains(&(name, index));
        let view = api.shard.view();
        let queries = request.topics.iter().flat_map(|named| {
            let topic = access.topic_named(Operation::Describe, &view, &named.name);
            named.partitions.iter().map(move |asked| {
                let wanted = match topic {
                    Err(code @ ErrorCode::TopicAuthorizationFailed) => Err(code),
                    _ if is_repeated(&named.name, asked.partition_index) => Err(ErrorCode::InvalidRequest),
                    _ => wanted(asked.timestamp, version),
                }?;
                let Route { id, shard } = topic?.route(asked.partition_index)?;
                let leader_epoch = known_epoch(asked.current_leader_epoch);
                Ok((shard, OffsetQuery { id, wanted, isolation, takes_followers, leader_epoch }))
            })
        });
        let mut results = api.ask_owners(queries, FindOffsets).await;
        let topics = request.topics.iter().map(|topic| {
            let results = topic.partitions.iter().zip(&mut results);
            let partitions = results.map(|(asked, result)| answer(asked.partition_index, result, version));
            ListOffsetsTopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
        });
        call.answer(ListOffsetsResponse::default().with_topics(topics.collect()))
    }
}

impl_answer! { ListOffsetsResponse, errors: topics.partitions.error_code }

fn answer(index: i32, result: Result<Option<Found>, ErrorCode>, version: i16) -> ListOffsetsPartitionResponse {
    let answer = ListOffsetsPartitionResponse::default().with_partition_index(index);
    match result {
        Err(ErrorCode::OffsetNotAvailable) if version < OFFSET_NOT_AVAILABLE_FROM => {
            answer.with_error_code(ErrorCode::LeaderNotAvailable.code())
        }
        Err(code) => answer.with_error_code(code.code()),
        Ok(None) => answer,
        Ok(Some(found)) => answer
            .with_offset(found.offset.0)
            .with_timestamp(found.timestamp.unwrap_or(-1))
            .with_leader_epoch(if version >= LEADER_EPOCH_FROM { found.leader_epoch.0 } else { -1 }),
    }
}
