//! Disks that are full, hang or turn slow, and then recover.

use std::time::Duration;

use super::fixture::{ids, patient_quartet, scenario};
use crate::protocol::testing::BatchBuilder;
use crate::sim::cluster::client::Client;
use crate::sim::cluster::member::Member;
use crate::types::{ErrorCode, NodeId};

#[test]
fn a_leader_whose_disk_is_full_or_hangs_gives_way_and_returns_without_a_restart() {
    for afflict in [Member::fill_disk, Member::hang_disk] {
        scenario(patient_quartet(), async |c| {
            let id = c.boot_with_topic(&[]).await;
            c.commit(id, 3).await;
            afflict(c.node(1), true);
            let refusal = c.write(1, id, 1).await.unwrap_err();
            assert!(matches!(refusal, ErrorCode::KafkaStorageError | ErrorCode::NotLeaderOrFollower), "{refusal:?}");
            c.until_isr(id, &[2, 3]).await;
            c.commit(id, 3).await;
            afflict(c.node(1), false);
            c.until_isr(id, &[1, 2, 3]).await;
            c.recover(id).await;
        });
    }
}

#[test]
fn when_every_disk_is_full_the_last_replica_goes_on_leading() {
    scenario(patient_quartet(), async |c| {
        let id = c.boot_with_topic(&[]).await;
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
        c.recover(id).await;
    });
}

#[test]
fn a_slow_follower_holds_up_acknowledgements_for_under_a_second() {
    let mut shape = patient_quartet();
    shape.settings.push(("replica.slow.sync.ms", "50"));
    scenario(shape, async |c| {
        let id = c.boot_with_topic(&[]).await;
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
    scenario(patient_quartet(), async |c| {
        let id = c.boot_with_topic(&[]).await;
        [2, 3].into_iter().for_each(|node| c.node(node).kill());
        c.until_isr(id, &[1]).await;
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
