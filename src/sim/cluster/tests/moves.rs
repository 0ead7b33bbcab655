//! Replicas that move between brokers and between directories, under throttles and through power cuts.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use super::fixture::{CONTROLLER, TOPIC, quartet, scenario};
use crate::env::Clock;
use crate::sim::cluster::Cluster;
use crate::sim::cluster::client::Client;
use crate::sim::cluster::run::run;
use crate::sim::cluster::shape::{BOTH_DIRS, Shape};
use crate::sim::step::{OF_MOVES, Op, Step};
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
    // Any broker may be asked next, so all must have heard of the topic.
    c.sleep_ms(50).await;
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
        let id = c.boot_with_empty_topic(1, &[1]).await;
        for round in 0..24 {
            c.commit(id, 2).await;
            let (mut client, home) = (Client::new(c), c.leader(id).await.node);
            if round % 3 == 0 {
                for to in [3 - home, home] {
                    move_to(c, id, to).await;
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

/// Cuts the power of broker 1 after its first change to the disk in `work`, then in a new cluster after its second,
/// and so on until the work has no more. `then` runs once it is back. Some run must reach the call `sync`.
fn cut_at_each_step(
    sync: &str,
    work: impl AsyncFn(&Rc<Cluster>, PartitionId),
    then: impl AsyncFn(&Rc<Cluster>, PartitionId),
) {
    let shape = Shape { log_dirs: &BOTH_DIRS, min_isr: 1, segment_bytes: 1500, ..Shape::new(&[3], &[1, 2]) };
    let sites = RefCell::new(BTreeSet::new());
    let cuts = (1..).take_while(|&steps| {
        let left = Rc::new(Cell::new(steps));
        let script = async |c: &Rc<Cluster>| {
            let id = c.boot_with_empty_topic(1, &[1]).await;
            // Some records reach their segments, and one only the journal.
            c.commit(id, 3).await;
            c.sleep_ms(2200).await;
            c.commit(id, 1).await;
            let (sim, counted) = (c.node(1).host.sim().unwrap(), left.clone());
            let device = sim.clone();
            sim.device().before_each_step(move |step, _| {
                counted.update(|left| left - i32::from(step.op.changes_drive()));
                device.device().is_hung.set(counted.get() <= 0);
                None
            });
            work(c, id).await;
            c.sleep_ms(300).await;
            sim.device().before_each_step(|_, _| None);
            c.node(1).cut_power();
            c.recover(id).await;
            for life in [sim, c.node(1).host.sim().unwrap()] {
                let steps = life.device().trace.borrow();
                let site = |step: &Step| if let Op::Sync(site) = step.op { Some(site) } else { None };
                sites.borrow_mut().extend(steps.iter().filter_map(site));
            }
            then(c, id).await;
        };
        run(0, shape.clone(), script).unwrap_or_else(|failure| panic!("{}step {steps}: {failure:?}", failure.log));
        left.get() <= 0
    });
    let cuts = cuts.count();
    println!("{cuts} power cuts");
    assert!(cuts > 10);
    assert!(sites.borrow().iter().any(|site| site.source_line().contains(sync)), "no run has reached {sync}");
}

async fn move_to(c: &Rc<Cluster>, id: PartitionId, to: i32) {
    c.eventually(async || Client::new(c).reassign(TOPIC, 0, Some(&[to])).await.map_err(|it| it.to_string())).await;
    c.until_isr(id, &[to]).await;
}

#[test]
fn a_power_cut_at_each_step_of_a_move_between_directories_loses_nothing() {
    let relocate = async |c: &Rc<Cluster>, id| {
        let is_in_first = c.node(1).replica(id).unwrap().store.root.ends_with(BOTH_DIRS[0]);
        _ = Client::new(c).relocate(1, TOPIC, 0, BOTH_DIRS[usize::from(is_in_first)]).await;
    };
    cut_at_each_step(OF_MOVES[1], relocate, async |_, _| ());
}

#[test]
fn a_replica_that_loses_power_at_each_step_of_its_removal_can_return() {
    let remove = async |c: &Rc<Cluster>, id| {
        Client::new(c).reassign(TOPIC, 0, Some(&[2])).await.unwrap();
        c.until("the new replica has all", || c.end_on(2, id) == 4).await;
    };
    cut_at_each_step(OF_MOVES[0], remove, async |c, id| {
        c.until_isr(id, &[2]).await;
        move_to(c, id, 1).await;
        c.recover(id).await;
    });
}
