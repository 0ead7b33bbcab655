use super::fixture::*;
use crate::metadata::Topic;

#[test]
fn a_name_that_differs_only_in_dots_is_refused_until_its_twin_goes() {
    let mut c = Cluster::of(1);
    let id = c.create(new_topic("a.b", 1, 1)).unwrap();
    assert_eq!(c.create(new_topic("a_b", 1, 1)), Err(ErrorCode::InvalidTopicException));
    assert_eq!(c.ok(Command::DeleteTopic(TopicRef::Id(id))), Outcome::Deleted { id, name: "a.b".into() });
    assert!(c.create(new_topic("a_b", 1, 1)).is_ok() && c.image.was_deleted(id));
}

#[test]
fn manual_assignments_name_registered_brokers_once_each_and_one_that_is_active() {
    let mut c = Cluster::of(2);
    c.fence(2);
    for bad in [&[&[3][..]][..], &[&[1, 1]], &[&[]], &[&[1], &[]], &[&[1], &[1, 2]], &[&[2]]] {
        assert_eq!(c.assign("t", bad, &[]), Err(ErrorCode::InvalidReplicaAssignment), "{bad:?}");
    }
    let id = c.partition_on(&[2, 1], SAFE);
    c.expect(id, Some(1), &[1], &[2]);
}

#[test]
fn partition_counts_only_rise_and_have_limits() {
    let mut c = Cluster::of(1);
    c.create(new_topic("t", 3, 1)).unwrap();
    for total in [-1, 2, 3] {
        assert_eq!(c.grow("t", total), Err(ErrorCode::InvalidPartitions));
    }
    assert_eq!(c.grow("t", 100_001), Err(ErrorCode::PolicyViolation));
    assert_eq!(c.grow("t", 100_000), Ok(Outcome::Done));
    c.create(new_topic("u", 100_000, 1)).unwrap();
    assert_eq!(c.create(new_topic("v", 1, 1)), Err(ErrorCode::PolicyViolation));
}

#[test]
fn producer_ids_come_in_blocks() {
    let mut c = Cluster::of(0);
    assert_eq!(c.ok(Command::TakeProducerIds), Outcome::ProducerIds(0..1000));
    assert_eq!(c.ok(Command::TakeProducerIds), Outcome::ProducerIds(1000..2000));
}

fn create_offsets(c: &mut Cluster) -> PartitionId {
    let topic = internal_topic(&c.config, Topic::OFFSETS).unwrap();
    let Outcome::Created { id } = c.ok(Command::CreateInternalTopic(topic)) else { panic!("nothing was created") };
    PartitionId { topic: id, index: 0 }
}

#[test]
fn an_internal_topic_is_as_wide_as_the_cluster_up_to_its_setting() {
    for (brokers, factor) in [(1, 1), (2, 2), (5, 3)] {
        let mut c = Cluster::of(brokers);
        let id = create_offsets(&mut c);
        assert_eq!(c.get(id).replicas.len(), factor);
    }
}

#[test]
fn an_internal_topic_widens_as_brokers_are_unfenced_and_shares_out_its_leaders() {
    let mut c = Cluster::of(1);
    let id = create_offsets(&mut c);
    let ordinary = c.partition_on(&[1], &[]);
    c.register(3);
    for (node, factor) in [(2, 2), (3, 3), (4, 3)] {
        c.start(node);
        assert!(c.layout(Topic::OFFSETS).iter().all(|replicas| replicas.len() == factor));
        c.expect(id, Some(1), &[1], &[]);
    }
    let layout = c.layout(Topic::OFFSETS);
    for (first, second) in [(1, 2), (1, 3), (2, 1), (2, 3), (3, 1), (3, 2)] {
        let count = layout.iter().filter(|replicas| replicas[..2] == [first, second]).count();
        assert!((6..=10).contains(&count), "{count} start with {first}, {second}: {layout:?}");
    }
    assert_eq!((c.get(ordinary).replicas.len(), c.snapshot() == c.image), (1, true));
}

#[test]
fn widening_raises_the_minimum_but_makes_no_newcomer_eligible() {
    let mut c = Cluster::of(1);
    c.config = BrokerConfig::for_test(SAFE);
    let id = create_offsets(&mut c);
    c.start(2);
    c.expect(id, Some(1), &[1], &[]);
    c.alter(id, &[1, 2]).unwrap();
    c.alter(id, &[1]).unwrap();
    c.expect(id, Some(1), &[1], &[2]);
}

#[test]
fn an_internal_partition_widens_only_once_it_has_a_leader() {
    let mut c = Cluster::of(1);
    let id = create_offsets(&mut c);
    c.fence(1);
    c.start(2);
    assert_eq!(c.get(id).replicas.len(), 1);
    c.start(1);
    assert_eq!(c.get(id).replicas.len(), 2);
}
