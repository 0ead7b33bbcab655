//! SaslAuthenticate. From version 1 the last answer says how long the session lasts.

use bytes::Bytes;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse};

use super::prelude::*;
use crate::controller::service::Service;
use crate::security::sasl::{Refusal, Reply};

impl Handler for SaslAuthenticateRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;
    const SHAPE: Shape = shape! { auth_bytes: bytes };
    const RULE: Rule = Rule::Open;
    const CONTROLLER_RULE: Option<Rule> = Some(Self::RULE);

    async fn serve<E: Env>(_: &Api<E>, call: Call, _: &Caller, _: &Access) -> Result<Output, Fatal> {
        answer(&call, Err(Refusal::OutOfTurn))
    }

    async fn serve_as_controller<E: Env>(_: &Service<E>, call: Call, _: &Access) -> Result<Output, Fatal> {
        answer(&call, Err(Refusal::OutOfTurn))
    }
}

impl_answer! { SaslAuthenticateResponse, errors: error_code }

pub fn message(call: &Call) -> Result<Bytes, Fatal> {
    Ok(call.decode::<SaslAuthenticateRequest>()?.auth_bytes)
}

pub fn answer(call: &Call, outcome: Result<Reply, Refusal>) -> Result<Output, Fatal> {
    let response = SaslAuthenticateResponse::default().with_error_message(None);
    let response = match outcome {
        Ok(Reply { bytes, lifetime_ms }) => {
            response.with_auth_bytes(bytes.into()).with_session_lifetime_ms(lifetime_ms.unwrap_or(0))
        }
        Err(why) => response.with_error_code(why.code().code()).with_error_message(Some(why.for_client().into())),
    };
    call.answer(response)
}
