//! A user at an address, and what the ACLs let it do. No decision allocates.

use std::net::IpAddr;
use std::sync::Arc;

use super::index::List;
use super::{Acl, Acls, Operation, Operations, Pattern, Permission, Resource, ResourceKind};
use crate::config::AuthorizerConfig;

const EVERY_USER: &str = "User:*";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    pub principal: Arc<str>,
    pub host: IpAddr,
    /// False for a super user, and for all where there is no authorizer.
    pub is_restricted: bool,
    may_use_unguarded: bool,
}

impl Subject {
    pub fn new(authorizer: Option<&AuthorizerConfig>, user: &str, host: IpAddr) -> Self {
        let principal = format!("User:{user}");
        Self {
            is_restricted: authorizer.is_some_and(|config| !config.super_users.contains(&principal)),
            may_use_unguarded: authorizer.is_some_and(|config| config.allows_without_acl),
            principal: principal.into(),
            host: host.to_canonical(),
        }
    }

    /// For a node whose ACLs are not loaded: that it knows of none does not mean that there are none.
    pub fn before_loading(self) -> Self {
        Self { may_use_unguarded: false, ..self }
    }

    pub fn operations(&self, acls: &Acls, resource: Resource) -> Operations {
        let (kind, name) = resource.parts();
        self.operations_under(acls.covering(kind, Pattern::Literal, name))
    }

    /// Whether there is any name of a topic that it could write to.
    pub fn may_produce(&self, acls: &Acls) -> bool {
        let may_write = |pattern, name: &str| {
            self.operations_under(acls.covering(ResourceKind::Topic, pattern, name)).has(Operation::Write)
        };
        let mut grants = [&self.principal, EVERY_USER].into_iter().flat_map(|who| acls.letting_produce(who));
        // The empty prefix is covered by the wildcard alone, or else by the default.
        may_write(Pattern::Prefixed, "") || grants.any(|acl| may_write(acl.pattern, &acl.name))
    }

    fn operations_under<'a>(&self, lists: impl Iterator<Item = &'a List>) -> Operations {
        let mut lists = lists.peekable();
        if !self.is_restricted || (self.may_use_unguarded && lists.peek().is_none()) {
            return Operations::EVERY;
        }
        let (mut allowed, mut denied) = (Operations::default(), Operations::default());
        let own = lists.flat_map(|list| naming(list, &self.principal).chain(naming(list, EVERY_USER)));
        for acl in own.filter(|acl| acl.host.covers(self.host)) {
            match acl.permission {
                Permission::Allow => allowed.allow(acl.operation),
                Permission::Deny => denied.deny(acl.operation),
            }
        }
        allowed.without(denied)
    }
}

fn naming<'a>(list: &'a List, principal: &'a str) -> impl Iterator<Item = &'a Arc<Acl>> {
    let first = list.partition_point(|acl| *acl.principal < *principal);
    list[first..].iter().take_while(move |acl| *acl.principal == *principal)
}
