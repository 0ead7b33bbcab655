//! What the metadata log stores. A stored shape never changes: a new need gets a new tag.

use std::collections::BTreeMap;

use crate::types::codec::{stored_fields, stored_variants};
use crate::types::{Id, LeaderEpoch, NodeId, PartitionId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    Founded { founding: Founding },
    BrokerRegistered { broker: Broker },
    TopicCreated { id: Id, name: String, overrides: BTreeMap<String, String>, partitions: Vec<Partition> },
    PartitionsAdded { topic: Id, partitions: Vec<Partition> },
    PartitionChanged { id: PartitionId, partition: Partition },
    TopicDeleted { id: Id },
    ProducerIdsTaken { next: i64 },
    GroupConfigured { group: String, overrides: BTreeMap<String, String> },
    TopicConfigured { id: Id, overrides: BTreeMap<String, String> },
}
stored_variants!(Record {
    1 => Founded { founding },
    2 => BrokerRegistered { broker },
    3 => TopicCreated { id, name, overrides, partitions },
    4 => PartitionsAdded { topic, partitions },
    5 => PartitionChanged { id, partition },
    6 => TopicDeleted { id },
    7 => ProducerIdsTaken { next },
    8 => TopicConfigured { id, overrides },
    9 => GroupConfigured { group, overrides },
});

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Founding {
    pub cluster_id: String,
    /// Tells this cluster from an earlier or later one with the same id.
    pub incarnation: Id,
    pub voters: Vec<Voter>,
}
stored_fields!(Founding { cluster_id, incarnation, voters });

/// A voter is a node with one particular disk: once wiped it has forgotten its votes, and is someone else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Voter {
    pub node: NodeId,
    pub directory: Id,
}
stored_fields!(Voter { node, directory });

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Broker {
    pub id: NodeId,
    /// Rises with each start.
    pub epoch: i64,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
    pub directories: Vec<Id>,
}
stored_fields!(Broker { id, epoch, rack, endpoints, directories });

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub listener: String,
    pub host: String,
    pub port: u16,
}
stored_fields!(Endpoint { listener, host, port });

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    pub replicas: Vec<NodeId>,
    pub isr: Vec<NodeId>,
    pub leader: Option<NodeId>,
    pub leader_epoch: LeaderEpoch,
    /// Rises with every change, whether of the leader or not.
    pub epoch: i32,
}
stored_fields!(Partition { replicas, isr, leader, leader_epoch, epoch });

impl Partition {
    pub fn new(replicas: Vec<NodeId>) -> Self {
        Self {
            isr: replicas.clone(),
            leader: replicas.first().copied(),
            leader_epoch: LeaderEpoch(0),
            epoch: 0,
            replicas,
        }
    }

    pub fn led_by(&self, leader: Option<NodeId>) -> Self {
        Self { leader, leader_epoch: LeaderEpoch(self.leader_epoch.0 + 1), epoch: self.epoch + 1, ..self.clone() }
    }
}
