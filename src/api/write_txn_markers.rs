//! WriteTxnMarkers, with which an operator aborts a transaction by hand. Coordinators use links of their own.

use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};

use super::prelude::*;
use crate::protocol::marker::{Marker, Outcome};
use crate::shard::Mark;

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
        let (request, mut codes): (Self, _) = (call.decode()?, Vec::new());
        for asked in &request.markers {
            let marker = Marker {
                producer_id: asked.producer_id.0,
                producer_epoch: asked.producer_epoch,
                coordinator_epoch: asked.coordinator_epoch,
                outcome: if asked.transaction_result { Outcome::Commit } else { Outcome::Abort },
                is_v2: false,
            };
            for topic in &asked.topics {
                let marks = topic.partition_indexes.iter().map(|&index| mark(api, marker, &topic.name, index));
                let results = api.join_in_batches(marks).await;
                codes.extend(results.into_iter().map(|result| result.err().map_or(0, |code| code.code())));
                api.shard.env.yield_now().await;
            }
        }
        call.answer(respond(request, codes.into_iter()))
    }

    fn refusal(call: &Call, code: i16, _: Option<StrBytes>) -> Result<Self::Response, Fatal> {
        Ok(respond(call.decode()?, std::iter::repeat(code)))
    }
}

impl_answer! { unthrottled WriteTxnMarkersResponse, errors: markers.topics.partitions.error_code }

async fn mark<E: Env>(api: &Api<E>, marker: Marker, topic: &str, index: i32) -> Result<(), ErrorCode> {
    if marker.producer_id < 0 || marker.producer_epoch < 0 {
        return Err(ErrorCode::InvalidRequest);
    }
    let route = api.shard.view().by_name(topic)?.route(index)?;
    api.shard.ask(route.shard, Mark(route.id, marker)).await.or_timed_out().map(drop)
}

/// `codes` has one for each partition of the request, in its order.
fn respond(request: WriteTxnMarkersRequest, mut codes: impl Iterator<Item = i16>) -> WriteTxnMarkersResponse {
    let markers = request.markers.into_iter().map(|marker| {
        let topics = marker.topics.into_iter().map(|topic| {
            let partitions = topic.partition_indexes.into_iter().zip(&mut codes).map(|(index, code)| {
                WritableTxnMarkerPartitionResult::default().with_partition_index(index).with_error_code(code)
            });
            WritableTxnMarkerTopicResult::default().with_name(topic.name).with_partitions(partitions.collect())
        });
        WritableTxnMarkerResult::default().with_producer_id(marker.producer_id).with_topics(topics.collect())
    });
    WriteTxnMarkersResponse::default().with_markers(markers.collect())
}
