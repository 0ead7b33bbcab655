//! WriteTxnMarkers, with which an operator aborts a transaction by hand. Coordinators use links of their own.

use std::ops::RangeInclusive;

use futures_util::future::join_all;
use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarkerTopic;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};

use super::Api;
use crate::env::Env;
use crate::protocol::marker::{Marker, Outcome};
use crate::shard::Mark;
use crate::types::ErrorCode;

pub const VERSIONS: RangeInclusive<i16> = 1..=1;
const MARKERS_AT_ONCE: usize = 256;

impl<E: Env> Api<E> {
    pub(super) async fn write_txn_markers(&self, request: WriteTxnMarkersRequest) -> WriteTxnMarkersResponse {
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
                result.topics.push(self.mark_topic(marker, topic).await);
            }
            response.markers.push(result);
        }
        response
    }

    async fn mark_topic(&self, marker: Marker, topic: WritableTxnMarkerTopic) -> WritableTxnMarkerTopicResult {
        let mark = async |index: i32| {
            if marker.producer_id < 0 || marker.producer_epoch < 0 {
                return Err(ErrorCode::InvalidRequest);
            }
            let route = self.shard.view().by_name(&topic.name)?.route(index)?;
            self.shard.ask(route.shard, Mark(route.id, marker)).await.or_timed_out()
        };
        let mut partitions = Vec::new();
        for indexes in topic.partition_indexes.chunks(MARKERS_AT_ONCE) {
            let results = join_all(indexes.iter().map(|&index| mark(index))).await;
            partitions.extend(indexes.iter().zip(results).map(|(&index, result)| {
                WritableTxnMarkerPartitionResult::default()
                    .with_partition_index(index)
                    .with_error_code(result.err().map_or(0, |code| code.code()))
            }));
            self.shard.env.yield_now().await;
        }
        WritableTxnMarkerTopicResult::default().with_name(topic.name).with_partitions(partitions)
    }
}
