//! TxnOffsetCommit, which goes to the group's coordinator. It names the member from version 3, and from version 5 it
//! adds the group's partition to the transaction by itself.

use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_commit_response::OffsetCommitResponseTopic;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, TxnOffsetCommitRequest, TxnOffsetCommitResponse};

use crate::api::group::offset_commit::{commit_readable, refuse_all};
use crate::api::prelude::*;
use crate::coordinator::group::{Denial, OFFSETS_TOPIC, Request};
use crate::shard::{CommitInTransaction, Verification};

/// Older clients take COORDINATOR_LOAD_IN_PROGRESS for fatal.
const KNOWS_LOADING_FROM: i16 = 2;
const ABORTABLE_FROM: i16 = 4;
const ADDS_FROM: i16 = 5;

impl Handler for TxnOffsetCommitRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;
    const SHAPE: Shape = shape! {
        transactional_id: string,
        group_id: string,
        producer_id: i64,
        producer_epoch: i16,
        generation_id: i32 since 3,
        member_id: string since 3,
        group_instance_id: string since 3,
        topics: [{
            name: string,
            partitions: [{
                partition_index: i32,
                committed_offset: i64,
                committed_leader_epoch: i32 since 2,
                committed_metadata: string,
            }],
        }],
    };
    const RULE: Rule = Rule::EachResource;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let (request, version): (Self, _) = (call.decode()?, call.version);
        let committed = async {
            access.check(Operation::Write, Resource::TransactionalId(&request.transactional_id))?;
            let commit = async |offsets| commit_in_transaction(api, &request, offsets, version).await;
            commit_readable(as_plain(&request), access, commit).await
        };
        let topics = committed.await.unwrap_or_else(|code| {
            let code = match code {
                ErrorCode::CoordinatorLoadInProgress if version < KNOWS_LOADING_FROM => {
                    ErrorCode::CoordinatorNotAvailable
                }
                ErrorCode::TransactionAbortable if version < ABORTABLE_FROM => ErrorCode::InvalidTxnState,
                code => code,
            };
            refuse_all(as_plain(&request).topics, code)
        });
        call.answer(TxnOffsetCommitResponse::default().with_topics(topics.into_iter().map(as_transactional).collect()))
    }
}

impl_answer! { TxnOffsetCommitResponse, errors: topics.partitions.error_code }

async fn commit_in_transaction<E: Env>(
    api: &Api<E>,
    request: &TxnOffsetCommitRequest,
    offsets: OffsetCommitRequest,
    version: i16,
) -> Result<Vec<OffsetCommitResponseTopic>, Denial> {
    match request {
        _ if request.group_id.is_empty() => Err(ErrorCode::InvalidGroupId),
        _ if request.transactional_id.is_empty() => Err(ErrorCode::InvalidRequest),
        _ if request.producer_id.0 < 0 => Err(ErrorCode::InvalidProducerIdMapping),
        _ if request.producer_epoch < 0 => Err(ErrorCode::InvalidProducerEpoch),
        _ => Ok(()),
    }?;
    let route = api.coordinator_route(OFFSETS_TOPIC, &request.group_id)?;
    let within = Verification {
        transactional_id: request.transactional_id.as_str().into(),
        producer_id: request.producer_id.0,
        producer_epoch: request.producer_epoch,
        partition: route.id,
        adds: version >= ADDS_FROM,
    };
    // It is answered as a plain commit is.
    let open = Request::commit(OffsetCommitRequest::default(), version).open;
    api.shard.ask(route.shard, CommitInTransaction(offsets, within)).await.map(open)
}

fn as_plain(request: &TxnOffsetCommitRequest) -> OffsetCommitRequest {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(partition.partition_index)
                .with_committed_offset(partition.committed_offset)
                .with_committed_leader_epoch(partition.committed_leader_epoch)
                .with_committed_metadata(partition.committed_metadata.clone())
        });
        OffsetCommitRequestTopic::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    OffsetCommitRequest::default()
        .with_group_id(request.group_id.clone())
        .with_generation_id_or_member_epoch(request.generation_id)
        .with_member_id(request.member_id.clone())
        .with_group_instance_id(request.group_instance_id.clone())
        .with_topics(topics.collect())
}

fn as_transactional(topic: OffsetCommitResponseTopic) -> TxnOffsetCommitResponseTopic {
    let partitions = topic.partitions.iter().map(|partition| {
        TxnOffsetCommitResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_error_code(partition.error_code)
    });
    TxnOffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
}
