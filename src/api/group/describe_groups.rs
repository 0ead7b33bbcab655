//! DescribeGroups, for classic groups. Any other is "Dead", which is also an error from version 6.

use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};

use crate::api::{Access, Api};
use crate::coordinator::group::{Denial, Request, Response};
use crate::env::Env;
use crate::security::acl::Resource;
use crate::types::ErrorCode;

pub const VERSIONS: RangeInclusive<i16> = 0..=6;
const NOT_FOUND_FROM: i16 = 6;

impl<E: Env> Api<E> {
    pub(in crate::api) async fn describe_groups(
        &self,
        request: DescribeGroupsRequest,
        version: i16,
        access: &Access,
    ) -> DescribeGroupsResponse {
        let ids = super::distinct(request.groups);
        let answers = self.ask_coordinators(ids.iter().cloned().map(Request::Describe), access).await;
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
            let is_listed = request.include_authorized_operations && described.error_code == 0;
            described.with_authorized_operations(access.listed(is_listed, Resource::Group(&id))).with_group_id(id)
        });
        DescribeGroupsResponse::default().with_groups(groups.collect())
    }
}
