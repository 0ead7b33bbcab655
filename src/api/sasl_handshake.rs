//! SaslHandshake. After version 0 the mechanism's messages travel as bare frames, and after 1 in SaslAuthenticate.

use kafka_protocol::messages::{SaslHandshakeRequest, SaslHandshakeResponse};

use super::prelude::*;
use crate::controller::service::Service;
use crate::security::sasl::{Refusal, Session};

impl Handler for SaslHandshakeRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;
    const SHAPE: Shape = shape! { mechanism: string };
    const RULE: Rule = Rule::Open;
    const CONTROLLER_RULE: Option<Rule> = Some(Self::RULE);

    async fn serve<E: Env>(_: &Api<E>, call: Call, _: &Caller, _: &Access) -> Result<Output, Fatal> {
        serve(&call, None).map(|(out, _)| out)
    }

    async fn serve_as_controller<E: Env>(_: &Service<E>, call: Call, _: &Access) -> Result<Output, Fatal> {
        serve(&call, None).map(|(out, _)| out)
    }
}

impl_answer! { SaslHandshakeResponse, errors: error_code }

pub fn has_bare_messages(call: &Call) -> bool {
    call.version == 0
}

/// `session` is `None` where no handshake is due. A refusal is answered too.
pub fn serve(call: &Call, session: Option<&mut Session>) -> Result<(Output, Option<Refusal>), Fatal> {
    let (request, mut response) = (call.decode::<SaslHandshakeRequest>()?, SaslHandshakeResponse::default());
    let refusal = session.map_or(Some(Refusal::OutOfTurn), |session| {
        response.mechanisms = session.enabled().names().map(Into::into).collect();
        session.choose(&request.mechanism).err()
    });
    response.error_code = refusal.map_or(0, |refusal| refusal.code().code());
    Ok((call.answer(response)?, refusal))
}
