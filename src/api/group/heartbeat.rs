//! Heartbeat, of the classic protocol.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use crate::api::{Access, Api};
use crate::coordinator::group::Request;
use crate::env::Env;
use crate::types::ErrorCode;

pub const VERSIONS: RangeInclusive<i16> = 0..=4;

impl<E: Env> Api<E> {
    pub(in crate::api) async fn heartbeat(&self, request: HeartbeatRequest, access: &Access) -> HeartbeatResponse {
        match self.ask_named_group(Request::Heartbeat(request), access).await.map_err(|denial| denial.code) {
            // Java takes a loading coordinator as fatal here. No session runs out during a load, so all is well.
            Ok(_) | Err(ErrorCode::CoordinatorLoadInProgress) => HeartbeatResponse::default(),
            Err(code) => HeartbeatResponse::default().with_error_code(code.code()),
        }
    }
}
