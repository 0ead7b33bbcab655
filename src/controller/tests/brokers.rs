use super::fixture::*;

#[test]
fn a_restarted_broker_leads_nothing_until_unfenced_and_then_under_a_new_epoch() {
    let mut c = Cluster::of(1);
    let id = c.partition_on(&[1], &[]);
    let broker = c.next_run(1);
    assert_eq!(c.ok(Command::Register(broker)), Outcome::Registered { epoch: 1 });
    c.expect(id, None, &[], &[1]);
    assert_eq!((c.image.active_epoch(NodeId(1)), c.image.brokers_on("PLAIN").count()), (None, 0));
    assert!(c.image.leaderless().eq([id]));
    c.unfence(1, Some(&[]));
    c.expect(id, Some(1), &[1], &[]);
    assert_eq!((c.get(id).leader_epoch, c.image.active_epoch(NodeId(1))), (LeaderEpoch(2), Some(1)));
}

#[test]
fn a_repeated_registration_changes_nothing() {
    let mut c = Cluster::of(1);
    let again = Broker::clone(&c.image.brokers[&NodeId(1)]);
    assert_eq!(c.ok(Command::Register(again)), Outcome::Registered { epoch: 0 });
    assert_eq!(c.records, []);
}

#[test]
fn commands_of_an_earlier_run_or_a_stranger_are_rejected() {
    let mut c = Cluster::of(1);
    let (earlier, stranger) = (c.run_of(1), BrokerRun { node: NodeId(9), epoch: 0 });
    c.start(1);
    for (broker, code) in [(earlier, ErrorCode::StaleBrokerEpoch), (stranger, ErrorCode::BrokerIdNotRegistered)] {
        for command in [
            Command::Unfence { broker, lost: None },
            Command::Retire(broker),
            Command::Fence { broker, cause: FenceCause::Refused },
            Command::ReplicasLost { broker, ids: Vec::new() },
            Command::AlterIsr { leader: broker, changes: Vec::new() },
        ] {
            assert_eq!(c.run(command), Err(code));
        }
    }
}

#[test]
fn a_second_process_with_a_live_node_id_is_refused_by_name() {
    let mut c = Cluster::of(2);
    let mut twin = Broker { directories: vec![disk(77)], ..c.next_run(2) };
    twin.endpoints[0].host = "elsewhere".into();
    let rejection = c.ask(Command::Register(twin.clone())).unwrap_err();
    assert_eq!(rejection.code, ErrorCode::DuplicateBrokerRegistration);
    assert_eq!(rejection.message, "node.id 2 is already in use by the broker at host2:9092.");
    c.fence(2);
    assert_eq!(c.ok(Command::Register(twin)), Outcome::Registered { epoch: 1 });
}

#[test]
fn a_broker_may_move_with_its_disks_and_gain_more_but_not_lack_some() {
    let mut c = Cluster::of(1);
    let id = c.partition_on(&[1], &[]);
    let moved = Broker { directories: vec![disk(1), disk(2)], endpoints: Vec::new(), ..c.next_run(1) };
    c.ok(Command::Register(moved));
    c.expect(id, None, &[], &[1]);
    let unmounted = Broker { directories: vec![disk(1), disk(3)], ..c.next_run(1) };
    let message = c.ask(Command::Register(unmounted)).unwrap_err().message;
    assert!(message.contains(&format!("directory.id={} ", disk(2))), "{message}");
}

#[test]
fn a_registration_that_no_response_could_carry_is_refused() {
    let mut c = Cluster::of(0);
    for broker in [Broker { rack: Some("r".repeat(40_000)), ..c.next_run(1) }, c.next_run(-1)] {
        assert_eq!(c.run(Command::Register(broker)), Err(ErrorCode::InvalidRegistration));
    }
}

#[test]
fn a_dead_leader_is_followed_by_the_next_replica_in_order_and_each_change_has_its_reason() {
    let mut c = Cluster::of(4);
    let (led, followed, _untouched) =
        (c.partition_on(&[1, 3, 2], &[]), c.partition_on(&[2, 1], &[]), c.partition_on(&[4], &[]));
    c.alter(led, &[1, 2, 3]).unwrap();
    c.fence(1);
    c.expect(led, Some(3), &[2, 3], &[]);
    c.expect(followed, Some(2), &[2], &[]);
    assert_eq!((c.get(led).leader_epoch, c.get(followed).leader_epoch), (LeaderEpoch(1), LeaderEpoch(0)));
    c.notes.sort();
    let why = "broker 1 is fenced: its session timed out";
    let expected = [
        format!("{why} (broker epoch 0)"),
        format!("t0-0: leader 1 -> 3, leader epoch 1, ISR [1, 2, 3] -> [2, 3], because {why}"),
        format!("t1-0: ISR [2, 1] -> [2], because {why}"),
    ];
    assert_eq!((&c.notes[..], c.records.len()), (&expected[..], 3));
    c.fence(1);
    assert_eq!(c.records, []);
}

#[test]
fn a_stopping_broker_hands_over_all_that_another_can_take() {
    let mut c = Cluster::of(2);
    let [shared, followed, alone] = [[1, 2], [2, 1], [1, 2]].map(|replicas| c.partition_on(&replicas, &[]));
    c.alter(alone, &[1]).unwrap();
    c.retire(1);
    c.expect(shared, Some(2), &[2], &[]);
    c.expect(followed, Some(2), &[2], &[]);
    c.expect(alone, Some(1), &[1], &[]);
    assert_eq!(c.image.brokers_on("PLAIN").count(), 2);

    c.unfence(1, None);
    assert_eq!(c.image.brokers[&NodeId(1)].state, BrokerState::Stopping);
    c.alter(alone, &[1, 2]).unwrap();
    c.retire(1);
    c.expect(alone, Some(2), &[2], &[]);
}

#[test]
fn a_cluster_that_loses_power_comes_back_by_itself() {
    let mut c = Cluster::of(3);
    let id = c.partition_on(&[1, 2, 3], SAFE);
    (1..=3).for_each(|node| c.register(node));
    c.expect(id, None, &[], &[3, 2]);
    c.unfence(1, Some(&[]));
    c.expect(id, None, &[], &[3, 2]);
    c.unfence(2, Some(&[]));
    c.expect(id, Some(2), &[2], &[3]);
}

#[test]
fn a_wiped_broker_leaves_the_isr_and_the_eligible_set_and_is_not_last_known() {
    let mut c = Cluster::of(2);
    let [in_sync, eligible, damaged] = [&[1, 2][..], &[2, 1], &[1]].map(|replicas| c.partition_on(replicas, SAFE));
    c.alter(eligible, &[2]).unwrap();
    c.lose(1, damaged);
    c.register_wiped(1);
    c.unfence(1, Some(&[]));
    c.expect(in_sync, Some(2), &[2], &[]);
    c.expect(eligible, Some(2), &[2], &[]);
    c.expect(damaged, None, &[], &[]);
    assert_eq!(c.get(damaged).last_known, None);
}

#[test]
fn a_lost_replica_always_raises_the_leader_epoch() {
    let mut c = Cluster::of(4);
    let id = c.partition_on(&[1, 2, 3], &[("min.insync.replicas", "3")]);
    for epoch in 1..=2 {
        c.lose(3, id);
        c.expect(id, Some(1), &[1, 2], &[]);
        assert_eq!(c.get(id).leader_epoch, LeaderEpoch(epoch));
    }
    c.lose(1, id);
    c.expect(id, Some(2), &[2], &[]);
    assert_eq!((c.get(id).leader_epoch, c.get(id).last_known), (LeaderEpoch(3), None));
    c.lose(4, id);
    assert_eq!(c.records, []);
}

#[test]
fn damage_found_at_start_up_counts_before_any_election() {
    let mut c = Cluster::of(2);
    let id = c.partition_on(&[1, 2], SAFE);
    (1..=2).for_each(|node| c.register(node));
    c.unfence(2, Some(&[id]));
    c.expect(id, None, &[], &[1]);
}

#[test]
fn the_last_whole_replica_leads_again_once_a_start_finds_it_restored() {
    let mut c = Cluster::of(1);
    let id = c.partition_on(&[1], &[]);
    c.lose(1, id);
    c.unfence(1, Some(&[]));
    c.fence(1);
    c.unfence(1, None);
    c.register(1);
    c.unfence(1, Some(&[id]));
    assert_eq!((c.get(id).leader, c.get(id).last_known), (None, Some(NodeId(1))));
    c.start(1);
    c.expect(id, Some(1), &[1], &[]);
    assert_eq!(c.get(id).last_known, None);
}
