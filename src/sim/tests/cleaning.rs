//! Retention and compaction get their work done, and no more. The power-cut tests show that they are safe.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::fixture::{BULK, Machine, SMALL, fill, first_segment, idle, on_partition};
use crate::config::TopicConfig;
use crate::env::{Clock, Disk, Env, Priority};
use crate::protocol::testing::{BatchBuilder, with_header};
use crate::sim::executor::Executor;
use crate::sim::node::Node;
use crate::sim::step::{Op, Step};
use crate::sim::{logs, model, workload};
use crate::storage::ReadLimit;
use crate::types::{Offset, PartitionId};

pub fn compacting() -> TopicConfig {
    TopicConfig {
        compacted: true,
        deletes: false,
        segment_bytes: 2500,
        index_interval_bytes: 200,
        max_compaction_lag_ms: 100,
        ..TopicConfig::default()
    }
}

pub fn configure(node: &Node, id: PartitionId, config: TopicConfig) {
    node.partitions.store(id).reconfigure(&node.partitions.log(id), Arc::new(config));
}

async fn put(node: &Node, id: PartitionId, key: &str, value: Option<&[u8]>) {
    node.produce(id, BatchBuilder::new().full_record(Some(key.as_bytes()), value, node.sim.wall_ms(), &[]).build());
    node.settle().await;
}

/// Writes large records that all have one key.
async fn overwrite(node: &Node, id: PartitionId, times: usize) {
    for _ in 0..times {
        put(node, id, "k", Some(&[0; 2000])).await;
    }
}

async fn churn(node: &Node, id: PartitionId, batches: usize) {
    for _ in 0..batches {
        node.produce(id, workload::keyed_records(&node.sim, 500).build());
        node.settle().await;
    }
}

/// The offset and time of each record that the log holds.
async fn held(node: &Node, id: PartitionId) -> Vec<(i64, i64)> {
    node.partitions.read_all(id).await.unwrap();
    let ledger = node.partitions.history.borrow().ledger(id);
    let all = ledger.sent.iter().flat_map(|sent| &sent.keyed).map(|record| (record.offset, record.timestamp));
    all.filter(|&(offset, _)| offset >= ledger.start.0 && !ledger.gone.contains(&Offset(offset))).collect()
}

pub async fn offsets(node: &Node, id: PartitionId) -> Vec<i64> {
    held(node, id).await.into_iter().map(|(offset, _)| offset).collect()
}

async fn assert_compacted(node: &Node, id: PartitionId) {
    let mut latest: Vec<_> = node.partitions.history.borrow().ledger(id).latest().values().map(|r| r.offset).collect();
    latest.sort();
    assert_eq!(offsets(node, id).await, latest);
}

pub fn files(node: &Node, dir: &str, ending: &str) -> Vec<(PathBuf, u64)> {
    node.sim.device().drive.borrow().files(&Path::new("/data0").join(dir), ending).unwrap()
}

#[test]
fn a_quiet_log_ends_as_the_map_model_however_small_the_key_map() {
    for map_bytes in [0, 200, 1 << 20] {
        let (mut machine, [id, _]) = Machine::with_topic("long");
        machine.setup.tuning.cleaner.map_bytes = map_bytes;
        machine.run(async |node| {
            configure(node, id, TopicConfig { compacted: false, ..compacting() });
            churn(node, id, 40).await;
            configure(node, id, compacting());
            node.sim.sleep(Duration::from_secs(30)).await;
            assert_compacted(node, id).await;
            assert!(files(node, "long-0", ".log").len() <= 5, "small segments were not merged");
        });
        let first = machine.log.lines().find(|line| line.contains("passes=")).unwrap();
        assert_eq!(first.contains("passes=1 "), map_bytes > 200, "{first}");
        machine.verify_after_power_cut();
    }
}

#[test]
fn a_tombstone_stays_for_its_time_and_the_last_batch_for_good() {
    on_partition("long", async |node, id| {
        configure(node, id, TopicConfig { delete_retention_ms: 1500, ..compacting() });
        for (key, value) in [("gone", Some(&b"1"[..])), ("stays", Some(b"")), ("gone", None)] {
            put(node, id, key, value).await;
        }
        idle(node).await;
        assert_eq!(offsets(node, id).await, [1, 2]);
        idle(node).await;
        assert_eq!(offsets(node, id).await, [1]);
        // The emptied batch never comes alone when there is more.
        put(node, id, "later", Some(b"")).await;
        let limit = ReadLimit { below: Offset(4), max_bytes: 1, at_least_one: true };
        assert_eq!(node.partitions.read(id, Offset(2), limit).await, Ok(Offset(4)));
    });
}

#[test]
fn a_horizon_that_a_producer_set_does_not_count() {
    on_partition("long", async |node, id| {
        configure(node, id, compacting());
        let tombstone = BatchBuilder::new().full_record(Some(b"k"), None, node.sim.wall_ms(), &[]).build();
        node.produce(id, with_header(&tombstone, |header| header.attributes |= 0x40));
        idle(node).await;
        assert_eq!(offsets(node, id).await, [0]);
    });
}

#[test]
fn a_producers_last_batch_stays_even_when_emptied() {
    on_partition("long", async |node, id| {
        configure(node, id, compacting());
        for sequence in 0..2 {
            let batch = BatchBuilder::new().record(Some(b"k"), b"old", node.sim.wall_ms());
            node.produce(id, batch.producer(7, 0, sequence).build());
        }
        put(node, id, "k", Some(b"new")).await;
        idle(node).await;
        let limit = ReadLimit { below: Offset(3), max_bytes: 1000, at_least_one: true };
        let records = node.partitions.store(id).reader.read(&node.partitions.log(id), Offset(0), limit).await.unwrap();
        assert!(records.headers().map(|h| (h.base_offset.0, h.base_sequence, h.count)).eq([(1, 1, 0), (2, -1, 1)]));
    });
}

#[test]
fn nothing_is_compacted_before_its_least_lag_or_with_the_cleaner_off() {
    for compacts in [true, false] {
        let (mut machine, [id, _]) = Machine::with_topic("long");
        machine.setup.tuning.cleaner.compacts = compacts;
        machine.run(async |node| {
            let lagging = TopicConfig { min_compaction_lag_ms: 1500, max_compaction_lag_ms: 1500, ..compacting() };
            configure(node, id, lagging);
            overwrite(node, id, 3).await;
            idle(node).await;
            assert_eq!(offsets(node, id).await, [0, 1, 2]);
            idle(node).await;
            assert_eq!(offsets(node, id).await, if compacts { vec![2] } else { vec![0, 1, 2] });
        });
    }
}

#[test]
fn segments_that_would_not_change_are_not_written_and_a_clean_log_costs_nothing() {
    let (mut machine, [id, _]) = Machine::with_topic("long");
    machine.run(async |node| {
        configure(node, id, compacting());
        for key in ["a", "b", "c", "d"] {
            put(node, id, key, Some(&[0; 2000])).await;
        }
        node.sim.sleep(Duration::from_secs(40)).await;
        assert!(!node.sim.device().trace.take().iter().any(|step| step.kind() == ".cleaned"));
        node.sim.sleep(Duration::from_secs(600)).await;
        assert_eq!(*node.sim.device().trace.borrow(), []);
    });
    machine.assert_logged("compacted /data0/long-0");
}

#[test]
fn compaction_keeps_to_its_rate() {
    let (mut machine, [id, _]) = Machine::with_topic("long");
    machine.setup.tuning.cleaner.bytes_per_second = 4000.0;
    machine.run(async |node| {
        overwrite(node, id, 10).await;
        configure(node, id, compacting());
        node.sim.sleep(Duration::from_secs(8)).await;
        assert_eq!(offsets(node, id).await.len(), 10);
        node.sim.sleep(Duration::from_secs(6)).await;
        assert_eq!(offsets(node, id).await, [9]);
    });
}

#[test]
fn a_failure_is_confined_to_its_partition_and_retried() {
    for (op, kind) in [(Op::Write, ".cleaned"), (Op::Rename, ".cleaned"), (Op::Remove, ".log")] {
        let (mut machine, [bad, good]) = Machine::with_topic("long");
        machine.setup.shards = 1;
        machine.run(async |node| {
            let until = node.sim.now() + Duration::from_secs(5);
            node.sim.device().before_each_step(move |step, _| {
                let fails = (step.op, step.kind()) == (op, kind) && step.path.starts_with("/data0/long-0");
                (fails && step.time < until).then_some(libc::EIO)
            });
            for id in [bad, good] {
                configure(node, id, compacting());
                churn(node, id, 30).await;
            }
            idle(node).await;
            assert_compacted(node, good).await;
            node.partitions.read_all(bad).await.unwrap();
            node.sim.sleep(Duration::from_secs(20)).await;
            assert_compacted(node, bad).await;
            assert_eq!(files(node, "long-0", ".cleaned"), []);
        });
        machine.assert_logged("in_a_row=3 failures=3 retry_in_ms=4000");
        machine.verify();
    }
}

#[test]
fn reads_in_flight_never_notice_a_swap() {
    let (sound, [id, _]) = Machine::with_topic("long");
    for seed in 100..110 {
        let mut machine = Machine { seed, ..sound.clone() };
        // With nothing cached, a read is always somewhere between an open and its last window.
        let tuning = &mut machine.setup.tuning;
        (tuning.open_files, tuning.cold_cache_bytes, tuning.index_cache_bytes, tuning.tail_cache_bytes) = (1, 0, 0, 0);
        machine.run(async |node| {
            configure(node, id, TopicConfig { compacted: false, ..compacting() });
            churn(node, id, 60).await;
            for _ in 0..4 {
                let (sim, partitions) = (node.sim.clone(), node.partitions.clone());
                node.sim.spawn(Priority::Data, async move {
                    loop {
                        let below = partitions.log(id).durable_offset();
                        let limit = ReadLimit { below, max_bytes: sim.below(3000), at_least_one: true };
                        let from = Offset(sim.below(below.0 as usize) as i64);
                        assert!(partitions.read(id, from, limit).await.unwrap() > from);
                        sim.latency().await;
                    }
                });
            }
            configure(node, id, compacting());
            idle(node).await;
        });
        machine.assert_logged("compacted /data0/long-0");
    }
}

#[test]
fn a_consumer_goes_on_from_where_it_paused_before_a_swap() {
    let (mut machine, [id, _]) = Machine::with_topic("long");
    machine.setup.tuning.tail_cache_bytes = 0;
    machine.run(async |node| {
        for key in ["a", "a", "b", "c"] {
            put(node, id, key, Some(b"value")).await;
        }
        node.partitions.store(id).checkpoint_now().await.unwrap();
        let limit = ReadLimit { below: Offset(4), max_bytes: 1, at_least_one: true };
        assert_eq!(node.partitions.read(id, Offset(1), limit).await, Ok(Offset(2)));
        configure(node, id, compacting());
        idle(node).await;
        assert_eq!(node.partitions.read(id, Offset(2), limit).await, Ok(Offset(3)));
    });
}

#[test]
fn searches_by_time_see_only_the_records_that_are_left() {
    on_partition("long", async |node, id| {
        configure(node, id, compacting());
        churn(node, id, 40).await;
        idle(node).await;
        let (store, log) = (node.partitions.store(id), node.partitions.log(id));
        for start in (0..log.next_offset().0).step_by(3).chain([log.next_offset().0]) {
            node.partitions.trim(id, Offset(start)).await.unwrap();
            let held = held(node, id).await;
            assert_eq!(store.reader.max_timestamp(&log).await, Ok(held.iter().map(|record| record.1).max()));
            for time in held.iter().flat_map(|record| [record.1, record.1 + 1]).chain([0]) {
                let expected = held.iter().find(|record| record.1 >= time).map(|&(at, time)| (Offset(at), time));
                assert_eq!(store.reader.find_by_time(&log, time, log.next_offset()).await, Ok(expected));
            }
        }
    });
}

#[test]
fn an_expired_log_keeps_its_end_offset_and_its_producers() {
    let (mut machine, [id, _]) = Machine::with_topic("plain");
    let end = machine.run(async |node| {
        fill(node, &[BULK; 6]).await;
        node.produce(id, workload::records(&node.sim, SMALL).producer(0, 0, 0).build());
        configure(node, id, TopicConfig::default());
        idle(node).await;
        let end = node.partitions.log(id).next_offset();
        assert_eq!(files(node, "plain-0", ".log"), [(format!("/data0/plain-0/{:020}.log", end.0).into(), 0)]);
        assert_eq!(files(node, "plain-0", "index"), []);
        end
    });
    machine.cut_power();
    // This retries the producer's batch.
    machine.verify();
    assert_eq!(machine.history.ledger(id).start, end);
}

#[test]
fn size_retention_keeps_the_limit_and_less_than_a_segment_more() {
    on_partition("plain", async |node, id| {
        let retention_bytes = Some(model::RETENTION_BYTES);
        let config = TopicConfig { retention_bytes, retention_ms: None, segment_bytes: 3000, ..TopicConfig::default() };
        configure(node, id, config);
        for _ in 0..60 {
            fill(node, &[2 * SMALL]).await;
            node.sim.sleep(Duration::from_millis(100)).await;
            let (start, ledger) = (node.partitions.log(id).start_offset(), node.partitions.history.borrow().ledger(id));
            let len = ledger.since(start).iter().map(|sent| sent.bytes.len() as u64).sum::<u64>();
            assert!(len < model::RETENTION_BYTES + 3000 && (len >= model::RETENTION_BYTES || start == Offset(0)));
        }
    });
}

#[test]
fn a_cleaned_log_opens_from_its_segments_alone() {
    let (mut machine, [id, _]) = Machine::with_topic("long");
    machine.run_and_stop(async |node| {
        configure(node, id, compacting());
        churn(node, id, 40).await;
        idle(node).await;
    });
    machine.drive.rename(Path::new("/data0/journal"), Path::new("/data0/journal.old")).unwrap();
    machine.verify();
    machine.run(async |node| {
        configure(node, id, compacting());
        churn(node, id, 10).await;
        idle(node).await;
        assert_compacted(node, id).await;
    });
}

#[test]
fn damage_to_a_compacted_segment_is_never_given_a_new_checksum() {
    let (mut sound, [id, _]) = Machine::with_topic("long");
    sound.run_and_stop(async |node| {
        for key in ["a", "b", "b", "b", "b", "b", "c"] {
            put(node, id, key, Some(b"value")).await;
        }
        configure(node, id, compacting());
        idle(node).await;
    });
    let path = first_segment("long-0");
    for bit in (0..sound.len(&path) * 8).step_by(3) {
        let mut machine = sound.clone();
        machine.flip(&path, bit);
        machine.run(async |node| {
            configure(node, id, compacting());
            put(node, id, "c", Some(b"again")).await;
            idle(node).await;
            assert!(node.partitions.log(id).is_lost(), "bit {bit}");
        });
    }
}

/// Has one store, whose cleaner takes about ten seconds over what `begin_slow_compaction` writes.
fn slow_machine() -> (Machine, PartitionId) {
    let (mut machine, [id, _]) = Machine::with_topic("long");
    machine.setup.shards = 1;
    machine.setup.tuning.cleaner.bytes_per_second = 4000.0;
    (machine, id)
}

async fn begin_slow_compaction(node: &Node, id: PartitionId) {
    overwrite(node, id, 10).await;
    configure(node, id, compacting());
    idle(node).await;
}

#[test]
fn an_internal_topic_waits_for_no_other() {
    let (mut machine, long) = slow_machine();
    machine.run(async |node| {
        let internal = node.replace_topic("__consumer_offsets", 1).await.unwrap()[0];
        begin_slow_compaction(node, long).await;
        for _ in 0..3 {
            put(node, internal, "k", Some(b"value")).await;
        }
        configure(node, internal, compacting());
        idle(node).await;
        assert_eq!((offsets(node, internal).await, offsets(node, long).await.len()), (vec![2], 10));
    });
}

#[test]
fn a_least_lag_raised_in_mid_work_protects_its_records() {
    let (mut machine, id) = slow_machine();
    machine.run(async |node| {
        begin_slow_compaction(node, id).await;
        let lagging = TopicConfig { min_compaction_lag_ms: 60_000, max_compaction_lag_ms: 60_000, ..compacting() };
        configure(node, id, lagging);
        node.sim.sleep(Duration::from_secs(50)).await;
        assert_eq!(offsets(node, id).await.len(), 10);
        node.sim.sleep(Duration::from_secs(30)).await;
        assert_eq!(offsets(node, id).await, [9]);
    });
}

#[test]
fn a_tombstones_time_raised_in_mid_work_counts() {
    let (mut machine, id) = slow_machine();
    machine.run(async |node| {
        overwrite(node, id, 10).await;
        put(node, id, "k", None).await;
        configure(node, id, TopicConfig { delete_retention_ms: 0, ..compacting() });
        idle(node).await;
        configure(node, id, compacting());
        node.sim.sleep(Duration::from_secs(60)).await;
        assert_eq!(offsets(node, id).await, [10]);
    });
}

#[test]
fn what_expires_during_a_compaction_goes_when_it_ends() {
    let (mut machine, id) = slow_machine();
    machine.setup.tuning.cleaner.retention_interval = Duration::from_secs(3600);
    machine.run(async |node| {
        begin_slow_compaction(node, id).await;
        node.partitions.trim(id, Offset(10)).await.unwrap();
        node.sim.sleep(Duration::from_secs(30)).await;
        assert_eq!(files(node, "long-0", ".log"), [(format!("/data0/long-0/{:020}.log", 10).into(), 0)]);
    });
}

#[test]
fn a_deletion_or_a_stop_does_not_wait_for_a_slow_compaction() {
    for deletes in [true, false] {
        let (mut machine, id) = slow_machine();
        machine.run(async |node| {
            begin_slow_compaction(node, id).await;
            node.sim.sleep(Duration::from_secs(7)).await;
            let began = node.sim.now();
            if deletes {
                node.replace_topic("long", 1).await.unwrap();
            } else {
                node.stop().await.unwrap();
            }
            assert!(node.sim.now() - began < Duration::from_millis(200));
            idle(node).await;
        });
        assert!(!machine.log.contains("ERROR"), "{}", machine.log);
        machine.verify();
    }
}

#[test]
fn a_leftover_that_cannot_be_removed_does_not_stop_the_start() {
    let (mut machine, [id, _]) = Machine::with_topic("long");
    machine.run_and_stop(async |node| put(node, id, "k", Some(b"value")).await);
    let draft = Path::new("/data0/long-0/00000000000000000000.1.cleaned");
    let mut executor = Executor::new(1, machine.drive.clone());
    let (sim, history) = (executor.sim.clone(), Rc::new(RefCell::new(machine.history.clone())));
    let ((), log) = logs::during(|| {
        executor.run(async {
            sim.write_small(draft, 0, Bytes::new()).await.unwrap();
            let is_removed = move |step: &Step| step.op == Op::Remove && *step.path == *draft;
            sim.device().before_each_step(move |step, _| is_removed(step).then_some(libc::EPERM));
            let node = Node::start(&sim, &machine.setup, &history).await.unwrap();
            assert_eq!(offsets(&node, id).await, [0]);
        })
    });
    assert!(log.contains("stays until the next start"), "{log}");
}
