//! AddPartitionsToTxn. It adds all or none. Versions from 4 are for Kafka's brokers; ours have a link for that.

use std::ops::RangeInclusive;

use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};

use super::{FENCED_FROM, code_for};
use crate::api::Api;
use crate::coordinator::Producer;
use crate::env::Env;
use crate::types::{ErrorCode, PartitionId};

pub const VERSIONS: RangeInclusive<i16> = 0..=3;

impl<E: Env> Api<E> {
    pub(in crate::api) async fn add_partitions_to_txn(
        &self,
        request: AddPartitionsToTxnRequest,
        version: i16,
    ) -> AddPartitionsToTxnResponse {
        let (view, topics) = (self.shard.view(), request.v3_and_below_topics);
        let find = |name: &str, index| {
            let id = PartitionId { topic: view.image.topic_named(name)?.id, index };
            view.image.partition(id).map(|_| id)
        };
        let producer = Producer { id: request.v3_and_below_producer_id.0, epoch: request.v3_and_below_producer_epoch };
        let found = topics.iter().flat_map(|topic| topic.partitions.iter().map(|&index| find(&topic.name, index)));
        let result = match found.collect() {
            Some(all) => self.add_to_transaction(&request.v3_and_below_transactional_id, producer, all).await,
            None => Err(ErrorCode::OperationNotAttempted),
        };
        let topics = topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|&index| {
                let result = find(&topic.name, index).ok_or(ErrorCode::UnknownTopicOrPartition).and(result);
                AddPartitionsToTxnPartitionResult::default()
                    .with_partition_index(index)
                    .with_partition_error_code(code_for(&result, version >= FENCED_FROM))
            });
            AddPartitionsToTxnTopicResult::default()
                .with_results_by_partition(partitions.collect())
                .with_name(topic.name)
        });
        AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(topics.collect())
    }
}
