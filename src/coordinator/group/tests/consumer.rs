use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, GroupId};

use super::fixture::*;
use crate::coordinator::group::{Request, Response};
use crate::metadata::Record;
use crate::types::ErrorCode;

type Heard = Result<(i32, Vec<i32>), ErrorCode>;

impl Fixture {
    /// The member's epoch and partitions.
    fn hear(&mut self, request: ConsumerGroupHeartbeatRequest) -> Heard {
        let Response::ConsumerHeartbeat(heard) = self.ask(consumer_heartbeat(request))? else { panic!("no heartbeat") };
        let topics = heard.assignment.into_iter().flat_map(|assignment| assignment.topic_partitions);
        Ok((heard.member_epoch, topics.flat_map(|topic| topic.partitions).collect()))
    }

    pub(super) fn beat(&mut self, member: &str, epoch: i32, owned: &[i32]) -> Heard {
        self.hear(full_heartbeat(member, epoch, self.topic_id("t"), owned.to_vec()))
    }

    fn joining(&self, member: &str) -> ConsumerGroupHeartbeatRequest {
        full_heartbeat(member, 0, self.topic_id("t"), Vec::new())
    }
}

const ALL: [i32; 6] = [0, 1, 2, 3, 4, 5];

/// `a` is in epoch 2 and has been told to revoke half. `b` waits in epoch 3.
fn half_way() -> Fixture {
    let mut f = Fixture::new(&["group.consumer.assignors=range"]);
    assert_eq!(f.beat("a", 0, &[]), Ok((2, ALL.into())));
    assert_eq!(f.beat("b", 0, &[]), Ok((3, vec![])));
    assert_eq!(f.beat("a", 2, &ALL), Ok((2, vec![0, 1, 2])));
    f
}

#[test]
fn a_partition_moves_only_once_its_owner_lets_go() {
    let mut f = half_way();
    assert_eq!(f.beat("b", 3, &[]), Ok((3, vec![])));
    assert_eq!(f.commit("a", 2, "t", 5), None);
    assert_eq!(f.beat("a", 2, &[0, 1, 2]), Ok((3, vec![0, 1, 2])));
    assert_eq!(f.beat("b", 3, &[]), Ok((3, vec![3, 4, 5])));
    assert_eq!(f.state(), "Stable");
}

#[test]
fn the_previous_epoch_counts_only_for_what_the_member_kept() {
    let mut f = half_way();
    f.beat("a", 2, &[0, 1, 2]).unwrap();
    f.reload();
    assert_eq!(f.beat("a", 2, &[0, 1, 2]), Ok((3, vec![0, 1, 2])));
    assert_eq!(f.beat("a", 2, &ALL), Err(ErrorCode::FencedMemberEpoch));
    assert_eq!(f.beat("a", 4, &[]), Err(ErrorCode::FencedMemberEpoch));
    let stale = Some(ErrorCode::StaleMemberEpoch);
    assert_eq!([f.commit("a", 2, "t", 0), f.commit("a", 2, "t", 5), f.commit("a", 4, "t", 0)], [None, stale, stale]);
}

#[test]
fn a_member_that_will_not_revoke_is_removed() {
    let mut f = half_way();
    for _ in 0..REBALANCE_MS / 5000 {
        assert!(f.beat("a", 2, &ALL).is_ok() && f.beat("b", 3, &[]).is_ok());
        f.wait(5000);
    }
    assert_eq!(f.beat("a", 2, &ALL), Err(ErrorCode::UnknownMemberId));
    assert_eq!(f.beat("b", 3, &[]), Ok((4, ALL.into())));
}

#[test]
fn an_instance_is_released_before_it_is_taken_again() {
    let mut f = Fixture::new(&[]);
    let as_static = |f: &Fixture, member| f.joining(member).with_instance_id(Some("i".into()));
    f.hear(as_static(&f, "a")).unwrap();
    assert_eq!(f.hear(as_static(&f, "b")), Err(ErrorCode::UnreleasedInstanceId));
    f.hear(as_static(&f, "a").with_member_epoch(-2)).unwrap();
    assert_eq!(f.hear(as_static(&f, "b")), Ok((2, ALL.into())));
    assert_eq!(f.hear(as_static(&f, "a").with_member_epoch(2)), Err(ErrorCode::FencedInstanceId));
}

#[test]
fn a_pattern_finds_topics_made_while_the_coordinator_was_down() {
    let mut f = Fixture::new(&[]);
    let by_pattern = f.joining("a").with_subscribed_topic_names(None).with_subscribed_topic_regex(Some("p.".into()));
    f.hear(by_pattern.clone()).unwrap();
    f.create_topic("p1", 2);
    f.create_topic("p12", 3);
    f.reload();
    f.hear(by_pattern.clone()).unwrap();
    f.run_jobs();
    assert_eq!(f.hear(by_pattern).unwrap().1, [0, 1]);
}

#[test]
fn a_group_has_its_own_session_timeout() {
    let mut f = Fixture::new(&[]);
    let overrides = [("consumer.session.timeout.ms".into(), "50000".into())].into();
    f.change_cluster(Record::GroupConfigured { group: GROUP.into(), overrides });
    f.beat("a", 0, &[]).unwrap();
    f.wait(49_999);
    assert_eq!(f.state(), "Stable");
    f.wait(1);
    assert_eq!(f.state(), "Empty");
}

#[test]
fn limits_and_policies_refuse_a_member_and_change_nothing() {
    let mut f = Fixture::new(&["group.consumer.max.size=1", "group.consumer.migration.policy=disabled"]);
    let classic = f.found(None);
    assert_eq!(f.beat("a", 0, &[]), Err(ErrorCode::GroupIdNotFound));
    f.ask(leave(&classic, None)).unwrap();
    f.beat("a", 0, &[]).unwrap();
    let records = f.log.0.len();
    assert_eq!(f.beat("b", 0, &[]), Err(ErrorCode::GroupMaxSizeReached));
    assert_eq!(f.hear(f.joining("a").with_server_assignor(Some("x".into()))), Err(ErrorCode::UnsupportedAssignor));
    let many = (0..40).map(|n| kafka_protocol::messages::TopicName(format!("{n:30000}").into())).collect();
    assert_eq!(f.hear(f.joining("a").with_subscribed_topic_names(Some(many))), Err(ErrorCode::UnknownServerError));
    assert_eq!((f.state(), f.log.0.len()), ("Stable", records));
}

#[test]
fn a_newcomer_without_room_leaves_a_classic_group_alone() {
    let mut f = Fixture::new(&["group.consumer.max.size=1"]);
    let classic = f.found(Some("i"));
    assert_eq!(f.beat("a", 0, &[]), Err(ErrorCode::GroupMaxSizeReached));
    assert_eq!((f.error(heartbeat(&classic, None, 1)), f.log.0.len()), (None, 1));
    assert_eq!(f.hear(f.joining("a").with_instance_id(Some("i".into()))).unwrap().1, ALL);
}

#[test]
fn an_oversized_classic_subscription_is_refused_unparsed() {
    let mut f = Fixture::new(&[]);
    f.beat("a", 0, &[]).unwrap();
    let request = join_request("", None, vec![0xff; f.max_batch_bytes + 1].into());
    assert_eq!(f.error(join(request, 3)), Some(ErrorCode::UnknownServerError));
}

#[test]
fn many_names_are_looked_up_off_the_reactor_even_if_no_topic_has_them() {
    let mut f = Fixture::new(&[]);
    let many = (0..2000).map(|n| kafka_protocol::messages::TopicName(n.to_string().into())).collect();
    f.hear(f.joining("a").with_subscribed_topic_names(Some(many))).unwrap();
    assert_eq!((f.jobs.len(), f.state()), (1, "Assigning"));
}

#[test]
fn many_groups_are_resumed_and_listed_in_slices() {
    let mut f = Fixture::new(&[]);
    let ids: Vec<_> = (0..2500).map(|n| GroupId(format!("{n:04}").into())).collect();
    for id in &ids {
        f.hear(f.joining("a").with_group_id(id.clone())).unwrap();
    }
    f.reload();
    f.wait(SESSION_MS);
    let (mut pages, mut after) = (Vec::new(), None);
    while pages.is_empty() || after.is_some() {
        let Ok(Response::Listed(page, next)) = f.ask(Request::List(Default::default(), after)) else { panic!() };
        pages.push(page);
        after = next;
    }
    assert_eq!(pages.len(), 2);
    assert!(pages.iter().flatten().map(|group| &group.group_id).eq(&ids));
    assert!(pages.iter().flatten().all(|group| group.group_state.as_str() == "Empty"), "a session never ended");
}
