use bytes::Bytes;
use kafka_protocol::messages::JoinGroupResponse;

use super::clients::subscription;
use super::fixture::*;
use crate::coordinator::Waiter;
use crate::coordinator::group::{Request, Response};
use crate::types::ErrorCode;

impl Fixture {
    /// In a version that needs no invitation.
    pub(super) fn join(&mut self, member: &str, instance: Option<&str>) -> Waiter {
        self.send(join(join_request(member, instance, subscription(&[].into())), 3))
    }

    pub(super) fn joined(&mut self, waiter: Waiter) -> JoinGroupResponse {
        match self.answer(waiter) {
            Some(Ok(Response::Joined(response))) => *response,
            other => panic!("{other:?}"),
        }
    }

    /// Makes a stable group of one, in generation 1.
    pub(super) fn found(&mut self, instance: Option<&str>) -> String {
        let waiter = self.join("", instance);
        let id = self.joined(waiter).member_id.to_string();
        assert_eq!(self.error(sync(&id, 1, Vec::new())), None);
        id
    }
}

#[test]
fn the_first_rebalance_waits_while_members_keep_coming() {
    let mut f = Fixture::new(&["group.initial.rebalance.delay.ms=3000"]);
    let first = f.join("", None);
    f.wait(2000);
    let second = f.join("", None);
    f.wait(2999);
    assert!(f.answer(first).is_none());
    f.wait(1);
    assert_eq!(f.joined(first).members.len() + f.joined(second).members.len(), 2);
}

#[test]
fn a_member_that_only_sends_heartbeats_is_removed_at_the_rebalance_timeout() {
    let mut f = Fixture::new(&[]);
    let (slow, waiter) = (f.found(None), f.join("", None));
    for _ in 0..REBALANCE_MS / 5000 {
        assert_eq!(f.error(heartbeat(&slow, None, 1)), Some(ErrorCode::RebalanceInProgress));
        assert_eq!(f.commit(&slow, 1, "t", 0), None);
        f.wait(5000);
    }
    let joined = f.joined(waiter);
    assert_eq!((joined.generation_id, joined.members.len()), (2, 1));
    assert_eq!(f.commit(&joined.member_id, 2, "t", 0), Some(ErrorCode::RebalanceInProgress));
    assert_eq!(f.error(heartbeat(&slow, None, 1)), Some(ErrorCode::UnknownMemberId));
}

#[test]
fn a_leader_that_never_assigns_is_removed() {
    let mut f = Fixture::new(&[]);
    let waiter = f.join("", None);
    let id = f.joined(waiter).member_id;
    for _ in 0..REBALANCE_MS / 5000 {
        assert_eq!(f.error(heartbeat(&id, None, 1)), None);
        f.wait(5000);
    }
    assert_eq!(f.state(), "Empty");
}

#[test]
fn an_unused_invitation_lapses_and_leaves_nothing() {
    let mut f = Fixture::new(&[]);
    let waiter = f.send(join(join_request("", None, Bytes::new()), 4));
    let id = f.joined(waiter).member_id;
    f.wait(SESSION_MS);
    assert_eq!((f.state(), f.log.0.len()), ("Dead", 0));
    assert_eq!(f.error(join(join_request(&id, None, Bytes::new()), 4)), Some(ErrorCode::UnknownMemberId));
}

#[test]
fn a_restarted_static_leader_fences_its_old_self_and_does_not_assign() {
    let mut f = Fixture::new(&[]);
    let (old, waiter) = (f.found(Some("a")), f.join("", Some("a")));
    let joined = f.joined(waiter);
    assert_eq!((joined.generation_id, joined.leader.as_str(), f.state()), (1, &*old, "Stable"));
    f.reload();
    assert_eq!(f.error(heartbeat(&old, Some("a"), 1)), Some(ErrorCode::FencedInstanceId));
    assert_eq!(f.error(heartbeat(&joined.member_id, Some("a"), 1)), None);
    assert_eq!((f.error(leave("", Some("a"))), f.state()), (None, "Empty"));
}

#[test]
fn a_full_group_admits_only_its_own() {
    let mut f = Fixture::new(&["group.max.size=1"]);
    f.found(Some("a"));
    let (stranger, own) = (f.join("", None), f.join("", Some("a")));
    assert_eq!(f.answer(stranger).unwrap().err(), Some(ErrorCode::GroupMaxSizeReached));
    assert_eq!(f.joined(own).error_code, 0);
}

#[test]
fn an_assignment_too_large_to_store_is_never_handed_out() {
    let mut f = Fixture::new(&[]);
    let waiter = f.join("", None);
    let id = f.joined(waiter).member_id.to_string();
    let assignment = vec![(id.clone(), Bytes::from(vec![0; 1 << 20]))];
    assert_eq!(f.error(sync(&id, 1, assignment)), Some(ErrorCode::UnknownServerError));
    assert_eq!((f.state(), f.log.0.len()), ("PreparingRebalance", 0));
}

#[test]
fn a_group_does_not_hoard_subscriptions_that_it_could_never_store() {
    let mut f = Fixture::new(&[]);
    let large = || join(join_request("", None, Bytes::from(vec![0; 5 << 20])), 3);
    assert_eq!([f.error(large()), f.error(large())], [None, Some(ErrorCode::UnknownServerError)]);
}

#[test]
fn members_that_leave_together_are_in_no_further_generation() {
    let mut f = Fixture::new(&[]);
    f.found(Some("a"));
    let (leaving, staying) = (f.join("", Some("b")), f.join("", None));
    let [Request::Leave(mut both), Request::Leave(second)] = ["a", "b"].map(|name| leave("", Some(name))) else {
        panic!("no leave")
    };
    both.members.extend(second.members);
    f.ask(Request::Leave(both)).unwrap();
    assert_eq!(f.answer(leaving).unwrap().err(), Some(ErrorCode::UnknownMemberId));
    let joined = f.joined(staying);
    assert_eq!((joined.generation_id, joined.members.len(), f.state()), (2, 1, "CompletingRebalance"));
}

#[test]
fn a_stored_group_that_names_a_member_twice_still_serves() {
    let mut f = Fixture::new(&[]);
    let id = f.found(Some("first"));
    let value = f.log.0[0].1.as_mut().unwrap();
    let at = value.windows(id.len()).rposition(|window| window == id.as_bytes()).unwrap() - 2;
    let mut twin = value[at..].to_vec();
    twin[2 + id.len() + 2..][..5].copy_from_slice(b"other");
    value[at - 1] = 2;
    value.extend(twin);
    f.reload();
    f.ask(leave(&id, None)).unwrap();
    let waiter = f.join("", Some("first"));
    assert_eq!(f.joined(waiter).members.len(), 1);
}
