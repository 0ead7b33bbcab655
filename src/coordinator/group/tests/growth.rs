//! What something costs follows the groups and members that it concerns.

use kafka_protocol::messages::GroupId;

use super::VISITS;
use super::fixture::*;
use crate::coordinator::group::messages::text;
use crate::coordinator::group::{Request, Response};
use crate::metadata::Record;
use crate::protocol::marker::Outcome;
use crate::types::{ErrorCode, Id};

fn visits(work: impl FnOnce()) -> usize {
    let before = VISITS.get();
    work();
    VISITS.get() - before
}

#[track_caller]
fn assert_linear(cost: impl Fn(usize) -> usize) {
    let (few, many) = (cost(200), cost(2000));
    assert!(few > 0 && many <= 12 * few, "{few} visits for 200, and {many} for 2,000");
}

fn delete_topic(f: &mut Fixture, name: &str) {
    f.change_cluster(Record::TopicDeleted { id: f.topic_id(name) });
    f.wait(0);
}

#[test]
fn deleting_a_topic_visits_only_the_groups_that_have_offsets_of_it() {
    for is_reloaded in [false, true] {
        let mut f = Fixture::new(&[]);
        ["unread", "read"].into_iter().for_each(|name| f.create_topic(name, 1));
        for number in 0..300 {
            for topic in ["t", "read"].into_iter().take(if number % 100 == 0 { 2 } else { 1 }) {
                let request = commit_request("", -1, topic, 0, 7).with_group_id(GroupId(text(&number.to_string())));
                assert_eq!(f.error(Request::Commit { request, version: 9 }), None);
            }
        }
        if is_reloaded {
            f.reload();
            f.wait(0);
        }
        let written = f.log.0.len();
        assert_eq!(visits(|| delete_topic(&mut f, "unread")), 0);
        assert_eq!(visits(|| delete_topic(&mut f, "read")), 3);
        assert_eq!(Vec::from_iter(f.log.0[written..].iter().map(|(_, value, _)| value.is_none())), [true; 3]);

        f.create_topic("read", 1);
        assert_eq!(visits(|| delete_topic(&mut f, "read")), 0);
        delete_topic(&mut f, "t");
        assert!(f.machine.groups.is_empty());
    }
}

#[test]
fn an_offset_from_a_transaction_goes_with_its_topic_even_if_the_name_is_taken_at_once() {
    let mut f = Fixture::new(&[]);
    f.commit_within(1, 9);
    f.mark(1, Outcome::Commit);
    f.image.replay(&Record::TopicDeleted { id: f.topic_id("t") });
    f.create_topic("t", 1);
    f.wait(0);
    assert_eq!(f.state(), "Dead");
}

/// Members come a millisecond apart.
fn crowd(members: usize) -> Fixture {
    let mut f = Fixture::new(&[]);
    for member in 0..members {
        f.beat(&member.to_string(), 0, &[]).unwrap();
        f.run_jobs();
        f.wait(1);
    }
    f
}

#[test]
fn joining_a_consumer_group_costs_each_member_the_same() {
    assert_linear(|members| visits(|| crowd(members).wait(1000)));
}

#[test]
fn leaving_a_consumer_group_costs_each_member_the_same() {
    assert_linear(|members| {
        let mut f = crowd(members);
        visits(|| {
            for member in 1..members {
                f.beat(&member.to_string(), -1, &[]).unwrap();
                // Any heartbeat may start an assignment.
                f.beat("0", 0, &[]).unwrap();
                f.run_jobs();
                f.wait(1);
            }
        })
    });
}

#[test]
fn sessions_that_end_one_after_another_share_their_timeouts() {
    let mut f = crowd(2000);
    assert!(visits(|| f.wait(SESSION_MS + 100)) < 100 * 2000);
    assert_eq!(f.state(), "Empty");
}

#[test]
fn a_large_group_gets_its_targets_within_a_second_and_a_newcomer_asks_again_soon() {
    let mut f = crowd(40);
    let Ok(Response::ConsumerHeartbeat(heard)) =
        f.ask(consumer_heartbeat(full_heartbeat("late", 0, f.topic_id("t"), Vec::new())))
    else {
        panic!("no heartbeat")
    };
    assert_eq!((heard.heartbeat_interval_ms, f.state()), (500, "Assigning"));
    f.wait(1000);
    assert_eq!(f.state(), "Reconciling");
}

#[test]
fn joining_rejoining_and_leaving_a_classic_group_cost_each_member_the_same() {
    assert_linear(|members| {
        let mut f = Fixture::new(&["group.initial.rebalance.delay.ms=100"]);
        visits(|| {
            let waiters = Vec::from_iter((0..members).map(|_| f.join("", None)));
            f.wait(100);
            let mut ids = Vec::from_iter(waiters.into_iter().map(|waiter| f.joined(waiter).member_id.to_string()));
            // In this order a search from the start would pass all that have joined.
            ids.sort();
            let (staying, leaving) = ids.split_at(members / 2);
            assert_eq!(f.error(leave(&leaving[0], None)), None);
            let waiters = Vec::from_iter(staying.iter().map(|id| f.join(id, None)));
            leaving[1..].iter().for_each(|id| assert_eq!(f.error(leave(id, None)), None));
            assert!(waiters.into_iter().all(|waiter| f.joined(waiter).generation_id == 2));
        })
    });
}

#[test]
fn classic_members_join_a_consumer_group_at_the_same_cost_each() {
    assert_linear(|members| {
        let mut f = crowd(1);
        visits(|| {
            for _ in 0..members {
                let waiter = f.join("", None);
                assert_eq!(ErrorCode::try_from_code(f.joined(waiter).error_code), None);
            }
        })
    });
}

/// A heartbeat of a member that subscribes to `t.*`. Gives how many topics the group then reads.
fn matched(f: &mut Fixture) -> usize {
    let request = full_heartbeat("a", 0, Id::default(), Vec::new()).with_subscribed_topic_names(None);
    assert_eq!(f.error(consumer_heartbeat(request.with_subscribed_topic_regex(Some("t.*".into())))), None);
    f.run_jobs();
    f.machine.groups[GROUP].subscribed_topics().map_or(0, |topics| topics.len())
}

#[test]
fn a_pattern_is_matched_only_against_the_topics_that_have_changed() {
    let mut f = Fixture::new(&[]);
    assert_eq!(matched(&mut f), 1);
    // More than are remembered.
    f.create_topic("t1", 1);
    (0..1000).for_each(|number| f.create_topic(&format!("other{number}"), 1));
    assert_eq!(matched(&mut f), 2);
    let few = visits(|| {
        f.change_cluster(Record::ProducerIdsTaken { next: 1 });
        assert_eq!(matched(&mut f), 2);
        ["t2", "t3", "u"].into_iter().for_each(|name| f.create_topic(name, 1));
        assert_eq!(matched(&mut f), 4);
        ["t1", "t2", "t3"].into_iter().for_each(|name| delete_topic(&mut f, name));
        f.create_topic("t2", 1);
        assert_eq!(matched(&mut f), 2);
    });
    assert!(few < 50, "{few} visits");
}

#[test]
fn matches_that_were_too_large_to_store_are_found_again() {
    let mut f = Fixture::new(&[]);
    f.max_batch_bytes = 1000;
    let long = |number| format!("t{number:0200}");
    f.create_topic(&long(0), 1);
    assert_eq!(matched(&mut f), 2);
    (1..6).for_each(|number| f.create_topic(&long(number), 1));
    assert_eq!(matched(&mut f), 2);
    (2..6).for_each(|number| delete_topic(&mut f, &long(number)));
    assert_eq!(matched(&mut f), 3);

    (2..6).for_each(|number| f.create_topic(&long(number), 1));
    assert_eq!(matched(&mut f), 3);
    f.max_batch_bytes = 1 << 20;
    f.change_cluster(Record::ProducerIdsTaken { next: 1 });
    assert_eq!(matched(&mut f), 7);
}
