//! Tells a client that came to the wrong broker who leads now, which saves it a round of Metadata (KIP-951).

use std::collections::BTreeSet;

use crate::metadata::{Broker, Endpoint, Image};
use crate::types::{ErrorCode, Id, LeaderEpoch, NodeId, PartitionId};

pub struct Hints<'a> {
    cluster: &'a Image,
    named: BTreeSet<NodeId>,
}

pub fn deserves_hint(error_code: i16) -> bool {
    [ErrorCode::NotLeaderOrFollower, ErrorCode::FencedLeaderEpoch].iter().any(|code| code.code() == error_code)
}

impl<'a> Hints<'a> {
    pub fn new(cluster: &'a Image) -> Self {
        Self { cluster, named: BTreeSet::new() }
    }

    /// A request gives a topic's name or its id, and leaves the other empty.
    pub fn leader_of(&mut self, name: &str, id: Id, index: i32) -> Option<(NodeId, LeaderEpoch)> {
        let topic = self.cluster.topic_named(name).map_or(id, |topic| topic.id);
        let partition = self.cluster.partition(PartitionId { topic, index })?;
        self.named.extend(partition.leader);
        Some((partition.leader?, partition.leader_epoch))
    }

    /// Where a client of this listener finds the leaders that were named.
    pub fn addresses(self, listener: &'a str) -> impl Iterator<Item = (&'a Broker, &'a Endpoint)> {
        self.cluster.brokers_on(listener).filter(move |(broker, _)| self.named.contains(&broker.id))
    }
}
