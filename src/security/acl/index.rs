//! All ACLs of a cluster, arranged so that a decision reads only those of its resource and its principal.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;

use super::{Acl, Filter, Operation, Pattern, Permission, ResourceKind, WILDCARD};

/// Sorted, and never empty.
pub(super) type List = [Arc<Acl>];

/// Lists by a name. A changed copy shares all but the list that changed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct ByName(OrdMap<Arc<str>, Arc<Vec<Arc<Acl>>>>);

impl ByName {
    fn get(&self, key: &str) -> Option<&List> {
        self.0.get(key).map(|list| list.as_slice())
    }

    fn insert(&mut self, key: &Arc<str>, acl: &Arc<Acl>) {
        let list = Arc::make_mut(self.0.entry(key.clone()).or_default());
        list.insert(list.partition_point(|other| other < acl), acl.clone());
    }

    fn remove(&mut self, key: &str, acl: &Acl) {
        let Some(list) = self.0.get_mut(key).map(Arc::make_mut) else { return };
        if let Ok(at) = position(list, acl) {
            list.remove(at);
        }
        if list.is_empty() {
            self.0.remove(key);
        }
    }

    /// The lists whose keys begin `name`. Each step finds the last key that still could, and shortens `name` by it.
    fn prefixes_of<'a>(&'a self, mut name: &'a str) -> impl Iterator<Item = &'a List> {
        std::iter::from_fn(move || {
            loop {
                let (key, list) = self.0.get_prev(name).filter(|_| !name.is_empty())?;
                let shared = key.bytes().zip(name.bytes()).take_while(|(a, b)| a == b).count();
                let is_prefix = shared == key.len();
                name = &name[..name.floor_char_boundary(shared.saturating_sub(usize::from(is_prefix)))];
                if is_prefix {
                    return Some(list.as_slice());
                }
            }
        })
    }
}

fn position(list: &List, acl: &Acl) -> Result<usize, usize> {
    list.binary_search_by(|other| Acl::cmp(other, acl))
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Acls {
    by_resource: BTreeMap<(ResourceKind, Pattern), ByName>,
    /// Those that allow writing to topics, by principal. A producer's id needs any one of them.
    writers: ByName,
    count: usize,
    /// Those that hold for some addresses only.
    naming_hosts: usize,
}

impl Acls {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn name_hosts(&self) -> bool {
        self.naming_hosts > 0
    }

    pub fn contains(&self, acl: &Acl) -> bool {
        self.list(acl.kind, acl.pattern, &acl.name).is_some_and(|list| position(list, acl).is_ok())
    }

    pub fn insert(&mut self, acl: &Acl) {
        if self.contains(acl) {
            return;
        }
        let acl = Arc::new(acl.clone());
        self.by_resource.entry((acl.kind, acl.pattern)).or_default().insert(&acl.name, &acl);
        if allows_producing(&acl) {
            self.writers.insert(&acl.principal, &acl);
        }
        self.count += 1;
        self.naming_hosts += usize::from(!acl.host.is_wildcard());
    }

    pub fn remove(&mut self, acl: &Acl) {
        if !self.contains(acl) {
            return;
        }
        self.by_resource.entry((acl.kind, acl.pattern)).or_default().remove(&acl.name, acl);
        self.by_resource.retain(|_, by_name| !by_name.0.is_empty());
        self.writers.remove(&acl.principal, acl);
        self.count -= 1;
        self.naming_hosts -= usize::from(!acl.host.is_wildcard());
    }

    /// Those of one resource come together.
    pub fn matching<'a>(&'a self, filter: &'a Filter) -> impl Iterator<Item = &'a Acl> {
        let lists = self.by_resource.iter().flat_map(move |(&(kind, pattern), by_name)| {
            by_name.0.iter().filter(move |(name, _)| filter.passes_resource(kind, pattern, name))
        });
        lists.flat_map(|(_, list)| list.iter().map(Arc::as_ref)).filter(|acl| filter.passes_entry(acl))
    }

    /// The lists that apply to the resource `name`, or if it is a prefix to every resource that it begins.
    pub(super) fn covering<'a>(
        &'a self,
        kind: ResourceKind,
        pattern: Pattern,
        name: &'a str,
    ) -> impl Iterator<Item = &'a List> {
        let own = self.list(kind, Pattern::Literal, name).filter(|_| pattern == Pattern::Literal);
        let prefixed = self.by_resource.get(&(kind, Pattern::Prefixed)).into_iter();
        let prefixed = prefixed.flat_map(move |by_name| by_name.prefixes_of(name));
        own.into_iter().chain(self.list(kind, Pattern::Literal, WILDCARD)).chain(prefixed)
    }

    pub(super) fn letting_produce(&self, principal: &str) -> &List {
        self.writers.get(principal).unwrap_or_default()
    }

    fn list(&self, kind: ResourceKind, pattern: Pattern, name: &str) -> Option<&List> {
        self.by_resource.get(&(kind, pattern))?.get(name)
    }
}

fn allows_producing(acl: &Acl) -> bool {
    (acl.kind, acl.permission) == (ResourceKind::Topic, Permission::Allow)
        && matches!(acl.operation, Operation::Write | Operation::All)
}
