//! What a group promises its members.
//!
//! Neither protocol keeps two members from both believing that they own a partition: one that has stalled learns only
//! later that it was replaced. Nor does a coordinator look whether a member of the current epoch owns what it commits.
//! The promise is that, of members that commit only what they were given, a replaced one has no commit accepted.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::types::PartitionId;

/// A member's partitions, each with the time since which it has had it without a break.
pub type Owned = BTreeMap<PartitionId, Duration>;

/// An accepted one.
#[derive(Clone)]
pub struct Commit {
    pub member: String,
    pub sent: Duration,
    pub answered: Duration,
}

#[derive(Default)]
pub struct Ownership {
    commits: BTreeMap<PartitionId, Vec<Commit>>,
    /// By the member's number: the epoch and the partitions of its last round, if all of that went well.
    steady: BTreeMap<usize, (i32, Vec<PartitionId>)>,
}

impl Ownership {
    /// No other member's commit may lie wholly between getting a partition and committing it. The times are the
    /// clients', so this needs no order of epochs, which start again when an empty group changes its protocol.
    pub fn note_commit(&mut self, owned: &Owned, commit: &Commit) {
        for (id, &since) in owned {
            let earlier = self.commits.entry(*id).or_default();
            let is_between = |it: &&Commit| it.member != commit.member && it.sent > since && it.answered < commit.sent;
            if let Some(Commit { member: other, sent, .. }) = earlier.iter().find(is_between) {
                let member = &commit.member;
                panic!("two owners: {member} has had {id:?} since {since:?}, and commits it after {other} at {sent:?}");
            }
            earlier.push(commit.clone());
        }
    }

    pub fn note_steady(&mut self, number: usize, epoch: i32, owned: &Owned) {
        self.steady.insert(number, (epoch, owned.keys().copied().collect()));
    }

    pub fn note_unsteady(&mut self, number: usize) {
        self.steady.remove(&number);
    }

    /// All members are steady in one epoch, and each of `partitions`, which are sorted, has one of them.
    pub fn check_settled(&self, members: usize, partitions: &[PartitionId]) -> Result<(), String> {
        let mut assigned = Vec::from_iter(self.steady.values().flat_map(|(_, owned)| owned).copied());
        assigned.sort_unstable();
        let epochs = Vec::from_iter(self.steady.values().map(|(epoch, _)| epoch));
        let is_settled = epochs.len() == members && epochs.iter().all(|it| *it == epochs[0]) && assigned == partitions;
        is_settled.then_some(()).ok_or_else(|| format!("unsettled: {members} members have only {:?}", self.steady))
    }
}
