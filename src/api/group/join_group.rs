//! JoinGroup. The answer may wait for a whole rebalance.

use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use crate::api::prelude::*;
use crate::coordinator::group::Request;

const NULL_PROTOCOL_FROM: i16 = 7;

impl Handler for JoinGroupRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=9;
    const SHAPE: Shape = shape! {
        group_id: string,
        session_timeout_ms: i32,
        rebalance_timeout_ms: i32 since 1,
        member_id: string,
        group_instance_id: string since 5,
        protocol_type: string,
        protocols: [{ name: string, metadata: bytes }],
        reason: string since 8,
    };
    const RULE: Rule = Rule::EachResource;
    const MAY_WAIT: bool = true;
    const USES_CLIENT_ID: bool = true;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let (request, version): (Self, _) = (call.decode()?, call.version);
        let (member_id, client) = (request.member_id.clone(), super::client(&call, access));
        let join = Request::join(request, version, client, access.subject.clone());
        let mut response = match api.ask_named_group(join, access).await {
            Ok(response) => response,
            Err(denial) => JoinGroupResponse::default().with_error_code(denial.code.code()).with_member_id(member_id),
        };
        if response.error_code != 0 {
            response.protocol_name = (version < NULL_PROTOCOL_FROM).then(Default::default);
        }
        call.answer(response)
    }
}

impl_answer! { JoinGroupResponse, errors: error_code }
