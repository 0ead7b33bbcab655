//! The cluster as the clients of one listener are shown it.

use std::collections::BTreeSet;

use kafka_protocol::messages::BrokerId;

use super::convert::broker_id;
use crate::metadata::{Image, Partition};
use crate::types::{ErrorCode, NodeId};

pub struct ListenerView {
    reachable: BTreeSet<NodeId>,
}

impl ListenerView {
    pub fn of(image: &Image, listener: &str) -> Self {
        Self { reachable: image.brokers_on(listener).map(|(broker, _)| broker.id).collect() }
    }

    /// Clients send admin requests there. Any broker forwards them, while a controller may be no broker at all.
    pub fn controller(&self, this_node: NodeId) -> BrokerId {
        broker_id(self.reachable.get(&this_node).or(self.reachable.first()).copied())
    }

    pub fn leader(&self, partition: &Partition) -> Result<NodeId, ErrorCode> {
        let leader = partition.leader.ok_or(ErrorCode::LeaderNotAvailable)?;
        self.reachable.get(&leader).copied().ok_or(ErrorCode::ListenerNotFound)
    }

    pub fn offline_replicas(&self, partition: &Partition) -> Vec<BrokerId> {
        let is_offline = |node: &&NodeId| {
            !self.reachable.contains(node) || partition.last_known == Some(**node) || partition.offline.contains(node)
        };
        partition.replicas.iter().filter(is_offline).map(|node| BrokerId(node.0)).collect()
    }
}
