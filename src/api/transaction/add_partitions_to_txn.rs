//! AddPartitionsToTxn. It adds all or none. Versions from 4 are for Kafka's brokers; ours have a link for that.

use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};

use super::{FENCED_FROM, code_for};
use crate::api::prelude::*;
use crate::coordinator::Producer;
use crate::metadata::Topic;
use crate::types::{Id, PartitionId};

impl Handler for AddPartitionsToTxnRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=3;
    const SHAPE: Shape = shape! {
        transactions: [{
            transactional_id: string,
            producer_id: i64,
            producer_epoch: i16,
            verify_only: bool,
            topics: [{ name: string, partitions: [i32] }],
        }] since 4,
        transactional_id: string until 3,
        producer_id: i64 until 3,
        producer_epoch: i16 until 3,
        topics: [{ name: string, partitions: [i32] }] until 3,
    };
    const RULE: Rule = Rule::EachResource;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let (request, version): (Self, _) = (call.decode()?, call.version);
        let (view, topics) = (api.shard.view(), request.v3_and_below_topics);
        let id = request.v3_and_below_transactional_id;
        let may_transact = access.check(Operation::Write, Resource::TransactionalId(&id));
        let writable = |name: &str| match may_transact {
            // Only AddOffsetsToTxn adds one of these.
            Ok(()) if Topic::is_internal(name) => Err(ErrorCode::TopicAuthorizationFailed),
            _ => may_transact.and_then(|()| access.topic_named(Operation::Write, &view, name)).map(|it| it.topic.id),
        };
        let topics = Vec::from_iter(topics.into_iter().map(|topic| (writable(&topic.name), topic)));
        let find = |topic: Result<Id, ErrorCode>, index| {
            let id = PartitionId { topic: topic?, index };
            view.image.partition(id).map(|_| id).ok_or(ErrorCode::UnknownTopicOrPartition)
        };
        let producer = Producer { id: request.v3_and_below_producer_id.0, epoch: request.v3_and_below_producer_epoch };
        let found = topics.iter().flat_map(|(found, topic)| topic.partitions.iter().map(|&index| find(*found, index)));
        let result = match may_transact.and_then(|()| found.collect()) {
            Ok(all) => api.add_to_transaction(&id, producer, all).await,
            Err(_) => Err(ErrorCode::OperationNotAttempted),
        };
        let topics = topics.into_iter().map(|(found, topic)| {
            let partitions = topic.partitions.iter().map(|&index| {
                let result = find(found, index).and(result);
                AddPartitionsToTxnPartitionResult::default()
                    .with_partition_index(index)
                    .with_partition_error_code(code_for(&result, version >= FENCED_FROM))
            });
            AddPartitionsToTxnTopicResult::default()
                .with_results_by_partition(partitions.collect())
                .with_name(topic.name)
        });
        call.answer(AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(topics.collect()))
    }
}

impl_answer! {
    AddPartitionsToTxnResponse,
    errors: error_code, results_by_topic_v3_and_below.results_by_partition.partition_error_code
}
