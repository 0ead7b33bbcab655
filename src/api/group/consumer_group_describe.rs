//! ConsumerGroupDescribe. Clients try it first, and take GROUP_ID_NOT_FOUND as the hint to try DescribeGroups.

use std::ops::RangeInclusive;

use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};

use crate::api::{Access, Api};
use crate::coordinator::group::{Answer, Denial, Request, Response};
use crate::env::Env;
use crate::security::acl::{Operation, Resource};
use crate::types::ErrorCode;

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

impl<E: Env> Api<E> {
    pub(in crate::api) async fn consumer_group_describe(
        &self,
        request: ConsumerGroupDescribeRequest,
        access: &Access,
    ) -> ConsumerGroupDescribeResponse {
        let ids = super::distinct(request.group_ids);
        let answers = self.ask_coordinators(ids.iter().cloned().map(Request::DescribeConsumer), access).await;
        let groups = ids.into_iter().zip(answers).map(|(id, answer)| {
            let described = match answer.and_then(|answer| check_topics(answer, access)) {
                Ok(Response::DescribedConsumer(group)) => *group,
                Ok(other) => unreachable!("a description was answered with {other:?}"),
                Err(Denial { code, message }) => {
                    DescribedGroup::default().with_error_code(code.code()).with_error_message(message.map(Into::into))
                }
            };
            let is_listed = request.include_authorized_operations && described.error_code == 0;
            described.with_authorized_operations(access.listed(is_listed, Resource::Group(&id))).with_group_id(id)
        });
        ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
    }
}

/// A description without some of its partitions would mislead, so a hidden topic hides the whole.
fn check_topics(response: Response, access: &Access) -> Answer {
    if let Response::DescribedConsumer(group) = &response {
        let assignments = group.members.iter().flat_map(|member| [&member.assignment, &member.target_assignment]);
        let refusal = |code: ErrorCode| Denial::new(code, "The group reads a topic that the user may not describe.");
        for topic in assignments.flat_map(|assignment| &assignment.topic_partitions) {
            access.check(Operation::Describe, Resource::Topic(&topic.topic_name)).map_err(refusal)?;
        }
    }
    Ok(response)
}
