//! What the controller is asked, and what it answers. Both travel between nodes.

use std::ops::Range;
use std::sync::Arc;

use super::quorum::Status;
use super::{
    Configure, CredentialChange, Finalize, MismatchReport, MorePartitions, NewTopic, QuotaChange, Reassignment,
    SeedUsers, TopicRef,
};
use crate::config::{Address, CommonSettings};
use crate::metadata::{Broker, Controller};
use crate::security::acl::{Acl, Filter};
use crate::security::scram::DecoyKey;
use crate::types::codec::{Codec, Malformed, stored_enum, stored_fields, stored_variants};
use crate::types::{ErrorCode, Id, LeaderEpoch, LogEnd, NodeId, PartitionId};

stored_enum! {
    #[derive(Clone, Debug)]
    pub enum Command {
        /// Fences the broker's earlier run, and leaves this one fenced. The epoch and state given are not looked at.
        1 => Register(broker: Broker),
        /// A run's first has `lost`, with all that recovery found damaged.
        2 => Unfence { broker: BrokerRun, lost: Option<Vec<PartitionId>> },
        /// Controlled shutdown.
        3 => Retire(broker: BrokerRun),
        4 => Fence { broker: BrokerRun, cause: FenceCause },
        5 => ReplicasLost { broker: BrokerRun, ids: Vec<PartitionId> },
        /// They were reported lost, and have all again that they had before.
        70 => ReplicasRepaired { broker: BrokerRun, ids: Vec<PartitionId> },
        /// They take no more writes, but have all that they acknowledged.
        18 => ReplicasHalted { broker: BrokerRun, ids: Vec<PartitionId> },
        6 => AlterIsr { leader: BrokerRun, changes: Vec<IsrChange> },
        /// `None` is the periodic rebalance of all partitions, whose outcome is `Done`.
        7 => ElectPreferred(ids: Option<Vec<PartitionId>>),
        /// The active controller asks the replicas, and makes it `ElectUnclean`. `None` is all without a leader.
        8 => AskUnclean(ids: Option<Vec<PartitionId>>),
        9 => ElectUnclean(elections: Vec<UncleanElection>),
        10 => CreateTopic(topic: NewTopic),
        /// As `CreateTopic`, but with fewer replicas if there are too few brokers.
        11 => CreateInternalTopic(topic: NewTopic),
        12 => AddPartitions(more: MorePartitions),
        13 => ConfigureTopic(change: Configure),
        14 => ConfigureGroup(change: Configure),
        15 => DeleteTopic(topic: TopicRef),
        16 => TakeProducerIds,
        /// The active controller answers this itself.
        17 => DescribeQuorum,
        19 => Reassign { changes: Vec<Reassignment>, may_change_factor: bool },
        /// The directories are gone for good, and `ids` may have been in them.
        20 => DirectoriesLost { broker: BrokerRun, directories: Vec<Id>, ids: Vec<PartitionId> },
        21 => Unregister(node: NodeId),
        /// The name is a node id, or empty for all brokers.
        22 => ConfigureBroker(change: Configure),
        23 => SetQuotas(change: QuotaChange),
        /// An unclean election whose winner an operator has named.
        24 => ElectChosen { id: PartitionId, leader_epoch: LeaderEpoch, node: NodeId },
        /// The active controller checks it, turns it into `SetController`, and answers once the quorum has changed.
        25 => ChangeVoters(change: VoterChange),
        26 => SetController(node: NodeId, controller: Option<Controller>),
        27 => SetCredential(change: CredentialChange),
        28 => SeedUsers(seeds: SeedUsers),
        80 => OfferDecoyKey(key: DecoyKey),
        29 => AddAcls(acls: Vec<Acl>),
        30 => RemoveAcls(filter: Filter),
        31 => Forwarded(forwarded: Forwarded),
        32 => Finalize(request: Finalize),
        /// They acknowledged from memory, and their broker stopped uncleanly. It comes before a run's first `Unfence`.
        33 => ReplicasUnsynced { broker: BrokerRun, ids: Vec<PartitionId> },
        /// Among the replicas that were last eligible, once no other is.
        34 => ElectLongest(elections: Vec<UncleanElection>),
        /// The broker has written this count, with its epoch, into these log directories.
        50 => DirectoryGenerations { broker: BrokerRun, directories: Vec<Id>, count: u64 },
        /// Their directory has been put back from an older copy. It comes before a run's first `Unfence`.
        51 => ReplicasRestored { broker: BrokerRun, ids: Vec<PartitionId> },
        52 => LogMismatches { leader: BrokerRun, reports: Vec<MismatchReport> },
        /// From a broker's file, or with `None` from the active controller's.
        53 => PublishCommonSettings { node: Option<NodeId>, settings: CommonSettings },
        /// Whether all its log directories are cordoned, which only the broker knows.
        60 => Cordon { broker: BrokerRun, is_cordoned: bool },
    }
}

const FORWARDED_TAG: u8 = 31;

/// A command that a broker sends for a client. The broker has authorized it; the principal is for the log.
#[derive(Clone, Debug)]
pub struct Forwarded {
    pub principal: Arc<str>,
    pub command: Box<Command>,
}

impl Codec for Forwarded {
    fn put(&self, out: &mut Vec<u8>) {
        self.principal.put(out);
        self.command.put(out);
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        let principal = Codec::get(input)?;
        // One within another, often enough, would overflow the stack.
        if input.first() == Some(&FORWARDED_TAG) {
            return Err(Malformed);
        }
        Ok(Self { principal, command: Box::new(Command::get(input)?) })
    }
}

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

stored_enum! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub enum Outcome {
        1 => Done,
        2 => Registered { epoch: i64 },
        /// One for each partition that the command named, in its order.
        3 => Each(results: Vec<Result<(), ErrorCode>>),
        4 => Created { id: Id },
        5 => Deleted { id: Id, name: String },
        6 => ProducerIds(ids: Range<i64>),
        7 => Quorum(status: Status),
        /// As `Each`, with messages.
        8 => Verdicts(verdicts: Vec<Result<(), Rejection>>),
        9 => AclsRemoved(acls: Vec<Acl>),
    }
}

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

#[test]
fn a_forwarded_command_cannot_hold_another() {
    let forward = |command| Command::Forwarded(Forwarded { principal: "User:a".into(), command: Box::new(command) });
    let once = forward(Command::DescribeQuorum);
    assert!(Command::from_bytes(&once.to_bytes()).is_ok());
    assert!(Command::from_bytes(&forward(once).to_bytes()).is_err());
}
