//! Which ACLs a listing or a deletion is about.

use std::sync::Arc;

use super::{Acl, Operation, Pattern, Permission, ResourceKind, Term, WILDCARD};
use crate::types::codec::{stored_fields, stored_variants};

/// The code that passes every term, in a filter on the wire.
pub const ANY: i8 = 1;

/// How a filter's name is compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Search {
    /// ACLs with that name, of either pattern.
    #[default]
    Any,
    /// All ACLs that apply to the resource of that name, by prefix and wildcard too.
    Applying,
    Exactly(Pattern),
}
stored_variants!(Search { 1 => Any, 2 => Applying, 3 => Exactly(pattern) });

impl Search {
    pub fn from_code(code: i8) -> Result<Self, String> {
        let loose = [Self::Any, Self::Applying].into_iter().find(|search| search.code() == code);
        loose.map_or_else(|| Pattern::from_code(code).map(Self::Exactly), Ok)
    }

    pub fn code(self) -> i8 {
        match self {
            Self::Any => ANY,
            Self::Applying => 2,
            Self::Exactly(pattern) => pattern.code(),
        }
    }
}

/// `None` passes everything. A principal or a host is compared as text, so `*` finds only ACLs that say `*`.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub principal: Option<Arc<str>>,
    pub kind: Option<ResourceKind>,
    pub search: Search,
    pub name: Option<Arc<str>>,
    pub host: Option<Arc<str>>,
    pub operation: Option<Operation>,
    pub permission: Option<Permission>,
}
stored_fields!(Filter { principal, kind, search, name, host, operation, permission });

impl Filter {
    pub(super) fn passes_resource(&self, kind: ResourceKind, pattern: Pattern, name: &str) -> bool {
        let passes_name = |wanted: &str| match (self.search, pattern) {
            (Search::Applying, Pattern::Literal) => name == wanted || name == WILDCARD,
            (Search::Applying, Pattern::Prefixed) => wanted.starts_with(name),
            _ => name == wanted,
        };
        self.kind.is_none_or(|wanted| wanted == kind)
            && !matches!(self.search, Search::Exactly(wanted) if wanted != pattern)
            && self.name.as_deref().is_none_or(passes_name)
    }

    pub(super) fn passes_entry(&self, acl: &Acl) -> bool {
        self.principal.as_ref().is_none_or(|wanted| *wanted == acl.principal)
            && self.host.as_deref().is_none_or(|wanted| wanted == acl.host.text())
            && self.operation.is_none_or(|wanted| wanted == acl.operation)
            && self.permission.is_none_or(|wanted| wanted == acl.permission)
    }
}
