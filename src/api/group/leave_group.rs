//! LeaveGroup. From version 3 it names many members, which is how an operator removes them.

use std::ops::RangeInclusive;

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use crate::api::{Access, Api};
use crate::coordinator::group::{Request, Response};
use crate::env::Env;

pub const VERSIONS: RangeInclusive<i16> = 0..=5;
const BATCHED_FROM: i16 = 3;

impl<E: Env> Api<E> {
    pub(in crate::api) async fn leave_group(
        &self,
        mut request: LeaveGroupRequest,
        version: i16,
        access: &Access,
    ) -> LeaveGroupResponse {
        if version < BATCHED_FROM {
            request.members = vec![MemberIdentity::default().with_member_id(request.member_id.clone())];
        }
        let response = LeaveGroupResponse::default();
        match self.ask_named_group(Request::Leave(request), access).await {
            Ok(Response::Left(members)) if version < BATCHED_FROM => response.with_error_code(members[0].error_code),
            Ok(Response::Left(members)) => response.with_members(members),
            Ok(other) => unreachable!("a leave was answered with {other:?}"),
            Err(denial) => response.with_error_code(denial.code.code()),
        }
    }
}
