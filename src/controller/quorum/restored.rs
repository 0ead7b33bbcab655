//! A voter whose log has been put back from a copy has forgotten what it acknowledged, and could help to elect a
//! leader that lacks committed entries. So the log records how far each voter has come, and each link begins with
//! that. A voter that has less takes a new identity, and from then on is treated like one that was wiped.

use std::collections::BTreeMap;

use raft::eraftpb::{HardState, Message};
use tracing::warn;

use super::Quorum;
use super::membership::raft_id;
use super::memory::{self, Applied, Memory};
use super::wal::{Snapshot, Update, Vote, Wal};
use crate::env::Env;
use crate::metadata::{Position, Record, Voter};
use crate::storage::StorageError;
use crate::types::planted::{Fault, is_planted};
use crate::types::{Id, Level};

impl<E: Env> Quorum<E> {
    /// For the leader to commit with its next records. It names only committed entries, which no voter ever drops.
    pub fn positions(&self) -> Option<Record> {
        let node = self.node.borrow();
        let (raft, applied) = (&node.raft, &node.store().applied);
        let position = |voter: &Voter| {
            let index = raft.prs().get(raft_id(voter)).map_or(0, |progress| progress.matched).min(applied.index);
            let present = raft.raft_log.term(index).ok().filter(|&term| term > 0).map(|term| Position { term, index });
            Some((voter.directory, present.max(applied.image.voter_positions.get(&voter.directory).copied())?))
        };
        (applied.image.level >= Level::Four && applied.membership.voters.len() > 1).then(|| Record::VotersReached {
            positions: applied.membership.voters.iter().filter_map(position).collect(),
        })
    }

    /// Entries that are not applied count too, since what they say of a voter was true when they were proposed.
    pub(super) fn known_position(&self, voter: Voter) -> Option<Position> {
        let (node, incoming) = (self.node.borrow(), self.writer.incoming_image());
        let (log, of_voter) = (node.store(), |all: &BTreeMap<Id, Position>| all.get(&voter.directory).copied());
        let pending = log.after(log.applied.index).into_iter().flatten().flat_map(memory::records_in).flatten();
        let pending = pending.filter_map(|record| match record {
            Record::VotersReached { positions } => of_voter(&positions),
            _ => None,
        });
        let images = incoming.iter().chain([&log.applied.image]);
        pending.chain(images.filter_map(|image| of_voter(&image.voter_positions))).max()
    }

    /// The end of this voter's log.
    pub fn position(&self) -> Position {
        let log = &self.node.borrow().raft.raft_log;
        Position { term: log.last_term(), index: log.last_index() }
    }

    /// Takes what another voter knows of this one.
    pub(super) fn check_position(&self, known: Option<Position>) {
        if known > Some(self.position()) && !is_planted(Fault::RestoredVoterVotes) {
            self.give_up_identity();
        }
    }

    /// Nothing enters or leaves Raft from here on, until the writer has stored the new identity.
    pub(super) fn give_up_identity(&self) {
        if !self.is_outdated.replace(true) {
            warn!(
                "the metadata log in {} has lost entries that it acknowledged, as if it was put back from an older \
                 copy: this node does not vote until most of the other voters have taken it back",
                self.settings.root.display()
            );
            self.writer.wake();
            self.changed.notify();
        }
    }

    /// What is applied was committed, so it is kept.
    pub(super) async fn take_new_identity(&self, wal: &mut Wal<E>) -> Result<(), StorageError> {
        let own = Voter { node: self.settings.node, directory: Id::generate(|| self.env.random()) };
        let applied = self.with_applied(Applied::clone);
        let vote = Vote { term: self.node.borrow().raft.term, candidate: 0, commit: applied.index };
        let (level, packed) = (applied.image.level, applied.clone());
        let state = self.env.offload_if(applied.image.is_large(), move || packed.pack()).await;
        let snapshot = Snapshot { own, state, rest: Update { vote, entries: Vec::new() } };
        self.with_room(async || wal.restart(&snapshot, level, self.settings.snapshot_slack).await).await?;

        let mut memory = Memory::new(applied);
        memory.vote = HardState { term: vote.term, commit: vote.commit, ..HardState::default() };
        self.node.replace(super::raft_node(own, memory).map_err(|error| wal.damaged(error))?);
        self.writer.forget();
        self.own.set(own);
        self.is_outdated.set(false);
        self.changed.notify();
        Ok(())
    }

    /// Whether a leader's entries differ from ones that are committed here. Only forgetful voters can elect such a one.
    pub(super) fn contradicts_committed(&self, append: &Message) -> bool {
        let log = &self.node.borrow().raft.raft_log;
        let theirs = append.entries.iter().map(|entry| (entry.index, entry.term));
        let mut committed = theirs.chain([(append.index, append.log_term)]).filter(|&(at, _)| at <= log.committed);
        committed.any(|(index, term)| log.term(index).is_ok_and(|own| own != 0 && own != term))
    }
}
