//! SyncGroup. A follower's answer waits for the leader's assignment.

use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use crate::api::prelude::*;
use crate::coordinator::group::Request;

const NAMES_PROTOCOL_FROM: i16 = 5;

impl Handler for SyncGroupRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=5;
    const SHAPE: Shape = shape! {
        group_id: string,
        generation_id: i32,
        member_id: string,
        group_instance_id: string since 3,
        protocol_type: string since 5,
        protocol_name: string since 5,
        assignments: [{ member_id: string, assignment: bytes }],
    };
    const RULE: Rule = Rule::EachResource;
    const MAY_WAIT: bool = true;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let (request, version): (Self, _) = (call.decode()?, call.version);
        if version >= NAMES_PROTOCOL_FROM && (request.protocol_type.is_none() || request.protocol_name.is_none()) {
            return call
                .answer(SyncGroupResponse::default().with_error_code(ErrorCode::InconsistentGroupProtocol.code()));
        }
        let code = match api.ask_named_group(Request::sync(request), access).await.map_err(|denial| denial.code) {
            Ok(response) => return call.answer(response),
            // Clients do not expect this error here, and the member has to join again in any case.
            Err(ErrorCode::CoordinatorLoadInProgress) => ErrorCode::RebalanceInProgress,
            Err(code) => code,
        };
        call.answer(SyncGroupResponse::default().with_error_code(code.code()))
    }
}

impl_answer! { SyncGroupResponse, errors: error_code }
