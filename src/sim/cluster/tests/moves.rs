//! Replicas that move between brokers and between directories, under throttles and through power cuts.

use std::rc::Rc;

use super::fixture::{CONTROLLER, TOPIC, quartet, scenario};
use crate::env::Clock;
use crate::sim::cluster::Cluster;
use crate::sim::cluster::client::Client;
use crate::sim::cluster::shape::{BOTH_DIRS, Shape};
use crate::types::PartitionId;

const LEADER_RATE: &str = "leader.replication.throttled.rate";
const FOLLOWER_RATE: &str = "follower.replication.throttled.rate";
const THROTTLED: [(&str, &str); 2] =
    [("leader.replication.throttled.replicas", "*"), ("follower.replication.throttled.replicas", "*")];

/// Four partitions with some records, on the brokers given in turn. Gives their bytes too.
async fn fill(c: &Rc<Cluster>, brokers: &[i32]) -> (Vec<PartitionId>, u64) {
    c.boot().await;
    let mut client = Client::new(c);
    client.create_topic(TOPIC, 4, &brokers[..1], &THROTTLED).await.unwrap();
    let ids = Vec::from_iter(c.audit.image().topic_named(TOPIC).unwrap().partitions_with_ids().map(|(id, _)| id));
    let mut bytes = 0;
    for (&id, &broker) in ids.iter().zip(brokers.iter().cycle()) {
        client.reassign(TOPIC, id.index, Some(&[broker])).await.unwrap();
        c.until_isr(id, &[broker]).await;
        c.commit(id, 40).await;
        bytes += c.node(broker).replica(id).unwrap().log.size();
    }
    (ids, bytes)
}

#[test]
fn each_throttle_holds_for_a_whole_broker_within_a_tenth() {
    // One leader feeds two followers, and one follower takes from two leaders.
    for (key, from, to) in [(LEADER_RATE, &[1][..], &[2, 3][..]), (FOLLOWER_RATE, &[1, 2], &[3])] {
        scenario(Shape { shards: 2..=2, min_isr: 1, ..quartet() }, async |c| {
            let ((ids, bytes), mut client) = (fill(c, from).await, Client::new(c));
            client.configure_all(key, "12000").await.unwrap();
            let began = c.sim().now();
            for (id, &to) in ids.iter().zip(to.iter().cycle()) {
                client.reassign(TOPIC, id.index, Some(&[to])).await.unwrap();
            }
            c.until("all have moved", || c.audit.image().moving().next().is_none()).await;
            let rate = bytes as f64 / (c.sim().now() - began).as_secs_f64();
            assert!((10_800.0..13_200.0).contains(&rate), "{key} gave {rate} bytes a second");
            c.check_all().await;
        });
    }
}

#[test]
fn a_throttle_of_zero_stops_a_move_and_no_replica_that_is_in_sync() {
    scenario(Shape::new(&[5], &[1, 2, 3, 4]), async |c| {
        let (id, mut client) = (c.boot_with_topic(&THROTTLED).await, Client::new(c));
        for key in [LEADER_RATE, FOLLOWER_RATE] {
            client.configure_all(key, "0").await.unwrap();
        }
        client.reassign(TOPIC, 0, Some(&[1, 2, 4])).await.unwrap();
        for _ in 0..20 {
            c.write(1, id, -1).await.unwrap();
        }
        assert_eq!([2, 3, 4].map(|node| c.end_on(node, id)), [21, 21, 0]);
        for key in [LEADER_RATE, FOLLOWER_RATE] {
            client.configure_all(key, "9223372036854775807").await.unwrap();
        }
        // Dropping a follower renews the leader's epoch, which must fail none of these.
        while c.state(id).moving.is_some() {
            c.write(1, id, -1).await.unwrap();
        }
        c.check_all().await;
    });
}

#[test]
fn a_power_cut_at_any_moment_of_a_move_loses_nothing() {
    let shape = Shape { log_dirs: &BOTH_DIRS, min_isr: 1, shards: 1..=2, ..Shape::new(&[CONTROLLER], &[1, 2, 3]) };
    scenario(shape, async |c| {
        c.boot().await;
        Client::new(c).create_topic(TOPIC, 1, &[1], &[]).await.unwrap();
        let id = PartitionId { topic: c.audit.image().topic_named(TOPIC).unwrap().id, index: 0 };
        for round in 0..24 {
            c.commit(id, 2).await;
            let (mut client, home) = (Client::new(c), c.leader(id).await.node);
            if round % 3 == 0 {
                for to in [3 - home, home] {
                    c.eventually(async || {
                        Client::new(c).reassign(TOPIC, 0, Some(&[to])).await.map_err(|it| it.to_string())
                    })
                    .await;
                    c.until_isr(id, &[to]).await;
                    c.commit(id, 1).await;
                }
            } else {
                let is_in_first = c.node(home).replica(id).unwrap().store.root.ends_with(BOTH_DIRS[0]);
                client.relocate(home, TOPIC, 0, BOTH_DIRS[usize::from(is_in_first)]).await.unwrap();
                for _ in 0..c.below(12) {
                    _ = c.write(home, id, -1).await;
                }
            }
            c.node(home).cut_power();
            c.recover(id).await;
        }
    });
}
