//! A log is cut durably, and at once or not at all. The power-cut tests add cuts among other work.

use std::path::Path;

use futures_util::future::{join, join_all};

use super::cleaning::{compacting, configure, files};
use super::fixture::{BULK, Machine, SMALL, copy, first_segment, idle, until_durable};
use crate::env::Clock;
use crate::protocol::batch::Header;
use crate::protocol::testing::BatchBuilder;
use crate::replica::producers::{self, Sequence};
use crate::sim::contents::Luck;
use crate::sim::copying;
use crate::sim::cuts::Cut;
use crate::sim::node::Node;
use crate::sim::step::Op;
use crate::storage::Unavailable;
use crate::types::{ErrorCode, LeaderEpoch, Offset, PartitionId};

async fn cut(node: &Node, id: PartitionId, how: Cut) {
    copying::cut(&node.partitions, id, how).await.unwrap();
}

async fn copy_each(node: &Node, id: PartitionId, epoch: i32, key: Option<&str>, lens: &[usize]) {
    for &len in lens {
        copy(node, id, 0, epoch, key, len);
        until_durable(node, id).await;
    }
}

/// After each kill come a restart, a power cut that keeps nothing unsynced, or one that keeps some.
fn after_each_crash(killed: Vec<Machine>, check: impl Fn(&mut Machine)) {
    assert!(killed.len() > 20, "the script has only {} steps", killed.len());
    for (machine, seed) in killed.into_iter().zip(0..) {
        for luck in [None, Some(Luck::none()), Some(Luck::from_seed(seed))] {
            let mut machine = machine.clone();
            luck.into_iter().for_each(|luck| machine.drive.cut_power(luck));
            check(&mut machine);
        }
    }
}

#[test]
fn old_journal_entries_neither_bring_records_back_nor_erase_new_ones() {
    let cuts = [Cut::To(Offset(2)), Cut::To(Offset(0)), Cut::RestartAt(Offset(0)), Cut::RestartAt(Offset(3))];
    // In one segment the new batches take the places of the old. In tiny ones they take their files' names.
    for (topic, how) in ["long", "tiny"].into_iter().flat_map(|topic| cuts.map(|how| (topic, how))) {
        let (mut machine, [id, _]) = Machine::following(topic);
        let killed = machine.killed_at_each_step(async |node, from_here| {
            copy_each(node, id, 1, None, &[SMALL, BULK, SMALL, SMALL]).await;
            // One is on its way to the journal, and one to its segment.
            copy(node, id, 0, 3, None, SMALL);
            node.sim.latency().await;
            copy(node, id, 0, 3, None, BULK);
            from_here(node);
            cut(node, id, how).await;
            copy_each(node, id, 2, None, &[BULK, SMALL]).await;
        });
        after_each_crash(killed, Machine::verify);
    }
}

#[test]
fn a_checkpoint_that_began_before_the_dropped_batches_may_commit_the_cut() {
    let (mut machine, _) = Machine::following("long");
    machine.setup.shards = 1;
    let id = machine.run(async |node| {
        let ids = node.replace_topic("many", 80).await.unwrap();
        ids.iter().for_each(|&id| _ = copy(node, id, 0, 1, None, 8));
        // The checkpoint comes to this log last, and no later one is written.
        let (id, mut renames) = (ids[ids.len() - 1], 0);
        node.sim.device().before_each_step(move |step, _| {
            renames += usize::from(step.op == Op::Rename);
            (renames > 1).then_some(libc::EIO)
        });
        let cutting = async {
            copy_each(node, id, 1, None, &[BULK, SMALL]).await;
            copying::cut(&node.partitions, id, Cut::To(Offset(1))).await
        };
        assert_eq!(join(node.partitions.store(id).checkpoint_now(), cutting).await, (Ok(()), Err(Unavailable)));
        id
    });
    machine.verify_after_power_cut();
    assert_eq!(machine.history.ledger(id).next_offset(), Offset(1));
}

#[test]
fn a_cut_into_a_segment_that_was_just_compacted_survives_any_crash() {
    let (mut machine, [id, _]) = Machine::following("long");
    let killed = machine.killed_at_each_step(async |node, from_here| {
        configure(node, id, compacting());
        for (key, sequence) in [b"a", b"b", b"b", b"c", b"d"].into_iter().zip(0..) {
            let batch = BatchBuilder::new().record(Some(key), &[7; SMALL], node.sim.wall_ms());
            copying::copy(node, id, &batch.producer(0, 0, sequence).build(), 0, LeaderEpoch(1));
        }
        idle(node).await;
        copying::commit(node, id, Offset(5));
        idle(node).await;
        from_here(node);
        cut(node, id, Cut::To(Offset(2))).await;
        // Compaction has removed the batch at 1, so the log ends where the one before it does.
        assert_eq!(
            (node.partitions.log(id).next_offset(), node.partitions.log(id).committed_offset()),
            (Offset(1), Offset(1))
        );
        copy_each(node, id, 2, Some("e"), &[SMALL, BULK]).await;
    });
    after_each_crash(killed, Machine::verify);
}

#[test]
fn a_lost_log_stays_lost_until_it_is_whole_again() {
    let harms: [fn(&mut Machine); 3] = [
        |machine| machine.flip(&first_segment("tiny-0"), 800),
        |machine| machine.drive.unlink(&first_segment("tiny-0")).unwrap(),
        |machine| machine.drive.unlink(Path::new("/data0/tiny-0")).unwrap(),
    ];
    for harm in harms {
        let (mut machine, [id, _]) = Machine::following("tiny");
        machine.run_and_stop(async |node| copy_each(node, id, 1, None, &[BULK, SMALL, BULK]).await);
        harm(&mut machine);
        assert_eq!(machine.offline(), [id]);
        let killed = machine.killed_at_each_step(async |node, from_here| {
            let (store, log) = (node.partitions.store(id), node.partitions.log(id));
            assert_eq!(store.truncator.truncate(&log, Offset(1)).await, Err(Unavailable));
            from_here(node);
            cut(node, id, Cut::RestartAt(Offset(0))).await;
            copy_each(node, id, 1, None, &[SMALL, BULK]).await;
        });
        after_each_crash(killed, |machine| {
            let may_be_lost = machine.history.ledger(id).cut.is_some();
            if machine.run(async |node| node.partitions.log(id).is_lost()) {
                assert!(may_be_lost, "a repaired log is lost again");
            } else {
                machine.verify();
            }
        });
    }
}

#[test]
fn a_cut_log_is_byte_for_byte_one_that_never_had_more() {
    let lens = [SMALL, 700, SMALL, BULK, 700, 700, BULK, SMALL, BULK, BULK, 700, SMALL, BULK];
    let contents = |kept: usize, dropped: usize| {
        let (mut machine, [id, _]) = Machine::following("plain");
        machine.run(async |node| {
            let copy = |epoch, (number, &len): (usize, &usize)| {
                let time = 1000 * i64::from(epoch) + (number * 7 % 5 + number) as i64;
                let batch = BatchBuilder::new().record(None, &vec![epoch as u8; len], time).build();
                copying::copy(node, id, &batch, 0, LeaderEpoch(epoch));
            };
            lens[..kept].iter().enumerate().for_each(|batch| copy(1, batch));
            lens[kept..][..dropped].iter().enumerate().for_each(|batch| copy(9, batch));
            node.partitions.store(id).checkpoint_now().await.unwrap();
            cut(node, id, Cut::To(Offset(kept as i64))).await;
            lens[kept..].iter().enumerate().for_each(|batch| copy(2, batch));
            node.stop().await.unwrap();
            let read = |path: &Path| node.sim.device().drive.borrow().read(path).unwrap().to_vec();
            files(node, "plain-0", "").into_iter().map(|(path, _)| (read(&path), path)).collect::<Vec<_>>()
        })
    };
    for kept in 0..lens.len() {
        let [cut, plain] = [lens.len() - kept, 0].map(|dropped| {
            let files = contents(kept, dropped).into_iter();
            files.filter(|(bytes, path)| !bytes.is_empty() && !path.ends_with("partition.metadata")).collect::<Vec<_>>()
        });
        assert!(cut.len() > 3 && cut == plain, "the files differ after a cut at {kept}");
    }
}

#[test]
fn producers_and_epochs_go_back_with_the_log() {
    let batch = |producer, epoch, sequence| {
        BatchBuilder::new().record(None, b"v", 1).producer(producer, epoch, sequence).build()
    };
    let check = |node: &Node, id| {
        let log = node.partitions.log(id);
        let verdict = |producer, epoch, sequence| {
            producers::check(&log.producers(), &Header::parse(&batch(producer, epoch, sequence)).unwrap())
        };
        assert!(matches!(verdict(7, 0, 1), Ok(Sequence::RetryOf(original)) if original.base_offset == Offset(2)));
        // What was dropped is no duplicate, however much of it there was, and must come again in order.
        assert_eq!([verdict(7, 0, 2), verdict(8, 0, 1), verdict(9, 1, 0)], [const { Ok(Sequence::Next) }; 3]);
        assert_eq!([verdict(7, 0, 3), verdict(8, 0, 7)], [const { Err(ErrorCode::OutOfOrderSequenceNumber) }; 2]);
        assert_eq!(*log.epochs(), [(LeaderEpoch(1), Offset(0))]);
    };
    let (mut machine, [id, _]) = Machine::following("long");
    machine.run(async |node| {
        let kept = [(7, 0, 0), (8, 0, 0), (7, 0, 1), (9, 0, 0)].map(|sent| (sent, 1));
        let dropped = [(7, 0, 2), (7, 0, 3), (9, 1, 0)].into_iter().chain((1..7).map(|sequence| (8, 0, sequence)));
        for ((producer, epoch, sequence), leader) in kept.into_iter().chain(dropped.map(|sent| (sent, 2))) {
            copying::copy(node, id, &batch(producer, epoch, sequence), 0, LeaderEpoch(leader));
        }
        cut(node, id, Cut::To(Offset(4))).await;
        check(node, id);
    });
    machine.cut_power();
    machine.run(async |node| check(node, id));
}

#[test]
fn a_log_takes_no_batch_while_it_is_cut() {
    let (mut machine, [id, _]) = Machine::following("long");
    machine.run(async |node| {
        copy_each(node, id, 1, None, &[SMALL, SMALL]).await;
        let (store, log) = (node.partitions.store(id), node.partitions.log(id));
        let sent = node.partitions.history.borrow().ledger(id).sent[1].clone();
        let (mut cutting, mut refusals) = (Box::pin(cut(node, id, Cut::To(Offset(1)))), 0);
        while futures_lite::future::poll_once(&mut cutting).await.is_none() {
            let header = Header { base_offset: Offset(2), ..sent.header };
            assert_eq!(store.append_copy(&log, sent.bytes.clone(), header, 0), Err(Unavailable));
            refusals += 1;
            node.sim.sleep(std::time::Duration::from_micros(50)).await;
        }
        assert!(refusals > 10);
    });
}

#[test]
fn a_cut_that_cannot_read_leaves_the_log_whole_and_durable() {
    let (mut machine, [id, other]) = Machine::following("long");
    (machine.setup.shards, machine.setup.tuning.tail_cache_bytes) = (1, 0);
    for seed in 100..120 {
        let mut machine = Machine { seed, ..machine.clone() };
        machine.run(async |node| {
            let (store, log) = (node.partitions.store(id), node.partitions.log(id));
            node.sim.device().before_each_step(|step, _| (step.op == Op::Read).then_some(libc::EIO));
            let end = copy(node, id, 5, 1, None, BULK);
            // With the journal busy, the note of that write has to wait.
            let (cutting, _) =
                join(store.truncator.truncate(&log, Offset(1)), copy_each(node, other, 1, None, &[8; 20])).await;
            assert_eq!(cutting, Err(Unavailable));
            assert_eq!((log.durable_offset(), log.is_writable()), (end, true));
        });
        machine.verify_after_power_cut();
    }
}

#[test]
fn logs_that_are_cut_together_share_two_checkpoints() {
    let (mut machine, _) = Machine::following("long");
    machine.setup.shards = 1;
    machine.setup.tuning.checkpoint_partitions = 1000;
    machine.setup.tuning.journal_bytes = 1 << 20;
    machine.run(async |node| {
        let ids = node.replace_topic("many", 200).await.unwrap();
        ids.iter().chain(&ids).for_each(|&id| _ = copy(node, id, 0, 1, None, 8));
        node.partitions.store(ids[0]).checkpoint_now().await.unwrap();
        node.sim.device().trace.take();
        join_all(ids.iter().map(|&id| cut(node, id, Cut::To(Offset(1))))).await;
        let steps = node.sim.device().trace.take();
        assert_eq!(steps.iter().filter(|step| step.op == Op::Rename).count(), 2);
        let syncs = steps.iter().filter(|step| matches!(step.op, Op::Sync(_))).count();
        assert!(syncs < 2 * ids.len() + 10, "{syncs} syncs");
    });
    machine.verify_after_power_cut();
}

#[test]
fn a_truncation_leaves_the_other_logs_in_the_journal() {
    let (mut machine, [id, other]) = Machine::following("long");
    machine.setup.shards = 1;
    machine.run(async |node| {
        copy_each(node, other, 1, None, &[SMALL, SMALL]).await;
        copy_each(node, id, 1, None, &[SMALL, SMALL, SMALL]).await;
        cut(node, id, Cut::To(Offset(1))).await;
        copy_each(node, id, 2, None, &[SMALL]).await;
    });
    assert!(machine.len(&first_segment("long-0")) > 0);
    assert!(machine.drive.read(&first_segment("long-1")).is_err());
    machine.verify_after_power_cut();
}
