//! The quorum as an operator sees it.

use std::time::Duration;

use super::Quorum;
use super::membership::raft_id;
use crate::env::Env;
use crate::metadata::Voter;
use crate::types::codec::stored_fields;
use crate::types::{Id, NodeId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub leader: Option<NodeId>,
    pub term: u64,
    pub committed: u64,
    pub voters: Vec<Member>,
    pub learners: Vec<Member>,
}
stored_fields!(Status { leader, term, committed, voters, learners });

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub node: NodeId,
    pub directory: Id,
    /// How much of the log it has. Only the leader knows.
    pub matched: u64,
    pub heard_ago: Option<Duration>,
}
stored_fields!(Member { node, directory, matched, heard_ago });

impl<E: Env> Quorum<E> {
    pub fn status(&self) -> Status {
        let node = self.node.borrow();
        let (raft, membership) = (&node.raft, &node.store().applied.membership);
        let member = |voter: &Voter| Member {
            node: voter.node,
            directory: voter.directory,
            matched: raft.prs().get(raft_id(voter)).map_or(0, |progress| progress.matched),
            heard_ago: self.peer(voter.node).and_then(|peer| peer.heard_at(voter)).map(|at| self.env.now() - at),
        };
        let [voters, learners] =
            [&membership.voters, &membership.learners].map(|list| list.iter().map(member).collect());
        Status { leader: self.leader(), term: raft.term, committed: raft.raft_log.committed, voters, learners }
    }
}

#[cfg(test)]
impl<E: Env> Quorum<E> {
    pub fn directory(&self) -> Id {
        self.own.get().directory
    }

    pub fn votes(&self) -> bool {
        self.with_applied(|applied| applied.membership.voters.contains(&self.own.get()))
    }
}
