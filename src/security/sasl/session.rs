//! One connection's way through SASL, from the handshake to the session's end and round again (KIP-368).

use std::mem;
use std::sync::Arc;

use super::enabled::{Checker, Enabled, Method};
use super::{Failure, Mechanism};
use crate::security::scram::{self, Credential};
use crate::types::ErrorCode;

/// Names and passwords are short, and are checked on a reactor.
const MAX_PASSWORD_MESSAGE_BYTES: usize = 8 << 10;
const MAX_TOKEN_MESSAGE_BYTES: usize = 512 << 10;
/// RFC 7628: the client acknowledges this, and only then is the exchange over.
const TOKEN_REFUSED: &[u8] = br#"{"status":"invalid_token"}"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the client asks for a SASL mechanism that is not enabled")]
    UnsupportedMechanism,
    #[error("a SASL request came out of turn")]
    OutOfTurn,
    #[error("{} failed: {}", .0.name(), .1)]
    Failed(Mechanism, Failure),
    #[error("re-authentication may change neither the user nor the mechanism")]
    Changed,
}

impl Refusal {
    pub fn code(self) -> ErrorCode {
        match self {
            Self::UnsupportedMechanism => ErrorCode::UnsupportedSaslMechanism,
            Self::OutOfTurn => ErrorCode::IllegalSaslState,
            Self::Failed(..) | Self::Changed => ErrorCode::SaslAuthenticationFailed,
        }
    }

    pub fn for_client(self) -> String {
        match self {
            Self::Failed(mechanism, _) => {
                format!("Authentication failed: invalid credentials for {}", mechanism.name())
            }
            other => format!("Authentication failed: {other}"),
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Reply {
    pub bytes: Vec<u8>,
    /// With the last reply, if the session has an end.
    pub lifetime_ms: Option<i64>,
}

pub struct Session {
    enabled: Arc<Enabled>,
    state: State,
    proven: Option<(Mechanism, String)>,
    ends_ms: Option<i64>,
}

enum State {
    New,
    Chosen(Arc<Method>),
    AwaitingProof(Arc<Method>, Box<scram::Server>),
    TokenRefused(Failure),
    Open,
    Failed,
}

impl Session {
    pub fn new(enabled: Arc<Enabled>) -> Self {
        Self { enabled, state: State::New, proven: None, ends_ms: None }
    }

    pub fn enabled(&self) -> &Enabled {
        &self.enabled
    }

    pub fn is_new(&self) -> bool {
        matches!(self.state, State::New)
    }

    /// The user, unless an exchange is still to come, under way or failed.
    pub fn user(&self) -> Option<&str> {
        self.proven.as_ref().filter(|_| matches!(self.state, State::Open)).map(|(_, user)| user.as_str())
    }

    /// From this wall time on, only a new handshake may be served.
    pub fn ends_ms(&self) -> Option<i64> {
        self.ends_ms
    }

    /// Whether the next message has a signature to check, which is too slow for a reactor. It needs no look-up.
    pub fn is_next_slow(&self) -> bool {
        matches!(&self.state, State::Chosen(method) if method.mechanism == Mechanism::OAuthBearer)
    }

    /// A refusal leaves the session of no more use.
    pub fn choose(&mut self, mechanism: &str) -> Result<(), Refusal> {
        if !matches!(mem::replace(&mut self.state, State::Failed), State::New | State::Open) {
            return Err(Refusal::OutOfTurn);
        }
        let method = self.enabled.0.iter().find(|method| method.mechanism.name() == mechanism);
        let method = method.ok_or(Refusal::UnsupportedMechanism)?;
        if self.proven.as_ref().is_some_and(|(earlier, _)| *earlier != method.mechanism) {
            return Err(Refusal::Changed);
        }
        self.state = State::Chosen(method.clone());
        Ok(())
    }

    /// A refusal leaves the session of no more use.
    pub fn answer(
        &mut self,
        message: &[u8],
        now_ms: i64,
        look_up: impl FnOnce(&str, scram::Mechanism) -> Credential,
    ) -> Result<Reply, Refusal> {
        let (method, scram) = match mem::replace(&mut self.state, State::Failed) {
            State::Chosen(method) => (method, None),
            State::AwaitingProof(method, scram) => (method, Some(scram)),
            State::TokenRefused(failure) => return Err(Refusal::Failed(Mechanism::OAuthBearer, failure)),
            State::New | State::Open | State::Failed => return Err(Refusal::OutOfTurn),
        };
        let failed = |failure| Refusal::Failed(method.mechanism, failure);
        let message = text_of(message, method.mechanism).ok_or(failed(Failure::Malformed))?;
        let (user, bytes, expires_ms) = match (&method.checker, scram) {
            (_, Some(scram)) => {
                let (user, proof) = scram.finish(message).map_err(failed)?;
                (user, proof.into_bytes(), None)
            }
            (&Checker::Scram(mechanism), None) => {
                let (scram, challenge) =
                    scram::Server::begin(mechanism, message, &scram::new_nonce(), look_up).map_err(failed)?;
                self.state = State::AwaitingProof(method.clone(), Box::new(scram));
                return Ok(Reply { bytes: challenge.into_bytes(), lifetime_ms: None });
            }
            (Checker::Plain(users), None) => (users.check(message).map_err(failed)?, Vec::new(), None),
            (Checker::OAuthBearer(validator), None) => match validator.check(message, now_ms) {
                Ok(bearer) => (bearer.user, Vec::new(), Some(bearer.expires_ms)),
                Err(failure @ Failure::BadToken(_)) => {
                    self.state = State::TokenRefused(failure);
                    return Ok(Reply { bytes: TOKEN_REFUSED.to_vec(), lifetime_ms: None });
                }
                Err(failure) => return Err(failed(failure)),
            },
        };
        if self.proven.as_ref().is_some_and(|(_, earlier)| *earlier != user) {
            return Err(Refusal::Changed);
        }
        self.ends_ms = method.max_session_ms.map(|ms| now_ms.saturating_add(ms)).into_iter().chain(expires_ms).min();
        (self.state, self.proven) = (State::Open, Some((method.mechanism, user)));
        Ok(Reply { bytes, lifetime_ms: self.ends_ms.map(|end| end.saturating_sub(now_ms)) })
    }
}

fn text_of(message: &[u8], mechanism: Mechanism) -> Option<&str> {
    let limit = if mechanism == Mechanism::OAuthBearer { MAX_TOKEN_MESSAGE_BYTES } else { MAX_PASSWORD_MESSAGE_BYTES };
    str::from_utf8(Some(message).filter(|message| message.len() <= limit)?).ok()
}
