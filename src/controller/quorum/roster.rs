//! Who votes, and how that changes. Every controller that is linked copies the log. The metadata says which of them
//! are meant to vote, and the leader brings the roster there one step at a time.

use std::collections::BTreeSet;
use std::time::Duration;

use raft::eraftpb::{ConfChange, ConfChangeType, ConfState};

use super::Quorum;
use crate::env::Env;
use crate::metadata::{Controller, Office, Voter};
use crate::types::NodeId;
use crate::types::codec::{Codec, stored_fields, stored_variants};

/// An observer that is away for this long is forgotten. It is admitted again should it return.
const LONGEST_ABSENCE: Duration = Duration::from_secs(60);
const MAX_CONTROLLERS: usize = 1000;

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
    /// Also takes a voter's vote.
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
            Self::Admit(_) => "copies the metadata log, and does not vote",
            Self::Remove(_) => "leaves the quorum, since that node has gone or has another directory now",
            Self::Promote(_) => "has caught up, and votes",
        };
        format!("node {} with metadata directory {} {what}", voter.node.0, voter.directory)
    }
}

impl Roster {
    fn members(&self) -> impl Iterator<Item = &Voter> {
        self.voters.iter().chain(&self.learners)
    }

    pub fn has(&self, node: NodeId) -> bool {
        self.members().any(|member| member.node == node)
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

    /// The next step towards `present` standing for its node. Its old self goes first: being dead, it only raises
    /// the majority.
    fn next_for(&self, present: Voter, may_vote: bool) -> Option<Amendment> {
        let of_node = |list: &[Voter]| list.iter().find(|member| member.node == present.node).copied();
        match (of_node(&self.voters), of_node(&self.learners)) {
            (_, Some(learner)) if learner != present => Some(Amendment::Remove(learner)),
            (Some(voter), _) if voter == present => None,
            (_, None) => Some(Amendment::Admit(present)),
            (Some(old), _) => may_vote.then_some(Amendment::Remove(old)),
            (None, _) => may_vote.then_some(Amendment::Promote(present)),
        }
    }
}

impl<E: Env> Quorum<E> {
    /// On the leader.
    pub(super) fn amend_roster(&self) {
        if self.active_term().is_none() || self.node.borrow().raft.has_pending_conf() {
            return;
        }
        match self.next_amendment() {
            // Its successor takes its vote. A leader that did so itself would go on leading.
            Some(Amendment::Admit(voter)) if voter == self.own.get() => {
                self.successor().into_iter().for_each(|successor| self.node.borrow_mut().transfer_leader(successor));
            }
            // One that is dropped is proposed again at the next tick.
            Some(amendment) => {
                drop(self.node.borrow_mut().propose_conf_change(amendment.to_bytes(), amendment.for_raft()))
            }
            None => {}
        }
    }

    fn next_amendment(&self) -> Option<Amendment> {
        let node = self.node.borrow();
        let (raft, applied, linked) = (&node.raft, &node.store().applied, self.linked());
        let office = |voter: &Voter| applied.image.controllers.get(&voter.node).map(|controller| controller.office);
        let step_in = |present: &Voter| {
            let matched = raft.prs().get(raft_id(present)).map_or(0, |progress| progress.matched);
            applied.roster.next_for(*present, matched >= applied.index && office(present) == Some(Office::Voter))
        };
        let is_dismissed = |voter: &&Voter| office(voter) == Some(Office::Dismissed) && self.can_spare(voter.node);
        let has_gone = |learner: &&Voter| match office(learner) {
            Some(Office::Voter) => false,
            Some(Office::Dismissed) => !linked.contains(learner),
            _ => self.has_long_gone(learner.node),
        };
        (linked.iter().find_map(step_in))
            .or_else(|| applied.roster.learners.iter().find(has_gone).copied().map(Amendment::Remove))
            .or_else(|| applied.roster.voters.iter().find(is_dismissed).copied().map(Amendment::Admit))
    }

    fn has_long_gone(&self, node: NodeId) -> bool {
        self.peer(node)
            .is_none_or(|peer| peer.voter().is_none() && self.env.now() > peer.unlinked_at.get() + LONGEST_ABSENCE)
    }

    pub fn voter_of(&self, node: NodeId) -> Option<Voter> {
        self.with_applied(|applied| applied.roster.voters.iter().find(|voter| voter.node == node).copied())
    }

    pub fn is_linked(&self, node: NodeId) -> bool {
        node == self.settings.node || self.linked().iter().any(|voter| voter.node == node)
    }

    /// Whether most of the other voters are there.
    pub fn can_spare(&self, node: NodeId) -> bool {
        let (voters, linked) = (self.with_applied(|applied| applied.roster.voters.clone()), self.linked());
        let others = voters.iter().filter(|voter| voter.node != node);
        2 * others.clone().filter(|&voter| *voter == self.own.get() || linked.contains(voter)).count() > others.count()
    }

    /// Something that the metadata should say of a controller, and does not.
    pub fn unrecorded_controller(&self) -> Option<(NodeId, Option<Controller>)> {
        let (known, roster) = self.with_applied(|applied| (applied.image.controllers.clone(), applied.roster.clone()));
        let greetings = Vec::from_iter(self.peers.borrow().values().filter_map(|peer| peer.greeting()));
        let present =
            greetings.into_iter().map(|greeting| (greeting.voter.node, greeting.address, greeting.wants_vote));
        let own = (self.settings.node, self.settings.address.clone(), false);
        // A voter that is down has its address recorded too, or it could not be removed.
        let is_unknown_voter = |node: NodeId| !known.contains_key(&node) && self.voter_of(node).is_some();
        let absent =
            self.settings.voters.iter().filter(|voter| is_unknown_voter(voter.node) && !self.is_linked(voter.node));
        let absent = absent.map(|voter| (voter.node, Some(voter.address.clone()), false));
        let changed = present.chain([own]).chain(absent).find_map(|(node, address, wants_vote)| {
            let (address, before) = (address.filter(|address| address.can_be_dialled())?, known.get(&node));
            let is_listed = self.settings.voters.iter().any(|voter| voter.node == node);
            let office = match before.map_or(Office::Observer, |before| before.office) {
                Office::Observer if wants_vote || is_listed || self.voter_of(node).is_some() => Office::Voter,
                office => office,
            };
            let controller = Controller { host: address.host, port: address.port, office };
            let has_room = before.is_some() || known.len() < MAX_CONTROLLERS;
            (has_room && before != Some(&controller)).then_some((node, Some(controller)))
        });
        let is_forgotten = |node: NodeId| !roster.has(node) && !self.is_linked(node) && self.has_long_gone(node);
        let observers = known.iter().filter(|(_, controller)| controller.office == Office::Observer);
        changed.or_else(|| observers.map(|(&node, _)| (node, None)).find(|&(node, _)| is_forgotten(node)))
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
