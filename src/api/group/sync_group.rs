//! SyncGroup. A follower's answer waits for the leader's assignment.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use crate::api::{Access, Api};
use crate::coordinator::group::{Request, Response};
use crate::env::Env;
use crate::types::ErrorCode;

pub const VERSIONS: RangeInclusive<i16> = 0..=5;
const NAMES_PROTOCOL_FROM: i16 = 5;

impl<E: Env> Api<E> {
    pub(in crate::api) async fn sync_group(
        &self,
        request: SyncGroupRequest,
        version: i16,
        access: &Access,
    ) -> SyncGroupResponse {
        if version >= NAMES_PROTOCOL_FROM && (request.protocol_type.is_none() || request.protocol_name.is_none()) {
            return SyncGroupResponse::default().with_error_code(ErrorCode::InconsistentGroupProtocol.code());
        }
        let code = match self.ask_named_group(Request::Sync(request), access).await.map_err(|denial| denial.code) {
            Ok(Response::Synced(response)) => return *response,
            Ok(other) => unreachable!("a sync was answered with {other:?}"),
            // Clients do not expect this error here, and the member has to join again in any case.
            Err(ErrorCode::CoordinatorLoadInProgress) => ErrorCode::RebalanceInProgress,
            Err(code) => code,
        };
        SyncGroupResponse::default().with_error_code(code.code())
    }
}
