use super::fixture::*;

fn finalize(level: Level, validate_only: bool) -> Command {
    Command::Finalize(Finalize { level, validate_only })
}

fn cordon(c: &Cluster) -> Command {
    Command::Cordon { broker: c.run_of(1), is_cordoned: true }
}

#[test]
fn a_level_rises_only_for_real_and_never_falls_and_a_snapshot_keeps_it() {
    let mut c = Cluster::of(3);
    c.image.level = Level::Three;
    c.ok(Command::CreateTopic(new_topic("kept", 2, 3)));
    c.ok(finalize(Level::Four, true));
    assert_eq!(c.run(cordon(&c)), Err(ErrorCode::UnsupportedVersion));
    c.ok(finalize(Level::Four, false));
    assert_eq!(c.records, [Record::LevelFinalized { level: Level::Four }]);
    c.ok(cordon(&c));
    assert_eq!(c.run(finalize(Level::Three, false)), Err(ErrorCode::InvalidUpdateVersion));

    assert_eq!(c.snapshot(), c.image);
}

#[test]
fn a_controller_of_level_3_is_sent_only_commands_that_it_knows() {
    let refusal = |command| {
        let forwarded = Command::Forwarded(Forwarded { principal: "User:a".into(), command: Box::new(command) });
        forwarded.spoken_at(Level::Three).err().map(|rejection| rejection.code)
    };
    assert_eq!(refusal(Command::DescribeQuorum), None);
    assert_eq!(refusal(cordon(&Cluster::of(1))), Some(ErrorCode::UnsupportedVersion));
    assert_eq!(refusal(finalize(Level::Three, false)), None);
    assert_eq!(refusal(finalize(Level::Four, false)), Some(ErrorCode::InvalidUpdateVersion));
}
