//! Who votes, and how that changes. Every controller that is linked copies the log. The metadata says which of them
//! are meant to vote, and the leader brings the membership there one step at a time.

use std::collections::BTreeSet;
use std::time::Duration;

use raft::eraftpb::{ConfChange, ConfChangeType, ConfState};

use super::Quorum;
use crate::env::Env;
use crate::metadata::{Controller, QuorumRole, Voter};
use crate::types::NodeId;
use crate::types::codec::{Codec, stored_fields, stored_variants};

/// An observer that is away for this long is forgotten. It is admitted again should it return.
const LONGEST_ABSENCE: Duration = Duration::from_secs(60);
const MAX_CONTROLLERS: usize = 1000;

pub fn raft_id(voter: &Voter) -> u64 {
    voter.directory.0.as_u64_pair().0
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    pub voters: Vec<Voter>,
    pub learners: Vec<Voter>,
}
stored_fields!(Membership { voters, learners });

/// One at a time, so that any majority before a change meets any majority after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MembershipChange {
    /// Also takes a voter's vote.
    AddLearner(Voter),
    Remove(Voter),
    Promote(Voter),
}
stored_variants!(MembershipChange { 1 => AddLearner(voter), 2 => Remove(voter), 3 => Promote(voter) });

impl MembershipChange {
    pub fn for_raft(self) -> ConfChange {
        let (change_type, voter) = match self {
            Self::AddLearner(voter) => (ConfChangeType::AddLearnerNode, voter),
            Self::Remove(voter) => (ConfChangeType::RemoveNode, voter),
            Self::Promote(voter) => (ConfChangeType::AddNode, voter),
        };
        ConfChange { change_type, node_id: raft_id(&voter), ..ConfChange::default() }
    }

    pub fn describe(self) -> String {
        let (Self::AddLearner(voter) | Self::Remove(voter) | Self::Promote(voter)) = self;
        let what = match self {
            Self::AddLearner(_) => "copies the metadata log, and does not vote",
            Self::Remove(_) => "leaves the quorum, since that node has gone or has another directory now",
            Self::Promote(_) => "has caught up, and votes",
        };
        format!("node {} with metadata directory {} {what}", voter.node.0, voter.directory)
    }
}

impl Membership {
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

    pub fn apply(&mut self, change: MembershipChange) {
        let (MembershipChange::AddLearner(voter) | MembershipChange::Remove(voter) | MembershipChange::Promote(voter)) =
            change;
        [&mut self.voters, &mut self.learners].into_iter().for_each(|list| list.retain(|member| *member != voter));
        match change {
            MembershipChange::AddLearner(_) => self.learners.push(voter),
            MembershipChange::Promote(_) => self.voters.push(voter),
            MembershipChange::Remove(_) => {}
        }
    }

    /// The next step towards `present` representing its node. Its old self goes first: being dead, it only raises
    /// the majority.
    fn next_for(&self, present: Voter, may_vote: bool) -> Option<MembershipChange> {
        let of_node = |list: &[Voter]| list.iter().find(|member| member.node == present.node).copied();
        match (of_node(&self.voters), of_node(&self.learners)) {
            (_, Some(learner)) if learner != present => Some(MembershipChange::Remove(learner)),
            (Some(voter), _) if voter == present => None,
            (_, None) => Some(MembershipChange::AddLearner(present)),
            (Some(old), _) => may_vote.then_some(MembershipChange::Remove(old)),
            (None, _) => may_vote.then_some(MembershipChange::Promote(present)),
        }
    }
}

impl<E: Env> Quorum<E> {
    /// On the leader.
    pub(super) fn update_membership(&self) {
        if self.active_term().is_none() || self.node.borrow().raft.has_pending_conf() {
            return;
        }
        match self.next_membership_change() {
            // Its successor takes its vote. A leader that did so itself would go on leading.
            Some(MembershipChange::AddLearner(voter)) if voter == self.own.get() => {
                self.successor().into_iter().for_each(|successor| self.node.borrow_mut().transfer_leader(successor));
            }
            // One that is dropped is proposed again at the next tick.
            Some(change) => drop(self.node.borrow_mut().propose_conf_change(change.to_bytes(), change.for_raft())),
            None => {}
        }
    }

    fn next_membership_change(&self) -> Option<MembershipChange> {
        let node = self.node.borrow();
        let (raft, applied, linked) = (&node.raft, &node.store().applied, self.linked());
        let role = |voter: &Voter| applied.image.controllers.get(&voter.node).map(|controller| controller.role);
        let step_in = |present: &Voter| {
            let matched = raft.prs().get(raft_id(present)).map_or(0, |progress| progress.matched);
            applied.membership.next_for(*present, matched >= applied.index && role(present) == Some(QuorumRole::Voter))
        };
        let is_dismissed = |voter: &&Voter| role(voter) == Some(QuorumRole::Dismissed) && self.can_spare(voter.node);
        let has_gone = |learner: &&Voter| match role(learner) {
            Some(QuorumRole::Voter) => false,
            Some(QuorumRole::Dismissed) => !linked.contains(learner),
            _ => self.has_long_gone(learner.node),
        };
        (linked.iter().find_map(step_in))
            .or_else(|| applied.membership.learners.iter().find(has_gone).copied().map(MembershipChange::Remove))
            .or_else(|| applied.membership.voters.iter().find(is_dismissed).copied().map(MembershipChange::AddLearner))
    }

    fn has_long_gone(&self, node: NodeId) -> bool {
        self.peer(node)
            .is_none_or(|peer| peer.voter().is_none() && self.env.now() > peer.unlinked_at.get() + LONGEST_ABSENCE)
    }

    pub fn voter_of(&self, node: NodeId) -> Option<Voter> {
        self.with_applied(|applied| applied.membership.voters.iter().find(|voter| voter.node == node).copied())
    }

    pub fn is_linked(&self, node: NodeId) -> bool {
        node == self.settings.node || self.linked().iter().any(|voter| voter.node == node)
    }

    /// Whether most of the other voters are there.
    pub fn can_spare(&self, node: NodeId) -> bool {
        let (voters, linked) = (self.with_applied(|applied| applied.membership.voters.clone()), self.linked());
        let others = voters.iter().filter(|voter| voter.node != node);
        2 * others.clone().filter(|&voter| *voter == self.own.get() || linked.contains(voter)).count() > others.count()
    }

    /// Something that the metadata should say of a controller, and does not.
    pub fn unrecorded_controller(&self) -> Option<(NodeId, Option<Controller>)> {
        let (known, membership) =
            self.with_applied(|applied| (applied.image.controllers.clone(), applied.membership.clone()));
        let handshakes = Vec::from_iter(self.peers.borrow().values().filter_map(|peer| peer.handshake()));
        let present =
            handshakes.into_iter().map(|handshake| (handshake.voter.node, handshake.address, handshake.wants_vote));
        let own = (self.settings.node, self.settings.address.clone(), false);
        // A voter that is down has its address recorded too, or it could not be removed.
        let is_unknown_voter = |node: NodeId| !known.contains_key(&node) && self.voter_of(node).is_some();
        let absent =
            self.settings.voters.iter().filter(|voter| is_unknown_voter(voter.node) && !self.is_linked(voter.node));
        let absent = absent.map(|voter| (voter.node, Some(voter.address.clone()), false));
        let changed = present.chain([own]).chain(absent).find_map(|(node, address, wants_vote)| {
            let (address, before) = (address.filter(|address| address.can_be_dialled())?, known.get(&node));
            let is_listed = self.settings.voters.iter().any(|voter| voter.node == node);
            let role = match before.map_or(QuorumRole::Observer, |before| before.role) {
                QuorumRole::Observer if wants_vote || is_listed || self.voter_of(node).is_some() => QuorumRole::Voter,
                role => role,
            };
            let controller = Controller { address, role };
            let has_room = before.is_some() || known.len() < MAX_CONTROLLERS;
            (has_room && before != Some(&controller)).then_some((node, Some(controller)))
        });
        let is_forgotten = |node: NodeId| !membership.has(node) && !self.is_linked(node) && self.has_long_gone(node);
        let observers = known.iter().filter(|(_, controller)| controller.role == QuorumRole::Observer);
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
        let mut membership = Membership { voters: vec![voter(1, 10), voter(2, 20), old], learners: vec![wiped] };
        assert_eq!(membership.next_for(wiped, false), None);
        let mut steps = Vec::new();
        while let Some(change) = membership.next_for(wiped_again, true) {
            membership.apply(change);
            steps.push(change);
        }
        use MembershipChange::*;
        assert_eq!(steps, [Remove(wiped), AddLearner(wiped_again), Remove(old), Promote(wiped_again)]);
        assert_eq!(membership, Membership { voters: vec![voter(1, 10), voter(2, 20), wiped_again], learners: vec![] });
    }
}
