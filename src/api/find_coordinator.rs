//! FindCoordinator. No node coordinates groups or transactions, so none is ever available.
//!
//! It is served because librdkafka compresses with lz4, and consumes at all, only where this request exists.

use std::ops::RangeInclusive;

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use crate::types::ErrorCode;

pub const VERSIONS: RangeInclusive<i16> = 0..=6;
const BATCHED_FROM: i16 = 4;

pub fn serve(request: FindCoordinatorRequest, version: i16) -> FindCoordinatorResponse {
    let code = ErrorCode::CoordinatorNotAvailable.code();
    let message = Some(StrBytes::from_static_str("This broker has no consumer groups or transactions."));
    let response = FindCoordinatorResponse::default();
    if version < BATCHED_FROM {
        return response.with_error_code(code).with_error_message(message).with_node_id(BrokerId(-1)).with_port(-1);
    }
    let nobody = Coordinator::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_node_id(BrokerId(-1))
        .with_port(-1);
    response.with_coordinators(request.coordinator_keys.into_iter().map(|key| nobody.clone().with_key(key)).collect())
}
