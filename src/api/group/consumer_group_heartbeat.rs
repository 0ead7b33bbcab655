//! ConsumerGroupHeartbeat. From version 1 the client makes its own member id, and may subscribe to a pattern.

use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use crate::api::prelude::*;
use crate::coordinator::group::{Denial, Request, check_pattern};

const OWN_ID_FROM: i16 = 1;

impl Handler for ConsumerGroupHeartbeatRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;
    const SHAPE: Shape = shape! {
        group_id: string,
        member_id: string,
        member_epoch: i32,
        instance_id: string,
        rack_id: string,
        rebalance_timeout_ms: i32,
        subscribed_topic_names: [string],
        subscribed_topic_regex: string since 1,
        server_assignor: string,
        topic_partitions: [{ topic_id: uuid, partitions: [i32] }],
    };
    const RULE: Rule = Rule::EachResource;
    const USES_CLIENT_ID: bool = true;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let (request, client) = (Box::new(call.decode()?), super::client(&call, access));
        let answer = async {
            check_heartbeat(api, &request, call.version, access).await?;
            let subject = access.subject.clone();
            api.ask_coordinator(Request::consumer_heartbeat(request, client, subject), access).await
        };
        call.answer(answer.await.unwrap_or_else(|Denial { code, message }| {
            let response = ConsumerGroupHeartbeatResponse::default().with_error_code(code.code());
            response.with_error_message(message.map(Into::into))
        }))
    }
}

impl_answer! { ConsumerGroupHeartbeatResponse, errors: error_code }

async fn check_heartbeat<E: Env>(
    api: &Api<E>,
    request: &ConsumerGroupHeartbeatRequest,
    version: i16,
    access: &Access,
) -> Result<(), Denial> {
    if !api.shard.config.groups.has_consumer_protocol {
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
        Some(pattern) => api.shard.env.offload(move || check_pattern(&pattern)).await,
        None => Ok(()),
    }
}
