//! Crowds of producers, and the times that a leader gives their batches.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::rig::{Replica, Rig, checked};
use crate::config::TopicConfig;
use crate::env::Clock;
use crate::protocol::batch::Header;
use crate::protocol::marker::Outcome::Abort;
use crate::protocol::testing::BatchBuilder;
use crate::protocol::validate::{Verdict, validate};
use crate::replica::{Leader, follower};
use crate::storage::recovery::RecoveredLog;
use crate::types::{ErrorCode, LeaderEpoch, Offset, PartitionId};

const ROOM: usize = 100;
const MINUTE: Duration = Duration::from_secs(60);
const NO_ROOM: Option<Result<i64, ErrorCode>> = Some(Err(ErrorCode::ThrottlingQuotaExceeded));

fn rig() -> Rig {
    let mut rig = Rig::new(0);
    (rig.config.segment_bytes, rig.setup.tuning.max_producers) = (1 << 20, ROOM);
    rig
}

fn batch(producer: i64, sequence: i32) -> BatchBuilder {
    BatchBuilder::new().record(None, b"v", 1).producer(producer, 0, sequence)
}

/// As a follower, with one batch from each.
fn copy(replica: &Replica, producers: Range<i64>, high_watermark: Offset) {
    for producer in producers {
        let batch = checked(batch(producer, 0));
        let (mut bytes, base_offset) = (batch.bytes.to_vec(), replica.log.next_offset());
        Header { base_offset, leader_epoch: LeaderEpoch(0), ..batch.header }.seal(&mut bytes);
        let (store, now_ms) = (&replica.store, replica.sim.wall_ms());
        follower::copy(store, &replica.log, LeaderEpoch(0), bytes.into(), high_watermark, now_ms).unwrap();
    }
}

#[test]
fn new_producers_wait_until_old_ones_cannot_be_retrying_and_leave_room_for_other_partitions() {
    rig().run(async |replica| {
        let admitted = (0..).take_while(|&producer| replica.offer(batch(producer, 0)).is_none()).count();
        assert_eq!(admitted, ROOM * 4 / 5);
        replica.sync().await;
        replica.sim.sleep(14 * MINUTE).await;
        assert_eq!(replica.offer(batch(1000, 0)), NO_ROOM);
        assert_eq!(replica.offer(batch(0, 0)), Some(Ok(0)), "a retry");
        assert_eq!(replica.offer(batch(1, 1)), None);

        let (id, config) = (PartitionId { index: 1, ..replica.log.id }, Arc::new(TopicConfig::default()));
        let other = replica.store.open(id, "t", config, RecoveredLog::default());
        let mut leader = Leader::new(replica.store.clone(), other, LeaderEpoch(0));
        assert!(leader.write_for_coordinator(&replica.sim, checked(batch(1000, 0))).is_ok());

        replica.sim.sleep(3 * MINUTE).await;
        assert_eq!(replica.offer(batch(1000, 1)), Some(Err(ErrorCode::OutOfOrderSequenceNumber)));
        assert_eq!(replica.offer(batch(1000, 0)), None);
        assert_eq!(replica.log.producers().len(), 2);
    });
}

#[test]
fn a_replica_that_has_copied_an_old_log_has_room_for_new_producers() {
    rig().run(async |replica| {
        copy(replica, 0..5 * ROOM as i64, Offset(i64::MAX));
        replica.sim.sleep(Duration::from_secs(2)).await;
        assert_eq!(replica.offer(batch(1000, 0)), None);
    });
}

#[test]
fn a_follower_that_had_to_forget_live_producers_takes_no_retry_for_a_new_batch() {
    let mut rig = rig();
    rig.run(async |replica| {
        replica.put(5000, 0);
        copy(replica, 0..5 * ROOM as i64, Offset(0));
        replica.sim.sleep(MINUTE).await;
        let producers = replica.log.producers();
        assert!(producers.len() <= 2 * ROOM + 1 && producers.get(0).is_none() && producers.get(5000).is_some());
    });
    rig.setup.tuning.max_producers = 100 * ROOM;
    rig.run(async |replica| {
        assert_eq!(replica.offer(batch(0, 0)), NO_ROOM);
        replica.sim.sleep(16 * MINUTE).await;
        assert_eq!(replica.offer(batch(1000, 0)), None);
    });
}

/// Gives the time that a batch is stored with, which was validated `age_ms` ago.
fn stamp(replica: &mut Replica, age_ms: i64) -> i64 {
    let config = TopicConfig { log_append_time: true, ..TopicConfig::default() };
    let (bytes, now_ms) = (batch(-1, -1).build(), replica.sim.wall_ms());
    let Verdict::Accepted(checked) = validate(&bytes, &config, 9, now_ms - age_ms, usize::MAX, &mut { usize::MAX })
    else {
        panic!("the batch is sound")
    };
    replica.leader.write_for_coordinator(&replica.sim, checked).unwrap().1.log_append_time.unwrap()
}

#[test]
fn log_append_time_outlasts_a_slow_batch_a_clock_step_markers_and_power_cuts() {
    let mut rig = Rig::new(0);
    let latest = rig.run(async |replica| {
        let first = stamp(replica, 0);
        assert_eq!(stamp(replica, 5000), first);
        let ahead = stamp(replica, -3_600_000);
        replica.sync().await;
        ahead
    });
    for markers in [0, 30, 1] {
        rig.cut_power();
        rig.run(async |replica| {
            assert_eq!(stamp(replica, 0), latest);
            (0..markers).for_each(|_| replica.end(7, Abort, false));
            replica.sync().await;
            replica.store.checkpoint_now().await.unwrap();
        });
    }
}

#[test]
fn a_creation_time_in_the_future_does_not_move_log_append_time() {
    Rig::new(0).run(async |replica| {
        replica.offer(BatchBuilder::new().record(None, b"v", replica.sim.wall_ms() + 3_600_000));
        assert_eq!(stamp(replica, 0), replica.sim.wall_ms());
    });
}
