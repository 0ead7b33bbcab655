//! A log with other replicas: gaps, the committed offset, and the limits that they set to cleaning.

use std::path::Path;

use super::cleaning::{compacting, configure, offsets};
use super::fixture::{BULK, Machine, SMALL, copy, first_segment, idle, until_durable};
use crate::config::TopicConfig;
use crate::env::Env;
use crate::sim::copying;
use crate::sim::history::LONG_GAP;
use crate::sim::step::Op;
use crate::storage::ReadLimit;
use crate::types::{LeaderEpoch, Offset};

#[test]
fn gaps_survive_a_power_cut_on_either_path_and_a_read_in_one_gives_the_next_batch() {
    for (len, gap) in [SMALL, BULK].into_iter().flat_map(|len| [1, 500, LONG_GAP + 1, 1 << 40].map(|gap| (len, gap))) {
        let (mut machine, [id, _]) = Machine::following("plain");
        let mut ends = vec![Offset(0)];
        machine.run(async |node| {
            for (gap, epoch) in [(gap, 1), (0, 1), (gap, 4)] {
                ends.push(copy(node, id, gap, epoch, None, len));
                until_durable(node, id).await;
            }
        });
        machine.cut_power();
        machine.verify();
        machine.run(async |node| {
            let limit = ReadLimit { below: ends[3], max_bytes: 1, at_least_one: true };
            for pair in ends.windows(2) {
                assert_eq!(node.partitions.read(id, pair[0], limit).await, Ok(pair[1]));
            }
            assert_eq!(*node.partitions.log(id).epochs(), [(LeaderEpoch(1), ends[0]), (LeaderEpoch(4), ends[2])]);
        });
    }
}

#[test]
fn a_commit_may_note_a_segment_that_begins_after_a_long_gap_before_its_first_write() {
    let (mut machine, [id, other]) = Machine::following("plain");
    machine.run(async |node| {
        for round in 0..200 {
            copy(node, id, 0, 1, None, BULK);
            until_durable(node, id).await;
            copy(node, id, LONG_GAP + 1, 1, None, BULK);
            for _ in 0..round % 8 {
                node.sim.latency().await;
            }
            copy(node, other, 0, 1, None, SMALL);
            until_durable(node, id).await;
            until_durable(node, other).await;
        }
    });
    machine.cut_power();
    machine.verify();
}

#[test]
fn a_log_with_gaps_opens_from_its_segments_alone() {
    // A gap reaches its segment by a direct write, by a checkpoint, or by recovery.
    for (len, crashes) in [(BULK, false), (SMALL, false), (SMALL, true)] {
        let (mut machine, [id, _]) = Machine::following("plain");
        machine.run(async |node| {
            copy(node, id, 0, 1, None, len);
            node.sim.latency().await;
            copy(node, id, 7, 1, None, len);
            until_durable(node, id).await;
            if !crashes {
                node.stop().await.unwrap();
            }
        });
        machine.run(async |node| node.stop().await.unwrap());
        machine.drive.rename(Path::new("/data0/journal"), Path::new("/data0/journal.old")).unwrap();
        machine.verify();
    }
}

#[test]
fn a_wrong_offset_in_a_write_that_nothing_confirms_is_no_gap() {
    let (mut machine, [id, _]) = Machine::following("long");
    machine.run(async |node| {
        copy(node, id, 0, 1, None, BULK);
        idle(node).await;
        node.sim.device().before_each_step(|step, _| matches!(step.op, Op::Sync(_)).then_some(libc::EIO));
        copy(node, id, 0, 1, None, BULK);
        idle(node).await;
    });
    machine.flip(&first_segment("long-0"), (machine.positions(id)[1] + 6) * 8);
    machine.verify();
    machine.assert_logged("the batch there has the wrong offset");
}

#[test]
fn a_batch_is_read_before_it_is_durable_and_is_not_committed_by_being_so() {
    for len in [SMALL, BULK] {
        let (mut machine, [id, _]) = Machine::following("long");
        machine.run(async |node| {
            let (log, end) = (node.partitions.log(id), copy(node, id, 0, 1, None, len));
            while log.staged_offset() < end {
                node.sim.yield_now().await;
            }
            let limit = ReadLimit { below: end, max_bytes: 1, at_least_one: true };
            assert_eq!((node.partitions.read(id, Offset(0), limit).await, log.durable_offset()), (Ok(end), Offset(0)));
            idle(node).await;
            assert_eq!((log.durable_offset(), log.committed_offset()), (end, Offset(0)));
        });
    }
}

#[test]
fn the_committed_offset_is_kept_by_a_checkpoint_and_never_passes_what_is_durable() {
    let (mut machine, [id, _]) = Machine::following("long");
    let committed = |machine: &mut Machine| machine.run(async |node| node.partitions.log(id).committed_offset());
    machine.run(async |node| {
        (0..5).for_each(|_| _ = copy(node, id, 0, 1, None, SMALL));
        copying::commit(node, id, Offset(2));
        assert_eq!(node.partitions.log(id).committed_offset(), Offset(0));
        node.partitions.store(id).checkpoint_now().await.unwrap();
    });
    machine.cut_power();
    assert_eq!([committed(&mut machine), committed(&mut machine)], [Offset(2); 2]);
    // With no append to call for a checkpoint.
    machine.run(async |node| {
        copying::commit(node, id, Offset(4));
        node.stop().await.unwrap();
    });
    assert_eq!(committed(&mut machine), Offset(4));
}

#[test]
fn retention_and_a_new_start_stop_at_the_committed_offset() {
    let (mut machine, [id, _]) = Machine::following("long");
    machine.run(async |node| {
        let (store, log) = (node.partitions.store(id), node.partitions.log(id));
        configure(node, id, TopicConfig { segment_bytes: 600, retention_ms: Some(1), ..TopicConfig::default() });
        (0..6).for_each(|_| _ = copy(node, id, 0, 1, None, SMALL));
        // Segments have two batches each.
        for (committed, start) in [(0, 0), (3, 2), (6, 6)] {
            copying::commit(node, id, Offset(committed));
            idle(node).await;
            assert_eq!(log.start_offset(), Offset(start));
            assert_eq!(store.cleaner.raise_start(&log, Offset(9)), Ok(Offset(committed)));
        }
    });
}

#[test]
fn compaction_waits_for_the_commit_and_a_tombstone_for_every_replica() {
    let (mut machine, [id, _]) = Machine::following("long");
    machine.run(async |node| {
        let (store, log) = (node.partitions.store(id), node.partitions.log(id));
        configure(node, id, TopicConfig { delete_retention_ms: 10, ..compacting() });
        // The greatest lag gives each a segment of its own.
        for (key, len) in [("gone", SMALL), ("gone", 0), ("last", SMALL)] {
            copy(node, id, 0, 1, Some(key), len);
            idle(node).await;
        }
        for (committed, replicated, held) in [(1, 1, &[0, 1, 2][..]), (3, 1, &[1, 2]), (3, 3, &[2])] {
            store.commit_to(&log, Offset(committed));
            store.note_replicated(&log, Offset(replicated));
            idle(node).await;
            assert_eq!(offsets(node, id).await, held);
            // While it waits, it costs nothing.
            node.sim.device().trace.take();
            idle(node).await;
            assert_eq!(node.sim.device().trace.take(), []);
        }
    });
}
