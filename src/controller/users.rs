//! Setting and deleting SCRAM credentials. Passwords, salted or not, never come this far.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Decision, Rejection};
use crate::metadata::{Credentials, Image, Record};
use crate::security::scram::{Credential, DecoyKey, ITERATIONS, Mechanism, Seeds};
use crate::types::ErrorCode;
use crate::types::codec::stored_fields;

const MAX_USERS: usize = 100_000;
const MAX_NAME_BYTES: usize = 255;
const MAX_SALT_BYTES: usize = 512;

#[derive(Clone, Debug)]
pub struct CredentialChange {
    pub user: Arc<str>,
    pub mechanism: Mechanism,
    /// `None` deletes it.
    pub credential: Option<Credential>,
}
stored_fields!(CredentialChange { user, mechanism, credential });

#[derive(Clone, Debug, Default)]
pub struct SeedUsers(BTreeMap<Arc<str>, Credentials>);
stored_fields!(SeedUsers { 0 });

impl From<&Seeds> for SeedUsers {
    fn from(seeds: &Seeds) -> Self {
        let mut users = BTreeMap::<_, Credentials>::new();
        for ((user, mechanism), credential) in &seeds.0 {
            users.entry(user.as_str().into()).or_default().insert(*mechanism, credential.clone());
        }
        Self(users)
    }
}

pub fn set(image: &Image, change: CredentialChange) -> Result<Decision, Rejection> {
    let CredentialChange { user, mechanism, credential } = change;
    let unacceptable = |message: String| Err(Rejection::new(ErrorCode::UnacceptableCredential, message));
    if !(1..=MAX_NAME_BYTES).contains(&user.len()) {
        return unacceptable(format!("A user's name has 1 to {MAX_NAME_BYTES} bytes."));
    }
    let mut credentials = image.users.credentials.get(&user).map(|all| Credentials::clone(all)).unwrap_or_default();
    match credential {
        None if image.credential(&user, mechanism).is_none() => {
            let message = format!("The user has no credential for {}.", mechanism.name());
            return Err(Rejection::new(ErrorCode::ResourceNotFound, message));
        }
        None => credentials.remove(&mechanism),
        Some(new) if !ITERATIONS.contains(&new.iterations) => {
            return unacceptable(format!("The iterations must be {} to {}.", ITERATIONS.start(), ITERATIONS.end()));
        }
        Some(new) if !(1..=MAX_SALT_BYTES).contains(&new.salt.len()) => {
            return unacceptable(format!("A salt has 1 to {MAX_SALT_BYTES} bytes."));
        }
        Some(_) if credentials.is_empty() && image.users.credentials.len() >= MAX_USERS => {
            let message = format!("At most {MAX_USERS} users can have credentials.");
            return Err(Rejection::new(ErrorCode::PolicyViolation, message));
        }
        Some(new) => credentials.insert(mechanism, new),
    };
    Ok(Decision::done([Record::CredentialsSet { user, credentials }]))
}

/// The first one stays.
pub fn offer_decoy_key(image: &Image, key: DecoyKey) -> Decision {
    Decision::done(image.users.decoy_key.is_none().then_some(Record::DecoyKeyDrawn { key }))
}

/// A name is seeded once in a cluster's life, so that a restart neither revives a user nor resets a password.
pub fn seed(image: &Image, seeds: SeedUsers) -> Decision {
    let room = MAX_USERS.saturating_sub(image.users.seeded.len());
    let mut records = Vec::new();
    for (user, credentials) in seeds.0.into_iter().filter(|(user, _)| !image.was_seeded(user)).take(room) {
        if !image.users.credentials.contains_key(&user) {
            records.push(Record::CredentialsSet { user: user.clone(), credentials });
        }
        records.push(Record::UserSeeded { user });
    }
    Decision::done(records)
}
