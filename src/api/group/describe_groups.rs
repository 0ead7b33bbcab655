//! DescribeGroups, for classic groups. Any other is "Dead", which is also an error from version 6.

use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};

use super::GROUP_OPERATIONS;
use crate::api::{Api, shapes};
use crate::coordinator::group::{Denial, Request, Response};
use crate::env::Env;
use crate::types::ErrorCode;

pub const VERSIONS: RangeInclusive<i16> = 0..=6;
const NOT_FOUND_FROM: i16 = 6;

impl<E: Env> Api<E> {
    pub(in crate::api) async fn describe_groups(
        &self,
        request: DescribeGroupsRequest,
        version: i16,
    ) -> DescribeGroupsResponse {
        let operations = shapes::operations(request.include_authorized_operations, GROUP_OPERATIONS);
        let ids = super::distinct(request.groups);
        let answers = self.ask_coordinators(ids.iter().cloned().map(Request::Describe)).await;
        let groups = ids.into_iter().zip(answers).map(|(id, answer)| {
            let described = match answer {
                Ok(Response::Described(group)) => *group,
                Ok(other) => unreachable!("a description was answered with {other:?}"),
                Err(Denial { code: code @ ErrorCode::GroupIdNotFound, message }) => {
                    let dead = DescribedGroup::default().with_group_state("Dead".into());
                    match version {
                        ..NOT_FOUND_FROM => dead,
                        _ => dead.with_error_code(code.code()).with_error_message(message.map(Into::into)),
                    }
                }
                Err(denial) => DescribedGroup::default().with_error_code(denial.code.code()),
            };
            described.with_group_id(id).with_authorized_operations(operations)
        });
        DescribeGroupsResponse::default().with_groups(groups.collect())
    }
}
