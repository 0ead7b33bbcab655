use super::fixture::*;
use crate::types::planted::{Fault, plant};

fn shrunk() -> (Cluster, PartitionId) {
    let mut c = Cluster::of(4);
    let id = c.partition_on(&[1, 2, 3], &[]);
    c.alter(id, &[1, 2]).unwrap();
    (c, id)
}

#[test]
fn an_isr_change_raises_the_partition_epoch_and_not_the_leader_epoch() {
    let (c, id) = shrunk();
    assert_eq!((c.get(id).leader_epoch, c.get(id).epoch), (LeaderEpoch(0), 1));
    assert_eq!(c.notes, ["t0-0: ISR [1, 2, 3] -> [1, 2], because leader 1 found a follower lagging"]);
}

#[test]
fn proposing_the_same_isr_voids_an_earlier_proposal() {
    let (mut c, id) = shrunk();
    let delayed = c.proposal(id, &[1, 2, 3]);
    c.alter(id, &[1, 2]).unwrap();
    assert_eq!(c.propose(1, delayed), Err(ErrorCode::InvalidUpdateVersion));
}

#[test]
fn each_change_of_a_command_is_checked_against_those_before_it() {
    let (mut c, id) = shrunk();
    let elsewhere = |other| IsrChange { id: other, ..c.proposal(id, &[1]) };
    let (no_partition, no_topic) = (PartitionId { index: -1, ..id }, PartitionId { topic: Id::default(), ..id });
    let changes = vec![elsewhere(no_partition), elsewhere(no_topic), c.proposal(id, &[1]), c.proposal(id, &[1, 2])];
    let results = c.each(Command::AlterIsr { leader: c.run_of(1), changes });
    let expected = [
        Err(ErrorCode::UnknownTopicOrPartition),
        Err(ErrorCode::UnknownTopicId),
        Ok(()),
        Err(ErrorCode::InvalidUpdateVersion),
    ];
    assert_eq!(results, expected);
}

#[test]
fn only_the_leader_of_the_current_epoch_changes_the_isr() {
    let (mut c, id) = shrunk();
    assert_eq!(c.propose(2, c.proposal(id, &[2])), Err(ErrorCode::InvalidRequest));
    c.lose(3, id);
    for (epoch, code) in [(0, ErrorCode::FencedLeaderEpoch), (2, ErrorCode::UnknownLeaderEpoch)] {
        assert_eq!(c.propose(1, IsrChange { leader_epoch: LeaderEpoch(epoch), ..c.proposal(id, &[1]) }), Err(code));
    }
}

#[test]
fn an_isr_holds_its_leader_and_only_replicas_once_each() {
    let (mut c, id) = shrunk();
    for isr in [&[][..], &[2], &[1, 4], &[1, 9], &[1, 2, 2]] {
        assert_eq!(c.alter(id, isr), Err(ErrorCode::InvalidRequest), "{isr:?}");
    }
}

#[test]
fn a_fenced_or_stopping_broker_cannot_join() {
    for leave in [Cluster::fence, Cluster::retire] {
        let (mut c, id) = shrunk();
        leave(&mut c, 3);
        assert_eq!(c.alter(id, &[1, 2, 3]), Err(ErrorCode::IneligibleReplica));
    }
}

#[test]
fn a_broker_cannot_join_on_the_progress_of_an_earlier_run() {
    let (mut c, id) = shrunk();
    let mut delayed = c.proposal(id, &[1, 2, 3]);
    c.register_wiped(3);
    c.unfence(3, Some(&[]));
    assert_eq!(c.propose(1, delayed.clone()), Err(ErrorCode::IneligibleReplica));
    delayed.isr.iter_mut().for_each(|(_, epoch)| *epoch = None);
    assert_eq!(c.propose(1, delayed.clone()), Err(ErrorCode::IneligibleReplica));
    delayed.isr[2].1 = Some(1);
    assert_eq!(c.propose(1, delayed), Ok(()));
}

#[test]
fn the_planted_fault_lets_stale_epochs_through() {
    let (mut c, id) = shrunk();
    let delayed = c.proposal(id, &[1, 2, 3]);
    c.start(3);
    c.lose(3, id);
    plant(Fault::NoIsrEpochCheck);
    assert_eq!(c.propose(1, delayed), Ok(()));
}

#[test]
fn leaving_an_isr_that_falls_below_its_minimum_makes_eligible_until_it_recovers() {
    let mut c = Cluster::of(3);
    let id = c.partition_on(&[1, 2, 3], SAFE);
    c.alter(id, &[1, 2]).unwrap();
    c.expect(id, Some(1), &[1, 2], &[]);
    c.alter(id, &[1]).unwrap();
    c.expect(id, Some(1), &[1], &[2]);
    c.alter(id, &[1, 3]).unwrap();
    c.expect(id, Some(1), &[1, 3], &[]);
}

#[test]
fn the_minimum_is_capped_at_the_number_of_replicas() {
    let mut c = Cluster::of(3);
    let id = c.partition_on(&[1, 2, 3], &[("min.insync.replicas", "5")]);
    c.alter(id, &[1]).unwrap();
    c.alter(id, &[1, 2]).unwrap();
    c.expect(id, Some(1), &[1, 2], &[3]);
    c.alter(id, &[1, 2, 3]).unwrap();
    c.expect(id, Some(1), &[1, 2, 3], &[]);
}

#[test]
fn lowering_the_minimum_clears_the_eligible_set_only_if_the_isr_suffices() {
    let mut c = Cluster::of(3);
    let id = c.partition_on(&[1, 2, 3], &[("min.insync.replicas", "3")]);
    c.alter(id, &[1]).unwrap();
    c.set("t0", "min.insync.replicas", "2");
    c.expect(id, Some(1), &[1], &[2, 3]);
    c.set("t0", "min.insync.replicas", "1");
    c.expect(id, Some(1), &[1], &[]);
}
