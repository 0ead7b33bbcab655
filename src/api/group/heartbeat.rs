//! Heartbeat, of the classic protocol.

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use crate::api::prelude::*;
use crate::coordinator::group::Request;

impl Handler for HeartbeatRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=4;
    const SHAPE: Shape = shape! {
        group_id: string,
        generation_id: i32,
        member_id: string,
        group_instance_id: string since 3,
    };
    const RULE: Rule = Rule::EachResource;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let code = match api.ask_named_group(Request::heartbeat(call.decode()?), access).await {
            // Java takes a loading coordinator as fatal here. No session runs out during a load, so all is well.
            Err(denial) if denial.code != ErrorCode::CoordinatorLoadInProgress => denial.code.code(),
            _ => 0,
        };
        call.answer(HeartbeatResponse::default().with_error_code(code))
    }
}

impl_answer! { HeartbeatResponse, errors: error_code }
