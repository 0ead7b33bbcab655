use super::fixture::*;

fn reassign(c: &mut Cluster, id: PartitionId, to: Option<&[i32]>) -> Result<(), ErrorCode> {
    c.each(Command::Reassign { changes: vec![Reassignment { id, to: to.map(nodes) }], may_change_factor: true })[0]
}

fn replicas(c: &Cluster, id: PartitionId) -> (Vec<i32>, bool) {
    (numbers(&c.get(id).replicas), c.get(id).moving.is_some())
}

#[test]
fn old_replicas_stay_until_all_new_ones_are_in_sync_and_then_the_lead_moves() {
    let mut c = Cluster::of(4);
    let id = c.partition_on(&[1, 2], SAFE);
    reassign(&mut c, id, Some(&[4, 3])).unwrap();
    c.alter(id, &[1, 2, 3]).unwrap();
    assert_eq!(replicas(&c, id), (vec![4, 3, 1, 2], true));
    c.alter(id, &[1, 2, 3, 4]).unwrap();
    assert_eq!(replicas(&c, id), (vec![4, 3], false));
    c.expect(id, Some(4), &[3, 4], &[]);
}

#[test]
fn shrinking_waits_while_it_would_leave_too_few_in_sync() {
    let mut c = Cluster::of(3);
    let id = c.partition_on(&[1, 2, 3], SAFE);
    c.fence(2);
    reassign(&mut c, id, Some(&[1, 2])).unwrap();
    assert_eq!(replicas(&c, id), (vec![1, 2, 3], true));
    c.start(2);
    c.alter(id, &[1, 2, 3]).unwrap();
    assert_eq!((replicas(&c, id), c.get(id).leader_epoch), ((vec![1, 2], false), LeaderEpoch(1)));
}

#[test]
fn a_new_target_drops_what_the_last_was_adding_and_a_cancel_restores_the_order() {
    let mut c = Cluster::of(4);
    let id = c.partition_on(&[1, 2], &[]);
    reassign(&mut c, id, Some(&[3, 2])).unwrap();
    reassign(&mut c, id, Some(&[2, 4])).unwrap();
    assert_eq!(replicas(&c, id), (vec![2, 4, 1], true));
    reassign(&mut c, id, None).unwrap();
    assert_eq!(replicas(&c, id), (vec![1, 2], false));
    assert_eq!(reassign(&mut c, id, None), Err(ErrorCode::NoReassignmentInProgress));
}

#[test]
fn a_cancel_never_leaves_committed_records_on_too_few_disks() {
    let mut c = Cluster::of(5);
    let id = c.partition_on(&[1, 2], SAFE);
    reassign(&mut c, id, Some(&[3, 4, 5])).unwrap();
    c.alter(id, &[1, 3, 4]).unwrap();
    reassign(&mut c, id, None).unwrap();
    assert_eq!(replicas(&c, id), (vec![1, 2, 3, 4], true));
    c.fence(1);
    assert_eq!(reassign(&mut c, id, None), Err(ErrorCode::InvalidReplicaAssignment));
    c.start(1);
    c.alter(id, &[1, 2, 3, 4]).unwrap();
    c.expect(id, Some(1), &[1, 2], &[]);
}

#[test]
fn an_unregistered_broker_returns_with_a_later_epoch_and_no_claim_to_lead() {
    let mut c = Cluster::of(2);
    let (id, epoch) = (c.partition_on(&[1, 2], SAFE), c.run_of(2).epoch);
    c.fence(2);
    c.ok(Command::Unregister(NodeId(2)));
    c.fence(1);
    c.start(2);
    c.expect(id, None, &[], &[1]);
    assert!(c.run_of(2).epoch > epoch);
}
