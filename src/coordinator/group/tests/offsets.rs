use super::fixture::*;
use crate::coordinator::group::Request;
use crate::coordinator::group::records::decode;
use crate::coordinator::load::replay_batch;
use crate::metadata::Record;
use crate::protocol::testing::{BatchBuilder, CODECS};
use crate::types::ErrorCode;

const MINUTE: i32 = 60_000;
const SHORT_LIVED: &[&str] = &["offsets.retention.minutes=1", "offsets.retention.check.interval.ms=1000"];

#[test]
fn offsets_of_a_group_without_members_expire_one_by_one() {
    let mut f = Fixture::new(SHORT_LIVED);
    f.create_topic("u", 1);
    f.commit("", -1, "t", 0);
    f.wait(MINUTE / 2);
    f.commit("", -1, "u", 0);
    f.wait(MINUTE / 2);
    assert_eq!(f.committed_topics(), ["u"]);
    f.wait(MINUTE / 2);
    f.reload();
    assert_eq!(f.state(), "Dead");
}

#[test]
fn offsets_that_are_read_expire_only_a_retention_after_the_last_member_left() {
    for is_classic in [true, false] {
        let mut f = Fixture::new(SHORT_LIVED);
        f.create_topic("unread", 1);
        f.commit("", -1, "t", 0);
        f.commit("", -1, "unread", 0);
        let id = if is_classic { f.found(None) } else { f.beat("a", 0, &[]).map(|_| "a".into()).unwrap() };
        for _ in 0..30 {
            assert!(if is_classic { f.ask(heartbeat(&id, None, 1)).is_ok() } else { f.beat(&id, 2, &[]).is_ok() });
            f.wait(5000);
        }
        f.ask(leave(&id, None)).unwrap();
        f.reload();
        f.wait(MINUTE - 1000);
        assert_eq!(f.committed_topics(), ["t"]);
        f.wait(2000);
        assert_eq!(f.state(), "Dead");
    }
}

#[test]
fn a_topic_made_again_never_shows_the_old_offsets() {
    let mut f = Fixture::new(&[]);
    f.commit("", -1, "t", 0);
    f.change_cluster(Record::TopicDeleted { id: f.topic_id("t") });
    f.create_topic("t", 1);
    f.reload();
    assert!(f.committed_topics().is_empty());
    f.wait(0);
    assert_eq!((f.state(), f.log.0.len()), ("Dead", 2));
}

#[test]
fn a_deletion_too_large_for_one_batch_takes_several() {
    let mut f = Fixture::new(&[]);
    f.max_batch_bytes = 300;
    f.create_topic("wide", 100);
    (0..100).for_each(|index| assert_eq!(f.commit("", -1, "wide", index), None));
    assert_eq!(f.error(Request::Delete(group_id())), None);
    f.reload();
    assert_eq!(f.error(Request::Delete(group_id())), Some(ErrorCode::GroupIdNotFound));
}

#[test]
fn a_commit_too_large_for_one_batch_fails_whole() {
    let mut f = Fixture::new(&[]);
    f.max_batch_bytes = 100;
    f.create_topic("u", 1);
    assert_eq!((f.commit("", -1, "u", 0), f.state()), (Some(ErrorCode::InvalidCommitOffsetSize), "Dead"));
}

#[test]
fn damaged_records_never_panic() {
    let mut f = Fixture::new(&[]);
    f.commit("", -1, "t", 0);
    f.found(Some("i"));
    f.beat("a", 0, &[]).unwrap();
    for (key, value) in f.log.0.iter().filter_map(|(key, value, _)| Some((key, value.as_ref()?))) {
        for at in 0..value.len() {
            let mut damaged = value.clone();
            damaged[at] ^= 0xff;
            decode(key, Some(&damaged));
            decode(key, Some(&value[..at]));
        }
    }
}

#[test]
fn a_load_reads_compressed_batches_and_passes_over_foreign_records() {
    for codec in CODECS {
        let mut f = Fixture::new(&[]);
        f.commit("", -1, "t", 0);
        let (key, value, _) = f.log.0.pop().unwrap();
        let share_group = [0, 11, 0, 1, b's'];
        let batch = BatchBuilder::new().record(Some(&share_group), b"?", 0).record(Some(&key), &value.unwrap(), 0);
        replay_batch(&mut &batch.compression(codec).build()[..], &mut f.log).unwrap();
        f.reload();
        assert_eq!(f.committed_topics(), ["t"]);
    }
}

#[test]
fn an_offset_with_a_retention_of_its_own_keeps_that_and_its_topic_through_a_load() {
    let mut f = Fixture::new(SHORT_LIVED);
    f.retention_ms = 5000;
    f.create_topic("u", 1);
    f.commit("", -1, "t", 0);
    f.commit("", -1, "u", 0);
    f.change_cluster(Record::TopicDeleted { id: f.topic_id("t") });
    f.create_topic("t", 1);
    f.reload();
    assert_eq!(f.committed_topics(), ["u"]);
    f.wait(4999);
    assert_eq!(f.committed_topics(), ["u"]);
    f.wait(1);
    assert_eq!(f.state(), "Dead");
}

#[test]
fn a_classic_join_that_comes_to_nothing_does_not_shorten_retention() {
    let mut f = Fixture::new(SHORT_LIVED);
    f.commit("", -1, "t", 0);
    f.wait(MINUTE - 1000);
    f.beat("a", 0, &[]).unwrap();
    f.ask(leave("a", None)).unwrap();
    f.ask(join(join_request("", None, Default::default()), 5)).unwrap();
    f.wait(MINUTE / 2);
    f.reload();
    f.wait(MINUTE / 2 - 1000);
    assert_eq!(f.committed_topics(), ["t"]);
    f.wait(1000);
    assert_eq!(f.state(), "Dead");
}

#[test]
fn offsets_do_not_expire_while_a_pattern_is_being_matched() {
    let mut f = Fixture::new(SHORT_LIVED);
    f.create_topic("unread", 1);
    f.commit("", -1, "t", 0);
    f.commit("", -1, "unread", 0);
    f.wait(MINUTE - 1000);
    let joining = full_heartbeat("a", 0, f.topic_id("t"), Vec::new()).with_subscribed_topic_names(None);
    f.ask(consumer_heartbeat(joining.with_subscribed_topic_regex(Some("t.*".into())))).unwrap();
    f.wait(2000);
    f.run_jobs();
    f.wait(2000);
    assert_eq!(f.committed_topics(), ["t"]);
}
