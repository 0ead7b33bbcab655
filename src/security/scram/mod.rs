//! SCRAM (RFC 5802 and 7677) without channel binding. As in Kafka, names and passwords are not normalised.

mod client;
mod decoy;
mod seeds;
mod server;
#[cfg(test)]
mod tests;

use std::fmt;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use ring::{digest, hmac, pbkdf2};

pub use self::client::Client;
pub use self::decoy::{DecoyKey, Shape, local_decoy};
pub use self::seeds::Seeds;
pub use self::server::Server;
use crate::types::codec::{stored_fields, stored_variants};

/// Kafka's limits.
pub const ITERATIONS: RangeInclusive<i32> = 4096..=16384;
const SALT_LEN: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Mechanism {
    Sha256,
    Sha512,
}
stored_variants!(Mechanism { 1 => Sha256, 2 => Sha512 });

impl Mechanism {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    pub fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "SCRAM-SHA-256",
            Self::Sha512 => "SCRAM-SHA-512",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|mechanism| mechanism.name() == name)
    }

    /// Its number in Kafka's requests.
    pub fn code(self) -> i8 {
        self as i8 + 1
    }

    pub fn from_code(code: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|mechanism| mechanism.code() == code)
    }

    /// The length of a salted password, a key and a proof.
    pub fn key_len(self) -> usize {
        self.hmac().digest_algorithm().output_len()
    }

    /// Takes milliseconds, so it must not run on a reactor.
    pub fn salt_password(self, password: &[u8], salt: &[u8], iterations: i32) -> Vec<u8> {
        let algorithm = match self {
            Self::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
            Self::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
        };
        let iterations = NonZeroU32::new(iterations.max(0).unsigned_abs()).unwrap_or(NonZeroU32::MIN);
        let mut salted = vec![0; self.key_len()];
        pbkdf2::derive(algorithm, iterations, salt, password, &mut salted);
        salted
    }

    fn hmac(self) -> hmac::Algorithm {
        match self {
            Self::Sha256 => hmac::HMAC_SHA256,
            Self::Sha512 => hmac::HMAC_SHA512,
        }
    }

    fn sign(self, key: &[u8], message: &[u8]) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.hmac(), key), message).as_ref().to_vec()
    }

    fn hash(self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(self.hmac().digest_algorithm(), bytes).as_ref().to_vec()
    }

    fn client_key(self, salted_password: &[u8]) -> Vec<u8> {
        self.sign(salted_password, b"Client Key")
    }
}

/// What a server keeps. It cannot log in with it, but it is enough to guess passwords against.
#[derive(Clone, PartialEq, Eq)]
pub struct Credential {
    pub salt: Bytes,
    pub iterations: i32,
    stored_key: Bytes,
    server_key: Bytes,
}
stored_fields!(Credential { salt, iterations, stored_key, server_key });

impl Credential {
    pub fn from_salted_password(mechanism: Mechanism, salted_password: &[u8], salt: &[u8], iterations: i32) -> Self {
        Self {
            salt: Bytes::copy_from_slice(salt),
            iterations,
            stored_key: mechanism.hash(&mechanism.client_key(salted_password)).into(),
            server_key: mechanism.sign(salted_password, b"Server Key").into(),
        }
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential").field("iterations", &self.iterations).finish_non_exhaustive()
    }
}

pub fn new_salt() -> [u8; SALT_LEN] {
    super::random()
}

pub(super) fn new_nonce() -> String {
    encode(&super::random::<24>())
}

fn encode(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(bytes)
}

fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text).ok()
}

fn xor(a: &[u8], b: &[u8]) -> Vec<u8> {
    a.iter().zip(b).map(|(a, b)| a ^ b).collect()
}
