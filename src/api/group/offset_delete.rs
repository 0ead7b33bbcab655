//! OffsetDelete. The offsets of a topic that a member reads stay.

use std::ops::RangeInclusive;

use kafka_protocol::messages::offset_delete_request::OffsetDeleteRequestTopic;
use kafka_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use crate::api::{Access, Api};
use crate::coordinator::group::{Request, Response};
use crate::env::Env;
use crate::security::acl::Operation;
use crate::types::ErrorCode;

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

impl<E: Env> Api<E> {
    pub(in crate::api) async fn offset_delete(
        &self,
        mut request: OffsetDeleteRequest,
        access: &Access,
    ) -> OffsetDeleteResponse {
        let forbidden = super::take_forbidden(&mut request.topics, |topic| &topic.name, Operation::Read, access);
        match self.ask_named_group(Request::DeleteOffsets(request), access).await {
            Ok(Response::OffsetsDeleted(mut topics)) => {
                topics.extend(forbidden.into_iter().map(refused));
                OffsetDeleteResponse::default().with_topics(topics)
            }
            Ok(other) => unreachable!("a deletion of offsets was answered with {other:?}"),
            Err(denial) => OffsetDeleteResponse::default().with_error_code(denial.code.code()),
        }
    }
}

fn refused(topic: OffsetDeleteRequestTopic) -> OffsetDeleteResponseTopic {
    let refused = OffsetDeleteResponsePartition::default().with_error_code(ErrorCode::TopicAuthorizationFailed.code());
    let partitions = topic.partitions.iter().map(|asked| refused.clone().with_partition_index(asked.partition_index));
    OffsetDeleteResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
}
