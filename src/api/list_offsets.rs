//! ListOffsets. Negative timestamps are requests by name, each from the version that brought it.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};

use super::shapes::{isolation, known_epoch};
use super::{Access, Api};
use crate::env::Env;
use crate::security::acl::Operation;
use crate::shard::{Found, OffsetQuery, Reply, Request, Route, Wanted};
use crate::types::ErrorCode;

pub const VERSIONS: RangeInclusive<i16> = 1..=11;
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
        let view = self.shard.view();
        let routes = request.topics.iter().flat_map(|asked| {
            let topic = access.topic_named(Operation::Describe, &view, &asked.name);
            asked.partitions.iter().map(move |asked| Ok((topic?.route(asked.partition_index)?, asked)))
        });
        let (routes, mut mentions): (Vec<Result<_, ErrorCode>>, _) = (routes.collect(), HashMap::new());
        routes.iter().flatten().for_each(|(route, _)| *mentions.entry(route.id).or_insert(0) += 1);
        let queries = routes.into_iter().map(|route| {
            let (Route { id, shard }, asked) = route?;
            let (wanted, leader_epoch) = (wanted(asked.timestamp, version)?, known_epoch(asked.current_leader_epoch));
            if mentions[&id] > 1 {
                Err(ErrorCode::InvalidRequest)
            } else {
                Ok((shard, OffsetQuery { id, wanted, isolation: isolation(request.isolation_level), leader_epoch }))
            }
        });
        let mut results = self.scatter(queries, Request::FindOffsets, Reply::into_offsets).await;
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
