//! What a client is told about a batch that cannot be used.

use super::compression::DecompressError;
use crate::types::ErrorCode;

#[derive(Clone, Debug)]
pub struct Refusal {
    pub code: ErrorCode,
    pub message: String,
    /// The first few records at fault, by their index in the batch.
    pub record_errors: Vec<(i32, String)>,
}

impl Refusal {
    #[cold]
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), record_errors: Vec::new() }
    }

    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::InvalidRecord, message)
    }

    pub(super) fn corrupt(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::CorruptMessage, message)
    }
}

impl From<DecompressError> for Refusal {
    fn from(error: DecompressError) -> Self {
        let code = match error {
            DecompressError::TooLarge { .. } => ErrorCode::MessageTooLarge,
            // Clients retry CORRUPT_MESSAGE, but the checksum held: the same bytes would come again.
            DecompressError::Malformed(_) => ErrorCode::InvalidRecord,
        };
        Self::new(code, error.to_string())
    }
}
