//! ListOffsets. Negative timestamps are requests by name, each from the version that brought it.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse, TopicName};

use super::shapes::{MAX_TOPIC_LEN, isolation, known_epoch, once_each};
use super::{Access, Api};
use crate::env::Env;
use crate::security::acl::Operation;
use crate::shard::{FindOffsets, Found, OffsetQuery, Route, Wanted};
use crate::types::ErrorCode;

pub const VERSIONS: RangeInclusive<i16> = 1..=11;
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

impl<E: Env> Api<E> {
    pub(super) async fn list_offsets(
        &self,
        request: ListOffsetsRequest,
        version: i16,
        access: &Access,
    ) -> ListOffsetsResponse {
        let isolation = (request.replica_id.0 == CONSUMER).then(|| isolation(request.isolation_level));
        let takes_followers = request.replica_id.0 == DEBUGGER;
        let (mut is_first, mut repeated) = (once_each(), HashSet::new());
        for topic in &request.topics {
            let again = topic.partitions.iter().map(|it| it.partition_index).filter(|&it| !is_first(&topic.name, it));
            repeated.extend(again.map(|index| (&topic.name, index)));
        }
        let is_repeated = &|name: &TopicName, index| name.len() <= MAX_TOPIC_LEN && repeated.contains(&(name, index));
        let view = self.shard.view();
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
        let mut results = self.scatter(queries, FindOffsets).await;
        let topics = request.topics.iter().map(|topic| {
            let results = topic.partitions.iter().zip(&mut results);
            let partitions = results.map(|(asked, result)| answer(asked.partition_index, result, version));
            ListOffsetsTopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
        });
        ListOffsetsResponse::default().with_topics(topics.collect())
    }
}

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
