//! Clients' quotas, and which of them applies to a client.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Image;
use crate::types::codec::{stored_fields, stored_variants};

/// What an entity says of the user, or of the client id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// Nothing: all share the quota.
    Absent,
    /// Each that has no quota of its own gets one of this size.
    Default,
    Named(Arc<str>),
}
stored_variants!(Scope { 1 => Absent, 2 => Default, 3 => Named(name) });

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QuotaEntity {
    pub user: Scope,
    pub client: Scope,
}
stored_fields!(QuotaEntity { user, client });

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum QuotaKind {
    Produce,
    Fetch,
    RequestTime,
}
stored_variants!(QuotaKind { 1 => Produce, 2 => Fetch, 3 => RequestTime });

impl QuotaKind {
    pub const ALL: [Self; 3] = [Self::Produce, Self::Fetch, Self::RequestTime];

    pub fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
            Self::RequestTime => "request_percentage",
        }
    }
}

/// Each value is the bits of an `f64`, so that it reads back exactly as it was set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Limits(BTreeMap<QuotaKind, u64>);
stored_fields!(Limits { 0 });

impl Limits {
    pub fn get(&self, kind: QuotaKind) -> Option<f64> {
        self.0.get(&kind).copied().map(f64::from_bits)
    }

    pub fn set(&mut self, kind: QuotaKind, limit: Option<f64>) {
        match limit {
            Some(limit) => self.0.insert(kind, limit.to_bits()),
            None => self.0.remove(&kind),
        };
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Image {
    /// The limit on a client, and the entity that it shares the limit with. That names no default.
    pub fn quota_of(&self, kind: QuotaKind, user: &Arc<str>, client: &Arc<str>) -> Option<(f64, QuotaEntity)> {
        let scopes = |name: &Arc<str>| [Scope::Named(name.clone()), Scope::Default, Scope::Absent];
        let narrowed = |scope, name: &Arc<str>| if scope == Scope::Absent { scope } else { Scope::Named(name.clone()) };
        let mut strongest_first = scopes(user)
            .into_iter()
            .flat_map(|user| scopes(client).map(|client| QuotaEntity { user: user.clone(), client }));
        let (limit, set_on) =
            strongest_first.find_map(|entity| Some((self.quotas.get(&entity)?.get(kind)?, entity)))?;
        Some((limit, QuotaEntity { user: narrowed(set_on.user, user), client: narrowed(set_on.client, client) }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metadata::Record;

    #[test]
    fn the_most_specific_quota_wins_in_kafkas_order_and_defaults_are_not_shared() {
        let (user, client): (Arc<str>, Arc<str>) = ("ann".into(), "app".into());
        let (ann, app) = (|| Scope::Named(user.clone()), || Scope::Named(client.clone()));
        let weakest_first = [
            ((Scope::Absent, Scope::Default), (Scope::Absent, app())),
            ((Scope::Absent, app()), (Scope::Absent, app())),
            ((Scope::Default, Scope::Absent), (ann(), Scope::Absent)),
            ((Scope::Default, Scope::Default), (ann(), app())),
            ((Scope::Default, app()), (ann(), app())),
            ((ann(), Scope::Absent), (ann(), Scope::Absent)),
            ((ann(), Scope::Default), (ann(), app())),
            ((ann(), app()), (ann(), app())),
        ];
        let (mut image, entity) = (Image::default(), |(user, client)| QuotaEntity { user, client });
        for (limit, (set_on, shared_by)) in (1..).map(f64::from).zip(weakest_first) {
            let mut limits = Limits::default();
            limits.set(QuotaKind::Fetch, Some(limit));
            image.replay(&Record::QuotasSet { entity: entity(set_on), limits });
            assert_eq!(image.quota_of(QuotaKind::Fetch, &user, &client), Some((limit, entity(shared_by))));
            assert_eq!(image.quota_of(QuotaKind::Produce, &user, &client), None);
        }
    }
}
