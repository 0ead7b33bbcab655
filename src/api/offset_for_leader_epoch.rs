//! OffsetForLeaderEpoch. Consumers ask it after a change of leader, to learn whether what they read was cut away.

use std::collections::HashSet;

use kafka_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use super::convert::{known_epoch, once_each};
use super::prelude::*;
use crate::shard::{FindOffsets, OffsetQuery, Route, Wanted};
use crate::types::LeaderEpoch;

impl Handler for OffsetForLeaderEpochRequest {
    const VERSIONS: RangeInclusive<i16> = 2..=4;
    const SHAPE: Shape = shape! {
        replica_id: i32 since 3,
        topics: [{ topic: string, partitions: [{ partition: i32, current_leader_epoch: i32, leader_epoch: i32 }] }],
    };
    const RULE: Rule = Rule::EachResource;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let mut request: Self = call.decode()?;
        let mut is_first = once_each();
        for asked in &mut request.topics {
            asked
                .partitions
                .retain(|it| is_first(&asked.topic, (it.partition, it.leader_epoch, it.current_leader_epoch)));
        }
        let (view, is_node) = (api.shard.view(), access.may(Operation::ClusterAction, Resource::Cluster));
        let queries = request.topics.iter().flat_map(|asked| {
            let topic = match is_node {
                true => view.by_name(&asked.topic),
                false => access.topic_named(Operation::Describe, &view, &asked.topic),
            };
            asked.partitions.iter().map(move |asked| {
                let Route { id, shard } = topic?.route(asked.partition)?;
                let wanted = Wanted::EndOfEpoch(LeaderEpoch(asked.leader_epoch));
                let leader_epoch = known_epoch(asked.current_leader_epoch);
                Ok((shard, OffsetQuery { id, wanted, isolation: None, takes_followers: false, leader_epoch }))
            })
        });
        // An answer may take a read from disk.
        let mut asked = HashSet::new();
        let queries = queries.map(|query: Result<(_, OffsetQuery), _>| {
            query.and_then(|query| asked.insert(query.1.id).then_some(query).ok_or(ErrorCode::InvalidRequest))
        });
        let mut results = api.ask_owners(queries, FindOffsets).await;
        let topics = request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut results).map(|(asked, result)| {
                let answer = EpochEndOffset::default().with_partition(asked.partition);
                match result {
                    Err(code) => answer.with_error_code(code.code()),
                    Ok(None) => answer,
                    Ok(Some(found)) => answer.with_leader_epoch(found.leader_epoch.0).with_end_offset(found.offset.0),
                }
            });
            OffsetForLeaderTopicResult::default().with_topic(topic.topic.clone()).with_partitions(partitions.collect())
        });
        call.answer(OffsetForLeaderEpochResponse::default().with_topics(topics.collect()))
    }
}

impl_answer! { OffsetForLeaderEpochResponse, errors: topics.partitions.error_code }
