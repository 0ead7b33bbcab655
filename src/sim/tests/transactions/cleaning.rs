//! What compaction does with transactions.

use std::time::Duration;

use super::rig::{NO_PRODUCER, Replica, Rig};
use crate::env::Clock;
use crate::protocol::marker::Outcome::{Abort, Commit};
use crate::types::Offset;

fn compacting() -> Rig {
    let mut rig = Rig::new(0);
    (rig.config.compacted, rig.config.max_compaction_lag_ms, rig.config.delete_retention_ms) = (true, 100, 1500);
    rig
}

/// The offsets that still hold a record or a marker, a second later.
async fn left(replica: &Replica) -> Vec<i64> {
    replica.commit_all().await;
    replica.sim.sleep(Duration::from_secs(1)).await;
    replica.check().await;
    replica.headers().await.iter().filter(|batch| batch.count > 0).map(|batch| batch.base_offset.0).collect()
}

#[test]
fn aborted_records_go_and_supersede_nothing() {
    let mut rig = compacting();
    rig.run(async |replica| {
        [Commit, Commit, Abort].into_iter().for_each(|outcome| replica.transact(1, 0, outcome));
        assert_eq!(left(replica).await, [1, 2, 3, 5]);
    });
    rig.cut_power();
    rig.run(async |replica| assert_eq!(replica.consume(Offset(0), Offset(6)).await, [2]));
}

#[test]
fn compaction_waits_idly_at_an_open_transaction_and_goes_on_after_its_marker() {
    for is_replicated in [false, true] {
        compacting().run(async |replica| {
            replica.store.set_replicated(&replica.log, is_replicated);
            replica.put(1, 9);
            (0..15).for_each(|_| replica.put(NO_PRODUCER, 0));
            assert_eq!(left(replica).await.len(), 16);
            replica.sim.sleep(Duration::from_secs(40)).await;
            replica.sim.device().trace.take();
            replica.sim.sleep(Duration::from_secs(40)).await;
            assert_eq!(*replica.sim.device().trace.borrow(), []);
            replica.end(1, Commit, true);
            assert_eq!(left(replica).await, [0, 15, 16]);
        });
    }
}

#[test]
fn a_marker_stays_while_it_has_records_then_for_its_time_and_until_every_replica_has_it() {
    for lags in [false, true] {
        let mut rig = compacting();
        rig.run(async |replica| {
            [(0, Abort), (1, Commit), (2, Commit), (2, Commit)]
                .into_iter()
                .for_each(|(k, o)| replica.transact(1, k, o));
            replica.store.note_replicated(&replica.log, Offset(if lags { 1 } else { 8 }));
            assert_eq!(left(replica).await, [1, 2, 3, 5, 6, 7]);
            if lags {
                replica.sim.sleep(Duration::from_secs(5)).await;
                assert_eq!(left(replica).await, [1, 2, 3, 5, 6, 7]);
                replica.store.note_replicated(&replica.log, Offset(8));
            }
            assert_eq!(left(replica).await, [2, 3, 6, 7]);
        });
        assert!(rig.files(".txnindex").is_empty(), "the index has lost the entry with the transaction");
        rig.cut_power();
        rig.run(async |replica| replica.check().await);
    }
}

#[test]
fn a_producers_last_marker_and_that_of_its_last_batch_stay() {
    compacting().run(async |replica| {
        replica.put(1, 0);
        replica.end(1, Abort, false);
        replica.end(1, Abort, false);
        replica.end(1, Abort, false);
        replica.put(NO_PRODUCER, 1);
        replica.store.note_replicated(&replica.log, Offset(5));
        left(replica).await;
        assert_eq!(left(replica).await, [1, 3, 4]);
        assert_eq!(replica.headers().await[0].base_offset, Offset(0), "the emptied batch");
    });
}

#[test]
fn a_read_that_a_swap_overtakes_shows_no_aborted_record() {
    for seed in 0..10 {
        let mut rig = compacting();
        rig.seed = seed;
        let tuning = &mut rig.setup.tuning;
        (tuning.open_files, tuning.cold_cache_bytes, tuning.index_cache_bytes, tuning.tail_cache_bytes) = (1, 0, 0, 0);
        rig.run(async |replica| {
            (0..30).for_each(|key| replica.transact(1, key, Abort));
            replica.checkpoint().await;
            replica.commit_all().await;
            let is_cleaned = async || replica.headers().await.iter().all(|batch| batch.is_control());
            let read = async |_| {
                while !is_cleaned().await {
                    let from = Offset(replica.sim.below(50) as i64);
                    assert_eq!(replica.consume(from, from + 10).await, [0; 0]);
                    replica.sim.latency().await;
                }
            };
            futures_util::future::join_all((0..3).map(read)).await;
        });
    }
}
