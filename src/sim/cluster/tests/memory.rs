//! Topics that acknowledge from memory.

use std::rc::Rc;
use std::time::Duration;

use super::fixture::{TOPIC, assert_caught, ids, patient_quartet, quartet, scenario};
use crate::env::timeout;
use crate::protocol::marker::Outcome;
use crate::protocol::testing::BatchBuilder;
use crate::sim::cluster::Cluster;
use crate::sim::cluster::checks::records_in;
use crate::sim::cluster::client::Client;
use crate::sim::cluster::shape::Shape;
use crate::sim::cluster::workload::{Batch, Generation, fetch_request};
use crate::types::planted::Fault;
use crate::types::{NodeId, Offset, PartitionId};

const MEMORY: [(&str, &str); 1] = [("ack.durability", "memory")];

impl Cluster {
    /// Returns once each replica has been seen to acknowledge from memory, and has synced all.
    async fn until_in_memory(self: &Rc<Self>, id: PartitionId) {
        let mut left = ids(&self.state(id).replicas);
        let look = async || {
            self.commit(id, 1).await;
            left.retain(|&node| !self.owes_a_sync(node, id));
            left.is_empty().then_some(()).ok_or_else(|| format!("{left:?} acknowledge from disk"))
        };
        self.eventually(look).await;
        self.until_synced(id).await;
    }

    async fn until_synced(&self, id: PartitionId) {
        self.until("all is synced", || self.members.iter().all(|it| !self.owes_a_sync(it.id.0, id))).await;
    }

    fn owes_a_sync(&self, node: i32, id: PartitionId) -> bool {
        self.node(node).replica(id).is_some_and(|it| it.log.held_offset() > it.log.durable_offset())
    }

    async fn boot_in_memory(self: &Rc<Self>) -> PartitionId {
        let id = self.boot_with_topic(&MEMORY).await;
        self.until_in_memory(id).await;
        id
    }

    /// Has one record acknowledged that the disks of `nodes` never get. Gives its offset.
    async fn commit_unsynced(self: &Rc<Self>, id: PartitionId, nodes: &[i32]) -> Offset {
        nodes.iter().for_each(|&node| self.node(node).hang_disk(true));
        self.write(self.leader(id).await.node, id, -1).await.unwrap()
    }

    /// Whether a write to broker 1 is acknowledged well before a hung disk is noticed.
    async fn is_prompt(self: &Rc<Self>, id: PartitionId, padding: usize) -> bool {
        let (mut client, batch) =
            (Client::new(self), [Batch::new(self, vec![self.new_entry(padding)], BatchBuilder::new())]);
        let answers = timeout(&self.sim(), Duration::from_millis(200), client.produce(1, id, -1, &batch)).await;
        answers.map(|answers| answers[0].unwrap()).is_some()
    }

    async fn until_last_eligible(&self, id: PartitionId, nodes: &[i32]) {
        self.until(&format!("{nodes:?} were last eligible"), || ids(&self.state(id).last_eligible) == nodes).await;
    }

    fn forfeited(&self, id: PartitionId) -> Option<Offset> {
        self.audit.ledger.borrow_mut().of(id).forfeited_from
    }
}

/// Broker 3 stays out, so 1 and 2 end up eligible. Only 2 has synced the last record, and 1 is back first.
async fn return_first_with_a_short_log(c: &Rc<Cluster>) {
    let id = c.boot_in_memory().await;
    c.node(3).stop();
    c.until_isr(id, &[1, 2]).await;
    let last = c.commit_unsynced(id, &[1]).await;
    c.until("broker 2 has synced it", || c.end_on(2, id) > last.0).await;
    [1, 2].into_iter().for_each(|node| c.node(node).cut_power());
    c.until_isr(id, &[]).await;
    [1, 3].into_iter().for_each(|node| c.node(node).start_if_down());
    c.until("broker 1 serves", || c.node(1).is_serving()).await;
    c.sleep_ms(500).await;
    let state = c.state(id);
    c.recover(id).await;
    assert_eq!((state.leader, ids(&state.eligible), ids(&state.last_eligible)), (None, vec![2], vec![1]));
    assert_eq!(c.state(id).leader, Some(NodeId(2)));
    assert_eq!(c.forfeited(id), None);
}

#[test]
fn after_unclean_stops_the_longest_log_leads_and_not_the_first_to_return() {
    scenario(quartet(), return_first_with_a_short_log);
}

#[test]
fn the_checker_catches_a_replica_that_stays_eligible_after_a_crash() {
    // From level 4, the follower with the longer log would take over and hide the fault.
    let shape = Shape { settings: vec![("bobbin.version.max", "3")], ..quartet() };
    assert_caught(Fault::EligibleAfterCrash, shape, return_first_with_a_short_log, &["electable: ", "changed: "]);
}

#[test]
fn a_replica_whose_journal_was_given_up_does_not_beat_one_that_only_crashed() {
    scenario(quartet(), async |c| {
        let id = c.boot_in_memory().await;
        c.node(3).stop();
        c.until_isr(id, &[1, 2]).await;
        c.commit(id, 1).await;
        c.until_synced(id).await;
        [1, 2].into_iter().for_each(|node| c.node(node).cut_power());
        c.until_isr(id, &[]).await;
        c.node(2).start();
        c.until_last_eligible(id, &[2]).await;
        c.node(1).host.with_drive(|drive| drive.rename("/data/journal".as_ref(), "/data/old".as_ref())).unwrap();
        c.node(1).start();
        assert_eq!(c.leader(id).await.node, 2);
        c.recover(id).await;
        assert_eq!(c.forfeited(id), None);
    });
}

#[test]
fn a_leader_that_dies_with_unsynced_records_copies_them_back() {
    scenario(quartet(), async |c| {
        let id = c.boot_in_memory().await;
        let last = c.commit_unsynced(id, &[1]).await;
        assert_eq!(c.end_on(1, id), last.0);
        c.kill_until_isr(&[1], id, &[2, 3]).await;
        c.recover(id).await;
        assert_eq!(c.forfeited(id), None);
    });
}

#[test]
fn a_clean_stop_loses_nothing_and_keeps_a_replica_eligible() {
    let traces = scenario(quartet(), async |c| {
        let id = c.boot_in_memory().await;
        c.commit(id, 1).await;
        (1..=3).for_each(|node| c.node(node).stop());
        c.until("all have stopped", || (1..=3).all(|node| c.node(node).process().is_none())).await;
        (1..=3).for_each(|node| c.node(node).cut_power());
        let first = c.state(id).eligible[0];
        c.node(first.0).start();
        assert_eq!(c.leader(id).await.node, first.0);
        c.recover(id).await;
        assert_eq!(c.forfeited(id), None);
    });
    assert!(traces.iter().all(|trace| !trace.log.contains("may have lost records")));
}

#[test]
fn when_all_lose_a_record_its_offset_is_used_again_and_its_readers_are_told() {
    let alone = Shape { min_isr: 1, ..Shape::new(&[2], &[1]) };
    for shape in [quartet(), Shape { min_isr: 1, ..quartet() }, alone] {
        scenario(shape, async |c| {
            let (id, brokers) = (c.boot_in_memory().await, &c.shape.brokers);
            let (lost, mut client) = (c.commit_unsynced(id, brokers).await, Client::new(c));
            let before = c.leader(id).await;
            let read = client.fetch(before.node, fetch_request(id, lost, |_| {})).await.unwrap();
            assert_eq!(records_in(&read.records.unwrap()).count(), 1);

            c.members.iter().for_each(|member| member.cut_power());
            c.boot().await;
            assert_eq!(c.forfeited(id), Some(lost));
            let after = c.leader(id).await;
            assert_eq!(c.write(after.node, id, -1).await, Ok(lost));
            let request = fetch_request(id, lost + 1, |partition| partition.last_fetched_epoch = before.epoch);
            let parting = Client::new(c).fetch(after.node, request).await.unwrap().diverging_epoch;
            assert_eq!((parting.epoch, parting.end_offset), (before.epoch, lost.0));
            c.recover(id).await;
        });
    }
}

#[test]
fn a_follower_that_has_left_gives_up_what_the_last_replicas_have_lost() {
    scenario(quartet(), async |c| {
        let id = c.boot_in_memory().await;
        let lost = c.commit_unsynced(id, &[1, 2]).await;
        c.node(3).stop();
        c.until_isr(id, &[1, 2]).await;
        [1, 2].into_iter().for_each(|node| c.node(node).cut_power());
        c.until("broker 3 has stopped", || c.node(3).process().is_none()).await;
        c.node(1).start();
        c.until_last_eligible(id, &[1]).await;
        c.node(2).start();
        c.until_isr(id, &[1, 2]).await;
        assert_eq!(c.write(c.leader(id).await.node, id, -1).await, Ok(lost));
        c.recover(id).await;
    });
}

#[test]
fn producers_wait_once_the_window_is_full_of_bytes_or_too_old() {
    for (padding, pause_ms, acknowledged) in [(5000, 0, 3), (0, 120, 2)] {
        scenario(patient_quartet(), async |c| {
            let id = c.boot_in_memory().await;
            c.node(2).hang_disk(true);
            let mut answers = Vec::new();
            for _ in 0..=acknowledged {
                answers.push(c.is_prompt(id, padding).await);
                c.sleep_ms(pause_ms).await;
            }
            assert_eq!(answers, [vec![true; acknowledged], vec![false]].concat());
            c.node(2).hang_disk(false);
            c.until_in_memory(id).await;
            c.recover(id).await;
        });
    }
}

#[test]
fn nothing_is_acknowledged_from_memory_before_that_is_on_disk_or_after_the_setting_has_gone() {
    scenario(patient_quartet(), async |c| {
        let (id, mut client) = (c.boot_with_topic(&[]).await, Client::new(c));
        let asks = |node, is_set| c.node(node).replica(id).unwrap().log.acks_from_memory() == is_set;
        c.node(2).hang_disk(true);
        client.set_durability(TOPIC, "memory").await.unwrap();
        c.until("all have heard", || (1..=3).all(|node| asks(node, true))).await;
        assert!(!c.is_prompt(id, 0).await);
        c.node(2).hang_disk(false);
        c.until_in_memory(id).await;

        c.commit_unsynced(id, &[2]).await;
        client.set_durability(TOPIC, "disk").await.unwrap();
        c.until("all have heard", || (1..=3).all(|node| asks(node, false))).await;
        assert!(!c.is_prompt(id, 0).await);
        // Broker 2 has yet to sync what it acknowledged, and broker 1 has done so.
        c.kill_until_isr(&[3], id, &[1, 2]).await;
        c.kill_until_isr(&[1, 2], id, &[]).await;
        c.node(2).start();
        c.until_last_eligible(id, &[2]).await;
        c.node(1).start();
        assert_eq!(c.leader(id).await.node, 1);
        assert!(c.state(id).isr.contains(&NodeId(2)) || c.state(id).last_eligible == [NodeId(2)]);
        c.recover(id).await;
    });
}

#[test]
fn a_leader_on_disk_waits_for_the_sync_of_a_follower_that_is_set_to_memory() {
    scenario(patient_quartet(), async |c| {
        c.node(2).shape.borrow_mut().settings.push(("log.ack.durability", "memory"));
        let id = c.boot_with_topic(&[]).await;
        c.sleep_ms(200).await;
        c.node(2).hang_disk(true);
        assert!(!c.is_prompt(id, 0).await);
        assert!(c.owes_a_sync(2, id));
        c.node(2).hang_disk(false);
        c.recover(id).await;
    });
}

async fn commit_a_transaction_and_lose_power(c: &Rc<Cluster>) {
    let id = c.boot_in_memory().await;
    let mut it = c.start_transactor("application", Generation::Newer).await;
    let number = it.begin();
    it.write(number, id).await.unwrap();
    assert!(!(1..=3).any(|node| c.owes_a_sync(node, id)), "unsynced: a transaction's batch");
    it.end(number, Outcome::Commit).await.unwrap();
    let log = c.node(1).replica(id).unwrap().log;
    while log.stable_offset() < log.next_offset() {
        c.world.sleep(Duration::from_micros(100)).await;
    }
    assert!((1..=3).all(|node| c.end_on(node, id) == log.next_offset().0), "unsynced: a marker");
    drop(log);
    c.members.iter().for_each(|member| member.cut_power());
    c.recover(id).await;
}

#[test]
fn transactions_wait_for_the_disk_whatever_the_setting() {
    let shape = Shape { settings: vec![("log.ack.durability", "memory")], ..quartet() };
    scenario(shape.clone(), commit_a_transaction_and_lose_power);
    assert_caught(Fault::TransactionsFromMemory, shape, commit_a_transaction_and_lose_power, &["unsynced: "]);
}
