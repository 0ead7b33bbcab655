use super::fixture::*;

const UNCLEAN: &[(&str, &str)] = &[("unclean.leader.election.enable", "true")];

/// Broker 1 alone was in sync when it died.
fn offline(settings: &[(&str, &str)]) -> (Cluster, PartitionId) {
    let mut c = Cluster::of(4);
    let id = c.partition_on(&[1, 2, 3, 4], settings);
    c.alter(id, &[1]).unwrap();
    c.fence(1);
    (c, id)
}

#[test]
fn the_isr_comes_before_eligible_replicas_and_those_before_no_leader() {
    let mut c = Cluster::of(3);
    let id = c.partition_on(&[1, 2, 3], &[("min.insync.replicas", "3")]);
    c.alter(id, &[1, 3]).unwrap();
    c.fence(1);
    c.expect(id, Some(3), &[3], &[1, 2]);
    c.fence(3);
    c.expect(id, Some(2), &[2], &[3, 1]);
    c.fence(2);
    c.expect(id, None, &[], &[2, 3, 1]);
    assert_eq!(c.get(id).leader_epoch, LeaderEpoch(3));
}

#[test]
fn a_stale_replica_never_leads_by_itself() {
    let (mut c, id) = offline(&[]);
    c.start(2);
    c.expect(id, None, &[], &[1]);
    assert_eq!(wants_unclean_election(&c.image, &c.config), []);
    c.start(1);
    c.expect(id, Some(1), &[1], &[]);
}

#[test]
fn an_unclean_election_is_wanted_while_it_is_allowed_and_a_replica_lives() {
    let (mut c, id) = offline(UNCLEAN);
    c.partition_on(&[2], UNCLEAN);
    assert_eq!(wants_unclean_election(&c.image, &c.config), [id]);
    (2..=4).for_each(|node| c.fence(node));
    assert_eq!(wants_unclean_election(&c.image, &c.config), []);
}

#[test]
fn an_unclean_election_takes_the_highest_epoch_then_the_longest_log_then_the_first_replica() {
    for (ends, winner) in [
        ([(2, 0, 900), (3, 1, 10), (4, 0, 50)], 3),
        ([(2, 1, 10), (3, 0, 900), (4, 1, 11)], 4),
        ([(4, 1, 10), (3, 1, 10), (2, 1, 9)], 3),
    ] {
        let (mut c, id) = offline(&[]);
        assert_eq!(c.each(Command::ElectUnclean(vec![c.election(id, &ends)])), [Ok(())]);
        c.expect(id, Some(winner), &[winner], &[]);
    }
}

#[test]
fn an_unclean_election_forgets_who_was_eligible_or_last_known() {
    let mut c = Cluster::of(3);
    let [safe, damaged] = [SAFE, &[]].map(|settings| c.partition_on(&[3, 2, 1], settings));
    c.alter(damaged, &[3]).unwrap();
    c.lose(3, damaged);
    (1..=3).for_each(|node| c.fence(node));
    c.start(1);
    let elections = [safe, damaged].map(|id| c.election(id, &[(1, 0, 0)]));
    c.ok(Command::ElectUnclean(elections.into()));
    c.expect(safe, Some(1), &[1], &[]);
    assert_eq!((c.get(damaged).leader, c.get(damaged).last_known), (Some(NodeId(1)), None));
}

#[test]
fn an_unclean_election_trusts_no_answer_that_has_gone_stale() {
    let (mut c, id) = offline(&[]);
    let (gone, overtaken) = (c.election(id, &[(2, 0, 5), (3, 0, 5)]), c.election(id, &[(4, 0, 5)]));
    c.start(2);
    c.fence(3);
    assert_eq!(c.each(Command::ElectUnclean(vec![gone])), [Err(ErrorCode::EligibleLeadersNotAvailable)]);
    c.start(1);
    assert_eq!(c.each(Command::ElectUnclean(vec![overtaken.clone()])), [Err(ErrorCode::ElectionNotNeeded)]);
    c.fence(1);
    assert_eq!(c.each(Command::ElectUnclean(vec![overtaken])), [Err(ErrorCode::FencedLeaderEpoch)]);
    assert_eq!(c.run(Command::AskUnclean(None)), Err(ErrorCode::InvalidRequest));
}

#[test]
fn the_preferred_replica_is_elected_on_request_once_it_is_in_sync() {
    let mut c = Cluster::of(2);
    let id = c.partition_on(&[1, 2], &[]);
    c.start(1);
    let ask = Command::ElectPreferred(Some(vec![id, id, PartitionId { index: 1, ..id }]));
    assert_eq!(c.each(ask.clone())[0], Err(ErrorCode::PreferredLeaderNotAvailable));
    c.alter(id, &[2, 1]).unwrap();
    assert_eq!(c.each(ask), [Ok(()), Err(ErrorCode::ElectionNotNeeded), Err(ErrorCode::UnknownTopicOrPartition)]);
    c.expect(id, Some(1), &[2, 1], &[]);
}

#[test]
fn a_rebalance_moves_only_what_is_ready() {
    let mut c = Cluster::of(2);
    let [ready, behind] = [(); 2].map(|()| c.partition_on(&[1, 2], &[]));
    c.start(1);
    c.alter(ready, &[2, 1]).unwrap();
    assert_eq!(c.ok(Command::ElectPreferred(None)), Outcome::Done);
    assert_eq!((c.get(ready).leader, c.records.len()), (Some(NodeId(1)), 1));
    assert!(c.image.displaced_from(NodeId(1)).eq([behind]));
}

#[test]
fn a_replica_that_was_away_at_creation_may_lead_if_nothing_could_be_committed() {
    let mut c = Cluster::of(2);
    c.fence(2);
    let (short, lax) = (c.partition_on(&[1, 2], SAFE), c.partition_on(&[1, 2], &[]));
    c.register_wiped(1);
    c.start(2);
    c.expect(short, Some(2), &[2], &[]);
    c.expect(lax, None, &[], &[]);
}
