//! UnregisterBroker. A broker that is still running exits.

use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};

use super::prelude::*;
use crate::controller::Command;
use crate::types::NodeId;

impl Handler for UnregisterBrokerRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const SHAPE: Shape = shape! { broker_id: i32 };
    const RULE: Rule = Rule::Cluster(Operation::Alter);

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let request: Self = call.decode()?;
        let outcome = api.forward(access, Command::Unregister(NodeId(request.broker_id.0))).await;
        call.answer(answer_for!(UnregisterBrokerResponse, &outcome))
    }
}

impl_answer! { UnregisterBrokerResponse, message: error_message, errors: error_code }
