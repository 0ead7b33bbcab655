//! How long a partition takes no writes after its leader, which also leads the quorum, is killed. Time is simulated,
//! and the timeouts are the defaults.

use std::rc::Rc;
use std::time::Duration;

use super::fixture::{TOPIC, trio};
use crate::sim::cluster::Cluster;
use crate::sim::cluster::client::Client;
use crate::sim::cluster::run::run;
use crate::sim::cluster::shape::{Shape, host_of};
use crate::sim::explore::seeds;
use crate::sim::stream::LinkFault;
use crate::types::PartitionId;

/// `kill` is given the victim, and returns when that is gone. Gives each seed's time from then until a write is
/// acknowledged, and how many terms that took.
fn fail_over(shape: Shape, kill: impl AsyncFn(&Rc<Cluster>, i32)) -> (Vec<u128>, Vec<u64>) {
    let settings =
        vec![("controller.quorum.election.timeout.ms", "1000"), ("controller.quorum.fetch.timeout.ms", "2000")];
    let shape = Shape { session_ms: 9000, lag_ms: 30_000, settings, ..shape };
    let (mut times, mut terms) = (Vec::new(), Vec::new());
    for seed in seeds(20) {
        let script = async |c: &Rc<Cluster>| {
            c.boot().await;
            let term = || c.node(c.controller().unwrap()).quorum().unwrap().active_term().unwrap();
            let (victim, size) = (c.controller().unwrap(), c.shape.brokers.len() as i32);
            let replicas = [0, 1, 2].map(|step| (victim - 1 + step) % size + 1);
            Client::new(c).create_topic(TOPIC, 1, &replicas, &[]).await.unwrap();
            let id = PartitionId { topic: c.audit.image().topic_named(TOPIC).unwrap().id, index: 0 };
            c.commit(id, 1).await;
            c.world.sleep(c.some_ms(0..300)).await;
            let first_term = term();
            kill(c, victim).await;
            let killed_at = c.world.now();
            c.commit(id, 1).await;
            times.push((c.world.now() - killed_at).as_millis());
            terms.push(term() - first_term);
        };
        run(seed, shape.clone(), script).unwrap_or_else(|failure| panic!("{}{failure:?}", failure.log));
    }
    (times, terms)
}

fn assert_within(ms: u128, times: &[u128]) {
    assert!(times.iter().all(|&time| time <= ms), "milliseconds by seed: {times:?}");
}

fn quintet() -> Shape {
    Shape::new(&[1, 2, 3, 4, 5], &[1, 2, 3, 4, 5])
}

async fn kill_on_slow_disks(c: &Rc<Cluster>, victim: i32) {
    // A synced write is several steps. The metadata log of a voter may be in the middle of one.
    c.members.iter().for_each(|member| member.slow_disk(c.some_ms(20..60)));
    let cluster = c.clone();
    c.spawn(async move { _ = Client::new(&cluster).create_topic("other", 1, &[victim], &[]).await });
    c.world.sleep(c.some_ms(0..200)).await;
    c.node(victim).kill();
}

#[test]
fn a_killed_controller_is_replaced_at_once() {
    for shape in [trio(), quintet()] {
        assert_within(500, &fail_over(shape, async |c, victim| c.node(victim).kill()).0);
    }
}

#[test]
fn two_voters_with_slow_disks_seldom_need_a_second_election() {
    let (times, terms) = fail_over(trio(), kill_on_slow_disks);
    assert_within(2000, &times);
    assert!(terms.iter().filter(|&&terms| terms > 1).count() <= terms.len() / 5, "{terms:?} in {times:?}");
}

#[test]
fn four_voters_with_slow_disks_settle_a_split_vote_soon() {
    assert_within(2000, &fail_over(quintet(), kill_on_slow_disks).0);
}

/// A dying process closes its sockets in any order, and a call that its port takes meanwhile may never be answered.
#[test]
fn a_call_that_a_dying_controller_leaves_unanswered_does_not_hold_up_the_election() {
    let (times, _) = fail_over(trio(), async |c, victim| {
        let harm = |other, fault| c.world.net.harm_between(&host_of(victim), &host_of(other), fault);
        c.node(victim).host.pause();
        c.shape.nodes().for_each(|other| harm(other, LinkFault::Reset));
        c.world.sleep(Duration::from_millis(5) + c.some_ms(0..30)).await;
        c.shape.nodes().filter(|_| c.one_in(2)).for_each(|other| harm(other, LinkFault::Silence));
        c.node(victim).kill();
    });
    assert_within(1000, &times);
}

#[test]
fn a_controller_that_is_started_again_before_its_port_has_refused_is_replaced_too() {
    let (times, _) = fail_over(trio(), async |c, victim| {
        c.node(victim).kill();
        c.node(victim).start();
    });
    assert_within(1000, &times);
}

#[test]
fn links_that_are_reset_cost_a_live_controller_nothing() {
    let (_, terms) = fail_over(trio(), async |c, leader| {
        c.shape.nodes().for_each(|other| c.world.net.harm_between(&host_of(leader), &host_of(other), LinkFault::Reset));
        c.sleep_ms(3000).await;
    });
    assert!(terms.iter().all(|&terms| terms == 0), "{terms:?}");
}
