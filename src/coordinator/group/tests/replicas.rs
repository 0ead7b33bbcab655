//! Groups whose partition cannot commit, or may have another leader.

use super::fixture::*;
use crate::coordinator::Replicas;
use crate::coordinator::group::{Request, Response};
use crate::protocol::marker::Outcome;
use crate::types::ErrorCode::*;

fn listed(f: &mut Fixture) -> usize {
    let Ok(Response::Listed(groups, _)) = f.ask(Request::List(Default::default(), None)) else { panic!() };
    groups.len()
}

#[test]
fn without_enough_replicas_a_classic_group_stays_as_it_is() {
    let mut f = Fixture::new(&[]);
    let id = f.found(None);
    f.commit(&id, 1, "t", 0);
    let records = f.log.0.len();
    f.set_replicas(Replicas::TooFew);
    f.wait(10 * SESSION_MS);
    assert_eq!((f.error(heartbeat(&id, None, 1)), f.offset(true)), (None, Ok(7)));
    assert_eq!(f.commit(&id, 1, "t", 1), Some(CoordinatorNotAvailable));
    assert_eq!(f.commit_as(&id, None, 1), Some(CoordinatorNotAvailable));
    assert_eq!(f.error(join(join_request("", None, "".into()), 3)), Some(CoordinatorNotAvailable));
    assert_eq!(f.error(leave(&id, None)), Some(CoordinatorNotAvailable));
    assert_eq!((f.state(), f.log.0.len()), ("Stable", records));

    f.set_replicas(Replicas::Enough);
    f.wait(SESSION_MS - 1);
    assert_eq!(f.state(), "Stable");
    f.wait(1);
    assert_eq!(f.state(), "Empty");
}

#[test]
fn without_enough_replicas_a_consumer_keeps_its_partitions_while_topics_change() {
    let mut f = Fixture::new(&[]);
    let all = [0, 1, 2, 3, 4, 5];
    f.beat("a", 0, &[]).unwrap();
    f.stall();
    f.send_commit("a", 2, "t");
    f.set_replicas(Replicas::TooFew);
    let (records, topic) = (f.log.0.len(), f.topic_id("t"));
    f.grow(1);
    assert_eq!(f.error(consumer_heartbeat(full_heartbeat("a", 2, topic, all.into()))), None);
    assert_eq!(f.error(consumer_heartbeat(full_heartbeat("b", 0, topic, vec![]))), Some(CoordinatorNotAvailable));
    assert_eq!(f.log.0.len(), records);
}

#[test]
fn reads_hide_offsets_that_are_not_committed() {
    let mut f = Fixture::new(&[]);
    f.create_topic("u", 1);
    f.commit("", -1, "t", 0);
    f.stall();
    f.send_commit("", -1, "u");
    let deleted = f.send(Request::Delete(group_id()));
    assert!(f.answer(deleted).is_none());
    f.set_replicas(Replicas::TooFew);
    for _ in 0..2 {
        assert_eq!((f.committed_topics(), f.offset(true), listed(&mut f)), (vec!["t".into()], Ok(7), 1));
    }
    f.set_replicas(Replicas::Enough);
    f.catch_up();
    assert_eq!((f.committed_topics().len(), listed(&mut f), f.budget.used()), (0, 0, 0));
}

#[test]
fn a_stable_offset_waits_for_its_marker_to_be_committed() {
    let mut f = Fixture::new(&[]);
    f.commit("", -1, "t", 0);
    f.commit_within(1, 9);
    f.stall();
    f.mark(1, Outcome::Commit);
    f.set_replicas(Replicas::TooFew);
    assert_eq!((f.offset(false), f.offset(true)), (Ok(7), Err(CoordinatorNotAvailable)));
}

#[test]
fn after_a_load_of_uncommitted_records_only_heartbeats_are_answered() {
    let mut f = Fixture::new(&[]);
    let id = f.found(None);
    f.stall();
    f.send_commit(&id, 1, "t");
    f.set_replicas(Replicas::TooFew);
    f.reload();
    assert_eq!((f.error(heartbeat(&id, None, 1)), f.offset(false)), (None, Err(CoordinatorNotAvailable)));
}

#[test]
fn a_member_is_turned_away_only_behind_a_record() {
    let mut f = Fixture::new(&[]);
    let id = f.found(Some("i"));
    f.set_replicas(Replicas::Enough);
    f.stall();
    assert_eq!(f.error(heartbeat(&id, Some("i"), 1)), None);
    let asked = [heartbeat("other", None, 1), heartbeat(&id, None, 2), heartbeat("other", Some("i"), 1)];
    let waiters = asked.map(|request| f.send(request));
    assert!(waiters.iter().all(|&waiter| f.answer(waiter).is_none()));
    f.catch_up();
    let codes = waiters.map(|waiter| f.answer(waiter).unwrap().unwrap_err());
    assert_eq!(codes, [UnknownMemberId, IllegalGeneration, FencedInstanceId]);
    f.reload();
    assert_eq!((f.state(), f.machine.groups.len()), ("Stable", 1));
    f.set_replicas(Replicas::TooFew);
    assert_eq!(f.error(heartbeat("other", Some("i"), 1)), Some(CoordinatorNotAvailable));
}
