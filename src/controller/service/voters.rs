//! Keeps the metadata's list of controllers true, and changes who votes on request. One task does both, so that
//! neither overwrites the other.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::FutureExt;

use super::Term;
use crate::config::Address;
use crate::controller::{Command, Rejection, VoterChange};
use crate::env::{Env, Promise, timeout};
use crate::metadata::{Controller, QuorumRole};
use crate::types::{ErrorCode, Id, NodeId};

const CHANGE_TIMEOUT: Duration = Duration::from_secs(25);

type Verdict = Result<(), Rejection>;

/// Each belongs to a session's command or to a connection, which bounds them.
pub(super) type Requests = RefCell<VecDeque<(VoterChange, Rc<Promise<Verdict>>)>>;

impl<E: Env> Term<E> {
    pub(super) async fn record_controllers(self: Rc<Self>) {
        loop {
            let asked = self.changed.until(|| !self.voter_changes.borrow().is_empty());
            asked.or(self.quorum.changed().until(|| self.quorum.unrecorded_controller().is_some())).await;
            while let Some((node, controller)) = self.quorum.unrecorded_controller() {
                self.record(node, controller).await;
            }
            let Some((change, verdict)) = self.voter_changes.borrow_mut().pop_front() else { continue };
            let checked = self.check(&change);
            if let Ok(controller) = &checked {
                self.record(change.node(), Some(controller.clone())).await;
            }
            verdict.keep(checked.map(drop));
        }
    }

    async fn record(&self, node: NodeId, controller: Option<Controller>) {
        let is_recorded = || self.quorum.image().controllers.get(&node) == controller.as_ref();
        if !is_recorded() {
            self.queue.add(Command::SetController(node, controller.clone()), None);
            self.changed.until(is_recorded).await;
        }
    }

    fn check(&self, change: &VoterChange) -> Result<Controller, Rejection> {
        let node = change.node();
        let (known, voter) = (self.quorum.image().controllers.get(&node).cloned(), self.quorum.voter_of(node));
        let is_meant_to_vote = known.as_ref().is_some_and(|known| known.role == QuorumRole::Voter);
        let is_another = |id| id != Id::default() && voter.is_some_and(|voter| !self.quorum.has_directory(voter, id));
        let (code, problem) = match (change, known) {
            (VoterChange::Add(_) | VoterChange::AddAt(..), _) if voter.is_some() && is_meant_to_vote => {
                (ErrorCode::DuplicateVoter, "votes already")
            }
            (VoterChange::Add(_) | VoterChange::AddAt(..), Some(known)) if self.quorum.is_linked(node) => {
                if let VoterChange::AddAt(_, directory, addresses) = change {
                    self.check_identity(node, &known, *directory, addresses)?;
                }
                return Ok(Controller { role: QuorumRole::Voter, ..known });
            }
            (VoterChange::Add(_) | VoterChange::AddAt(..), _) => (
                ErrorCode::InvalidRequest,
                "is not an observer: start it with the controller role, and with controller.quorum.bootstrap.servers",
            ),
            (VoterChange::Remove(_, id), _) if is_another(*id) => {
                (ErrorCode::VoterNotFound, "votes with another directory")
            }
            (VoterChange::Remove(..), _) if voter.is_none() && !is_meant_to_vote => {
                (ErrorCode::VoterNotFound, "is no voter")
            }
            (VoterChange::Remove(..), _) if !self.quorum.can_spare(node) => {
                (ErrorCode::InvalidRequest, "is needed: without it there would be no majority of live voters")
            }
            // An initial voter that has never been seen at work has no address on record.
            (VoterChange::Remove(..), known) => {
                let address = known.map(|known| known.address).unwrap_or_default();
                return Ok(Controller { address, role: QuorumRole::Dismissed });
            }
        };
        Err(Rejection::new(code, format!("Node {} {problem}.", node.0)))
    }

    fn check_identity(&self, node: NodeId, known: &Controller, directory: Id, addresses: &[Address]) -> Verdict {
        // Kafka's tool sends such a host for a listener on every interface, whose name only the node itself knows.
        let is_any_host = |at: &Address| at.host == "localhost" || !at.can_be_dialled();
        let is_its_own =
            |at: &Address| at.port == known.address.port && (at.host == known.address.host || is_any_host(at));
        // DescribeQuorum gives no address for one that was removed.
        let needs_no_address = addresses.is_empty() && known.role == QuorumRole::Dismissed;
        let problem = if !self.quorum.may_have_directory(node, directory) {
            format!("does not have the directory {directory}")
        } else if !needs_no_address && !addresses.iter().any(is_its_own) {
            format!("is at {}, which is not among the given listeners", known.address)
        } else {
            return Ok(());
        };
        Err(Rejection::new(ErrorCode::InvalidRequest, format!("Node {} {problem}.", node.0)))
    }

    /// Returns once the quorum has changed, which may be under another leader.
    pub(super) async fn change_voters(&self, change: VoterChange) -> Verdict {
        let (node, is_removal, verdict) = (change.node(), change.is_removal(), Rc::new(Promise::default()));
        self.voter_changes.borrow_mut().push_back((change, verdict.clone()));
        self.changed.notify();
        let deposed = async {
            self.changed.until(|| self.is_over.get()).await;
            Err(Rejection::new(ErrorCode::NotLeaderOrFollower, "The quorum has another leader now."))
        };
        async { verdict.wait().await.clone() }.or(deposed).await?;
        let is_done = || self.quorum.voter_of(node).is_none() == is_removal;
        let late = || Rejection::new(ErrorCode::RequestTimedOut, "The change is recorded, and has yet to take effect.");
        timeout(&self.env, CHANGE_TIMEOUT, self.quorum.changed().until(is_done)).await.ok_or_else(late)
    }
}
