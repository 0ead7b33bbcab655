//! What the metadata log stores. A stored shape never changes: a new need gets a new tag.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::quotas::{Limits, QuotaEntity};
use super::{Credentials, Generation, Position};
use crate::config::{Address, CommonSettings};
use crate::security::acl::Acl;
use crate::security::scram::DecoyKey;
use crate::types::codec::{stored_enum, stored_fields, stored_variants};
use crate::types::{Id, LeaderEpoch, Level, NodeId, PartitionId};

stored_enum! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub enum Record {
        1 => Bootstrapped { identity: ClusterIdentity },
        /// Also records each change of a broker's state.
        10 => BrokerRegistered { broker: Broker },
        27 => TopicCreated { id: Id, name: String, overrides: BTreeMap<String, String>, partitions: Vec<Partition> },
        28 => PartitionsAdded { topic: Id, partitions: Vec<Partition> },
        29 => PartitionChanged { id: PartitionId, partition: Partition },
        6 => TopicDeleted { id: Id },
        7 => ProducerIdsTaken { next: i64 },
        9 => GroupConfigured { group: String, overrides: BTreeMap<String, String> },
        8 => TopicConfigured { id: Id, overrides: BTreeMap<String, String> },
        /// `None` is the default of all brokers.
        17 => BrokerConfigured { node: Option<NodeId>, overrides: BTreeMap<String, String> },
        /// Should it return, its epochs go on from `next_epoch`.
        18 => BrokerUnregistered { id: NodeId, next_epoch: i64 },
        19 => QuotasSet { entity: QuotaEntity, limits: Limits },
        /// `None` forgets it.
        20 => ControllerChanged { node: NodeId, controller: Option<Controller> },
        /// How many times the quorum has been rebuilt from one voter.
        21 => QuorumRecovered { times: u32 },
        /// All that the user has. Without any, the user is forgotten.
        22 => CredentialsSet { user: Arc<str>, credentials: Credentials },
        23 => UserSeeded { user: Arc<str> },
        70 => DecoyKeyDrawn { key: DecoyKey },
        24 => AclAdded { acl: Acl },
        25 => AclRemoved { acl: Acl },
        26 => LevelFinalized { level: Level },
        /// All of a broker's, by directory id.
        40 => DirectoryGenerations { node: NodeId, generations: BTreeMap<Id, Generation> },
        /// Of all voters, by directory id.
        41 => VotersReached { positions: BTreeMap<Id, Position> },
        /// From a broker's file, or with `None` from the active controller's.
        43 => CommonSettingsPublished { node: Option<NodeId>, settings: CommonSettings },
        /// Committed records of earlier leader epochs may have been given up.
        42 => LossRecorded { id: PartitionId, leader_epoch: LeaderEpoch },
        /// Whether the broker has said that all its log directories are cordoned.
        60 => BrokerCordoned { node: NodeId, is_cordoned: bool },
    } else Legacy
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterIdentity {
    pub cluster_id: String,
    /// Tells this cluster from an earlier or later one with the same id.
    pub incarnation: Id,
    pub voters: Vec<Voter>,
}
stored_fields!(ClusterIdentity { cluster_id, incarnation, voters });

/// A voter is a node with one particular disk: once wiped it has forgotten its votes, and is someone else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Voter {
    pub node: NodeId,
    pub directory: Id,
}
stored_fields!(Voter { node, directory });

/// A node with the controller role: where others reach it, and whether it is meant to vote.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Controller {
    pub address: Address,
    pub role: QuorumRole,
}
stored_fields!(Controller { address, role });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuorumRole {
    Observer,
    Voter,
    /// An operator has taken its vote, and no setting gives that back.
    Dismissed,
}
stored_variants!(QuorumRole { 1 => Observer, 2 => Voter, 3 => Dismissed });

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Broker {
    pub id: NodeId,
    /// Rises with each start.
    pub epoch: i64,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
    pub directories: Vec<Id>,
    /// Random for each process, which tells a repeated registration from a new one.
    pub run: Id,
    pub state: BrokerState,
}
stored_fields!(Broker { id, epoch, rack, endpoints, directories, run, state });

impl Broker {
    pub fn endpoint_on(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints.iter().find(|endpoint| endpoint.listener == listener)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BrokerState {
    /// Leads nothing, is in no ISR, and is hidden from clients.
    Fenced,
    Active,
    /// Still leads what nobody could take over, but gains nothing.
    Stopping,
}
stored_variants!(BrokerState { 1 => Fenced, 2 => Active, 3 => Stopping });

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub listener: String,
    pub host: String,
    pub port: u16,
}
stored_fields!(Endpoint { listener, host, port });

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Partition {
    /// Never empty. In the order of preference for leading.
    pub replicas: Vec<NodeId>,
    /// Empty exactly when there is no leader.
    pub isr: Vec<NodeId>,
    pub leader: Option<NodeId>,
    pub leader_epoch: LeaderEpoch,
    /// Rises with every change, whether of the leader or not.
    pub epoch: i32,
    /// Replicas outside the ISR that hold every committed record, the last to leave first (KIP-966).
    /// The high watermark stands still while there are any, which keeps that true.
    pub eligible: Vec<NodeId>,
    /// The last replica that held every committed record, if it has since been found damaged.
    pub last_known: Option<NodeId>,
    /// Replicas that their brokers have reported damaged or on a failed disk, and that have not caught up since.
    pub offline: Vec<NodeId>,
    /// Meanwhile `replicas` has those of both ends.
    pub moving: Option<Arc<Move>>,
    /// Replicas that would be eligible, had they not stopped uncleanly after acknowledging from memory.
    pub last_eligible: Vec<NodeId>,
}
stored_fields!(Partition { replicas, isr, leader, leader_epoch, epoch, eligible, last_known } later {
    offline, moving, last_eligible
});

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    pub from: Vec<NodeId>,
    pub to: Vec<NodeId>,
}
stored_fields!(Move { from, to });

impl Partition {
    /// Replicas that are being added do not count, so a move never raises the least ISR that commits.
    pub fn replication_factor(&self) -> usize {
        self.moving.as_ref().map_or(self.replicas.len(), |moving| moving.from.len())
    }

    pub fn is_adding(&self, node: NodeId) -> bool {
        self.moving.as_ref().is_some_and(|moving| !moving.from.contains(&node)) && self.replicas.contains(&node)
    }

    pub fn is_removing(&self, node: NodeId) -> bool {
        self.moving.as_ref().is_some_and(|moving| !moving.to.contains(&node)) && self.replicas.contains(&node)
    }

    /// Whether the replica is taken to hold all that is committed, and so may be elected.
    pub fn counts_on(&self, node: NodeId) -> bool {
        self.isr.contains(&node) || self.eligible.contains(&node)
    }

    /// Whether an election that counts as clean may choose it, so that its log must not be emptied.
    pub fn may_elect(&self, node: NodeId) -> bool {
        self.counts_on(node) || self.last_eligible.contains(&node)
    }

    /// Whether it may be elected, if only for want of a better.
    pub fn may_have_to_lead(&self, node: NodeId) -> bool {
        self.may_elect(node) || self.last_known == Some(node)
    }

    /// Whether a replica outside the ISR may be elected, so that nothing more may be committed.
    pub fn awaits_replicas(&self) -> bool {
        !self.eligible.is_empty() || !self.last_eligible.is_empty()
    }

    /// With every replica in sync.
    pub fn new(replicas: Vec<NodeId>) -> Self {
        Self { isr: replicas.clone(), leader: replicas.first().copied(), replicas, ..Self::default() }
    }
}
