//! The ways in which a request fails, told apart so that callers can retry or choose an exit code.

use anyhow::Result;

use crate::types::ErrorCode;

#[derive(Debug, thiserror::Error)]
pub enum Unreachable {
    #[error("{0:#}")]
    Bootstrap(anyhow::Error),
    /// The cluster may soon name another broker in its place.
    #[error("{0:#}")]
    Broker(anyhow::Error),
}

#[derive(Debug, thiserror::Error)]
#[error("no answer in time")]
pub struct Silent;

#[derive(Debug, thiserror::Error)]
#[error("{code} (error {}){}{message}", code.code(), if message.is_empty() { "" } else { ": " })]
pub struct Refused {
    code: ErrorCode,
    message: String,
}

/// Fails with a `Refused` unless `code` is 0.
pub fn accepted(code: i16, message: Option<&str>) -> Result<()> {
    ErrorCode::try_from_code(code).map_or(Ok(()), |code| Err(refused(code, message)))
}

pub fn refused(code: ErrorCode, message: Option<&str>) -> anyhow::Error {
    Refused { code, message: message.unwrap_or_default().to_owned() }.into()
}

pub fn code_of(error: &anyhow::Error) -> Option<ErrorCode> {
    error.downcast_ref::<Refused>().map(|refused| refused.code)
}

/// Whether a change of leader or coordinator explains the error.
pub(super) fn is_transient(error: &anyhow::Error) -> bool {
    match code_of(error) {
        Some(ErrorCode::CorruptMessage | ErrorCode::UnknownTopicId) => false,
        Some(code) => code.is_retriable(),
        None => matches!(error.downcast_ref(), Some(Unreachable::Broker(_))),
    }
}
