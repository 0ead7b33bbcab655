//! WriteTxnMarkers, with which an operator aborts a transaction by hand. Coordinators use links of their own.

use futures_util::future::join_all;
use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarkerTopic;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};

use super::prelude::*;
use crate::protocol::marker::{Marker, Outcome};
use crate::shard::Mark;

const MARKERS_AT_ONCE: usize = 256;

impl Handler for WriteTxnMarkersRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=1;
    const SHAPE: Shape = shape! {
        markers: [{
            producer_id: i64,
            producer_epoch: i16,
            transaction_result: bool,
            topics: [{ name: string, partition_indexes: [i32] }],
            coordinator_epoch: i32,
        }],
    };
    /// An operator who aborts a transaction by hand need not have a node's rights.
    const RULE: Rule = Rule::ClusterEither(Operation::ClusterAction, Operation::Alter);

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, _: &Access) -> Result<Output, Fatal> {
        let request: Self = call.decode()?;
        let mut response = WriteTxnMarkersResponse::default();
        for asked in request.markers {
            let marker = Marker {
                producer_id: asked.producer_id.0,
                producer_epoch: asked.producer_epoch,
                coordinator_epoch: asked.coordinator_epoch,
                outcome: if asked.transaction_result { Outcome::Commit } else { Outcome::Abort },
                is_v2: false,
            };
            let mut result = WritableTxnMarkerResult::default().with_producer_id(asked.producer_id);
            for topic in asked.topics {
                result.topics.push(mark_topic(api, marker, topic).await);
            }
            response.markers.push(result);
        }
        call.answer(response)
    }

    fn refusal(call: &Call, code: i16, _: Option<StrBytes>) -> Result<Self::Response, Fatal> {
        let refused = WritableTxnMarkerPartitionResult::default().with_error_code(code);
        let markers = call.decode::<Self>()?.markers.into_iter().map(|marker| {
            let topics = marker.topics.into_iter().map(|topic| {
                let partitions =
                    topic.partition_indexes.into_iter().map(|index| refused.clone().with_partition_index(index));
                WritableTxnMarkerTopicResult::default().with_name(topic.name).with_partitions(partitions.collect())
            });
            WritableTxnMarkerResult::default().with_producer_id(marker.producer_id).with_topics(topics.collect())
        });
        Ok(WriteTxnMarkersResponse::default().with_markers(markers.collect()))
    }
}

impl_answer! { WriteTxnMarkersResponse, errors: markers.topics.partitions.error_code }

async fn mark_topic<E: Env>(
    api: &Api<E>,
    marker: Marker,
    topic: WritableTxnMarkerTopic,
) -> WritableTxnMarkerTopicResult {
    let mark = async |index: i32| {
        if marker.producer_id < 0 || marker.producer_epoch < 0 {
            return Err(ErrorCode::InvalidRequest);
        }
        let route = api.shard.view().by_name(&topic.name)?.route(index)?;
        api.shard.ask(route.shard, Mark(route.id, marker)).await.or_timed_out()
    };
    let mut partitions = Vec::new();
    for indexes in topic.partition_indexes.chunks(MARKERS_AT_ONCE) {
        let results = join_all(indexes.iter().map(|&index| mark(index))).await;
        partitions.extend(indexes.iter().zip(results).map(|(&index, result)| {
            WritableTxnMarkerPartitionResult::default()
                .with_partition_index(index)
                .with_error_code(result.err().map_or(0, |code| code.code()))
        }));
        api.shard.env.yield_now().await;
    }
    WritableTxnMarkerTopicResult::default().with_name(topic.name).with_partitions(partitions)
}
