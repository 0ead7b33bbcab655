//! What the classic members of a group offer, counted as they come and go so that a join looks at no other member.

use std::collections::{BTreeMap, BTreeSet};

use super::Name;
use super::records::JoinParams;

#[derive(Default)]
pub struct SupportedProtocols {
    members: u32,
    /// How many members offer each protocol.
    by_name: BTreeMap<Name, u32>,
    bytes: usize,
}

impl SupportedProtocols {
    pub fn replace(&mut self, old: Option<&JoinParams>, new: Option<&JoinParams>) {
        self.members = self.members + u32::from(new.is_some()) - u32::from(old.is_some());
        self.bytes = self.bytes + new.map_or(0, bytes_of) - old.map_or(0, bytes_of);
        recount(&mut self.by_name, names_in(old), names_in(new));
        if self.members == 0 {
            // An emptied tree keeps its first node.
            self.by_name = BTreeMap::new();
        }
    }

    /// Whether some protocol would suit every member, were `old` replaced.
    pub fn allow(&self, old: Option<&JoinParams>, new: &JoinParams) -> bool {
        new.protocols.iter().any(|(name, _)| {
            let lacks_it = old.is_some_and(|old| old.metadata(name).is_none());
            self.by_name.get(name).copied().unwrap_or(0) + u32::from(lacks_it) == self.members
        })
    }

    /// Of all names and metadata, were `old` replaced.
    pub fn bytes_with(&self, old: Option<&JoinParams>, new: &JoinParams) -> usize {
        self.bytes + bytes_of(new) - old.map_or(0, bytes_of)
    }
}

fn bytes_of(params: &JoinParams) -> usize {
    params.protocols.iter().map(|(name, metadata)| name.len() + metadata.len()).sum()
}

/// A member may name a protocol twice.
fn names_in(params: Option<&JoinParams>) -> impl Iterator<Item = &Name> {
    BTreeSet::from_iter(params.into_iter().flat_map(|params| &params.protocols).map(|(name, _)| name)).into_iter()
}

pub fn recount<'a>(
    counts: &mut BTreeMap<Name, u32>,
    old: impl Iterator<Item = &'a Name>,
    new: impl Iterator<Item = &'a Name>,
) {
    new.for_each(|name| *counts.entry(name.clone()).or_default() += 1);
    for name in old {
        match counts.get_mut(name) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(counts.remove(name)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_counts_agree_with_a_look_at_every_member(
            joins in prop::collection::vec((0..4_u8, prop::collection::vec("[abc]", 0..4)), 0..30),
        ) {
            let (mut supported, mut members) = (SupportedProtocols::default(), BTreeMap::<u8, JoinParams>::new());
            for (id, names) in joins {
                let protocols = names.into_iter().map(|name| (name.into(), "x".into())).collect();
                let (old, new) = (members.remove(&id), JoinParams { session_timeout_ms: 0, protocols });
                let suits_all = |name: &Name| members.values().all(|other| other.metadata(name).is_some());
                prop_assert_eq!(supported.allow(old.as_ref(), &new), new.protocols.iter().any(|(name, _)| suits_all(name)));
                let bytes: usize = members.values().chain([&new]).map(bytes_of).sum();
                prop_assert_eq!(supported.bytes_with(old.as_ref(), &new), bytes);
                let new = Some(new).filter(|new| !new.protocols.is_empty());
                supported.replace(old.as_ref(), new.as_ref());
                members.extend(new.map(|new| (id, new)));
            }
        }
    }
}
