//! When each unfenced broker will have been silent for too long.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::controller::BrokerRun;
use crate::metadata::{Broker, BrokerState};
use crate::types::{Id, NodeId};

/// Time for a live broker to reach a controller that has only just become active.
pub(super) const LEAST_GRACE: Duration = Duration::from_millis(300);

struct Watch {
    epoch: i64,
    run: Id,
    deadline: Duration,
}

pub(super) struct Liveness {
    timeout: Duration,
    watches: BTreeMap<NodeId, Watch>,
    /// The brokers whose ports are being probed.
    pub probed: BTreeSet<NodeId>,
}

impl Liveness {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, watches: BTreeMap::new(), probed: BTreeSet::new() }
    }

    /// Watches a broker for as long as it is unfenced. Says whether that begins now, with a whole timeout.
    pub fn follow(&mut self, broker: &Broker, now: Duration) -> bool {
        if broker.state == BrokerState::Fenced {
            self.watches.remove(&broker.id);
            return false;
        }
        let is_new = self.watches.get(&broker.id).is_none_or(|watch| watch.epoch != broker.epoch);
        if is_new {
            self.watches
                .insert(broker.id, Watch { epoch: broker.epoch, run: broker.run, deadline: now + self.timeout });
        }
        is_new
    }

    pub fn keep_only(&mut self, is_registered: impl Fn(&NodeId) -> bool) {
        self.watches.retain(|node, _| is_registered(node));
    }

    /// Another process with the same node id keeps nobody alive.
    pub fn hear(&mut self, node: NodeId, run: Id, now: Duration) {
        if let Some(watch) = self.watches.get_mut(&node).filter(|watch| watch.run == run) {
            watch.deadline = now + self.timeout;
        }
    }

    /// Counts a silence that began before this controller was active.
    pub fn backdate(&mut self, node: NodeId, silence: Duration, now: Duration) {
        if let Some(watch) = self.watches.get_mut(&node) {
            watch.deadline = watch.deadline.min(now + self.timeout.saturating_sub(silence).max(LEAST_GRACE));
        }
    }

    /// The controller itself was not listening for `pause`, so that time counts against nobody.
    pub fn excuse(&mut self, pause: Duration, now: Duration) {
        for watch in self.watches.values_mut() {
            watch.deadline = (watch.deadline + pause).min(now + self.timeout);
        }
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.watches.values().map(|watch| watch.deadline).min()
    }

    /// Each is named again after another timeout, should it still be watched and silent.
    pub fn take_silent(&mut self, now: Duration) -> Vec<BrokerRun> {
        let mut silent = Vec::new();
        for (&node, watch) in self.watches.iter_mut().filter(|(_, watch)| watch.deadline <= now) {
            watch.deadline = now + self.timeout;
            silent.push(BrokerRun { node, epoch: watch.epoch });
        }
        silent
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    const NODE: NodeId = NodeId(1);

    fn at(ms: u64) -> Duration {
        Duration::from_millis(ms)
    }

    fn broker(epoch: i64, state: BrokerState) -> Broker {
        let run = Id(Uuid::from_u128(epoch as u128));
        Broker { id: NODE, epoch, rack: None, endpoints: Vec::new(), directories: Vec::new(), run, state }
    }

    fn watching() -> Liveness {
        let mut liveness = Liveness::new(at(3000));
        assert!(liveness.follow(&broker(1, BrokerState::Active), at(0)));
        liveness
    }

    #[test]
    fn only_the_registered_run_puts_its_deadline_off() {
        let mut liveness = watching();
        liveness.hear(NODE, broker(1, BrokerState::Active).run, at(1000));
        liveness.hear(NODE, broker(2, BrokerState::Active).run, at(2000));
        assert!(!liveness.follow(&broker(1, BrokerState::Stopping), at(2500)));
        assert!(liveness.take_silent(at(3999)).is_empty());
        assert_eq!(liveness.take_silent(at(4000)).len(), 1);
        assert!(liveness.take_silent(at(4001)).is_empty());
        liveness.follow(&broker(1, BrokerState::Fenced), at(4002));
        assert_eq!(liveness.next_deadline(), None);
    }

    #[test]
    fn the_controllers_own_pause_is_no_silence() {
        let mut liveness = watching();
        liveness.excuse(at(60_000), at(61_000));
        assert_eq!(liveness.next_deadline(), Some(at(63_000)));
    }

    #[test]
    fn an_earlier_silence_counts_but_leaves_time_to_connect() {
        let mut liveness = watching();
        liveness.backdate(NODE, at(2000), at(0));
        assert_eq!(liveness.next_deadline(), Some(at(1000)));
        liveness.backdate(NODE, at(60_000), at(0));
        assert_eq!(liveness.next_deadline(), Some(LEAST_GRACE));
    }
}
