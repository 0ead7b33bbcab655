//! Who votes, and how that changes: a voter with a new disk, or one newly configured, learns first and votes later.

use std::collections::BTreeSet;

use raft::eraftpb::{ConfChange, ConfChangeType, ConfState};

use super::Quorum;
use crate::env::Env;
use crate::metadata::Voter;
use crate::types::NodeId;
use crate::types::codec::{Codec, stored_fields, stored_variants};

pub fn raft_id(voter: &Voter) -> u64 {
    voter.directory.0.as_u64_pair().0
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Roster {
    pub voters: Vec<Voter>,
    pub learners: Vec<Voter>,
}
stored_fields!(Roster { voters, learners });

/// One at a time, so that any majority before a change meets any majority after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amendment {
    Admit(Voter),
    Remove(Voter),
    Promote(Voter),
}
stored_variants!(Amendment { 1 => Admit(voter), 2 => Remove(voter), 3 => Promote(voter) });

impl Amendment {
    pub fn for_raft(self) -> ConfChange {
        let (change_type, voter) = match self {
            Self::Admit(voter) => (ConfChangeType::AddLearnerNode, voter),
            Self::Remove(voter) => (ConfChangeType::RemoveNode, voter),
            Self::Promote(voter) => (ConfChangeType::AddNode, voter),
        };
        ConfChange { change_type, node_id: raft_id(&voter), ..ConfChange::default() }
    }

    pub fn describe(self) -> String {
        let (Self::Admit(voter) | Self::Remove(voter) | Self::Promote(voter)) = self;
        let what = match self {
            Self::Admit(_) => "copies the metadata log, and does not vote yet",
            Self::Remove(_) => "leaves the quorum, since that node has another directory now",
            Self::Promote(_) => "has caught up, and votes",
        };
        format!("node {} with metadata directory {} {what}", voter.node.0, voter.directory)
    }
}

impl Roster {
    fn members(&self) -> impl Iterator<Item = &Voter> {
        self.voters.iter().chain(&self.learners)
    }

    pub fn node_of(&self, id: u64) -> Option<NodeId> {
        self.members().find(|member| raft_id(member) == id).map(|member| member.node)
    }

    /// raft-rs panics on one that is not.
    pub fn is_sound(&self) -> bool {
        let mut seen = BTreeSet::from([raft::INVALID_ID]);
        !self.voters.is_empty() && self.members().all(|member| seen.insert(raft_id(member)))
    }

    pub fn for_raft(&self) -> ConfState {
        ConfState::from((self.voters.iter().map(raft_id), self.learners.iter().map(raft_id)))
    }

    pub fn amend(&mut self, amendment: Amendment) {
        let (Amendment::Admit(voter) | Amendment::Remove(voter) | Amendment::Promote(voter)) = amendment;
        [&mut self.voters, &mut self.learners].into_iter().for_each(|list| list.retain(|member| *member != voter));
        match amendment {
            Amendment::Admit(_) => self.learners.push(voter),
            Amendment::Promote(_) => self.voters.push(voter),
            Amendment::Remove(_) => {}
        }
    }

    /// The next step towards `present` being its node's voter. Its old self goes first: being dead, it only raises
    /// the majority.
    fn next_for(&self, present: Voter, has_caught_up: bool) -> Option<Amendment> {
        let of_node = |list: &[Voter]| list.iter().find(|member| member.node == present.node).copied();
        match (of_node(&self.voters), of_node(&self.learners)) {
            (_, Some(learner)) if learner != present => Some(Amendment::Remove(learner)),
            (Some(voter), _) if voter == present => None,
            (_, None) => Some(Amendment::Admit(present)),
            (Some(old), _) => has_caught_up.then_some(Amendment::Remove(old)),
            (None, _) => has_caught_up.then_some(Amendment::Promote(present)),
        }
    }
}

impl<E: Env> Quorum<E> {
    /// On the leader: brings the roster one step closer to the voters that it is linked to.
    pub(super) fn amend_roster(&self) {
        if self.active_term().is_none() || self.node.borrow().raft.has_pending_conf() {
            return;
        }
        let mut node = self.node.borrow_mut();
        let (raft, applied) = (&node.raft, &node.store().applied);
        let next = self.peers.values().filter_map(|peer| peer.voter()).find_map(|present| {
            let matched = raft.prs().get(raft_id(&present)).map_or(0, |progress| progress.matched);
            applied.roster.next_for(present, matched >= applied.index)
        });
        if let Some(amendment) = next {
            // One that is dropped is proposed again at the next tick.
            let _ = node.propose_conf_change(amendment.to_bytes(), amendment.for_raft());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::Id;

    fn voter(node: i32, disk: u64) -> Voter {
        Voter { node: NodeId(node), directory: Id(uuid::Uuid::from_u64_pair(disk, 0)) }
    }

    #[test]
    fn a_wiped_voter_learns_and_then_replaces_its_old_self() {
        let (old, wiped, wiped_again) = (voter(3, 30), voter(3, 31), voter(3, 32));
        let mut roster = Roster { voters: vec![voter(1, 10), voter(2, 20), old], learners: vec![wiped] };
        assert_eq!(roster.next_for(wiped, false), None);
        let mut steps = Vec::new();
        while let Some(amendment) = roster.next_for(wiped_again, true) {
            roster.amend(amendment);
            steps.push(amendment);
        }
        use Amendment::*;
        assert_eq!(steps, [Remove(wiped), Admit(wiped_again), Remove(old), Promote(wiped_again)]);
        assert_eq!(roster, Roster { voters: vec![voter(1, 10), voter(2, 20), wiped_again], learners: vec![] });
    }
}
