//! Finds the active controller. All voters are asked at once, so one that is frozen delays nothing, and each keeps
//! the broker waiting for a while, so the winner of an election has its sessions at once.

use std::io;
use std::time::Duration;

use futures_lite::future;
use futures_util::future::select_all;
use tracing::{error, warn};

use super::directories::check_incarnation;
use super::pipe::{AnyLink, pipe};
use super::{Node, NodeError};
use crate::config::VoterAddress;
use crate::controller::service::messages::{Down, STANDBY_TIME};
use crate::env::{Env, Rank, timeout};
use crate::protocol::peer::{self, Hello, Purpose};
use crate::types::{Id, NodeId};

const PAUSES: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(200));

/// A link on which the active controller has said its welcome.
pub struct Contact<E: Env> {
    pub controller: NodeId,
    pub link: AnyLink<E::Link>,
}

enum Obstacle {
    /// It may pass by itself.
    Passing(String),
    Foreign(String),
}

impl From<io::Error> for Obstacle {
    fn from(error: io::Error) -> Self {
        Self::Passing(error.to_string())
    }
}

impl<E: Env> Node<E> {
    pub(super) async fn find_controller(&self, except: Option<NodeId>) -> Contact<E> {
        let voters = self.config.cluster.voters.iter().filter(|voter| Some(voter.node) != except);
        let searches: Vec<_> = voters.map(|voter| Box::pin(self.wait_on(voter))).collect();
        if searches.is_empty() { future::pending().await } else { select_all(searches).await.0 }
    }

    /// What each voter last said or did, for an operator.
    pub(super) fn describe_search(&self) -> String {
        let obstacles = self.obstacles.borrow();
        let describe = |voter: &VoterAddress| {
            let obstacle = obstacles.get(&voter.node).map_or("no answer yet", String::as_str);
            format!("voter {} at {}:{}: {obstacle}", voter.node.0, voter.host, voter.port)
        };
        self.config.cluster.voters.iter().map(describe).collect::<Vec<_>>().join("; ")
    }

    async fn wait_on(&self, voter: &VoterAddress) -> Contact<E> {
        let patience = (self.config.cluster.session_timeout / 2).max(3 * STANDBY_TIME);
        let (mut pause, longest_pause) = PAUSES;
        loop {
            let began = self.env.now();
            let (why, is_foreign) = match timeout(&self.env, patience, self.knock(voter)).await {
                Some(Ok(link)) => return Contact { controller: voter.node, link },
                Some(Err(Obstacle::Passing(why))) => (why, false),
                Some(Err(Obstacle::Foreign(why))) => (why, true),
                None => ("it does not answer".to_owned(), false),
            };
            let is_news = self.obstacles.borrow_mut().insert(voter.node, why.clone()).as_ref() != Some(&why);
            if is_foreign && self.registration.get().is_none() {
                self.fail(NodeError::Refused(why));
            } else if is_foreign && is_news {
                // The data is in order, so it is served on, as it would be with the quorum down.
                error!("not following controller {}: {why}", voter.node.0);
            }
            self.env.sleep(pause.saturating_sub(self.env.now() - began)).await;
            pause = longest_pause.min(2 * pause);
        }
    }

    async fn knock(&self, voter: &VoterAddress) -> Result<AnyLink<E::Link>, Obstacle> {
        let node = self.config.node_id;
        let link = match self.controller.clone().filter(|_| voter.node == node) {
            Some(controller) => {
                let (ours, theirs) = pipe();
                self.env.spawn(Rank::Control, controller.serve(theirs, node));
                AnyLink::Local(ours)
            }
            None => {
                let hello = Hello { node, purpose: Purpose::Session {} };
                AnyLink::Remote(peer::dial(&self.env, &voter.host, voter.port, &hello).await?)
            }
        };
        let why = match peer::receive(&link).await? {
            Down::Welcome { cluster_id, incarnation, applied, min_isr } => {
                self.check_cluster(&cluster_id, incarnation).map_err(Obstacle::Foreign)?;
                if min_isr != self.config.default_min_isr() {
                    warn!(
                        "min.insync.replicas is {min_isr} on the controller but not here: set one value on all nodes"
                    );
                }
                match self.mirror.borrow().index() {
                    Some(held) if held > applied => format!("its metadata ends at {applied}, and ours at {held}"),
                    _ => return Ok(link),
                }
            }
            Down::Standby { leader: Some(leader) } => format!("it takes node {} for the leader", leader.0),
            Down::Standby { leader: None } => "it knows of no leader".to_owned(),
            _ => "it does not follow the protocol".to_owned(),
        };
        Err(Obstacle::Passing(why))
    }

    fn check_cluster(&self, cluster_id: &str, incarnation: Id) -> Result<(), String> {
        self.directories.check_cluster(cluster_id, incarnation)?;
        let mirror = self.mirror.borrow();
        let followed = mirror.index().map_or(incarnation, |_| mirror.image().founding.incarnation);
        check_incarnation(cluster_id, followed, incarnation)
    }
}
