//! The server-side assignors of the consumer protocol (KIP-848).
//!
//! Each is a pure function of a [`Spec`], so a large group can be assigned off the reactor.

mod bits;
mod numbering;
mod range;
mod samples;
#[cfg(test)]
mod tests;
mod uniform;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::types::Id;
use numbering::Numbering;
pub use samples::bench_specs;

/// Sorted partitions by topic. An assignor leaves out the topics of which a member gets nothing.
pub type Assignment = BTreeMap<Id, Vec<i32>>;

/// `topics` and `current` may name topics and partitions that no longer exist.
#[derive(Clone, Debug)]
pub struct MemberSpec {
    /// The instance id, else the member id: a static member keeps its place when it rejoins.
    pub sort_key: String,
    /// Members that share one `Arc` are indexed together, which is faster.
    pub topics: Arc<BTreeSet<Id>>,
    pub current: Arc<Assignment>,
}

#[derive(Clone, Debug)]
pub struct Spec {
    pub members: Vec<MemberSpec>,
    pub partition_counts: BTreeMap<Id, i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Assignor {
    /// As even as the subscriptions allow, with the fewest moves that reach that.
    Uniform,
    /// Topics with the same subscribers and partition count are split the same way.
    Range,
}

impl Assignor {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Uniform, Self::Range].into_iter().find(|assignor| assignor.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// One assignment for each member, in the order of `spec.members`.
    pub fn assign(self, spec: &Spec) -> Vec<Assignment> {
        let numbering = Numbering::new(spec);
        let owners = match self {
            Self::Uniform => uniform::owners(&numbering),
            Self::Range => range::owners(&numbering),
        };
        numbering.assignments(&owners)
    }
}
