//! Replicas that stopped uncleanly after acknowledging from memory.

use super::fixture::*;

impl Cluster {
    fn start_after_a_crash(&mut self, node: i32, id: PartitionId, lost: &[PartitionId]) {
        self.register(node);
        self.ok(Command::ReplicasUnsynced { broker: self.run_of(node), ids: vec![id] });
        self.unfence(node, Some(lost));
    }

    fn compare(&mut self, id: PartitionId, ends: &[(i32, i32, i64)]) {
        self.ok(Command::ElectLongest(vec![self.election(id, ends)]));
    }
}

/// Brokers 2 and 3 are eligible.
fn all_down() -> (Cluster, PartitionId) {
    let mut c = Cluster::of(3);
    let id = c.partition_on(&[1, 2, 3], SAFE);
    (1..=3).for_each(|node| c.fence(node));
    (c, id)
}

#[test]
fn a_replica_that_stopped_cleanly_is_waited_for() {
    let (mut c, id) = all_down();
    c.start_after_a_crash(3, id, &[]);
    c.compare(id, &[(3, 0, 9)]);
    c.expect(id, None, &[], &[2]);
    c.start(2);
    c.expect(id, Some(2), &[2], &[]);
    assert_eq!(c.get(id).last_eligible, nodes(&[3]));
    c.alter(id, &[2, 3]).unwrap();
    assert!(!c.get(id).awaits_replicas());
}

#[test]
fn only_the_last_eligible_are_compared_and_only_once_all_have_answered() {
    let (mut c, id) = all_down();
    (1..=3).for_each(|node| c.start_after_a_crash(node, id, &[]));
    assert_eq!((wants_longest_log(&c.image), &c.get(id).last_eligible), (vec![id], &nodes(&[2, 3])));
    c.compare(id, &[(1, 0, 9), (2, 0, 5)]);
    let stale = c.election(id, &[(2, 0, 5), (3, 0, 7)]);
    c.start_after_a_crash(3, id, &[]);
    c.ok(Command::ElectLongest(vec![stale]));
    c.expect(id, None, &[], &[]);
    c.compare(id, &[(1, 1, 9), (2, 0, 5), (3, 0, 7)]);
    c.expect(id, Some(3), &[3], &[]);
}

#[test]
fn one_that_is_wiped_or_damaged_is_not_waited_for() {
    let (mut c, id) = all_down();
    c.start_after_a_crash(2, id, &[]);
    c.register_wiped(3);
    c.expect(id, Some(2), &[2], &[]);

    let (mut c, id) = all_down();
    c.start_after_a_crash(2, id, &[id]);
    c.start_after_a_crash(3, id, &[id]);
    assert_eq!((c.get(id).leader, c.get(id).last_known), (None, Some(NodeId(3))));
    c.start(3);
    c.expect(id, Some(3), &[3], &[]);
}

#[test]
fn memory_is_refused_for_internal_topics() {
    let (mut c, memory) = (Cluster::of(1), [("ack.durability", "memory")]);
    assert_eq!(c.assign("__consumer_offsets", &[&[1]], &memory), Err(ErrorCode::InvalidConfig));
    c.assign("plain", &[&[1]], &[("ack.durability", "disk")]).unwrap();
}
