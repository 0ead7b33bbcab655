use super::*;
use crate::types::codec::Codec;
use crate::types::{LeaderEpoch, NodeId};

struct Fixture {
    image: Image,
    config: BrokerConfig,
    random: fastrand::Rng,
}

impl Fixture {
    fn new() -> Self {
        let config = crate::config::load(None, &[]).unwrap().config;
        let mut fixture = Self { image: Image::default(), config, random: fastrand::Rng::with_seed(1) };
        fixture.register();
        fixture
    }

    fn run(&mut self, command: Command) -> Result<Outcome, ErrorCode> {
        let decision =
            decide(&self.image, &self.config, command, || self.random.u64(..)).map_err(|rejection| rejection.code)?;
        decision.records.iter().for_each(|record| self.image.replay(record));
        Ok(decision.outcome)
    }

    fn register(&mut self) {
        let broker = Broker { id: NodeId(1), epoch: 0, rack: None, endpoints: Vec::new(), directories: Vec::new() };
        self.run(Command::Register(broker)).unwrap();
    }

    fn create(&mut self, name: &str, partitions: i32, assignment: Option<&[&[i32]]>) -> Result<Id, ErrorCode> {
        let assignment =
            assignment.map(|all| all.iter().map(|one| one.iter().copied().map(NodeId).collect()).collect());
        let (name, overrides) = (name.to_owned(), [("segment.ms".to_owned(), "9".to_owned())].into());
        let topic = NewTopic { name, partitions, replication_factor: 1, assignment, overrides, validate_only: false };
        match self.run(Command::CreateTopic(topic))? {
            Outcome::Created { id } => Ok(id),
            other => panic!("{other:?}"),
        }
    }

    fn grow(&mut self, topic: &str, total: i32) -> Result<Outcome, ErrorCode> {
        let more = MorePartitions { topic: topic.to_owned(), total, assignment: None, validate_only: false };
        self.run(Command::AddPartitions(more))
    }
}

#[test]
fn a_name_that_differs_only_in_dots_is_refused_until_its_twin_goes() {
    let mut cluster = Fixture::new();
    let id = cluster.create("a.b", 1, None).unwrap();
    assert_eq!(cluster.create("a_b", 1, None), Err(ErrorCode::InvalidTopicException));
    cluster.run(Command::DeleteTopic(TopicRef::Id(id))).unwrap();
    assert!(cluster.create("a_b", 1, None).is_ok() && cluster.image.was_deleted(id));
}

#[test]
fn manual_assignments_name_registered_brokers_once_each() {
    let mut cluster = Fixture::new();
    for bad in [&[&[2][..]][..], &[&[1, 1]], &[&[]], &[&[1], &[]]] {
        assert_eq!(cluster.create("t", -1, Some(bad)), Err(ErrorCode::InvalidReplicaAssignment));
    }
    cluster.create("t", -1, Some(&[&[1], &[1]])).unwrap();
    assert_eq!(cluster.image.partition_count(), 2);
}

#[test]
fn partition_counts_only_rise_and_have_limits() {
    let mut cluster = Fixture::new();
    cluster.create("t", 3, None).unwrap();
    for total in [-1, 2, 3, 100_001] {
        assert_eq!(cluster.grow("t", total), Err(ErrorCode::InvalidPartitions));
    }
    assert_eq!(cluster.grow("t", 100_000), Ok(Outcome::Done));
    cluster.create("u", 100_000, None).unwrap();
    assert_eq!(cluster.create("v", 1, None), Err(ErrorCode::PolicyViolation));
}

#[test]
fn each_start_brings_new_epochs() {
    let mut cluster = Fixture::new();
    let id = PartitionId { topic: cluster.create("t", 1, None).unwrap(), index: 0 };
    cluster.run(Command::MarkOffline(id)).unwrap();
    assert_eq!(cluster.image.partition(id).unwrap().leader, None);
    cluster.register();
    let partition = cluster.image.partition(id).unwrap();
    assert_eq!((partition.leader, partition.leader_epoch), (Some(NodeId(1)), LeaderEpoch(2)));
    assert_eq!(cluster.image.brokers[&NodeId(1)].epoch, 1);
}

#[test]
fn a_snapshot_replays_to_the_same_image() {
    let mut cluster = Fixture::new();
    for name in ["a.1", "b", "c"] {
        cluster.create(name, 2, None).unwrap();
    }
    cluster.grow("b", 5).unwrap();
    cluster.run(Command::DeleteTopic(TopicRef::Name("c".to_owned()))).unwrap();
    assert_eq!(cluster.run(Command::TakeProducerIds), Ok(Outcome::ProducerIds(0..1000)));
    let mut replayed = Image::default();
    Vec::<Record>::from_bytes(&cluster.image.to_records().to_bytes()).unwrap().iter().for_each(|r| replayed.replay(r));
    assert_eq!(replayed, cluster.image);
}
