//! The server's half. It only signs and hashes a few short messages, so it may run on a reactor.

use std::sync::LazyLock;

use subtle::ConstantTimeEq;

use super::{Credential, ITERATIONS, Mechanism, SALT_LEN, decode, encode, xor};
use crate::security::random;
use crate::security::sasl::{Failure, authorization_id, unescape_name};

static DECOY_KEY: LazyLock<[u8; 32]> = LazyLock::new(random);

/// An exchange that waits for the client's proof.
pub struct Server {
    mechanism: Mechanism,
    user: String,
    credential: Credential,
    is_known: bool,
    header: String,
    nonce: String,
    /// The first two messages, which both proofs cover.
    transcript: String,
}

impl Server {
    /// Answers the client's first message. An unknown user is answered like any other, and fails at the proof.
    pub fn begin(
        mechanism: Mechanism,
        message: &str,
        own_nonce: &str,
        look_up: impl FnOnce(&str, Mechanism) -> Option<Credential>,
    ) -> Result<(Self, String), Failure> {
        let first = ClientFirst::parse(message).ok_or(Failure::Malformed)?;
        if first.acts_as.is_some_and(|other| other != first.user) {
            return Err(Failure::OtherIdentity);
        }
        let (decoy, found) = (decoy(mechanism, &first.user), look_up(&first.user, mechanism));
        let (is_known, credential) = (found.is_some(), found.unwrap_or(decoy));
        let nonce = format!("{}{own_nonce}", first.nonce);
        let reply = format!("r={nonce},s={},i={}", encode(&credential.salt), credential.iterations);
        let (header, transcript) = (first.header.to_owned(), format!("{},{reply}", first.bare));
        Ok((Self { mechanism, user: first.user, credential, is_known, header, nonce, transcript }, reply))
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
        if !(bool::from(mechanism.hash(&client_key).ct_eq(&credential.stored_key)) & self.is_known) {
            return Err(Failure::BadCredentials);
        }
        let reply = format!("v={}", encode(&mechanism.sign(&credential.server_key, signed.as_bytes())));
        Ok((self.user, reply))
    }
}

/// The same name always gets the same salt, as a real user does.
fn decoy(mechanism: Mechanism, user: &str) -> Credential {
    let noise = mechanism.sign(&*DECOY_KEY, user.as_bytes());
    Credential::from_salted_password(mechanism, &*DECOY_KEY, &noise[..SALT_LEN], *ITERATIONS.start())
}

struct ClientFirst<'a> {
    header: &'a str,
    bare: &'a str,
    acts_as: Option<String>,
    user: String,
    nonce: &'a str,
}

impl<'a> ClientFirst<'a> {
    fn parse(message: &'a str) -> Option<Self> {
        let (acts_as, bare) = authorization_id(message)?;
        let mut fields = bare.split(',');
        let user = unescape_name(fields.next()?.strip_prefix("n=")?)?;
        let nonce = fields.next()?.strip_prefix("r=")?;
        let is_nonce = !nonce.is_empty() && nonce.bytes().all(|byte| byte.is_ascii_graphic());
        // That extension makes the name a delegation token's id, which must not pass for a user.
        let is_token = fields.any(|extension| extension.eq_ignore_ascii_case("tokenauth=true"));
        let header = &message[..message.len() - bare.len()];
        (is_nonce && !is_token).then_some(Self { header, bare, acts_as, user, nonce })
    }
}
