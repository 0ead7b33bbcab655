//! A login as Kafka frames, for whoever has a connection to carry them: SaslHandshake 1, then SaslAuthenticate 1.
//!
//! The answers are read here, since the library's decoder would allocate whatever an unproven server's array claims.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use kafka_protocol::messages::ApiKey;

use super::login::{Attempt, Login};
use crate::types::ErrorCode;
use crate::types::codec::{Codec, Malformed, take};

const VERSION: i16 = 1;
const CORRELATION_ID: i32 = 0;
const CLIENT_ID: &str = "bobbin";
const NOT_SASL: &str = "the answer is not one of SASL";

pub struct ClientSession {
    login: Arc<Login>,
    attempt: Option<Attempt>,
    /// How long the server keeps the session, if not for ever.
    pub lifetime: Option<Duration>,
}

impl ClientSession {
    /// Also gives the first frame. No frame has its size prefix.
    pub fn begin(login: Arc<Login>) -> (Self, Vec<u8>) {
        let mut frame = header(ApiKey::SaslHandshake);
        put_text(login.mechanism.name(), &mut frame);
        (Self { login, attempt: None, lifetime: None }, frame)
    }

    /// The next frame, or `None` once logged in. It may hash a password or fetch a token: not for a reactor.
    pub fn answer(&mut self, mut frame: &[u8]) -> Result<Option<Vec<u8>>> {
        let (name, input) = (self.login.mechanism.name(), &mut frame);
        let (_, code) = <(i32, i16)>::get(input).ok().filter(|&(id, _)| id == CORRELATION_ID).context(NOT_SASL)?;
        let message = match (&mut self.attempt, ErrorCode::try_from_code(code)) {
            (None, None) => {
                let (attempt, first) = self.login.begin()?;
                self.attempt = Some(attempt);
                Some(first)
            }
            (None, Some(ErrorCode::UnsupportedSaslMechanism)) => {
                let offered = take_names(input).context(NOT_SASL)?;
                bail!("the listener does not offer {name}, only {}", offered.join(", "))
            }
            (None, Some(ErrorCode::IllegalSaslState)) => bail!("the listener does not use SASL"),
            (None, Some(code)) => bail!("the SASL handshake failed with {code}"),
            (Some(_), Some(code)) => bail!("{code} (error {}): {}", code.code(), take_text(input).context(NOT_SASL)?),
            (Some(attempt), None) => {
                let (reply, lifetime_ms) = take_reply(input).context(NOT_SASL)?;
                self.lifetime = u64::try_from(lifetime_ms).ok().filter(|&ms| ms > 0).map(Duration::from_millis);
                attempt.answer(reply)?
            }
        };
        Ok(message.map(|message| {
            let mut frame = header(ApiKey::SaslAuthenticate);
            message.put(&mut frame);
            frame
        }))
    }
}

fn header(api: ApiKey) -> Vec<u8> {
    let mut frame = ((api as i16, VERSION), CORRELATION_ID).to_bytes();
    put_text(CLIENT_ID, &mut frame);
    frame
}

fn put_text(text: &'static str, out: &mut Vec<u8>) {
    (text.len() as i16).put(out);
    out.extend_from_slice(text.as_bytes());
}

/// Null reads as empty. What a terminal or a log would act on is left out.
fn take_text(input: &mut &[u8]) -> Result<String, Malformed> {
    let len = usize::try_from(i16::get(input)?).unwrap_or(0);
    Ok(String::from_utf8_lossy(take(input, len)?).replace(char::is_control, ""))
}

fn take_names(input: &mut &[u8]) -> Result<Vec<String>, Malformed> {
    (0..u32::get(input)?.min(16)).map(|_| take_text(input)).collect()
}

fn take_reply<'a>(input: &mut &'a [u8]) -> Result<(&'a [u8], i64), Malformed> {
    take_text(input)?;
    let len = u32::get(input)? as usize;
    Ok((take(input, len)?, i64::get(input)?))
}
