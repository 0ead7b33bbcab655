//! The users who log in by SCRAM.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};

use super::{Image, Record};
use crate::security::scram::{Credential, Mechanism};

pub type Credentials = BTreeMap<Mechanism, Credential>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Users {
    /// Each has at least one.
    pub credentials: OrdMap<Arc<str>, Arc<Credentials>>,
    /// Those that `sasl.scram.seed.users` has had its say on, whatever has become of them since.
    pub seeded: OrdSet<Arc<str>>,
}

impl Users {
    pub(super) fn set(&mut self, user: &Arc<str>, credentials: &Credentials) {
        match credentials.is_empty() {
            true => self.credentials.remove(user),
            false => self.credentials.insert(user.clone(), Arc::new(credentials.clone())),
        };
    }

    pub(super) fn to_records(&self) -> impl Iterator<Item = Record> {
        let credentials = self
            .credentials
            .iter()
            .map(|(user, all)| Record::CredentialsSet { user: user.clone(), credentials: Credentials::clone(all) });
        credentials.chain(self.seeded.iter().map(|user| Record::UserSeeded { user: user.clone() }))
    }
}

impl Image {
    pub fn credential(&self, user: &str, mechanism: Mechanism) -> Option<Credential> {
        self.users.credentials.get(user)?.get(&mechanism).cloned()
    }

    /// Whether a seed of this name has been stored. From then on the setting says nothing of the user.
    pub fn was_seeded(&self, user: &str) -> bool {
        self.users.seeded.contains(user)
    }
}
