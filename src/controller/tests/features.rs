use super::fixture::*;

fn finalize(level: Level, validate_only: bool) -> Command {
    Command::Finalize(Finalize { level, validate_only })
}

/// Has had a damaged replica, a failover and a deletion.
fn at_level_one() -> Cluster {
    let mut c = Cluster::of(3);
    c.image.level = Level::One;
    for name in ["gone", "kept"] {
        c.ok(Command::CreateTopic(new_topic(name, 2, 3)));
    }
    let topic = c.image.topic_named("kept").unwrap().id;
    c.ok(Command::ReplicasLost { broker: c.run_of(2), ids: vec![PartitionId { topic, index: 0 }] });
    c.register(1);
    c.ok(Command::DeleteTopic(TopicRef::Name("gone".into())));
    c
}

#[test]
fn level_one_writes_no_tag_that_its_release_lacks() {
    let tags = Vec::from_iter(at_level_one().image.to_records().iter().map(|record| record.to_bytes()[0]));
    assert_eq!(tags, [1, 7, 10, 10, 10, 6, 11]);
}

#[test]
fn a_level_rises_only_for_real_and_never_falls_and_a_snapshot_keeps_it() {
    let mut c = at_level_one();
    c.ok(finalize(Level::Two, true));
    assert_eq!(c.run(Command::Unregister(NodeId(1))), Err(ErrorCode::UnsupportedVersion));
    c.ok(finalize(Level::Two, false));
    assert_eq!(c.records, [Record::LevelFinalized { level: Level::Two }]);
    c.ok(Command::Unregister(NodeId(1)));
    assert_eq!(c.run(finalize(Level::One, false)), Err(ErrorCode::InvalidUpdateVersion));

    let mut restored = Image::default();
    restored.replay_checked(&Vec::from_bytes(&c.image.to_records().to_bytes()).unwrap()).unwrap();
    assert_eq!(restored, c.image);
}

#[test]
fn a_controller_of_level_one_is_sent_only_commands_that_it_knows() {
    let sent = |command| {
        let forwarded = Command::Forwarded(Forwarded { principal: "User:a".into(), command: Box::new(command) });
        forwarded.spoken_at(Level::One).map(|command| command.to_bytes()).map_err(|rejection| rejection.code)
    };
    assert_eq!(sent(Command::DescribeQuorum), Ok(vec![17]));
    assert_eq!(sent(Command::Unregister(NodeId(1))), Err(ErrorCode::UnsupportedVersion));
    assert_eq!(sent(finalize(Level::Two, false)), Err(ErrorCode::InvalidUpdateVersion));
}

#[test]
fn each_partition_is_written_in_the_earliest_layout_that_holds_it() {
    let (id, plain) = (PartitionId { topic: disk(1), index: 0 }, Partition::new(nodes(&[1, 2])));
    let offline = Partition { offline: nodes(&[2]), ..plain.clone() };
    let doubted = Partition { last_eligible: nodes(&[1]), ..offline.clone() };
    for (partition, first_tag) in [(plain.clone(), 11), (offline, 14), (doubted, 27)] {
        let (partitions, overrides) = (vec![plain.clone(), partition.clone()], Default::default());
        let records = [
            Record::TopicCreated { id: id.topic, name: "t".into(), overrides, partitions: partitions.clone() },
            Record::PartitionsAdded { topic: id.topic, partitions },
            Record::PartitionChanged { id, partition },
        ];
        for (tag, record) in (first_tag..).zip(records) {
            assert_eq!((record.to_bytes()[0], Record::from_bytes(&record.to_bytes()).unwrap()), (tag, record));
        }
    }
}

#[test]
fn a_controller_is_not_asked_to_finalize_a_level_that_it_could_not_read() {
    let forwarded = |level| Forwarded { principal: "User:a".into(), command: Box::new(finalize(level, false)) };
    let is_sent = |level| Command::Forwarded(forwarded(level)).spoken_at(Level::Two).is_ok();
    assert_eq!([Level::Two, Level::Three].map(is_sent), [true, false]);
}
