//! The server's half. It only signs and hashes a few short messages, so it may run on a reactor.

use subtle::ConstantTimeEq;

use super::{Credential, Mechanism, decode, encode, xor};
use crate::security::sasl::{Failure, authorization_id, unescape_name};

/// An exchange that waits for the client's proof.
pub struct Server {
    mechanism: Mechanism,
    user: String,
    credential: Credential,
    header: String,
    nonce: String,
    /// The first two messages, which both proofs cover.
    transcript: String,
}

impl Server {
    /// Answers the client's first message. For an unknown user `look_up` gives a decoy, which fails at the proof.
    pub fn begin(
        mechanism: Mechanism,
        message: &str,
        own_nonce: &str,
        look_up: impl FnOnce(&str, Mechanism) -> Credential,
    ) -> Result<(Self, String), Failure> {
        let (acts_as, bare) = authorization_id(message).ok_or(Failure::Malformed)?;
        let (user, nonce) = user_and_nonce(bare).ok_or(Failure::Malformed)?;
        if acts_as.is_some_and(|other| other != user) {
            return Err(Failure::OtherIdentity);
        }
        let (credential, nonce) = (look_up(&user, mechanism), format!("{nonce}{own_nonce}"));
        let reply = format!("r={nonce},s={},i={}", encode(&credential.salt), credential.iterations);
        let (header, transcript) = (message[..message.len() - bare.len()].to_owned(), format!("{bare},{reply}"));
        Ok((Self { mechanism, user, credential, header, nonce, transcript }, reply))
    }

    /// Checks the proof, and gives the user and the server's own proof.
    pub fn finish(self, message: &str) -> Result<(String, String), Failure> {
        let Self { mechanism, credential, .. } = &self;
        let (unproven, proof) = message.rsplit_once(",p=").ok_or(Failure::Malformed)?;
        let proof = decode(proof).filter(|proof| proof.len() == mechanism.key_len()).ok_or(Failure::Malformed)?;
        let mut fields = unproven.split(',');
        let mut field = |name| fields.next().and_then(|field| field.strip_prefix(name)).ok_or(Failure::Malformed);
        // librdkafka before 2.6.1 puts its own nonce in front once more.
        if field("c=")? != encode(self.header.as_bytes()) || !field("r=")?.ends_with(&self.nonce) {
            return Err(Failure::Malformed);
        }
        let signed = format!("{},{unproven}", self.transcript);
        let client_key = xor(&proof, &mechanism.sign(&credential.stored_key, signed.as_bytes()));
        if !bool::from(mechanism.hash(&client_key).ct_eq(&credential.stored_key)) {
            return Err(Failure::BadCredentials);
        }
        let reply = format!("v={}", encode(&mechanism.sign(&credential.server_key, signed.as_bytes())));
        Ok((self.user, reply))
    }
}

/// From the client's first message, less its header.
fn user_and_nonce(bare: &str) -> Option<(String, &str)> {
    let mut fields = bare.split(',');
    let user = unescape_name(fields.next()?.strip_prefix("n=")?)?;
    let nonce = fields.next()?.strip_prefix("r=")?;
    let is_nonce = !nonce.is_empty() && nonce.bytes().all(|byte| byte.is_ascii_graphic());
    // That extension makes the name a delegation token's id, which must not pass for a user.
    let is_token = fields.any(|extension| extension.eq_ignore_ascii_case("tokenauth=true"));
    (is_nonce && !is_token).then_some((user, nonce))
}
