//! SaslAuthenticate. From version 1 the last answer says how long the session lasts.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse};

use super::{Call, Fatal};
use crate::protocol::output::Output;
use crate::security::sasl::{Refusal, Reply};

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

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
