//! OffsetCommit. Each partition succeeds or fails alone, unless the group refuses the committer.

use std::ops::RangeInclusive;

use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestTopic;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use crate::api::{Access, Api, Call, Fatal};
use crate::coordinator::group::{Answer, Request, Response};
use crate::env::Env;
use crate::security::acl::{Operation, Resource};
use crate::types::ErrorCode;

pub const VERSIONS: RangeInclusive<i16> = 2..=9;

impl<E: Env> Api<E> {
    pub(in crate::api) async fn offset_commit(
        &self,
        call: &Call,
        access: &Access,
    ) -> Result<OffsetCommitResponse, Fatal> {
        let (request, version): (OffsetCommitRequest, _) = (call.decode()?, call.version);
        let commit = async |request| self.ask_coordinator(Request::Commit { request, version }, access).await;
        let topics = match commit_readable(request, access, commit).await {
            Ok(topics) => topics,
            Err(code) => refuse_all(call.decode::<OffsetCommitRequest>()?.topics, code),
        };
        Ok(OffsetCommitResponse::default().with_topics(topics))
    }
}

/// Commits the topics that the user may read, and refuses the others.
pub async fn commit_readable(
    mut request: OffsetCommitRequest,
    access: &Access,
    commit: impl AsyncFnOnce(OffsetCommitRequest) -> Answer,
) -> Result<Vec<OffsetCommitResponseTopic>, ErrorCode> {
    access.check(Operation::Read, Resource::Group(&request.group_id))?;
    let forbidden = super::take_forbidden(&mut request.topics, |topic| &topic.name, Operation::Read, access);
    let refused = refuse_all(forbidden, ErrorCode::TopicAuthorizationFailed);
    if request.topics.is_empty() && !refused.is_empty() {
        return Ok(refused);
    }
    match commit(request).await.map_err(|denial| denial.code)? {
        Response::Committed(mut topics) => {
            topics.extend(refused);
            Ok(topics)
        }
        other => unreachable!("a commit was answered with {other:?}"),
    }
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
