//! The users who log in by SCRAM.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};

use super::{Image, Record};
use crate::security::scram::{Credential, DecoyKey, Mechanism, Shape};
use crate::types::Id;

/// It bounds the work of a login. A few tools make all the credentials of a cluster.
const MAX_DECOY_SHAPES: usize = 32;

pub type Credentials = BTreeMap<Mechanism, Credential>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Users {
    /// Each has at least one.
    pub credentials: OrdMap<Arc<str>, Arc<Credentials>>,
    /// Those that `sasl.scram.seed.users` has had its say on, whatever has become of them since.
    pub seeded: OrdSet<Arc<str>>,
    pub decoy_key: Option<DecoyKey>,
    /// How many of `credentials` have each.
    shapes: OrdMap<(Mechanism, Shape), usize>,
}

impl Users {
    pub(super) fn set(&mut self, user: &Arc<str>, credentials: &Credentials) {
        let before = match credentials.is_empty() {
            true => self.credentials.remove(user),
            false => self.credentials.insert(user.clone(), Arc::new(credentials.clone())),
        };
        let shape = |(&mechanism, credential): (&Mechanism, &Credential)| (mechanism, Shape::of(credential));
        credentials.iter().map(shape).for_each(|key| *self.shapes.entry(key).or_default() += 1);
        for key in before.iter().flat_map(|before| before.iter()).map(shape) {
            if let Some(count) = self.shapes.remove(&key).filter(|&count| count > 1) {
                self.shapes.insert(key, count - 1);
            }
        }
    }

    pub(super) fn to_records(&self) -> impl Iterator<Item = Record> {
        let credentials = self
            .credentials
            .iter()
            .map(|(user, all)| Record::CredentialsSet { user: user.clone(), credentials: Credentials::clone(all) });
        let seeded = self.seeded.iter().map(|user| Record::UserSeeded { user: user.clone() });
        credentials.chain(seeded).chain(self.decoy_key.map(|key| Record::DecoyKeyDrawn { key }))
    }
}

impl Image {
    pub fn credential(&self, user: &str, mechanism: Mechanism) -> Option<Credential> {
        self.users.credentials.get(user)?.get(&mechanism).cloned()
    }

    /// What every node shows for this name if there is no such user. `None` before the cluster is bootstrapped.
    pub fn decoy(&self, user: &str, mechanism: Mechanism) -> Option<Credential> {
        // Below level 4 no key can be stored. No client is told the incarnation.
        let incarnation = Some(self.identity.incarnation).filter(|&id| id != Id::default())?;
        let key = self.users.decoy_key.unwrap_or_else(|| <[u64; 2]>::from(incarnation.0.as_u64_pair()).into());
        let shapes = self.users.shapes.keys().filter(|(of, _)| *of == mechanism).map(|&(_, shape)| shape);
        Some(key.decoy(user, mechanism, shapes.take(MAX_DECOY_SHAPES)))
    }

    /// Whether a seed of this name has been stored. From then on the setting says nothing of the user.
    pub fn was_seeded(&self, user: &str) -> bool {
        self.users.seeded.contains(user)
    }
}
