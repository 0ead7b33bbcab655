//! OffsetCommit. Each partition succeeds or fails alone, unless the group refuses the committer.

use std::ops::RangeInclusive;

use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use crate::api::{Api, Call, Fatal};
use crate::coordinator::group::{Request, Response};
use crate::env::Env;
use crate::types::ErrorCode;

pub const VERSIONS: RangeInclusive<i16> = 2..=9;

impl<E: Env> Api<E> {
    pub(in crate::api) async fn offset_commit(&self, call: &Call) -> Result<OffsetCommitResponse, Fatal> {
        let request = Request::Commit { request: call.decode()?, version: call.version };
        let topics = match self.ask_coordinator(request).await {
            Ok(Response::Committed(topics)) => topics,
            Ok(other) => unreachable!("a commit was answered with {other:?}"),
            Err(denial) => refuse_all(call.decode()?, denial.code),
        };
        Ok(OffsetCommitResponse::default().with_topics(topics))
    }
}

pub fn refuse_all(request: OffsetCommitRequest, code: ErrorCode) -> Vec<OffsetCommitResponseTopic> {
    let refused = OffsetCommitResponsePartition::default().with_error_code(code.code());
    let topics = request.topics.into_iter().map(|topic| {
        let partitions =
            topic.partitions.iter().map(|asked| refused.clone().with_partition_index(asked.partition_index));
        OffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    topics.collect()
}
