//! UnregisterBroker. A broker that is still running exits.

use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};

use super::convert::code_and_message;
use super::prelude::*;
use crate::controller::Command;
use crate::types::NodeId;

impl Handler for UnregisterBrokerRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const SHAPE: Shape = shape! { broker_id: i32 };
    const RULE: Rule = Rule::Cluster(Operation::Alter);

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let request: Self = call.decode()?;
        let (code, message) =
            code_and_message(&api.forward(access, Command::Unregister(NodeId(request.broker_id.0))).await);
        call.answer(UnregisterBrokerResponse::default().with_error_code(code).with_error_message(message))
    }

    fn refusal(_: &Call, code: i16, message: Option<StrBytes>) -> Result<Self::Response, Fatal> {
        Ok(UnregisterBrokerResponse::default().with_error_code(code).with_error_message(message))
    }
}

impl_answer! { UnregisterBrokerResponse, throttle: throttle_time_ms, errors: error_code }
