//! ConsumerGroupDescribe. Clients try it first, and take GROUP_ID_NOT_FOUND as the hint to try DescribeGroups.

use std::ops::RangeInclusive;

use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};

use super::GROUP_OPERATIONS;
use crate::api::{Api, shapes};
use crate::coordinator::group::{Denial, Request, Response};
use crate::env::Env;

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

impl<E: Env> Api<E> {
    pub(in crate::api) async fn consumer_group_describe(
        &self,
        request: ConsumerGroupDescribeRequest,
    ) -> ConsumerGroupDescribeResponse {
        let operations = shapes::operations(request.include_authorized_operations, GROUP_OPERATIONS);
        let ids = super::distinct(request.group_ids);
        let answers = self.ask_coordinators(ids.iter().cloned().map(Request::DescribeConsumer)).await;
        let groups = ids.into_iter().zip(answers).map(|(id, answer)| {
            let described = match answer {
                Ok(Response::DescribedConsumer(group)) => *group,
                Ok(other) => unreachable!("a description was answered with {other:?}"),
                Err(Denial { code, message }) => {
                    DescribedGroup::default().with_error_code(code.code()).with_error_message(message.map(Into::into))
                }
            };
            described.with_group_id(id).with_authorized_operations(operations)
        });
        ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
    }
}
