//! What the controller is asked, and what it answers. Both travel between nodes.

use std::ops::Range;

use super::quorum::Status;
use super::{
    Configure, CredentialChange, Finalize, Forwarded, MismatchReport, MorePartitions, NewTopic, QuotaChange,
    Reassignment, SeedUsers, TopicRef,
};
use crate::config::Address;
use crate::config::CommonSettings;
use crate::metadata::{Broker, Controller};
use crate::security::acl::{Acl, Filter};
use crate::security::scram::DecoyKey;
use crate::types::codec::{stored_fields, stored_variants};
use crate::types::{ErrorCode, Id, LeaderEpoch, LogEnd, NodeId, PartitionId};

#[derive(Clone, Debug)]
pub enum Command {
    /// Fences the broker's earlier run, and leaves this one fenced. The epoch and state given are not looked at.
    Register(Broker),
    /// A run's first has `lost`, with all that recovery found damaged.
    Unfence {
        broker: BrokerRun,
        lost: Option<Vec<PartitionId>>,
    },
    /// Controlled shutdown.
    Retire(BrokerRun),
    Fence {
        broker: BrokerRun,
        cause: FenceCause,
    },
    ReplicasLost {
        broker: BrokerRun,
        ids: Vec<PartitionId>,
    },
    /// They were reported lost, and have all again that they had before.
    ReplicasRepaired {
        broker: BrokerRun,
        ids: Vec<PartitionId>,
    },
    /// They take no more writes, but have all that they acknowledged.
    ReplicasHalted {
        broker: BrokerRun,
        ids: Vec<PartitionId>,
    },
    AlterIsr {
        leader: BrokerRun,
        changes: Vec<IsrChange>,
    },
    /// `None` is the periodic rebalance of all partitions, whose outcome is `Done`.
    ElectPreferred(Option<Vec<PartitionId>>),
    /// The active controller turns this into `ElectUnclean`, by asking the replicas. `None` is all without a leader.
    AskUnclean(Option<Vec<PartitionId>>),
    ElectUnclean(Vec<UncleanElection>),
    CreateTopic(NewTopic),
    /// As `CreateTopic`, but with fewer replicas if there are too few brokers.
    CreateInternalTopic(NewTopic),
    AddPartitions(MorePartitions),
    ConfigureTopic(Configure),
    ConfigureGroup(Configure),
    DeleteTopic(TopicRef),
    TakeProducerIds,
    /// The active controller answers this itself.
    DescribeQuorum,
    Reassign {
        changes: Vec<Reassignment>,
        may_change_factor: bool,
    },
    /// The directories are gone for good, and `ids` may have been in them.
    DirectoriesLost {
        broker: BrokerRun,
        directories: Vec<Id>,
        ids: Vec<PartitionId>,
    },
    Unregister(NodeId),
    /// The name is a node id, or empty for all brokers.
    ConfigureBroker(Configure),
    SetQuotas(QuotaChange),
    /// An unclean election whose winner an operator has named.
    ElectChosen {
        id: PartitionId,
        leader_epoch: LeaderEpoch,
        node: NodeId,
    },
    /// The active controller checks it, turns it into `SetController`, and answers once the quorum has changed.
    ChangeVoters(VoterChange),
    SetController(NodeId, Option<Controller>),
    SetCredential(CredentialChange),
    SeedUsers(SeedUsers),
    OfferDecoyKey(DecoyKey),
    AddAcls(Vec<Acl>),
    RemoveAcls(Filter),
    Forwarded(Forwarded),
    Finalize(Finalize),
    /// They acknowledged from memory, and their broker did not stop cleanly. It comes before a run's first `Unfence`.
    ReplicasUnsynced {
        broker: BrokerRun,
        ids: Vec<PartitionId>,
    },
    /// Among the replicas that were last eligible, once no other is.
    ElectLongest(Vec<UncleanElection>),
    /// The broker has written this count, with its epoch, into these log directories.
    DirectoryGenerations {
        broker: BrokerRun,
        directories: Vec<Id>,
        count: u64,
    },
    /// Their directory has been put back from an older copy. It comes before a run's first `Unfence`.
    ReplicasRestored {
        broker: BrokerRun,
        ids: Vec<PartitionId>,
    },
    LogMismatches {
        leader: BrokerRun,
        reports: Vec<MismatchReport>,
    },
    /// From a broker's file, or with `None` from the active controller's.
    PublishCommonSettings {
        node: Option<NodeId>,
        settings: CommonSettings,
    },
    /// Whether all its log directories are cordoned, which only the broker knows.
    Cordon {
        broker: BrokerRun,
        is_cordoned: bool,
    },
}
stored_variants!(Command {
    1 => Register(broker),
    2 => Unfence { broker, lost },
    3 => Retire(broker),
    4 => Fence { broker, cause },
    5 => ReplicasLost { broker, ids },
    6 => AlterIsr { leader, changes },
    7 => ElectPreferred(ids),
    8 => AskUnclean(ids),
    9 => ElectUnclean(elections),
    10 => CreateTopic(topic),
    11 => CreateInternalTopic(topic),
    12 => AddPartitions(more),
    13 => ConfigureTopic(change),
    14 => ConfigureGroup(change),
    15 => DeleteTopic(topic),
    16 => TakeProducerIds,
    17 => DescribeQuorum,
    18 => ReplicasHalted { broker, ids },
    19 => Reassign { changes, may_change_factor },
    20 => DirectoriesLost { broker, directories, ids },
    21 => Unregister(node),
    22 => ConfigureBroker(change),
    23 => SetQuotas(change),
    24 => ElectChosen { id, leader_epoch, node },
    25 => ChangeVoters(change),
    26 => SetController(node, controller),
    27 => SetCredential(change),
    28 => SeedUsers(seeds),
    29 => AddAcls(acls),
    30 => RemoveAcls(filter),
    31 => Forwarded(forwarded),
    32 => Finalize(request),
    33 => ReplicasUnsynced { broker, ids },
    34 => ElectLongest(elections),
    50 => DirectoryGenerations { broker, directories, count },
    51 => ReplicasRestored { broker, ids },
    52 => LogMismatches { leader, reports },
    53 => PublishCommonSettings { node, settings },
    60 => Cordon { broker, is_cordoned },
    70 => ReplicasRepaired { broker, ids },
    80 => OfferDecoyKey(key),
});

#[derive(Clone, Debug)]
pub enum VoterChange {
    /// Whatever its directory and address. A link below level 4 can say no more.
    Add(NodeId),
    /// Only if it has this directory, and one of these addresses.
    AddAt(NodeId, Id, Vec<Address>),
    /// The nil id stands for whichever directory the node votes with.
    Remove(NodeId, Id),
}
stored_variants!(VoterChange { 1 => Add(node), 2 => Remove(node, directory), 3 => AddAt(node, directory, addresses) });

impl VoterChange {
    pub fn node(&self) -> NodeId {
        let (Self::Add(node) | Self::AddAt(node, ..) | Self::Remove(node, _)) = self;
        *node
    }

    pub fn is_removal(&self) -> bool {
        matches!(self, Self::Remove(..))
    }
}

/// One life of a broker's process. A command from an earlier one is rejected with `StaleBrokerEpoch`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BrokerRun {
    pub node: NodeId,
    pub epoch: i64,
}
stored_fields!(BrokerRun { node, epoch });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FenceCause {
    /// Its session timed out.
    Silent,
    /// Its link closed, and its port refuses connections.
    Refused,
    /// It said so.
    Stopped,
}
stored_variants!(FenceCause { 1 => Silent, 2 => Refused, 3 => Stopped });

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IsrChange {
    pub id: PartitionId,
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: i32,
    /// Each member that is added comes with the broker epoch under which the leader saw it catch up.
    pub isr: Vec<(NodeId, Option<i64>)>,
}
stored_fields!(IsrChange { id, leader_epoch, partition_epoch, isr });

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UncleanElection {
    pub id: PartitionId,
    /// The partition's when the replicas were asked.
    pub leader_epoch: LeaderEpoch,
    pub ends: Vec<(BrokerRun, LogEnd)>,
}
stored_fields!(UncleanElection { id, leader_epoch, ends });

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    Registered {
        epoch: i64,
    },
    /// One for each partition that the command named, in its order.
    Each(Vec<Result<(), ErrorCode>>),
    Created {
        id: Id,
    },
    Deleted {
        id: Id,
        name: String,
    },
    ProducerIds(Range<i64>),
    Quorum(Status),
    /// As `Each`, with messages.
    Verdicts(Vec<Result<(), Rejection>>),
    AclsRemoved(Vec<Acl>),
}
stored_variants!(Outcome {
    1 => Done,
    2 => Registered { epoch },
    3 => Each(results),
    4 => Created { id },
    5 => Deleted { id, name },
    6 => ProducerIds(ids),
    7 => Quorum(status),
    8 => Verdicts(verdicts),
    9 => AclsRemoved(acls),
});

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub code: ErrorCode,
    pub message: String,
}
stored_fields!(Rejection { code, message });

impl Rejection {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub fn unknown_topic() -> Self {
        Self::new(ErrorCode::UnknownTopicOrPartition, "No topic has this name.")
    }
}
