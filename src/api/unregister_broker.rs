//! UnregisterBroker. A broker that is still running exits.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};

use super::shapes::verdict;
use super::{Access, Api};
use crate::controller::Command;
use crate::env::Env;
use crate::types::NodeId;

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

impl<E: Env> Api<E> {
    pub(super) async fn unregister_broker(
        &self,
        request: UnregisterBrokerRequest,
        access: &Access,
    ) -> UnregisterBrokerResponse {
        let (code, message) = verdict(&self.forward(access, Command::Unregister(NodeId(request.broker_id.0))).await);
        UnregisterBrokerResponse::default().with_error_code(code).with_error_message(message)
    }
}
