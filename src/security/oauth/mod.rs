//! OAUTHBEARER (RFC 7628) with signed JSON Web Tokens.

pub mod keys;
mod source;
#[cfg(test)]
mod tests;
mod tokens;
mod validator;

pub use tokens::Tokens;
pub use validator::Validator;

/// Ends each field of a client's first message, and the message itself.
const SEPARATOR: char = '\x01';
