//! The stable offset, the index of aborted transactions and producers' state, case by case.

use std::path::Path;
use std::time::Duration;

use super::rig::{NO_PRODUCER, Rig};
use crate::env::Clock;
use crate::protocol::marker::Outcome::{Abort, Commit};
use crate::protocol::testing::BatchBuilder;
use crate::storage::ReadLimit;
use crate::types::Offset;

fn batch(producer: i64, epoch: i16, sequence: i32) -> BatchBuilder {
    BatchBuilder::new().record(Some(b"k"), b"v", 1).producer(producer, epoch, sequence)
}

#[test]
fn a_transaction_holds_readers_back_until_its_marker_is_committed_also_after_a_power_cut() {
    let mut rig = Rig::new(0);
    rig.run(async |replica| {
        replica.put(NO_PRODUCER, 0);
        replica.put(1, 0);
        replica.put(2, 0);
        replica.end(1, Commit, true);
        replica.end(2, Abort, true);
        replica.commit_to(3).await;
        replica.checkpoint().await;
    });
    rig.cut_power();
    rig.run(async |replica| {
        for (committed, stable) in [(3, 1), (4, 2), (5, 5)] {
            replica.commit_to(committed).await;
            assert_eq!(replica.log.stable_offset(), Offset(stable));
        }
    });
}

#[test]
fn the_list_has_what_began_before_a_read_or_ends_after_it_in_the_order_of_beginnings() {
    Rig::new(0).run(async |replica| {
        replica.transact(9, 0, Abort);
        replica.put(1, 0);
        replica.put(2, 0);
        (0..30).for_each(|_| replica.put(NO_PRODUCER, 0));
        replica.end(2, Abort, true);
        replica.transact(3, 0, Abort);
        replica.end(1, Abort, true);
        replica.commit_all().await;
        replica.checkpoint().await;
        let limit = ReadLimit { below: Offset(20), max_bytes: 1, at_least_one: true };
        let (_, aborted) = replica.store.reader.read_with_aborted(&replica.log, Offset(15), limit).await.unwrap();
        assert_eq!(aborted.iter().map(|a| (a.producer_id, a.first.0)).collect::<Vec<_>>(), [(1, 2), (2, 3)]);
    });
}

#[test]
fn cutting_a_marker_off_reopens_its_transaction_and_lets_it_come_again() {
    for was_committed in [false, true] {
        let mut rig = Rig::new(0);
        rig.run(async |replica| {
            replica.put(1, 0);
            replica.put(1, 0);
            replica.end(1, Abort, true);
            replica.put(1, 0);
            replica.commit_to(if was_committed { 4 } else { 1 }).await;
            replica.checkpoint().await;
            replica.truncate(2).await;
        });
        rig.cut_power();
        rig.run(async |replica| {
            replica.commit_all().await;
            assert_eq!(replica.log.stable_offset(), Offset(0));
            assert_eq!(replica.offer(batch(1, 0, 1).transactional()), Some(Ok(1)), "a retry");
            replica.end(1, Commit, true);
            replica.commit_all().await;
            assert_eq!(replica.consume(Offset(0), replica.log.stable_offset()).await, [0, 1]);
        });
    }
}

#[test]
fn a_lost_or_damaged_index_is_rebuilt_even_if_its_transactions_began_in_deleted_segments() {
    let mut sound = Rig::new(0);
    sound.run(async |replica| {
        replica.put(1, 0);
        (0..20).for_each(|n| replica.transact(2, 0, [Abort, Commit][n % 2]));
        replica.transact(1, 0, Abort);
        replica.commit_all().await;
        replica.store.cleaner.raise_start(&replica.log, Offset(15)).unwrap();
        replica.sim.sleep(Duration::from_secs(1)).await;
        replica.store.close().await.unwrap();
    });
    let files = sound.files(".txnindex");
    assert_eq!(files.len(), 4);
    for (path, is_lost) in files.iter().flat_map(|path| [(path, true), (path, false)]) {
        let mut rig = sound.clone();
        if is_lost {
            rig.drive.unlink(path).unwrap()
        } else {
            rig.drive.damage(path, |bytes| bytes[9] ^= 1)
        }
        rig.run(async |replica| replica.check().await);
        assert_eq!(rig.drive.read(path).unwrap(), sound.drive.read(path).unwrap());
    }
}

#[test]
fn no_flipped_bit_in_the_index_shows_an_aborted_record_while_the_node_runs() {
    let mut sound = Rig::new(0);
    sound.run(async |replica| {
        [Abort, Commit, Abort].into_iter().for_each(|outcome| replica.transact(1, 0, outcome));
        replica.commit_all().await;
        replica.store.close().await.unwrap();
    });
    let path = sound.files(".txnindex").remove(0);
    for bit in 0..sound.drive.read(&path).unwrap().len() * 8 {
        sound.clone().run(async |replica| {
            replica.sim.device().drive.borrow_mut().damage(&path, |bytes| bytes[bit / 8] ^= 1 << (bit % 8));
            assert_eq!(replica.consume(Offset(0), Offset(6)).await, [2], "bit {bit}");
        });
    }
}

#[test]
fn aborted_transactions_leave_the_checkpoint_for_a_file_in_kafkas_format() {
    let mut rig = Rig::new(0);
    (rig.config.segment_bytes, rig.config.index_interval_bytes) = (1 << 20, 1 << 20);
    rig.config.segment_index_bytes = 301 * 34;
    rig.run(async |replica| {
        (0..400).for_each(|_| replica.transact(7, 0, Abort));
        replica.commit_all().await;
        replica.checkpoint().await;
    });
    assert!(rig.drive.read(Path::new("/data0/journal/shard-0.checkpoint")).unwrap().len() < 700);
    let files: Vec<_> = rig.files(".txnindex").iter().map(|path| rig.drive.read(path).unwrap()).collect();
    assert_eq!(files.iter().map(|file| file.len() / 34).collect::<Vec<_>>(), [300, 100]);
    assert_eq!(files[0][34..68], [&[0, 0][..], &[7_i64, 2, 3, 4].map(i64::to_be_bytes).concat()].concat());
}

#[test]
fn a_producer_expires_when_idle_but_never_during_a_transaction() {
    let mut rig = Rig::new(0);
    rig.setup.tuning.producer_expiry_ms = 1000;
    rig.run(async |replica| {
        replica.transact(1, 0, Commit);
        replica.put(2, 0);
        replica.sim.sleep(Duration::from_secs(2)).await;
        replica.put(3, 0);
        replica.checkpoint().await;
        assert_eq!(replica.log.describe_producers().iter().map(|p| p.id).collect::<Vec<_>>(), [2, 3]);
    });
}

#[test]
fn producers_and_open_transactions_outlive_their_batches_and_a_power_cut() {
    let mut rig = Rig::new(0);
    rig.config.retention_ms = Some(100);
    rig.run(async |replica| {
        replica.put(1, 0);
        replica.put(1, 0);
        replica.commit_all().await;
        replica.sim.sleep(Duration::from_secs(1)).await;
        assert_eq!(replica.log.start_offset(), Offset(2));
    });
    rig.cut_power();
    rig.run(async |replica| {
        assert_eq!(replica.offer(batch(1, 0, 1).transactional()), Some(Ok(1)), "a retry");
        replica.put(1, 0);
        replica.commit_all().await;
        assert_eq!(replica.log.stable_offset(), Offset(2));
        replica.end(1, Abort, true);
        replica.commit_all().await;
        assert_eq!(replica.log.stable_offset(), Offset(4));
        assert_eq!(replica.consume(Offset(2), Offset(4)).await, [0; 0]);
    });
}
