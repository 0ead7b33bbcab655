//! Disks that are full, hang or turn slow, and then recover.

use std::rc::Rc;
use std::time::Duration;

use super::fixture::{TOPIC, ids, patient_quartet, quartet, recovers_from, with_topic};
use crate::protocol::testing::BatchBuilder;
use crate::sim::cluster::Cluster;
use crate::sim::cluster::client::Client;
use crate::sim::cluster::member::Member;
use crate::sim::cluster::shape::{BOTH_DIRS, Shape};
use crate::types::{ErrorCode, NodeId, Offset, PartitionId};

#[test]
fn a_leader_whose_disk_is_full_or_hangs_gives_way_and_returns_without_a_restart() {
    for afflict in [Member::fill_disk, Member::hang_disk] {
        recovers_from(patient_quartet(), async |c, id| {
            c.commit(id, 3).await;
            afflict(c.node(1), true);
            let refusal = c.write(1, id, 1).await.unwrap_err();
            assert!(matches!(refusal, ErrorCode::KafkaStorageError | ErrorCode::NotLeaderOrFollower), "{refusal:?}");
            c.until_isr(id, &[2, 3]).await;
            c.commit(id, 3).await;
            afflict(c.node(1), false);
            c.until_isr(id, &[1, 2, 3]).await;
        });
    }
}

#[test]
fn when_every_disk_is_full_the_last_replica_goes_on_leading() {
    recovers_from(patient_quartet(), async |c, id| {
        c.commit(id, 3).await;
        (1..=3).for_each(|node| c.node(node).fill_disk(true));
        while c.state(id).isr.len() > 1 {
            assert!(c.write(c.leader(id).await.node, id, -1).await.is_err());
            c.sleep_ms(50).await;
        }
        let last = c.leader(id).await.node;
        // It learns that its disk is full only by writing.
        assert!(c.write(last, id, 1).await.is_err());
        assert_eq!(c.write(last, id, 1).await, Err(ErrorCode::KafkaStorageError));
        assert_eq!(c.state(id).leader, Some(NodeId(last)));
        (1..=3).for_each(|node| c.node(node).fill_disk(false));
        c.until_isr(id, &[1, 2, 3]).await;
    });
}

/// Writes until only the last leader is in the ISR. Gives the end of what was acknowledged.
async fn fill_every_disk(c: &Rc<Cluster>, id: PartitionId) -> Offset {
    c.commit(id, 60).await;
    let mut end = c.node(1).replica(id).unwrap().high_watermark;
    (1..=3).for_each(|node| c.node(node).limit_disk(Some(20_000 + c.below(8000) as u64)));
    c.sleep_ms(300).await;
    loop {
        match c.write(c.leader(id).await.node, id, -1).await {
            Ok(offset) => end = offset + 1,
            Err(_) if c.state(id).isr.len() == 1 => return end,
            Err(_) => c.sleep_ms(20).await,
        }
    }
}

#[test]
fn when_every_disk_is_full_all_that_was_acknowledged_shows_and_a_deletion_makes_room() {
    recovers_from(Shape { segment_bytes: 4000, ..patient_quartet() }, async |c, id| {
        let acknowledged = fill_every_disk(c, id).await;
        let ask_end = async || Client::new(c).list_offset(c.leader(id).await, TOPIC, 0, -1).await;
        let end = c.eventually(async || ask_end().await.map_err(|code| code.to_string())).await;
        assert!(acknowledged > Offset(60) && end >= acknowledged.0, "{end} of {acknowledged} show");

        let (settled, leader) = (c.state(id), c.leader(id).await);
        c.sleep_ms(2000).await;
        assert_eq!(c.state(id), settled, "full replicas do not join and leave again");
        Client::new(c).trim(leader, TOPIC, id, acknowledged + -5).await.unwrap();
        let starts_there = |node| c.node(node).replica(id).unwrap().log.start_offset() == acknowledged + -5;
        c.until("every replica has taken the start", || (1..=3).all(starts_there)).await;
        (1..=3).for_each(|node| c.node(node).limit_disk(None));
    });
}

#[test]
fn nodes_stop_cleanly_and_start_again_on_full_disks() {
    recovers_from(patient_quartet(), async |c, id| {
        let acknowledged = fill_every_disk(c, id).await;
        (1..=3).for_each(|node| c.node(node).stop());
        c.until("all have stopped", || (1..=3).all(|node| c.node(node).process().is_none())).await;
        c.start_all();
        let shows_all = |node| c.node(node).replica(id).is_some_and(|it| it.high_watermark >= acknowledged);
        c.until("a leader shows all", || c.state(id).leader.is_some_and(|node| shows_all(node.0))).await;
        (1..=3).for_each(|node| c.node(node).limit_disk(None));
    });
}

#[test]
fn a_wiped_broker_starts_on_a_full_disk_that_has_room_for_its_journals() {
    for log_dirs in [&BOTH_DIRS[..1], &BOTH_DIRS] {
        recovers_from(Shape { log_dirs, shards: 2..=2, ..quartet() }, async |c, _| {
            c.kill_and_fence(3).await;
            c.node(3).wipe();
            c.node(3).limit_disk(Some(0));
            c.start_and_unfence(3).await;
            c.node(3).limit_disk(None);
        });
    }
}

#[test]
fn a_broker_without_room_for_its_first_journals_exits_and_starts_once_there_is() {
    recovers_from(Shape { shards: 2..=2, journal_bytes: 1 << 20, ..quartet() }, async |c, _| {
        c.kill_and_fence(3).await;
        c.node(3).wipe();
        c.node(3).limit_disk(Some(0));
        c.audit.expect_failure_of(3);
        c.node(3).start();
        c.until("it exits", || c.node(3).process().is_none()).await;
        assert!(c.audit.last_words.take().unwrap().contains("No space left on device"));
        c.node(3).limit_disk(None);
    });
}

#[test]
fn a_broker_exits_when_its_last_log_directory_fails() {
    recovers_from(patient_quartet(), async |c, id| {
        c.node(1).fail_disk();
        assert!(c.write(1, id, -1).await.is_err());
        c.until("it has exited", || c.node(1).process().is_none()).await;
        c.until_isr(id, &[2, 3]).await;
    });
}

#[test]
fn a_replica_in_one_failed_directory_of_two_leaves_the_isr_at_once_and_stays_eligible() {
    recovers_from(Shape { log_dirs: &BOTH_DIRS, ..patient_quartet() }, async |c, id| {
        c.node(1).fail_disk();
        assert!(c.write(1, id, -1).await.is_err());
        c.until_isr(id, &[2, 3]).await;
        c.commit(id, 1).await;
        c.node(3).fail_disk();
        assert_ne!(c.write(2, id, -1).await, Err(ErrorCode::RequestTimedOut));
        c.until_isr(id, &[2]).await;
        assert_eq!(c.state(id).eligible, [NodeId(3)]);
        // The last one goes on serving reads.
        c.node(2).fail_disk();
        assert_eq!(c.write(2, id, 1).await, Err(ErrorCode::KafkaStorageError));
        c.sleep_ms(500).await;
        assert_eq!(c.leader(id).await.node, 2);
        [1, 2, 3].into_iter().for_each(|node| c.node(node).kill());
    });
}

#[test]
fn a_slow_follower_holds_up_acknowledgements_for_under_a_second() {
    let mut shape = patient_quartet();
    shape.settings.push(("replica.slow.sync.ms", "50"));
    with_topic(shape, async |c, id| {
        c.commit(id, 3).await;
        c.node(3).slow_disk(Duration::from_millis(100));
        let began = c.world.now();
        while c.state(id).isr.len() == 3 {
            c.commit(id, 1).await;
        }
        assert!(c.world.now() - began < Duration::from_secs(1), "{:?}", c.world.now() - began);
        for _ in 0..30 {
            let sent = c.world.now();
            c.commit(id, 1).await;
            assert!(c.world.now() - sent < Duration::from_millis(50));
            c.sleep_ms(500).await;
            assert_eq!(ids(&c.state(id).isr), [1, 2], "it catches up between writes, and yet stays out");
        }
        c.node(3).slow_disk(Duration::ZERO);
        c.until_isr(id, &[1, 2, 3]).await;
    });
}

#[test]
fn a_new_producer_cannot_overtake_its_own_batch_that_a_full_disk_refused() {
    with_topic(patient_quartet(), async |c, id| {
        c.kill_until_isr(&[2, 3], id, &[1]).await;
        c.node(1).fill_disk(true);
        assert!(c.write(1, id, 1).await.is_err());
        let batches = [0, 1].map(|sequence| c.batch(BatchBuilder::new().producer(900, 0, sequence)));
        let send = async |at: usize| Client::new(c).produce(1, id, 1, &batches[at..=at]).await[0].map(drop);
        assert_eq!(send(0).await, Err(ErrorCode::KafkaStorageError));
        c.node(1).fill_disk(false);
        c.sleep_ms(500).await;
        assert_eq!(send(1).await, Err(ErrorCode::OutOfOrderSequenceNumber));
        assert_eq!([send(0).await, send(1).await], [Ok(()), Ok(())]);
    });
}
