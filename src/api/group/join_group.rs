//! JoinGroup. The answer may wait for a whole rebalance.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use crate::api::{Access, Api, Call, Fatal};
use crate::coordinator::group::{Request, Response};
use crate::env::Env;

pub const VERSIONS: RangeInclusive<i16> = 0..=9;
const NULL_PROTOCOL_FROM: i16 = 7;

impl<E: Env> Api<E> {
    pub(in crate::api) async fn join_group(&self, call: &Call, access: &Access) -> Result<JoinGroupResponse, Fatal> {
        let (request, version): (JoinGroupRequest, _) = (call.decode()?, call.version);
        let (member_id, client) = (request.member_id.clone(), super::client(call, access));
        let join = Request::Join { request, version, client, subject: access.subject.clone() };
        let mut response = match self.ask_named_group(join, access).await {
            Ok(Response::Joined(response)) => *response,
            Ok(other) => unreachable!("a join was answered with {other:?}"),
            Err(denial) => JoinGroupResponse::default().with_error_code(denial.code.code()).with_member_id(member_id),
        };
        if response.error_code != 0 {
            response.protocol_name = (version < NULL_PROTOCOL_FROM).then(Default::default);
        }
        Ok(response)
    }
}
