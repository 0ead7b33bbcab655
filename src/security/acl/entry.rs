//! One ACL, and what makes it fit to be stored.

use std::fmt;
use std::sync::Arc;

use super::{CLUSTER_NAME, Host, Operation, Pattern, Permission, ResourceKind};
use crate::types::codec::stored_fields;

/// As a literal name it stands for every resource of a kind, and as a host for every host.
pub const WILDCARD: &str = "*";
const MAX_TEXT_BYTES: usize = 512;

/// The principal comes first, so that a sorted list has each one's ACLs together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Acl {
    /// With its type, as in `User:ann`.
    pub principal: Arc<str>,
    pub kind: ResourceKind,
    pub pattern: Pattern,
    pub name: Arc<str>,
    pub host: Host,
    pub operation: Operation,
    pub permission: Permission,
}
stored_fields!(Acl { principal, kind, pattern, name, host, operation, permission });

impl Acl {
    pub fn check(&self) -> Result<(), String> {
        let host = self.host.text();
        for (what, text) in [("resource name", &*self.name), ("principal", &self.principal), ("host", host)] {
            if !(1..=MAX_TEXT_BYTES).contains(&text.len()) {
                return Err(format!("A {what} has 1 to {MAX_TEXT_BYTES} bytes."));
            }
        }
        if self.kind == ResourceKind::Cluster && *self.name != *CLUSTER_NAME {
            return Err(format!("The cluster's name as a resource is {CLUSTER_NAME}."));
        }
        if !self.principal.contains(':') {
            return Err("A principal is a type and a name, as in User:ann.".to_owned());
        }
        if host.contains('/') && !self.host.can_match() {
            return Err("A network is an address and a number of bits, as in 10.0.0.0/8.".to_owned());
        }
        Ok(())
    }
}

impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { principal, kind, pattern, name, host, operation, permission } = self;
        write!(f, "{permission:?} {operation:?} on {pattern:?} {kind:?} {name:?} to {principal:?} at {:?}", host.text())
    }
}
