//! OffsetDelete. The offsets of a topic that a member reads stay.

use kafka_protocol::messages::offset_delete_request::OffsetDeleteRequestTopic;
use kafka_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use crate::api::prelude::*;
use crate::coordinator::group::Request;

impl Handler for OffsetDeleteRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const SHAPE: Shape = shape! { group_id: string, topics: [{ name: string, partitions: [i32] }] };
    const RULE: Rule = Rule::EachResource;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let mut request: Self = call.decode()?;
        let forbidden = super::take_forbidden(&mut request.topics, |topic| &topic.name, Operation::Read, access);
        call.answer(match api.ask_named_group(Request::delete_offsets(request), access).await {
            Ok(mut topics) => {
                topics.extend(forbidden.into_iter().map(refused));
                OffsetDeleteResponse::default().with_topics(topics)
            }
            Err(denial) => OffsetDeleteResponse::default().with_error_code(denial.code.code()),
        })
    }
}

impl_answer! { OffsetDeleteResponse, errors: error_code, topics.partitions.error_code }

fn refused(topic: OffsetDeleteRequestTopic) -> OffsetDeleteResponseTopic {
    let refused = OffsetDeleteResponsePartition::default().with_error_code(ErrorCode::TopicAuthorizationFailed.code());
    let partitions = topic.partitions.iter().map(|asked| refused.clone().with_partition_index(asked.partition_index));
    OffsetDeleteResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
}
