use super::fixture::*;
use crate::coordinator::group::Request;
use crate::protocol::marker::Outcome::{Abort, Commit};
use crate::types::ErrorCode::{FencedInstanceId, IllegalGeneration, UnknownMemberId, UnstableOffsetCommit};

/// What `Fixture::commit` commits.
const PLAIN: i64 = 7;

#[test]
fn a_pending_offset_is_hidden_and_unstable_until_its_marker() {
    for (outcome, expected) in [(Commit, 20), (Abort, PLAIN)] {
        let mut f = Fixture::new(&[]);
        f.commit("", -1, "t", 0);
        f.commit_within(1, 10);
        f.commit_within(1, 20);
        f.mark(2, Commit);
        for _ in 0..2 {
            assert_eq!((f.offset(false), f.offset(true)), (Ok(PLAIN), Err(UnstableOffsetCommit)));
            f.reload();
        }
        f.mark(1, outcome);
        f.mark(1, Commit);
        for _ in 0..2 {
            assert_eq!(f.offset(true), Ok(expected));
            f.reload();
        }
    }
}

#[test]
fn the_commit_later_in_the_log_wins_whichever_marker_comes_last() {
    let mut f = Fixture::new(&[]);
    f.commit_within(1, 10);
    f.commit("", -1, "t", 0);
    assert_eq!(f.offset(true), Err(UnstableOffsetCommit));
    f.mark(1, Commit);
    f.reload();
    assert_eq!(f.offset(true), Ok(PLAIN));

    for (markers, expected) in
        [([(1, Commit), (2, Commit)], 20), ([(2, Commit), (1, Commit)], 20), ([(2, Abort), (1, Commit)], 10)]
    {
        f.commit_within(1, 10);
        f.commit_within(2, 20);
        markers.into_iter().for_each(|(producer, outcome)| f.mark(producer, outcome));
        assert_eq!(f.offset(true), Ok(expected));
    }
}

#[test]
fn a_group_that_an_abort_leaves_empty_is_gone_and_a_deleted_one_stays_gone() {
    let mut f = Fixture::new(&[]);
    f.commit_within(1, 10);
    assert_eq!(f.state(), "Empty");
    f.mark(1, Abort);
    assert_eq!(f.state(), "Dead");
    f.commit_within(1, 10);
    f.ask(Request::Delete(group_id())).unwrap();
    f.mark(1, Commit);
    f.reload();
    assert_eq!(f.state(), "Dead");
}

#[test]
fn an_offset_expires_only_when_none_is_pending() {
    let mut f = Fixture::new(&["offsets.retention.minutes=1", "offsets.retention.check.interval.ms=1000"]);
    f.commit_within(1, 10);
    f.mark(1, Commit);
    f.commit_within(1, 20);
    f.wait(120_000);
    assert_eq!((f.offset(false), f.offset(true)), (Ok(10), Err(UnstableOffsetCommit)));
    f.mark(1, Commit);
    f.wait(1000);
    assert_eq!(f.state(), "Dead");
}

#[test]
fn a_member_is_checked_only_if_it_is_named() {
    for is_classic in [true, false] {
        let mut f = Fixture::new(&[]);
        assert_eq!(f.commit_as("nobody", None, 1), Some(IllegalGeneration));
        let (id, epoch) =
            if is_classic { (f.found(Some("i")), 1) } else { f.beat("a", 0, &[]).map(|_| ("a".into(), 2)).unwrap() };
        assert_eq!((f.commit_as("", None, -1), f.commit_as(&id, None, epoch)), (None, None));
        assert_eq!(f.commit_as("nobody", None, epoch), Some(UnknownMemberId));
        for stale in [epoch - 1, epoch + 1] {
            assert_eq!(f.commit_as(&id, None, stale), Some(IllegalGeneration));
        }
        if is_classic {
            assert_eq!(f.commit_as("nobody", Some("i"), epoch), Some(FencedInstanceId));
        }
    }
}
