//! One scenario for each rule that keeps acknowledged records safe. `damaged_segments` has those for lost logs.

use std::cell::Cell;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use super::fixture::{BULK, Machine, SMALL, fill, first_segment, idle, on_partition, send, send_and_wait};
use crate::env::{Clock, Disk};
use crate::metadata::Record;
use crate::sim::explore::{Crash, Failure, Life, World};
use crate::sim::node::Node;
use crate::sim::step::{Op, Step};
use crate::types::Offset;

fn fail_steps(node: &Node, errno: i32, mut fails: impl FnMut(&Step) -> bool + 'static) {
    node.sim.device().before_each_step(move |step, _| fails(step).then_some(errno));
}

fn is_sync_of(step: &Step, kind: &str) -> bool {
    matches!(step.op, Op::Sync(_)) && step.kind() == kind
}

#[test]
fn a_small_batch_is_not_acknowledged_ahead_of_a_direct_write() {
    let (mut machine, [id, _]) = Machine::with_topic("long");
    machine.run(async |node| {
        fail_steps(node, libc::EIO, |step| is_sync_of(step, ".log"));
        send(node, id, BULK);
        while node.partitions.log(id).is_writable() {
            send(node, id, 10);
            node.sim.sleep(Duration::from_micros(50)).await;
        }
        idle(node).await;
        assert_eq!(node.partitions.log(id).durable_offset(), Offset(0));
    });
    machine.verify_after_power_cut();
}

#[test]
fn a_direct_write_carries_the_batches_that_the_journal_has_not_synced() {
    let (sound, [id, _]) = Machine::with_topic("long");
    for seed in 100..120 {
        let mut machine = Machine { seed, ..sound.clone() };
        machine.run(async |node| {
            fill(node, &[BULK]).await;
            fail_steps(node, libc::EIO, |step| is_sync_of(step, ".journal"));
            send(node, id, SMALL);
            node.sim.sleep(Duration::from_micros(1)).await;
            send_and_wait(node, id, BULK).await;
        });
        machine.verify_after_power_cut();
    }
}

#[test]
fn a_new_file_counts_only_once_its_directories_are_synced() {
    for kind in ["partition directory", "log directory"] {
        on_partition("long", async |node, id| {
            fail_steps(node, libc::EIO, move |step| is_sync_of(step, kind));
            send_and_wait(node, id, BULK).await;
            assert_eq!(node.partitions.errors.get(), 1);
        });
    }
}

#[test]
fn an_append_never_changes_the_bytes_before_it() {
    let (mut machine, [id, _]) = Machine::with_topic("long");
    // With the last block in the cache, and without.
    for tail_cache_bytes in [1 << 20, 0] {
        machine.setup.tuning.tail_cache_bytes = tail_cache_bytes;
        machine.run(async |node| {
            let mut before = Vec::new();
            node.sim.device().before_each_step(move |_, drive| {
                let file = drive.read(&first_segment("long-0")).unwrap_or_default();
                assert!(file.starts_with(&before));
                before = file[..file.iter().rposition(|&byte| byte != 0).unwrap_or(0)].to_vec();
                None
            });
            for len in [BULK, SMALL, BULK, 2000, 2000, BULK, BULK] {
                send(node, id, len);
                node.sim.latency().await;
                node.sim.latency().await;
            }
            node.settle().await;
        });
        machine.verify();
    }
}

#[test]
fn recovery_replays_every_journal_whatever_the_shard_count_and_retires_it() {
    let (mut machine, _) = Machine::with_topic("plain");
    for shards in [2, 1, 3, 1] {
        machine.setup.shards = shards;
        machine.run(async |node| fill(node, &[SMALL, BULK, SMALL]).await);
        machine.cut_power();
    }
    machine.run(async |_| ());
    let files = machine.drive.list(Path::new("/data0/journal")).unwrap();
    assert_eq!(files.iter().map(|file| &file.name).collect::<Vec<_>>(), ["base.checkpoint", "shard-0.journal"]);
    machine.cut_power();
    machine.drive.damage(Path::new("/data0/journal/shard-0.journal"), |bytes| bytes.fill(0));
    machine.verify();
}

#[test]
fn recovery_syncs_what_a_killed_process_left_before_it_serves() {
    let (mut machine, [id, _]) = Machine::with_topic("long");
    machine.run(async |node| {
        fail_steps(node, libc::EIO, |step| is_sync_of(step, ".log"));
        send_and_wait(node, id, BULK).await;
    });
    assert_eq!(machine.history.ledger(id).promised, Offset(0));
    machine.verify();
    assert!(machine.history.ledger(id).promised > Offset(0));
    machine.verify_after_power_cut();
}

#[test]
fn recovery_leaves_no_gap_between_segments_that_an_unsynced_commit_describes() -> Result<(), Failure> {
    let (mut machine, [id, _]) = Machine::with_topic("tiny");
    machine.run(async |node| {
        fail_steps(node, libc::EIO, |step| is_sync_of(step, ".journal"));
        (0..3).for_each(|_| send(node, id, 400));
        node.settle().await;
    });
    let mut world = World::new(0, None);
    (world.drive, world.history) = (machine.drive, machine.history);
    let before_dir_syncs = |life: &Life| {
        let is_wanted = |&step: &usize| life.points[step].next.iter().any(|s| is_sync_of(s, "partition directory"));
        (0..life.points.len()).filter(is_wanted).collect::<Vec<_>>()
    };
    let first = world.live(0)?;
    for step in before_dir_syncs(&first) {
        let second = first.crash(step, Crash::Kill).live(0)?;
        for step in before_dir_syncs(&second) {
            (1..40).try_for_each(|way| second.crash(step, Crash::PowerCut(way)).check())?;
        }
    }
    Ok(())
}

#[test]
fn a_torn_tail_is_cut_and_logged() {
    let ((mut machine, [id, _]), path) = (Machine::with_topic("long"), first_segment("long-0"));
    machine.run(async |node| {
        fill(node, &[BULK]).await;
        fail_steps(node, libc::EIO, |step| is_sync_of(step, ".log"));
        send_and_wait(node, id, BULK).await;
    });
    let position = machine.positions(id)[1];
    machine.drive.damage(&path, |bytes| bytes[4096..4608].fill(0));
    machine.verify();
    machine.assert_logged(&format!("cutting the torn tail of {} at position {position}", path.display()));
    assert_eq!(machine.len(&path), position);
}

#[test]
fn a_clean_stop_leaves_exactly_the_batches_in_the_segments() {
    let ((mut machine, [id, _]), dir) = (Machine::with_topic("plain"), Path::new("/data0/plain-0"));
    machine.run_and_stop(async |node| {
        fill(node, &[SMALL, BULK].repeat(6)).await;
        fill(node, &[SMALL]).await;
    });
    let segments = machine.drive.files(dir, ".log").unwrap();
    let stored: Vec<_> = segments.iter().map(|(path, _)| machine.drive.read(path).unwrap()).collect();
    let sent: Vec<_> = machine.history.ledger(id).sent.iter().map(|sent| sent.bytes.clone()).collect();
    assert!(stored.len() > 1 && stored.concat() == sent.concat());
}

#[test]
fn a_failed_write_is_refused_and_stops_only_its_store() {
    for (kind, len) in [(".journal", SMALL), (".log", BULK)] {
        let (mut machine, [id, other]) = Machine::with_topic("long");
        machine.run(async |node| {
            fill(node, &[BULK, SMALL]).await;
            idle(node).await;
            let durable = node.partitions.log(id).durable_offset();
            let mut is_first = true;
            fail_steps(node, libc::EIO, move |step| step.kind() == kind && std::mem::take(&mut is_first));
            // The disk works again for the second, but what the first left on it is unknown.
            for _ in 0..2 {
                send_and_wait(node, id, len).await;
            }
            send_and_wait(node, other, len).await;
            assert_eq!((node.partitions.errors.get(), node.partitions.log(id).durable_offset()), (2, durable));
            node.partitions.read_all(id).await.unwrap();
            let refusal = node.stop().await.unwrap_err().to_string();
            assert!(refusal.starts_with("an earlier write to /data0 failed;"), "{refusal}");
        });
        machine.verify_after_power_cut();
    }
}

#[test]
fn nothing_is_acknowledged_after_the_clean_stop_marker() {
    let (mut machine, _) = Machine::with_topic("long");
    machine.run(async |node| {
        node.stop().await.unwrap();
        fill(node, &[SMALL]).await;
    });
    machine.verify();
}

#[test]
fn a_new_topic_never_writes_among_the_segments_of_an_old_one() {
    let (mut sound, _) = Machine::with_topic("tiny");
    sound.setup.shards_follow_ids = true;
    sound.run(async |node| fill(node, &[BULK; 3]).await);
    for seed in 100..120 {
        let mut machine = Machine { seed, ..sound.clone() };
        machine.run(async |node| {
            let mut is_first = true;
            fail_steps(node, libc::EIO, move |step| {
                step.op == Op::Rename && step.kind() == "partition directory" && std::mem::take(&mut is_first)
            });
            node.replace_topic("tiny", 2).await.unwrap();
            fill(node, &[SMALL, BULK]).await;
        });
        machine.verify();
    }
}

#[test]
fn running_out_of_file_descriptors_is_waited_out() {
    let (mut machine, _) = Machine::with_topic("plain");
    machine.run(async |node| {
        let (sim, refused) = (node.sim.clone(), Rc::new(Cell::new(0)));
        let count = refused.clone();
        fail_steps(node, libc::EMFILE, move |step| {
            let opens = matches!(step.op, Op::Open | Op::Create) || is_sync_of(step, "/journal");
            let fails = opens && sim.below(2) == 0;
            count.update(|count| count + usize::from(fails));
            fails
        });
        for next in 0..30 {
            fill(node, &[SMALL, SMALL, BULK]).await;
            node.commit(vec![Record::ProducerIdsTaken { next }]).await.unwrap();
        }
        node.stop().await.unwrap();
        assert!(node.partitions.errors.get() == 0 && refused.get() > 0);
        // The hook holds the simulator that holds it.
        fail_steps(node, 0, |_| false);
    });
    machine.verify();
}

#[test]
fn a_small_commit_does_not_keep_its_block_in_memory() {
    let (mut machine, [id, _]) = Machine::with_topic("plain");
    machine.run(async |node| {
        for _ in 0..2 {
            let before = node.sim.buffered_bytes();
            send_and_wait(node, id, SMALL).await;
            node.sim.sleep(Duration::from_millis(200)).await;
            assert!(node.sim.buffered_bytes() <= before);
        }
    });
    machine.verify_after_power_cut();
}
