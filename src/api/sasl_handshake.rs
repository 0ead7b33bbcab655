//! SaslHandshake. After version 0 the mechanism's messages travel as bare frames, and after 1 in SaslAuthenticate.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{SaslHandshakeRequest, SaslHandshakeResponse};

use super::{Call, Fatal};
use crate::protocol::output::Output;
use crate::security::sasl::{Refusal, Session};

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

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
