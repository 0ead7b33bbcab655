//! PLAIN (RFC 4616), against the `user_NAME` options of a JAAS entry.

use std::collections::HashMap;

use ring::digest::{Digest, SHA256, digest};
use subtle::ConstantTimeEq;

use super::Failure;
use crate::security::jaas::Jaas;

/// Digests are compared, so that the time taken does not tell a password's length.
pub struct Users(HashMap<String, Digest>);

impl Users {
    pub fn new(jaas: &Jaas) -> Option<Self> {
        let users = jaas.options_after("user_").map(|(user, password)| (user.to_owned(), hash(password)));
        Some(Self(users.collect())).filter(|users| !users.0.is_empty())
    }

    pub fn check(&self, message: &str) -> Result<String, Failure> {
        let &[acts_as, user, password] = &message.splitn(4, '\0').collect::<Vec<_>>()[..] else {
            return Err(Failure::Malformed);
        };
        if user.is_empty() || password.is_empty() {
            return Err(Failure::Malformed);
        }
        if !acts_as.is_empty() && acts_as != user {
            return Err(Failure::OtherIdentity);
        }
        let (given, known) = (hash(password), self.0.get(user));
        let matches = bool::from(given.as_ref().ct_eq(known.unwrap_or(&given).as_ref()));
        if matches & known.is_some() { Ok(user.to_owned()) } else { Err(Failure::BadCredentials) }
    }
}

fn hash(password: &str) -> Digest {
    digest(&SHA256, password.as_bytes())
}
