//! LeaveGroup. From version 3 it names many members, which is how an operator removes them.

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use crate::api::prelude::*;
use crate::coordinator::group::Request;

const BATCHED_FROM: i16 = 3;

impl Handler for LeaveGroupRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;
    const SHAPE: Shape = shape! {
        group_id: string,
        member_id: string until 2,
        members: [{ member_id: string, group_instance_id: string, reason: string since 5 }] since 3,
    };
    const RULE: Rule = Rule::EachResource;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let (mut request, version): (Self, _) = (call.decode()?, call.version);
        if version < BATCHED_FROM {
            request.members = vec![MemberIdentity::default().with_member_id(request.member_id.clone())];
        }
        let response = LeaveGroupResponse::default();
        call.answer(match api.ask_named_group(Request::leave(request), access).await {
            Ok(members) if version < BATCHED_FROM => response.with_error_code(members[0].error_code),
            Ok(members) => response.with_members(members),
            Err(denial) => response.with_error_code(denial.code.code()),
        })
    }
}

impl_answer! { LeaveGroupResponse, errors: error_code, members.error_code }
