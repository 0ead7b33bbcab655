//! A damaged log gets its batches back from another. The two partitions of a topic stand for two replicas.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use bytes::Bytes;

use super::cleaning::{compacting, configure, files};
use super::fixture::{BULK, Machine, SMALL, first_segment, idle};
use crate::config::TopicConfig;
use crate::env::Clock;
use crate::protocol::batch::Header;
use crate::protocol::records;
use crate::protocol::testing::BatchBuilder;
use crate::sim::contents::Luck;
use crate::sim::node::Node;
use crate::sim::step::Op;
use crate::sim::workload;
use crate::storage::ReadLimit;
use crate::storage::repair::{Excerpt, IntactReader, Peer, Repair, is_whole_from};
use crate::types::{LeaderEpoch, Offset, PartitionId};

struct Twin<'a>(&'a Node, PartitionId);

impl Peer for Twin<'_> {
    async fn read(&mut self, offsets: Range<Offset>, max_bytes: usize) -> Option<Excerpt> {
        let Self(node, id) = *self;
        IntactReader::new(&node.partitions.store(id), &node.partitions.log(id)).excerpt(offsets, max_bytes).await
    }
}

async fn send_to_both(node: &Node, batch: Bytes) {
    node.partitions.ids().into_iter().for_each(|id| node.produce(id, batch.clone()));
    node.settle().await;
}

fn twins(topic: &str, lens: &[usize]) -> (Machine, [PartitionId; 2]) {
    let (mut machine, ids) = Machine::with_topic(topic);
    machine.run_and_stop(async |node| {
        for &len in lens {
            send_to_both(node, workload::records(&node.sim, len).build()).await;
        }
    });
    (machine, ids)
}

/// `None` once the log is found damaged. The checker does not look on, since it allows only for compaction's gaps.
async fn read_whole(node: &Node, id: PartitionId) -> Option<Bytes> {
    let (store, log) = (node.partitions.store(id), node.partitions.log(id));
    let limit = ReadLimit { below: log.next_offset(), max_bytes: usize::MAX, at_least_one: true };
    Some(store.reader.read(&log, log.start_offset(), limit).await.ok()?.into_bytes())
}

/// Gives each log that is damaged two attempts, in turn. Says whether both are whole then.
async fn repair_both(node: &Node, [one, other]: [PartitionId; 2]) -> bool {
    for (id, twin) in [(one, other), (other, one)].repeat(2) {
        let (store, log) = (node.partitions.store(id), node.partitions.log(id));
        if read_whole(node, id).await.is_some() {
            continue;
        }
        let (mut repair, peers) = (Repair::new(store.clone(), log.clone()), &mut [Twin(node, twin)]);
        if repair.find_end(peers).await.is_ok() && repair.attempt(peers).await.is_ok() {
            assert!(!log.may_be_short());
            store.truncator.resume(&log).await.unwrap();
        }
    }
    read_whole(node, one).await.is_some() && read_whole(node, other).await.is_some()
}

fn segments(machine: &Machine) -> BTreeMap<PathBuf, Vec<u8>> {
    let dirs = machine.drive.list("/data0".as_ref()).unwrap().into_iter().filter(|entry| entry.is_dir);
    let dirs = dirs.map(|dir| PathBuf::from("/data0").join(dir.name));
    let paths = dirs.flat_map(|dir| machine.drive.list(&dir).unwrap().into_iter().map(move |file| dir.join(file.name)));
    let paths = paths.filter(|path| path.extension().is_some_and(|it| it == "log" || it == "cleaned"));
    paths.map(|path| (path.clone(), machine.drive.read(&path).unwrap().to_vec())).collect()
}

#[test]
fn two_logs_that_are_damaged_in_neighbouring_batches_repair_each_other() {
    let (sound, ids) = twins("long", &[SMALL, SMALL, SMALL, BULK, SMALL, SMALL]);
    let positions = sound.positions(ids[0]);
    // The base offset, the length, the epoch, the magic byte, the checksum and a record.
    for (batch, byte) in (0..5).flat_map(|batch| [7, 11, 15, 16, 18, 100].map(|byte| (batch, byte))) {
        let mut machine = sound.clone();
        machine.flip(&first_segment("long-0"), (positions[batch] + byte) * 8);
        machine.flip(&first_segment("long-1"), (positions[batch + 1] + byte) * 8);
        assert!(machine.run(async |node| repair_both(node, ids).await), "batch {batch}, byte {byte}:\n{}", machine.log);
        machine.assert_logged(&format!("fetched_bytes={}", positions[batch + 1] - positions[batch]));
        assert!(segments(&machine) == segments(&sound), "batch {batch}, byte {byte}");
        machine.verify_after_power_cut();
    }
}

#[test]
fn a_replica_whose_last_segment_has_no_file_yet_gives_its_batches_and_stays_in_service() {
    let (mut machine, [id, _]) = Machine::with_topic("plain");
    machine.run(async |node| {
        let log = node.partitions.log(id);
        while log.size() < 3 * u64::from(log.config().segment_bytes) {
            send_to_both(node, workload::records(&node.sim, SMALL).build()).await;
            assert!(is_whole_from(&mut Twin(node, id), Offset(0)).await, "up to offset {}", log.next_offset());
            assert!(!log.is_lost());
        }
    });
    machine.verify();
}

#[test]
fn a_batch_that_no_replica_has_intact_leaves_both_as_they_were() {
    let (mut machine, ids) = twins("long", &[SMALL; 3]);
    let bit = (machine.positions(ids[0])[1] + 100) * 8;
    ["long-0", "long-1"].into_iter().for_each(|name| machine.flip(&first_segment(name), bit));
    let damaged = segments(&machine);
    assert!(!machine.run(async |node| repair_both(node, ids).await));
    assert!(segments(&machine) == damaged);
    assert_eq!(machine.offline(), ids);
}

#[test]
fn a_power_cut_at_any_step_of_a_repair_only_repeats_it() {
    let (mut sound, ids) = twins("plain", &[BULK; 14]);
    // Or a later cut would bring back the zeros at the segments' ends.
    sound.cut_power();
    sound.run(async |node| node.stop().await.unwrap());
    let paths = Vec::from_iter(segments(&sound).into_keys());
    let (first, second) = paths.split_at(paths.len() / 2);
    let mut damaged = sound.clone();
    damaged.flip(&first[0], 800);
    damaged.drive.damage(first.last().unwrap(), |bytes| bytes.truncate(10));
    damaged.drive.unlink(&second[1]).unwrap();
    let killed = damaged.killed_at_each_step(async |node, from_here| {
        from_here(node);
        assert!(repair_both(node, ids).await);
    });
    for (step, luck) in (0..killed.len()).flat_map(|step| [(step, Luck::none()), (step, Luck::from_seed(step as u64))])
    {
        let mut machine = killed[step].clone();
        machine.drive.cut_power(luck);
        assert!(machine.run(async |node| repair_both(node, ids).await), "step {step}:\n{}", machine.log);
        assert!(segments(&machine) == segments(&sound), "step {step}");
        machine.verify();
    }
}

#[test]
fn damage_after_the_last_checkpoint_is_repaired_and_the_rest_of_the_log_is_read() {
    let (mut sound, ids) = twins("plain", &[BULK]);
    sound.run(async |node| {
        for count in 0..14 {
            node.epoch = LeaderEpoch(if count < 3 { 5 } else { 6 });
            send_to_both(node, workload::records(&node.sim, BULK).build()).await;
        }
        idle(node).await;
    });
    sound.cut_power();
    let paths = Vec::from_iter(segments(&sound).into_keys());
    let (first, second) = paths.split_at(paths.len() / 2);
    let position = sound.positions(ids[0])[1];
    for byte in [Some(6), Some(11), Some(16), Some(100), None] {
        let mut damaged = sound.clone();
        damaged.flip(&first[0], (position + byte.unwrap_or(200)) * 8);
        damaged.flip(first.last().unwrap(), 800);
        match byte {
            Some(byte) => damaged.flip(&second[1], byte * 8),
            None => damaged.drive.unlink(&second[1]).unwrap(),
        }
        let killed = damaged.killed_at_each_step(async |node, from_here| {
            from_here(node);
            assert!(repair_both(node, ids).await, "byte {byte:?}");
        });
        for (step, mut machine) in killed.into_iter().enumerate() {
            machine.drive.cut_power(Luck::from_seed(step as u64));
            assert!(machine.run(async |node| repair_both(node, ids).await), "step {step}:\n{}", machine.log);
            machine.verify();
        }
    }
}

/// The last value of each key that is not deleted.
fn table(mut batches: Bytes) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let mut table = BTreeMap::new();
    while let Some(header) = Header::parse(&batches) {
        let apply = |record: records::Record| {
            let key = record.key.unwrap().to_vec();
            _ = if let Some(value) = record.value { table.insert(key, value.to_vec()) } else { table.remove(&key) };
            None::<()>
        };
        records::find_map(&header, &batches.split_to(header.len), usize::MAX, apply).unwrap();
    }
    table
}

/// The first log is compacted, and has dropped its tombstones if `delete_retention_ms` is short. The second is not.
fn compacted_twins(config: &TopicConfig) -> (Machine, [PartitionId; 2], BTreeMap<Vec<u8>, Vec<u8>>) {
    let (mut machine, ids) = Machine::with_topic("long");
    let expected = machine.run(async |node| {
        ids.into_iter().for_each(|id| configure(node, id, TopicConfig { compacted: false, ..config.clone() }));
        for number in 0..40_u8 {
            let (key, value) = ([if number % 3 == 0 { number } else { number % 8 }], [number; 200]);
            let value = (number < 30 || number % 2 == 0).then_some(&value[..]);
            send_to_both(node, BatchBuilder::new().full_record(Some(&key), value, node.sim.wall_ms(), &[]).build())
                .await;
        }
        configure(node, ids[0], config.clone());
        idle(node).await;
        assert!(files(node, "long-0", ".log").len() < files(node, "long-1", ".log").len());
        let expected = table(read_whole(node, ids[1]).await.unwrap());
        node.stop().await.unwrap();
        expected
    });
    machine.setup.tuning.cleaner.compacts = false;
    (machine, ids, expected)
}

#[test]
fn an_attempt_ends_when_another_replicas_compaction_cannot_be_swapped_in() {
    let config = TopicConfig { delete_retention_ms: 1, ..compacting() };
    let (mut machine, ids, expected) = compacted_twins(&config);
    machine.flip(&first_segment("long-0"), 7 * 8);
    machine.run(async |node| {
        idle(node).await;
        ids.into_iter().for_each(|id| configure(node, id, config.clone()));
        assert!(read_whole(node, ids[0]).await.is_none());
        let mut has_failed = false;
        node.sim.device().before_each_step(move |step, _| {
            let is_swap = step.op == Op::Rename && step.path.extension().is_some_and(|it| it == "cleaned");
            (is_swap && !std::mem::replace(&mut has_failed, true)).then_some(libc::EIO)
        });
        let mut repair = Repair::new(node.partitions.store(ids[0]), node.partitions.log(ids[0]));
        let why = repair.attempt(&mut [Twin(node, ids[1])]).await.unwrap_err();
        assert!(why.contains("os error"), "{why}");
        assert!(repair_both(node, ids).await);
        assert_eq!(table(read_whole(node, ids[0]).await.unwrap()), expected);
    });
}

#[test]
fn replicas_that_have_compacted_differently_repair_each_other_and_bring_back_no_deleted_key() {
    for delete_retention_ms in [1, 86_400_000] {
        let config = TopicConfig { delete_retention_ms, ..compacting() };
        let (sound, ids, expected) = compacted_twins(&config);
        let repair = async |node: &mut Node| {
            // The clock starts again with each run.
            idle(node).await;
            ids.into_iter().for_each(|id| configure(node, id, config.clone()));
            assert!(repair_both(node, ids).await);
            for id in ids {
                assert_eq!(table(read_whole(node, id).await.unwrap()), expected);
            }
        };
        for (path, bytes) in segments(&sound).into_iter().filter(|(_, bytes)| !bytes.is_empty()) {
            for at in (7..bytes.len()).step_by(270) {
                let mut machine = sound.clone();
                machine.flip(&path, at * 8);
                machine.run(repair);
            }
            let mut machine = sound.clone();
            machine.flip(&path, bytes.len() * 8 - 1);
            let killed = machine.killed_at_each_step(async |node, from_here| {
                from_here(node);
                repair(node).await;
            });
            for (step, mut machine) in killed.into_iter().enumerate().step_by(2) {
                machine.drive.cut_power(Luck::from_seed(step as u64));
                machine.run(repair);
            }
        }
    }
}
