//! Finds the active controller. All voters are asked at once, so one that is frozen delays nothing, and each keeps
//! the broker waiting for a while, so the winner of an election has its sessions at once.

use std::collections::BTreeMap;
use std::io;

use futures_lite::future;
use futures_util::future::select_all;
use tracing::{error, warn};

use super::directories::check_incarnation;
use super::pipe::{AnyLink, pipe};
use super::{Node, NodeError};
use crate::config::Address;
use crate::controller::service::messages::{STANDBY_TIME, ToBroker};
use crate::env::{Backoff, Env, Priority, timeout};
use crate::metadata::QuorumRole;
use crate::protocol::peer::{self, Mismatch, Purpose};
use crate::types::{Id, Level, NodeId};

const RETRY: Backoff = Backoff::from_millis(5, 200);

/// A link on which the active controller has said its welcome.
pub struct ControllerLink<E: Env> {
    pub controller: NodeId,
    pub link: AnyLink<E::Link>,
    /// The newest that both ends support.
    pub level: Level,
}

enum SearchError {
    /// It may pass by itself.
    Transient(String),
    /// It does not lead, and says where the leader is.
    Redirect(NodeId, Address),
    Foreign(String),
}

impl From<io::Error> for SearchError {
    fn from(error: io::Error) -> Self {
        match Mismatch::behind(&error) {
            Some(Mismatch::WeAreOlder(_)) => Self::Foreign(error.to_string()),
            _ => Self::Transient(error.to_string()),
        }
    }
}

impl<E: Env> Node<E> {
    /// Where a controller may be, and which one if that is known.
    fn candidates(&self) -> BTreeMap<Address, Option<NodeId>> {
        let (cluster, own) = (&self.config.cluster, self.config.node_id);
        let mut candidates: BTreeMap<_, _> = cluster.bootstrap.iter().map(|server| (server.clone(), None)).collect();
        let images = self.quorum().map(|it| it.image()).into_iter().chain([self.metadata.borrow().image().clone()]);
        let known = images.flat_map(|image| image.controllers);
        let voters = known.filter(|(node, it)| *node != own && it.role == QuorumRole::Voter);
        candidates.extend(voters.map(|(node, voter)| (voter.address, Some(node))));
        candidates.extend(cluster.voters.iter().map(|voter| (voter.address.clone(), Some(voter.node))));
        candidates.extend(cluster.own_address.clone().filter(|_| cluster.voters.is_empty()).map(|at| (at, Some(own))));
        candidates
    }

    pub(super) async fn find_controller(&self, except: Option<NodeId>) -> ControllerLink<E> {
        let candidates = self.candidates();
        let open = candidates.iter().filter(|(_, node)| except.is_none() || **node != except);
        let searches: Vec<_> = open.map(|(at, &node)| Box::pin(self.wait_on(at, node, except, &candidates))).collect();
        if searches.is_empty() { future::pending().await } else { select_all(searches).await.0 }
    }

    /// What each voter last said or did, for an operator.
    pub(super) fn describe_search(&self) -> String {
        let search_errors = self.search_errors.borrow();
        let describe = |(address, node): (Address, Option<NodeId>)| {
            let who = node.map_or("the bootstrap server".to_owned(), |node| format!("voter {}", node.0));
            format!("{who} at {address}: {}", search_errors.get(&address).map_or("no answer yet", String::as_str))
        };
        self.candidates().into_iter().map(describe).collect::<Vec<_>>().join("; ")
    }

    async fn wait_on(
        &self,
        address: &Address,
        node: Option<NodeId>,
        except: Option<NodeId>,
        searched: &BTreeMap<Address, Option<NodeId>>,
    ) -> ControllerLink<E> {
        let patience = (self.config.cluster.session_timeout / 2).max(3 * STANDBY_TIME);
        let mut backoff = RETRY;
        loop {
            let began = self.env.now();
            let mut outcome = timeout(&self.env, patience, self.try_controller(address, node)).await;
            if let Some(Err(SearchError::Redirect(leader, at))) = &outcome
                && !searched.contains_key(at)
            {
                outcome = timeout(&self.env, patience, self.try_controller(&at.clone(), Some(*leader))).await;
            }
            let is_foreign = matches!(outcome, Some(Err(SearchError::Foreign(_))));
            let why = match outcome {
                Some(Ok(contact)) if Some(contact.controller) != except => return contact,
                Some(Ok(_)) => "it has been silent".to_owned(),
                Some(Err(SearchError::Transient(why) | SearchError::Foreign(why))) => why,
                Some(Err(SearchError::Redirect(leader, _))) => format!("it takes node {} for the leader", leader.0),
                None => "it does not answer".to_owned(),
            };
            let is_new = self.search_errors.borrow_mut().insert(address.clone(), why.clone()).as_ref() != Some(&why);
            if is_foreign && self.registration.get().is_none() {
                self.fail(NodeError::Refused(why));
            } else if is_foreign && is_new {
                // The data is in order, so it is served on, as it would be with the quorum down.
                error!("not following the controller at {address}: {why}");
            }
            self.env.sleep(backoff.next_pause().saturating_sub(self.env.now() - began)).await;
        }
    }

    async fn try_controller(
        &self,
        address: &Address,
        expected: Option<NodeId>,
    ) -> Result<ControllerLink<E>, SearchError> {
        let (node, newest) = (self.config.node_id, self.config.cluster.max_level);
        let (link, level) = match self.controller.clone().filter(|_| expected == Some(node)) {
            Some(controller) => {
                let (ours, theirs) = pipe();
                self.env.spawn(Priority::Control, controller.serve(theirs, node, newest));
                (AnyLink::Local(ours), newest)
            }
            None => {
                let (at, purpose) = ((&*address.host, address.port), Purpose::Session {});
                let (link, level) = peer::dial_controller(&self.env, at, node, purpose, self.level()..=newest).await?;
                (AnyLink::Remote(link), level)
            }
        };
        let why = match peer::receive(&link).await? {
            ToBroker::Welcome { controller: Some(controller), cluster_id, incarnation, applied, min_isr } => {
                self.check_cluster(&cluster_id, incarnation).map_err(SearchError::Foreign)?;
                if min_isr != self.config.default_min_isr() && level < Level::Four {
                    warn!(
                        "min.insync.replicas is {min_isr} on the controller but not here: set one value on all nodes"
                    );
                }
                match self.metadata.borrow().index() {
                    Some(held) if held > applied => format!("its metadata ends at {applied}, and ours at {held}"),
                    _ => return Ok(ControllerLink { controller, link, level }),
                }
            }
            ToBroker::Standby { leader: Some(leader), address: Some(at) } => {
                return Err(SearchError::Redirect(leader, at));
            }
            ToBroker::Standby { leader: Some(leader), .. } => format!("it takes node {} for the leader", leader.0),
            ToBroker::Standby { leader: None, .. } => "it knows of no leader".to_owned(),
            _ => "it does not follow the protocol".to_owned(),
        };
        Err(SearchError::Transient(why))
    }

    fn check_cluster(&self, cluster_id: &str, incarnation: Id) -> Result<(), String> {
        self.directories.check_cluster(cluster_id, incarnation)?;
        let metadata = self.metadata.borrow();
        let followed = metadata.index().map_or(incarnation, |_| metadata.image().identity.incarnation);
        check_incarnation(cluster_id, followed, incarnation)
    }
}
