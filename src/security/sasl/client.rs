//! A login as Kafka frames, for whoever has a connection to carry them: SaslHandshake 1, then SaslAuthenticate 1.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request};

use super::login::{Attempt, Login};
use crate::protocol::exchange::{CLIENT_ID, decode_response, put_request};
use crate::types::ErrorCode;

const VERSION: i16 = 1;
const CORRELATION_ID: i32 = 0;
const MAX_MECHANISMS_SHOWN: usize = 16;

pub struct ClientSession {
    login: Arc<Login>,
    attempt: Option<Attempt>,
    /// How long the server keeps the session, if not for ever.
    pub lifetime: Option<Duration>,
}

impl ClientSession {
    /// Also gives the first frame. No frame has its size prefix.
    pub fn begin(login: Arc<Login>) -> (Self, Vec<u8>) {
        let frame = encode(&SaslHandshakeRequest::default().with_mechanism(login.mechanism.name().into()));
        (Self { login, attempt: None, lifetime: None }, frame)
    }

    /// The next frame, or `None` once logged in. It may hash a password or fetch a token: not for a reactor.
    pub fn answer(&mut self, frame: &[u8]) -> Result<Option<Vec<u8>>> {
        let message = if let Some(attempt) = &mut self.attempt {
            let reply: SaslAuthenticateResponse = decode(frame)?;
            if let Some(code) = ErrorCode::try_from_code(reply.error_code) {
                bail!("{code} (error {}): {}", code.code(), printable(&reply.error_message.unwrap_or_default()));
            }
            self.lifetime =
                (reply.session_lifetime_ms > 0).then(|| Duration::from_millis(reply.session_lifetime_ms as u64));
            attempt.answer(&reply.auth_bytes)?
        } else {
            check_handshake(decode(frame)?, self.login.mechanism.name())?;
            let (attempt, first) = self.login.begin()?;
            self.attempt = Some(attempt);
            Some(first)
        };
        Ok(message.map(|message| encode(&SaslAuthenticateRequest::default().with_auth_bytes(message.into()))))
    }
}

fn check_handshake(response: SaslHandshakeResponse, mechanism: &str) -> Result<()> {
    match ErrorCode::try_from_code(response.error_code) {
        None => Ok(()),
        Some(ErrorCode::UnsupportedSaslMechanism) => {
            let offered = response.mechanisms.iter().take(MAX_MECHANISMS_SHOWN).map(|name| printable(name));
            bail!("the listener does not offer {mechanism}, only {}", Vec::from_iter(offered).join(", "))
        }
        Some(ErrorCode::IllegalSaslState) => bail!("the listener does not use SASL"),
        Some(code) => bail!("the SASL handshake failed with {code}"),
    }
}

fn encode(request: &impl Request) -> Vec<u8> {
    let mut frame = Vec::new();
    put_request(CLIENT_ID.into(), request, VERSION, CORRELATION_ID, &mut frame).expect("it is of this version");
    frame
}

fn decode<R: Decodable + HeaderVersion>(frame: &[u8]) -> Result<R> {
    let response = decode_response(Bytes::copy_from_slice(frame), VERSION).ok();
    response.filter(|_| frame.starts_with(&CORRELATION_ID.to_be_bytes())).context("the answer is not one of SASL")
}

/// Without what a terminal or a log would act on.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "")
}
