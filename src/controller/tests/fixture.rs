//! A cluster that commits each decision at once.

use uuid::Uuid;

pub use crate::config::{BrokerConfig, Edit};
pub use crate::controller::*;
pub use crate::metadata::{Broker, BrokerState, Endpoint, Image, Partition, Record};
pub use crate::types::codec::Codec;
pub use crate::types::{ErrorCode, Id, LeaderEpoch, Level, LogEnd, NodeId, Offset, PartitionId};

pub const SAFE: &[(&str, &str)] = &[("min.insync.replicas", "2")];

pub fn nodes(numbers: &[i32]) -> Vec<NodeId> {
    numbers.iter().copied().map(NodeId).collect()
}

pub fn numbers(nodes: &[NodeId]) -> Vec<i32> {
    nodes.iter().map(|node| node.0).collect()
}

pub fn disk(number: u128) -> Id {
    Id(Uuid::from_u128(number))
}

pub fn new_topic(name: &str, partitions: i32, replication_factor: i16) -> NewTopic {
    NewTopic { name: name.to_owned(), partitions, replication_factor, ..NewTopic::default() }
}

pub struct Cluster {
    pub image: Image,
    pub config: BrokerConfig,
    pub random: fastrand::Rng,
    /// Of the last command.
    pub records: Vec<Record>,
    pub notes: Vec<String>,
}

impl Cluster {
    /// With brokers numbered from 1, all active.
    pub fn of(brokers: usize) -> Self {
        Self::in_racks(&vec![None; brokers])
    }

    pub fn in_racks(racks: &[Option<&str>]) -> Self {
        let (config, random) = (BrokerConfig::for_test(&[]), fastrand::Rng::with_seed(1));
        let mut cluster = Self { image: Image::default(), config, random, records: Vec::new(), notes: Vec::new() };
        cluster.image.level = Level::LATEST;
        for (node, rack) in (1..).zip(racks) {
            let broker = Broker { rack: rack.map(str::to_owned), ..cluster.next_run(node) };
            cluster.ok(Command::Register(broker));
            cluster.unfence(node, Some(&[]));
        }
        cluster
    }

    /// Commands and outcomes go through their encoding, as they do between nodes.
    pub fn ask(&mut self, command: Command) -> Result<Outcome, Rejection> {
        let command = Command::from_bytes(&command.to_bytes()).unwrap();
        let outcome = decide(&self.image, &self.config, command, || self.random.u64(..)).map(|decision| {
            decision.records.iter().for_each(|record| self.image.replay(record));
            self.notes = decision.notes.iter().map(Note::to_string).collect();
            self.records = decision.records;
            decision.outcome
        });
        if outcome.is_err() {
            (self.records, self.notes) = Default::default();
        }
        Codec::from_bytes(&outcome.to_bytes()).unwrap()
    }

    pub fn run(&mut self, command: Command) -> Result<Outcome, ErrorCode> {
        self.ask(command).map_err(|rejection| rejection.code)
    }

    pub fn ok(&mut self, command: Command) -> Outcome {
        self.ask(command).unwrap()
    }

    pub fn each(&mut self, command: Command) -> Vec<Result<(), ErrorCode>> {
        match self.ok(command) {
            Outcome::Each(results) => results,
            Outcome::Verdicts(verdicts) => verdicts.into_iter().map(|it| it.map_err(|why| why.code)).collect(),
            other => panic!("{other:?} has no result for each"),
        }
    }

    /// A new process with the broker's address and disks.
    pub fn next_run(&mut self, node: i32) -> Broker {
        let (id, run) = (NodeId(node), Id::generate(|| self.random.u64(..)));
        if let Some(known) = self.image.brokers.get(&id) {
            return Broker { run, ..Broker::clone(known) };
        }
        let endpoints = vec![Endpoint { listener: "PLAIN".into(), host: format!("host{node}"), port: 9092 }];
        let directories = vec![disk(node as u128)];
        Broker { id, epoch: 0, rack: None, endpoints, directories, run, state: BrokerState::Fenced }
    }

    pub fn run_of(&self, node: i32) -> BrokerRun {
        BrokerRun { node: NodeId(node), epoch: self.image.brokers[&NodeId(node)].epoch }
    }

    pub fn register(&mut self, node: i32) {
        let broker = self.next_run(node);
        self.ok(Command::Register(broker));
    }

    pub fn register_wiped(&mut self, node: i32) {
        let directories = vec![disk(self.random.u128(..))];
        let broker = Broker { directories, ..self.next_run(node) };
        self.ok(Command::Register(broker));
    }

    pub fn unfence(&mut self, node: i32, lost: Option<&[PartitionId]>) {
        self.ok(Command::Unfence { broker: self.run_of(node), lost: lost.map(<[_]>::to_vec) });
    }

    pub fn start(&mut self, node: i32) {
        self.register(node);
        self.unfence(node, Some(&[]));
    }

    pub fn fence(&mut self, node: i32) {
        self.ok(Command::Fence { broker: self.run_of(node), cause: FenceCause::Silent });
    }

    pub fn retire(&mut self, node: i32) {
        self.ok(Command::Retire(self.run_of(node)));
    }

    pub fn lose(&mut self, node: i32, id: PartitionId) {
        self.ok(Command::ReplicasLost { broker: self.run_of(node), ids: vec![id] });
    }

    pub fn create(&mut self, topic: NewTopic) -> Result<Id, ErrorCode> {
        let Outcome::Created { id } = self.run(Command::CreateTopic(topic))? else { panic!("nothing was created") };
        Ok(id)
    }

    pub fn assign(&mut self, name: &str, all: &[&[i32]], settings: &[(&str, &str)]) -> Result<Id, ErrorCode> {
        let assignment = Some(all.iter().map(|one| nodes(one)).collect());
        let overrides = settings.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
        self.create(NewTopic { assignment, overrides, ..new_topic(name, -1, -1) })
    }

    /// A new topic of one partition. The first is named `t0`.
    pub fn partition_on(&mut self, replicas: &[i32], settings: &[(&str, &str)]) -> PartitionId {
        let name = format!("t{}", self.image.partition_count());
        PartitionId { topic: self.assign(&name, &[replicas], settings).unwrap(), index: 0 }
    }

    pub fn grow(&mut self, topic: &str, total: i32) -> Result<Outcome, ErrorCode> {
        let more = MorePartitions { topic: topic.to_owned(), total, assignment: None, validate_only: false };
        self.run(Command::AddPartitions(more))
    }

    pub fn set(&mut self, topic: &str, key: &str, value: &str) {
        let edits = [(key.to_owned(), Edit::Set(value.to_owned()))].into();
        let change = Configure { name: topic.into(), replaces: false, edits, validate_only: false };
        self.ok(Command::ConfigureTopic(change));
    }

    pub fn get(&self, id: PartitionId) -> &Partition {
        self.image.partition(id).unwrap()
    }

    /// The leader, the ISR and the eligible replicas.
    #[track_caller]
    pub fn expect(&self, id: PartitionId, leader: Option<i32>, isr: &[i32], eligible: &[i32]) {
        let found = self.get(id);
        assert_eq!((found.leader, &found.isr, &found.eligible), (leader.map(NodeId), &nodes(isr), &nodes(eligible)));
    }

    /// As a leader with the latest metadata would make it.
    pub fn proposal(&self, id: PartitionId, isr: &[i32]) -> IsrChange {
        let seen = |node| (node, self.image.brokers.get(&node).map(|broker| broker.epoch));
        let (partition, isr) = (self.get(id), nodes(isr).into_iter().map(seen).collect());
        IsrChange { id, leader_epoch: partition.leader_epoch, partition_epoch: partition.epoch, isr }
    }

    pub fn propose(&mut self, sender: i32, change: IsrChange) -> Result<(), ErrorCode> {
        self.each(Command::AlterIsr { leader: self.run_of(sender), changes: vec![change] })[0]
    }

    pub fn alter(&mut self, id: PartitionId, isr: &[i32]) -> Result<(), ErrorCode> {
        self.propose(self.get(id).leader.unwrap().0, self.proposal(id, isr))
    }

    /// From each broker's last epoch and log end offset.
    pub fn election(&self, id: PartitionId, ends: &[(i32, i32, i64)]) -> UncleanElection {
        let end = |&(node, epoch, offset)| {
            (self.run_of(node), LogEnd { epoch: Some(LeaderEpoch(epoch)), offset: Offset(offset) })
        };
        UncleanElection { id, leader_epoch: self.get(id).leader_epoch, ends: ends.iter().map(end).collect() }
    }

    pub fn layout(&self, topic: &str) -> Vec<Vec<i32>> {
        self.image.topic_named(topic).unwrap().partitions.iter().map(|it| numbers(&it.replicas)).collect()
    }

    pub fn snapshot(&self) -> Image {
        let (bytes, mut image) = (self.image.to_records().to_bytes(), Image::default());
        image.replay_checked(&Vec::from_bytes(&bytes).unwrap()).unwrap();
        image
    }
}
