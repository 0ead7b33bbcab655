//! The client's half.

use anyhow::{Context, Result, ensure};
use subtle::ConstantTimeEq;

use super::{Credential, ITERATIONS, Mechanism, decode, encode, xor};

const HEADER: &str = "n,,";

pub struct Client {
    mechanism: Mechanism,
    password: String,
    nonce: String,
    bare_first: String,
    /// What the server must send last.
    server_proof: Option<String>,
}

impl Client {
    pub fn begin(mechanism: Mechanism, user: &str, password: &str, nonce: String) -> (Self, String) {
        let bare_first = format!("n={},r={nonce}", user.replace('=', "=3D").replace(',', "=2C"));
        let first = format!("{HEADER}{bare_first}");
        (Self { mechanism, password: password.to_owned(), nonce, bare_first, server_proof: None }, first)
    }

    /// The next message, or `None` once the server has proved itself. It hashes the password: not for a reactor.
    pub fn answer(&mut self, message: &str) -> Result<Option<String>> {
        let Some(expected) = &self.server_proof else { return self.prove(message).map(Some) };
        let proof = message.split(',').next().unwrap_or_default();
        ensure!(bool::from(proof.as_bytes().ct_eq(expected.as_bytes())), "the server does not know the password");
        Ok(None)
    }

    fn prove(&mut self, challenge: &str) -> Result<String> {
        let (nonce, salt, iterations) = parse_challenge(challenge).context("the server's challenge is malformed")?;
        ensure!(nonce.len() > self.nonce.len() && nonce.starts_with(&self.nonce), "the server changed the nonce");
        // Too few would give away a cheap hash of the password, and too many would keep this thread.
        ensure!(ITERATIONS.contains(&iterations), "the server asks for {iterations} iterations");
        let mechanism = self.mechanism;
        let salted = mechanism.salt_password(self.password.as_bytes(), &salt, iterations);
        let keys = Credential::from_salted_password(mechanism, &salted, &salt, iterations);
        let unproven = format!("c={},r={nonce}", encode(HEADER.as_bytes()));
        let signed = format!("{},{challenge},{unproven}", self.bare_first);
        let proof = xor(&mechanism.client_key(&salted), &mechanism.sign(&keys.stored_key, signed.as_bytes()));
        self.server_proof = Some(format!("v={}", encode(&mechanism.sign(&keys.server_key, signed.as_bytes()))));
        Ok(format!("{unproven},p={}", encode(&proof)))
    }
}

fn parse_challenge(challenge: &str) -> Option<(&str, Vec<u8>, i32)> {
    let mut fields = challenge.split(',');
    let mut field = |name| fields.next()?.strip_prefix(name);
    Some((field("r=")?, decode(field("s=")?)?, field("i=")?.parse().ok()?))
}
