//! DescribeGroups, for classic groups. Any other is "Dead", which is also an error from version 6.

use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};

use crate::api::prelude::*;
use crate::coordinator::group::{Denial, Request};

const NOT_FOUND_FROM: i16 = 6;

impl Handler for DescribeGroupsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=6;
    const SHAPE: Shape = shape! { groups: [string], include_authorized_operations: bool since 3 };
    const RULE: Rule = Rule::EachResource;
    const COLLECTS: bool = true;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let (request, version): (Self, _) = (call.decode()?, call.version);
        let ids = super::distinct(request.groups);
        let asked = ids.iter().map(|id| api.ask_coordinator(Request::describe(id.clone()), access));
        let answers = api.join_in_batches(asked).await;
        let groups = ids.into_iter().zip(answers).map(|(id, answer)| {
            let described = match answer {
                Ok(group) => group,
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
        api.respond_with(call, DescribeGroupsResponse::default().with_groups(groups.collect())).await
    }
}

impl_answer! { DescribeGroupsResponse, errors: groups.error_code }
