//! Fences the brokers that have gone: the silent after their timeout, and the dead as soon as their ports refuse.

use std::io::ErrorKind;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::Term;
use super::liveness::LEAST_GRACE;
use crate::controller::{BrokerRun, Command, FenceCause};
use crate::env::{Backoff, Env, timeout};
use crate::metadata::{Broker, BrokerState};
use crate::types::NodeId;

/// A pause of the controller shows only as a late waking, so at most this share of a timeout goes unnoticed.
const LOOKS_PER_TIMEOUT: u32 = 8;
const ORDINARY_LATENESS: Duration = Duration::from_millis(50);
const PROBE_RETRY: Backoff = Backoff::from_millis(5, 250);
const PROBE_TIME: Duration = Duration::from_millis(500);

impl<E: Env> Term<E> {
    pub(super) fn watch_brokers(self: &Rc<Self>) {
        let brokers = self.quorum.image().brokers;
        self.liveness.borrow_mut().keep_only(|node| brokers.contains_key(node));
        for broker in brokers.values() {
            if self.liveness.borrow_mut().follow(broker, self.env.now()) {
                self.probe(broker.id, LEAST_GRACE);
            }
        }
    }

    /// Every voter heard from the last leader all the time, so its silence is known. That of other brokers is not.
    pub(super) fn backdate_silence(&self, predecessor: NodeId) {
        let voter = self.quorum.status().voters.into_iter().find(|voter| voter.node == predecessor);
        if let Some(silence) = voter.and_then(|voter| voter.heard_ago) {
            self.liveness.borrow_mut().backdate(predecessor, silence, self.env.now());
        }
    }

    pub(super) async fn fence_the_silent(self: Rc<Self>) {
        loop {
            let look = self.env.now() + self.config.cluster.session_timeout / LOOKS_PER_TIMEOUT;
            let wake_at = self.liveness.borrow().next_deadline().map_or(look, |deadline| deadline.min(look));
            self.env.sleep(wake_at.saturating_sub(self.env.now())).await;
            let (now, mut liveness) = (self.env.now(), self.liveness.borrow_mut());
            let lateness = now.saturating_sub(wake_at);
            if lateness > ORDINARY_LATENESS {
                // The extra time lets the heartbeats that came during the pause be read first.
                liveness.excuse(lateness + ORDINARY_LATENESS, now);
            }
            for broker in liveness.take_silent(now) {
                self.queue.add(Command::Fence { broker, cause: FenceCause::Silent }, None);
            }
        }
    }

    /// Tries the broker's port for as long as it is unfenced and has no session. Once is not enough: a dying process
    /// closes its sockets in any order.
    pub(super) fn probe(self: &Rc<Self>, node: NodeId, delay: Duration) {
        // This process's own broker is alive, and its registration replaces that of an earlier run.
        if node == self.config.node_id || self.absent(node).is_none() || !self.liveness.borrow_mut().probed.insert(node)
        {
            return;
        }
        let term = self.clone();
        self.spawn(async move {
            term.env.sleep(delay).await;
            let mut backoff = PROBE_RETRY;
            while let Some(broker) = term.absent(node) {
                if term.refuses(&broker).await && term.absent(node).is_some() {
                    let broker = BrokerRun { node, epoch: broker.epoch };
                    term.queue.add(Command::Fence { broker, cause: FenceCause::Refused }, None);
                    break;
                }
                term.env.sleep(backoff.next_pause()).await;
            }
            term.liveness.borrow_mut().probed.remove(&node);
        });
    }

    fn absent(&self, node: NodeId) -> Option<Arc<Broker>> {
        let broker = self.quorum.image().brokers.get(&node).cloned();
        broker.filter(|broker| broker.state != BrokerState::Fenced && self.session(node, broker.run).is_none())
    }

    async fn refuses(&self, broker: &Broker) -> bool {
        let Some(endpoint) = broker.endpoints.first() else { return false };
        let attempt = timeout(&self.env, PROBE_TIME, self.env.connect(&endpoint.host, endpoint.port)).await;
        matches!(attempt, Some(Err(error)) if error.kind() == ErrorKind::ConnectionRefused)
    }
}
