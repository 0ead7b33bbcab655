//! Coordinators that have too few replicas, or have been replaced without knowing it.

use std::rc::Rc;

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{
    ApiKey, ConsumerGroupHeartbeatRequest, DescribeTransactionsRequest, EndTxnRequest, GroupId, HeartbeatRequest,
    JoinGroupRequest, OffsetFetchRequest, SyncGroupRequest, TransactionalId,
};

use super::fixture::{TOPIC, quartet, with_topic};
use crate::coordinator::home_of;
use crate::metadata::Topic;
use crate::protocol::marker::Outcome;
use crate::sim::cluster::Cluster;
use crate::sim::cluster::client::{Client, topic_name, verdict};
use crate::sim::cluster::shape::Shape;
use crate::sim::cluster::workload::Generation;
use crate::types::{ErrorCode, NodeId, PartitionId};

const NAME: &str = "application";

async fn commit(c: &Rc<Cluster>, offset: i64) {
    c.eventually(async || Client::new(c).commit_offset(NAME, TOPIC, offset).await.map_err(|it| it.to_string())).await;
}

async fn offset_on(c: &Rc<Cluster>, node: i32) -> Result<i64, ErrorCode> {
    let group = OffsetFetchRequestGroup::default().with_group_id(GroupId(NAME.into())).with_topics(None);
    let request = OffsetFetchRequest::default().with_groups(vec![group]).with_require_stable(true);
    let group = &Client::new(c).call(node, request).await?.groups[0];
    verdict(group.error_code).map(|()| group.topics[0].partitions[0].committed_offset)
}

async fn coordinator_of(c: &Cluster, topic: &str) -> (PartitionId, i32) {
    let home = home_of(&c.audit.image(), topic, NAME).unwrap();
    (home, c.leader(home).await.node)
}

/// One member of each protocol, each alone in a group.
struct Members {
    client: Client,
    classic: HeartbeatRequest,
    modern: ConsumerGroupHeartbeatRequest,
}

impl Members {
    async fn join(c: &Rc<Cluster>, node: i32) -> Self {
        let (mut client, group) = (Client::new(c), GroupId("classic".into()));
        client.versions = &[(ApiKey::JoinGroup, 3), (ApiKey::SyncGroup, 3)];
        let offer = JoinGroupRequestProtocol::default().with_name("any".into());
        let join = JoinGroupRequest::default().with_group_id(group.clone()).with_session_timeout_ms(6000);
        let joined =
            client.call(node, join.with_protocol_type("any".into()).with_protocols(vec![offer])).await.unwrap();
        let (member, generation) = (joined.member_id, joined.generation_id);
        let sync = SyncGroupRequest::default().with_group_id(group.clone()).with_member_id(member.clone());
        assert_eq!(client.call(node, sync.with_generation_id(generation)).await.unwrap().error_code, 0);
        let classic = HeartbeatRequest::default().with_group_id(group).with_member_id(member);

        let modern = ConsumerGroupHeartbeatRequest::default().with_group_id(GroupId("modern".into()));
        let modern = modern.with_member_id("member".into());
        let join = modern.clone().with_rebalance_timeout_ms(9000).with_topic_partitions(Some(Vec::new()));
        let joined = client.call(node, join.with_subscribed_topic_names(Some(vec![topic_name(TOPIC)]))).await.unwrap();
        let modern = modern.with_member_epoch(joined.member_epoch);
        Self { client, classic: classic.with_generation_id(generation), modern }
    }

    async fn beat(&mut self, node: i32) -> Result<(), ErrorCode> {
        verdict(self.client.call(node, self.classic.clone()).await?.error_code)?;
        verdict(self.client.call(node, self.modern.clone()).await?.error_code)
    }
}

fn strict_quartet() -> Shape {
    Shape { min_isr: 3, settings: vec![("group.initial.rebalance.delay.ms", "0")], ..quartet() }
}

#[test]
fn stable_groups_live_on_below_the_minimum_isr_and_read_only_what_is_committed() {
    with_topic(strict_quartet(), async |c, id| {
        commit(c, 7).await;
        let (home, node) = coordinator_of(c, Topic::OFFSETS).await;
        let mut members = Members::join(c, node).await;
        c.isolate(node % 3 + 1);
        let (cluster, before) = (c.clone(), c.end_on(node, home));
        c.spawn(async move {
            let mut client = Client::new(&cluster);
            client.avoided = Some(node % 3 + 1);
            assert!(client.commit_offset(NAME, TOPIC, 8).await.is_err());
        });
        c.until("the commit is in the leader's log", || c.end_on(node, home) > before).await;
        for _ in 0..20 {
            assert_eq!(members.beat(node).await, Ok(()));
            c.sleep_ms(500).await;
        }
        let mut client = Client::new(c);
        client.avoided = Some(node % 3 + 1);
        assert_eq!(client.commit_offset(NAME, TOPIC, 9).await, Err(ErrorCode::CoordinatorNotAvailable));
        assert_eq!(offset_on(c, node).await, Ok(7));
        c.recover(id).await;
        assert_eq!((members.beat(node).await, offset_on(c, node).await), (Ok(()), Ok(8)));
    });
}

#[test]
fn a_coordinator_that_is_elected_below_the_minimum_isr_keeps_its_groups_alive() {
    with_topic(strict_quartet(), async |c, id| {
        commit(c, 7).await;
        let (home, old) = coordinator_of(c, Topic::OFFSETS).await;
        let mut members = Members::join(c, old).await;
        c.node(old).kill();
        c.until("another leads", || c.state(home).leader != Some(NodeId(old))).await;
        let new = c.leader(home).await.node;
        c.eventually(async || members.beat(new).await.map_err(|code| code.to_string())).await;
        c.recover(id).await;
        assert_eq!((members.beat(new).await, offset_on(c, new).await), (Ok(()), Ok(7)));
    });
}

#[test]
fn groups_live_on_while_the_only_replica_is_on_a_full_disk() {
    let shape = Shape { min_isr: 1, settings: strict_quartet().settings, ..Shape::new(&[2], &[1]) };
    with_topic(shape, async |c, id| {
        commit(c, 7).await;
        let mut members = Members::join(c, 1).await;
        c.node(1).fill_disk(true);
        let mut offset = 7;
        while Client::new(c).commit_offset(NAME, TOPIC, offset + 1).await.is_ok() {
            offset += 1;
        }
        c.sleep_ms(2000).await;
        assert_eq!((members.beat(1).await, offset_on(c, 1).await), (Ok(()), Ok(offset)));
        c.node(1).fill_disk(false);
        commit(c, 0).await;
        c.recover(id).await;
    });
}

#[test]
fn a_transaction_is_shown_and_stays_open_below_the_minimum_isr() {
    with_topic(strict_quartet(), async |c, id| {
        let mut it = c.start_transactor(NAME, Generation::Newer).await;
        it.write(it.begin(), id).await.unwrap();
        let (home, node) = coordinator_of(c, Topic::TRANSACTIONS).await;
        c.node(node % 3 + 1).kill();
        c.until("the ISR is short", || c.state(home).isr.len() == 2).await;
        c.sleep_ms(4000).await;
        let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![TransactionalId(NAME.into())]);
        let shown = &Client::new(c).call(node, request).await.unwrap().transaction_states[0];
        assert_eq!((shown.error_code, shown.transaction_state.as_str()), (0, "Ongoing"));
        c.recover(id).await;
    });
}

/// Gives the node that was cut off.
async fn depose(c: &Cluster, topic: &str) -> i32 {
    let (home, old) = coordinator_of(c, topic).await;
    c.isolate(old);
    c.until("another leads", || c.state(home).leader != Some(NodeId(old))).await;
    old
}

#[test]
fn a_deposed_coordinator_fences_no_producer() {
    with_topic(quartet(), async |c, id| {
        let mut it = c.start_transactor(NAME, Generation::Newer).await;
        let (first, old) = (it.producer, depose(c, Topic::TRANSACTIONS).await);
        it.client.avoided = Some(old);
        let number = it.begin();
        it.write(number, id).await.unwrap();
        it.end(number, Outcome::Commit).await.unwrap();
        // To the old coordinator the first is a commit of nothing, and the second has an unknown epoch.
        for producer in [first, it.producer] {
            let request = EndTxnRequest::default().with_transactional_id(TransactionalId(NAME.into()));
            let request = request.with_producer_id(producer.id.into()).with_producer_epoch(producer.epoch);
            let answer = Client::new(c).call(old, request.with_committed(true)).await;
            assert!(answer.and_then(|it| verdict(it.error_code)).is_err_and(|code| code.is_retriable()));
        }
        c.recover(id).await;
    });
}

#[test]
fn a_deposed_coordinator_turns_no_member_away_and_gives_no_older_offset() {
    with_topic(Shape { min_isr: 2, ..strict_quartet() }, async |c, id| {
        commit(c, 7).await;
        let old = depose(c, Topic::OFFSETS).await;
        let mut client = Client::new(c);
        client.avoided = Some(old);
        c.eventually(async || client.commit_offset(NAME, TOPIC, 8).await.map_err(|it| it.to_string())).await;
        assert!(offset_on(c, old).await.is_err_and(|code| code.is_retriable()));
        let mut members = Members::join(c, coordinator_of(c, Topic::OFFSETS).await.1).await;
        assert!(members.beat(old).await.is_err_and(|code| code.is_retriable()));
        c.recover(id).await;
    });
}
