//! ListOffsets. Negative timestamps are requests by name, each from the version that brought it.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};

use super::Api;
use super::shapes::known_epoch;
use crate::env::Env;
use crate::shard::{Found, OffsetQuery, Reply, Request, Wanted};
use crate::types::ErrorCode;

pub const VERSIONS: RangeInclusive<i16> = 1..=10;
const LEADER_EPOCH_FROM: i16 = 4;

fn wanted(timestamp: i64, version: i16) -> Result<Wanted, ErrorCode> {
    match (timestamp, version) {
        (0.., _) => Ok(Wanted::AtOrAfter(timestamp)),
        (-1, _) => Ok(Wanted::Latest),
        (-2, _) | (-4, 8..) => Ok(Wanted::Earliest),
        (-3, 7..) => Ok(Wanted::MaxTimestamp),
        (-5, 9..) => Ok(Wanted::LatestTiered),
        _ => Err(ErrorCode::UnsupportedVersion),
    }
}

impl<E: Env> Api<E> {
    pub(super) async fn list_offsets(&self, request: ListOffsetsRequest, version: i16) -> ListOffsetsResponse {
        let view = self.shard.view();
        let topics: Vec<_> = request.topics.iter().map(|topic| (topic, view.by_name(&topic.name))).collect();
        let mut mentions = HashMap::new();
        for (asked, topic) in &topics {
            let routes =
                asked.partitions.iter().flat_map(|asked| topic.and_then(|topic| topic.route(asked.partition_index)));
            routes.for_each(|route| *mentions.entry(route.id).or_insert(0) += 1);
        }

        let mut response = ListOffsetsResponse::default();
        let mut by_shard = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for (asked, topic) in topics {
            let mut answers = Vec::new();
            for asked in &asked.partitions {
                let mut answer = ListOffsetsPartitionResponse::default().with_partition_index(asked.partition_index);
                let query = topic.and_then(|topic| topic.route(asked.partition_index)).and_then(|route| {
                    let (id, leader_epoch) = (route.id, known_epoch(asked.current_leader_epoch));
                    let query = OffsetQuery { id, wanted: wanted(asked.timestamp, version)?, leader_epoch };
                    if mentions[&id] > 1 { Err(ErrorCode::InvalidRequest) } else { Ok((route.shard, query)) }
                });
                match query {
                    Err(code) => answer.error_code = code.code(),
                    Ok((shard, query)) => {
                        let (places, queries) = by_shard.entry(shard).or_default();
                        places.push((response.topics.len(), answers.len()));
                        queries.push(query);
                    }
                }
                answers.push(answer);
            }
            response
                .topics
                .push(ListOffsetsTopicResponse::default().with_name(asked.name.clone()).with_partitions(answers));
        }

        let ask = |(shard, (places, queries))| (places, self.shard.ask(shard, Request::FindOffsets(queries)));
        for (places, ticket) in by_shard.into_iter().map(ask).collect::<Vec<_>>() {
            let Reply::Offsets(results) = ticket.await else { unreachable!("a look-up gets offsets") };
            for ((topic, partition), result) in places.into_iter().zip(results) {
                fill(&mut response.topics[topic].partitions[partition], result, version);
            }
        }
        response
    }
}

fn fill(answer: &mut ListOffsetsPartitionResponse, result: Result<Option<Found>, ErrorCode>, version: i16) {
    match result {
        Err(code) => answer.error_code = code.code(),
        Ok(None) => {}
        Ok(Some(found)) => {
            (answer.offset, answer.timestamp) = (found.offset.0, found.timestamp.unwrap_or(-1));
            if version >= LEADER_EPOCH_FROM {
                answer.leader_epoch = found.leader_epoch.0;
            }
        }
    }
}
