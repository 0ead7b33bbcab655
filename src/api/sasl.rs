//! SaslHandshake and SaslAuthenticate. After a handshake of version 0 the mechanism's messages travel as bare frames,
//! and after 1 in SaslAuthenticate. From its version 1, the last answer says how long the session lasts.

use bytes::Bytes;
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};

use super::prelude::*;
use crate::controller::service::Service;
use crate::security::sasl::{Refusal, Reply, Session};

impl Handler for SaslHandshakeRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;
    const SHAPE: Shape = shape! { mechanism: string };
    const RULE: Rule = Rule::Open;
    const CONTROLLER_RULE: Option<Rule> = Some(Self::RULE);

    async fn serve<E: Env>(_: &Api<E>, call: Call, _: &Caller, _: &Access) -> Result<Output, Fatal> {
        shake_hands(&call, None).map(|(out, _)| out)
    }

    async fn serve_as_controller<E: Env>(_: &Service<E>, call: Call, _: &Access) -> Result<Output, Fatal> {
        shake_hands(&call, None).map(|(out, _)| out)
    }
}

impl_answer! { unthrottled SaslHandshakeResponse, errors: error_code }

pub fn has_bare_messages(call: &Call) -> bool {
    call.version == 0
}

/// `session` is `None` where no handshake is due. A refusal is answered too.
pub fn shake_hands(call: &Call, session: Option<&mut Session>) -> Result<(Output, Option<Refusal>), Fatal> {
    let (request, mut response) = (call.decode::<SaslHandshakeRequest>()?, SaslHandshakeResponse::default());
    let refusal = session.map_or(Some(Refusal::OutOfTurn), |session| {
        response.mechanisms = session.enabled().names().map(Into::into).collect();
        session.choose(&request.mechanism).err()
    });
    response.error_code = refusal.map_or(0, |refusal| refusal.code().code());
    Ok((call.answer(response)?, refusal))
}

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

impl_answer! { unthrottled SaslAuthenticateResponse, errors: error_code }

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
