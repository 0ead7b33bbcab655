//! OffsetCommit. Each partition succeeds or fails alone, unless the group refuses the committer.

use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestTopic;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use crate::api::prelude::*;
use crate::coordinator::group::{Denial, Request};

impl Handler for OffsetCommitRequest {
    const VERSIONS: RangeInclusive<i16> = 2..=9;
    const SHAPE: Shape = shape! {
        group_id: string,
        generation_id_or_member_epoch: i32,
        member_id: string,
        group_instance_id: string since 7,
        retention_time_ms: i64 until 4,
        topics: [{
            name: string,
            partitions: [{
                partition_index: i32,
                committed_offset: i64,
                committed_leader_epoch: i32 since 6,
                committed_metadata: string,
            }],
        }],
    };
    const RULE: Rule = Rule::EachResource;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let (request, version): (Self, _) = (call.decode()?, call.version);
        let commit = async |request| api.ask_coordinator(Request::commit(request, version), access).await;
        let topics = match commit_readable(request, access, commit).await {
            Ok(topics) => topics,
            Err(code) => refuse_all(call.decode::<Self>()?.topics, code),
        };
        call.answer(OffsetCommitResponse::default().with_topics(topics))
    }
}

impl_answer! { OffsetCommitResponse, errors: topics.partitions.error_code }

/// Commits the topics that the user may read, and refuses the others.
pub async fn commit_readable(
    mut request: OffsetCommitRequest,
    access: &Access,
    commit: impl AsyncFnOnce(OffsetCommitRequest) -> Result<Vec<OffsetCommitResponseTopic>, Denial>,
) -> Result<Vec<OffsetCommitResponseTopic>, ErrorCode> {
    access.check(Operation::Read, Resource::Group(&request.group_id))?;
    let forbidden = super::take_forbidden(&mut request.topics, |topic| &topic.name, Operation::Read, access);
    let refused = refuse_all(forbidden, ErrorCode::TopicAuthorizationFailed);
    if request.topics.is_empty() && !refused.is_empty() {
        return Ok(refused);
    }
    let mut topics = commit(request).await.map_err(|denial| denial.code)?;
    topics.extend(refused);
    Ok(topics)
}

pub fn refuse_all(topics: Vec<OffsetCommitRequestTopic>, code: ErrorCode) -> Vec<OffsetCommitResponseTopic> {
    let refused = OffsetCommitResponsePartition::default().with_error_code(code.code());
    let topics = topics.into_iter().map(|topic| {
        let partitions =
            topic.partitions.iter().map(|asked| refused.clone().with_partition_index(asked.partition_index));
        OffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    topics.collect()
}
