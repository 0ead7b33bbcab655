//! What clients are told while leaders and ISRs change.

use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use kafka_protocol::messages::{ApiKey, BrokerId, OffsetForLeaderEpochRequest};

use super::fixture::{TOPIC, ids, patient_quartet, quartet, scenario};
use crate::coordinator::home_of;
use crate::metadata::Topic;
use crate::protocol::testing::BatchBuilder;
use crate::sim::cluster::checks::{Entry, records_in};
use crate::sim::cluster::client::{Client, Route, topic_name, verdict};
use crate::sim::cluster::shape::{BROKER_PORT, Shape};
use crate::sim::cluster::workload::{Batch, fetch_request, produce_request};
use crate::types::{ErrorCode, NodeId, Offset, PartitionId};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;

impl Client {
    async fn end_of_epoch(&mut self, at: Route, epoch: i32) -> Result<(i32, i64), ErrorCode> {
        let asked = OffsetForLeaderPartition::default().with_current_leader_epoch(at.epoch).with_leader_epoch(epoch);
        let topic = OffsetForLeaderTopic::default().with_topic(topic_name(TOPIC)).with_partitions(vec![asked]);
        let request = OffsetForLeaderEpochRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![topic]);
        let end = &self.call(at.node, request).await?.topics[0].partitions[0];
        verdict(end.error_code).map(|()| (end.leader_epoch, end.end_offset))
    }

    async fn count_from(&mut self, at: Route, id: PartitionId, from: i64) -> Result<usize, ErrorCode> {
        let request = fetch_request(id, Offset(from), |partition| partition.current_leader_epoch = at.epoch);
        Ok(records_in(&self.fetch(at.node, request).await?.records.unwrap()).count())
    }
}

#[test]
fn a_leader_tells_where_each_epoch_ends_and_where_a_consumer_has_diverged() {
    scenario(quartet(), async |c| {
        let (id, mut client) = (c.boot_with_topic(&[]).await, Client::new(c));
        for (node, records) in [(1, 0), (2, 2), (1, 1)] {
            c.node(node).kill();
            c.until("another leads", || c.state(id).leader.is_some_and(|leader| leader.0 != node)).await;
            c.boot().await;
            c.commit(id, records).await;
        }
        let leader = c.leader(id).await;
        for (epoch, end) in [(0, (0, 1)), (1, (0, 1)), (2, (2, 3)), (3, (3, 4)), (4, (-1, -1))] {
            assert_eq!(client.end_of_epoch(leader, epoch).await, Ok(end), "epoch {epoch}");
        }
        for (last_epoch, from, parting) in [(0, 1, (-1, -1)), (0, 2, (0, 1)), (1, 1, (0, 1)), (2, 4, (2, 3))] {
            let request = fetch_request(id, Offset(from), |partition| partition.last_fetched_epoch = last_epoch);
            let data = client.fetch(leader.node, request).await.unwrap();
            assert_eq!((data.diverging_epoch.epoch, data.diverging_epoch.end_offset), parting);
            assert_eq!(data.records.unwrap().is_empty(), parting.0 >= 0);
        }
    });
}

#[test]
fn a_leader_that_copied_a_compacted_log_ends_an_epoch_after_the_gap() {
    let settings = [("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0")];
    scenario(Shape { segment_bytes: 1500, ..quartet() }, async |c| {
        let (id, mut client) = (c.boot_with_topic(&settings).await, Client::new(c));
        let keys_by_epoch: [&[&str]; 2] = [&["kept", "a", "b"], &["a", "b", "c", "d", "e", "f"]];
        for keys in keys_by_epoch {
            let leader = c.leader(id).await.node;
            for &key in keys {
                let batch = Batch::new(c, vec![Entry { key: key.into(), ..c.new_entry(600) }], BatchBuilder::new());
                assert!(client.produce(leader, id, -1, &[batch]).await[0].is_ok());
            }
            c.sleep_ms(2000).await;
            c.node(1).kill();
            c.node(1).wipe();
            c.until_isr(id, &[2, 3]).await;
        }
        c.boot().await;
        let mut client = Client::new(c);
        client.elect(false).await.unwrap();
        assert_eq!(c.node(1).replica(id).unwrap().log.epochs()[1].1, Offset(2), "it copied the gap");
        assert_eq!(client.end_of_epoch(c.leader(id).await, 0).await, Ok((0, 4)));
    });
}

#[test]
fn an_older_epoch_is_fenced_and_a_newer_one_unknown() {
    scenario(quartet(), async |c| {
        let (id, mut client) = (c.boot_with_topic(&[]).await, Client::new(c));
        c.kill_until_isr(&[1], id, &[2, 3]).await;
        c.commit(id, 1).await;
        let (older, newer) = (Some(ErrorCode::FencedLeaderEpoch), Some(ErrorCode::UnknownLeaderEpoch));
        for (epoch, refusal) in [(-1, None), (0, older), (1, None), (2, newer)] {
            let at = Route { node: 2, epoch };
            assert_eq!(client.count_from(at, id, 0).await.err(), refusal);
            assert_eq!(client.list_offset(at, TOPIC, 0, LATEST).await.err(), refusal);
            assert_eq!(client.end_of_epoch(at, 0).await.err(), refusal);
        }
    });
}

#[test]
fn a_new_leader_tells_no_latest_offset_until_its_high_watermark_reaches_its_epoch() {
    scenario(patient_quartet(), async |c| {
        let (id, mut client) = (c.boot_with_topic(&[]).await, Client::new(c));
        c.cut(2, 3);
        c.commit(id, 1).await;
        c.kill_until_isr(&[1], id, &[2, 3]).await;
        let leader = c.leader(id).await;
        assert_eq!(client.list_offset(leader, TOPIC, 0, LATEST).await, Err(ErrorCode::OffsetNotAvailable));
        assert_eq!(client.list_offset(leader, TOPIC, 0, EARLIEST).await, Ok(0));
        client.versions = &[(ApiKey::ListOffsets, 4)];
        assert_eq!(client.list_offset(leader, TOPIC, 0, LATEST).await, Err(ErrorCode::LeaderNotAvailable));
        c.heal();
        let latest = async || client.list_offset(leader, TOPIC, 0, LATEST).await.map_err(|code| code.to_string());
        assert_eq!(c.eventually(latest).await, 2);
    });
}

#[test]
fn below_the_minimum_acks_all_writes_nothing_and_acks_1_stays_hidden() {
    scenario(quartet(), async |c| {
        let (id, mut client) = (c.boot_with_topic(&[]).await, Client::new(c));
        c.kill_until_isr(&[2, 3], id, &[1]).await;
        let leader = c.leader(id).await;
        assert_eq!(c.write(1, id, -1).await, Err(ErrorCode::NotEnoughReplicas));
        assert_eq!(c.write(1, id, 1).await, Ok(Offset(1)));
        assert_eq!(client.count_from(leader, id, 0).await, Ok(1));
        assert_eq!(client.list_offset(leader, TOPIC, 0, LATEST).await, Ok(1));
        assert_ne!(client.list_offset(leader, TOPIC, 0, MAX_TIMESTAMP).await, Ok(-1));
        c.recover(id).await;
        assert_eq!(client.count_from(leader, id, 1).await.map(|count| count.min(1)), Ok(1));
    });
}

#[test]
fn a_new_producers_second_batch_does_not_overtake_a_first_that_was_refused() {
    scenario(quartet(), async |c| {
        let (id, mut client) = (c.boot_with_topic(&[]).await, Client::new(c));
        let batches = [0, 1].map(|sequence| c.batch(BatchBuilder::new().producer(7, 0, sequence)));
        c.kill_until_isr(&[2, 3], id, &[1]).await;
        assert_eq!(client.produce(1, id, -1, &batches[..1]).await, [Err(ErrorCode::NotEnoughReplicas)]);
        c.boot().await;
        c.leader(id).await;
        assert_eq!(client.produce(1, id, -1, &batches[1..]).await, [Err(ErrorCode::OutOfOrderSequenceNumber)]);
        assert_eq!(client.produce(1, id, -1, &batches).await, [Ok(Offset(1)), Ok(Offset(2))]);
    });
}

#[test]
fn acks_all_waits_for_the_whole_isr_and_a_retry_at_the_next_leader_is_stored_once() {
    scenario(patient_quartet(), async |c| {
        let (id, mut client) = (c.boot_with_topic(&[]).await, Client::new(c));
        let batch = [c.batch(BatchBuilder::new().producer(7, 0, 0))];
        c.cut(1, 3);
        for _ in 0..2 {
            assert_eq!(client.produce(1, id, -1, &batch).await, [Err(ErrorCode::RequestTimedOut)]);
        }
        c.kill_until_isr(&[1], id, &[2, 3]).await;
        assert_eq!(client.produce(2, id, -1, &batch).await, [Ok(Offset(1))]);
        assert_eq!([2, 3].map(|node| c.end_on(node, id)), [2, 2]);
    });
}

#[test]
fn a_coordinator_shows_only_what_is_committed_and_does_not_wait_for_ever() {
    scenario(Shape { settings: vec![("offsets.commit.timeout.ms", "300")], ..patient_quartet() }, async |c| {
        let (_, mut client) = (c.boot_with_topic(&[]).await, Client::new(c));
        c.eventually(async || client.commit_offset("g", TOPIC, 1).await.map_err(|code| code.to_string())).await;
        let id = home_of(&c.audit.image(), Topic::OFFSETS, "g").unwrap();
        let [first, second, third] = [0, 1, 2].map(|rank| c.state(id).replicas[rank].0);
        [first, second].into_iter().for_each(|node| c.cut(node, third));
        assert_eq!(client.commit_offset("g", TOPIC, 2).await, Err(ErrorCode::CoordinatorNotAvailable));
        assert_eq!(client.stable_offset_of("g").await, Err(ErrorCode::CoordinatorNotAvailable));
        c.node(first).kill();
        client.avoided = Some(first);
        c.until_isr(id, &ids(&[NodeId(second), NodeId(third)])).await;
        assert_eq!(client.stable_offset_of("g").await, Err(ErrorCode::CoordinatorLoadInProgress));
        c.heal();
        let found = async || client.stable_offset_of("g").await.map_err(|code| code.to_string());
        assert_eq!(c.eventually(found).await, Some(2));
    });
}

#[test]
fn a_former_leader_names_the_new_one_and_its_address() {
    scenario(quartet(), async |c| {
        let (id, mut client) = (c.boot_with_topic(&[]).await, Client::new(c));
        c.kill_until_isr(&[1], id, &[2, 3]).await;
        c.boot().await;
        let expected = (2, 1, "node2", i32::from(BROKER_PORT));

        let response = client.call(1, produce_request(id, -1, &c.batch(BatchBuilder::new()))).await.unwrap();
        let (answer, at) = (&response.responses[0].partition_responses[0], &response.node_endpoints[0]);
        assert_eq!(verdict(answer.error_code), Err(ErrorCode::NotLeaderOrFollower));
        let leader = &answer.current_leader;
        assert_eq!((leader.leader_id.0, leader.leader_epoch, &*at.host, at.port), expected);

        let request = fetch_request(id, Offset(0), |partition| partition.current_leader_epoch = 0);
        let response = client.call(1, request).await.unwrap();
        let (leader, at) = (&response.responses[0].partitions[0].current_leader, &response.node_endpoints[0]);
        assert_eq!((leader.leader_id.0, leader.leader_epoch, &*at.host, at.port), expected);
    });
}

#[test]
fn a_consumer_is_sent_to_its_own_rack_only_while_that_replica_is_in_sync() {
    let selector = ("replica.selector.class", "org.apache.kafka.common.replica.RackAwareReplicaSelector");
    scenario(Shape { settings: vec![selector], lag_ms: 600, ..quartet() }, async |c| {
        for (node, rack) in [(1, "a"), (2, "b"), (3, "c")] {
            c.node(node).shape.borrow_mut().settings.push(("broker.rack", rack));
        }
        let (id, mut client) = (c.boot_with_topic(&[]).await, Client::new(c));
        let request = || fetch_request(id, Offset(0), |_| {}).with_rack_id("c".into());
        let data = client.fetch(1, request()).await.unwrap();
        assert_eq!((data.preferred_read_replica.0, data.records.unwrap().len()), (3, 0));
        // No further batch carries the high watermark there.
        let data = client.fetch(3, request().with_min_bytes(1).with_max_wait_ms(1000)).await.unwrap();
        assert_eq!((data.high_watermark, records_in(&data.records.unwrap()).count()), (1, 1));

        c.cut(1, 3);
        c.commit(id, 1).await;
        let data = client.fetch(1, request()).await.unwrap();
        assert_eq!((data.preferred_read_replica.0, records_in(&data.records.unwrap()).count()), (-1, 2));
    });
}
