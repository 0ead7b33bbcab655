//! ConsumerGroupHeartbeat. From version 1 the client makes its own member id, and may subscribe to a pattern.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use crate::api::{Access, Api, Call, Fatal};
use crate::coordinator::group::{Denial, Request, Response, check_pattern};
use crate::env::Env;
use crate::security::acl::{Operation, Resource};
use crate::types::ErrorCode;

pub const VERSIONS: RangeInclusive<i16> = 0..=1;
const OWN_ID_FROM: i16 = 1;

impl<E: Env> Api<E> {
    pub(in crate::api) async fn consumer_group_heartbeat(
        &self,
        call: &Call,
        access: &Access,
    ) -> Result<ConsumerGroupHeartbeatResponse, Fatal> {
        let (request, client) = (Box::new(call.decode()?), super::client(call, access));
        let answer = async {
            self.check_heartbeat(&request, call.version, access).await?;
            let subject = access.subject.clone();
            self.ask_coordinator(Request::ConsumerHeartbeat { request, client, subject }, access).await
        };
        Ok(match answer.await {
            Ok(Response::ConsumerHeartbeat(response)) => *response,
            Ok(other) => unreachable!("a heartbeat was answered with {other:?}"),
            Err(Denial { code, message }) => ConsumerGroupHeartbeatResponse::default()
                .with_error_code(code.code())
                .with_error_message(message.map(Into::into)),
        })
    }

    async fn check_heartbeat(
        &self,
        request: &ConsumerGroupHeartbeatRequest,
        version: i16,
        access: &Access,
    ) -> Result<(), Denial> {
        if !self.shard.config.groups.has_consumer_protocol {
            let message = "group.coordinator.rebalance.protocols leaves out the consumer protocol.";
            return Err(Denial::new(ErrorCode::UnsupportedVersion, message));
        }
        access.check(Operation::Read, Resource::Group(&request.group_id))?;
        for topic in request.subscribed_topic_names.iter().flatten() {
            access.check(Operation::Describe, Resource::Topic(topic))?;
        }
        if request.group_id.trim().is_empty() {
            return Err(Denial::new(ErrorCode::InvalidRequest, "The group id is empty."));
        }
        if request.member_id.trim().is_empty() && (version >= OWN_ID_FROM || request.member_epoch != 0) {
            return Err(Denial::new(ErrorCode::InvalidRequest, "The member id is empty."));
        }
        match request.subscribed_topic_regex.clone().filter(|pattern| !pattern.is_empty()) {
            Some(pattern) => self.shard.env.offload(move || check_pattern(&pattern)).await,
            None => Ok(()),
        }
    }
}
