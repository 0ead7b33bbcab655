//! Bytes that were synced and have changed since: in segments, journals and indexes.

use std::path::Path;

use super::fixture::{BULK, Machine, SMALL, fill, first_segment, idle, send};
use crate::env::BLOCK;
use crate::protocol::testing::BatchBuilder;
use crate::storage::ReadLimit;
use crate::types::{LeaderEpoch, Offset, PartitionId};

pub const JOURNAL: &str = "/data0/journal/shard-0.journal";

/// The fields before the checksum, which it does not cover, the first that it does, and a record.
fn bits_of_a_batch() -> impl Iterator<Item = usize> {
    (0..27 * 8).chain([100 * 8])
}

fn checkpointed() -> (Machine, [PartitionId; 2]) {
    let (mut machine, ids) = Machine::with_topic("long");
    machine.run_and_stop(async |node| fill(node, &[SMALL, BULK, SMALL, SMALL, BULK, SMALL]).await);
    (machine, ids)
}

/// The last three batches went straight to their segments, and only the journal's notes know of them.
pub fn confirmed() -> (Machine, [PartitionId; 2]) {
    let (mut machine, ids) = checkpointed();
    machine.run(async |node| {
        node.epoch = LeaderEpoch(7);
        fill(node, &[BULK; 3]).await;
        idle(node).await;
    });
    machine.cut_power();
    (machine, ids)
}

/// Only `victims` go offline, with `report` in the log. They stay so even when the harm is undone.
#[track_caller]
fn assert_lost(sound: &Machine, path: &Path, harm: impl FnOnce(&mut Machine), victims: &[PartitionId], report: &str) {
    let mut machine = sound.clone();
    harm(&mut machine);
    assert_eq!(machine.offline(), victims, "{report}");
    machine.assert_logged(report);
    machine.cut_power();
    machine.drive.create(path).unwrap();
    machine.drive.damage(path, |bytes| *bytes = sound.drive.read(path).unwrap().to_vec());
    machine.setup.shards = 1;
    assert_eq!(machine.offline(), victims, "{report}");
    machine.assert_logged(report);
}

fn assert_flips_are_reported(sound: &Machine, id: PartitionId, batches: &[usize]) {
    let path = first_segment("long-0");
    for position in batches.iter().map(|&batch| sound.positions(id)[batch]) {
        for bit in bits_of_a_batch() {
            // A base offset that is a little too high looks like a gap, and shows only at the next batch.
            let place = if (56..64).contains(&bit) { String::new() } else { format!(" at position {position}") };
            let report = format!("{} is damaged{place}", path.display());
            assert_lost(sound, &path, |machine| machine.flip(&path, position * 8 + bit), &[id], &report);
        }
    }
}

#[test]
fn a_flipped_bit_below_the_checkpoint_takes_its_partition_offline() {
    let (sound, [id, _]) = checkpointed();
    assert_flips_are_reported(&sound, id, &[0, 2, 5]);
}

#[test]
fn a_flipped_bit_that_the_journal_confirms_is_no_torn_tail() {
    let (sound, [id, _]) = confirmed();
    assert_flips_are_reported(&sound, id, &[6, 8]);
}

#[test]
fn a_flipped_bit_is_not_served_to_a_reader_that_comes_through_the_index() {
    let ((sound, [id, _]), path) = (checkpointed(), first_segment("long-0"));
    let below = sound.history.ledger(id).next_offset();
    for (bit, from) in (7 * 8..16 * 8).flat_map(|bit| (0..below.0).step_by(2).map(move |from| (bit, Offset(from)))) {
        let mut machine = sound.clone();
        machine.flip(&path, sound.positions(id)[2] * 8 + bit);
        let limit = ReadLimit { below, max_bytes: 1, at_least_one: true };
        let next = machine.run(async |node| node.partitions.read(id, from, limit).await);
        assert_ne!(next, Ok(from), "bit {bit} stalls a reader");
    }
}

#[test]
fn a_cut_or_missing_segment_takes_its_partition_offline() {
    let ((sound, [id, _]), path) = (confirmed(), first_segment("long-0"));
    let positions = sound.positions(id);
    for (batch, &start) in positions.iter().enumerate() {
        for len in [start, start + 1, start + 100] {
            let report = match batch {
                ..6 => format!("{} ends at position {len}", path.display()),
                _ => format!("{} is damaged at position {start}", path.display()),
            };
            assert_lost(&sound, &path, |m| m.drive.damage(&path, |bytes| bytes.truncate(len)), &[id], &report);
        }
    }
    assert_lost(&sound, &path, |m| m.drive.unlink(&path).unwrap(), &[id], &format!("{} is missing", path.display()));
}

#[test]
fn a_segment_that_is_cut_while_the_node_runs_takes_its_partition_offline() {
    let ((mut machine, [id, other]), path) = (checkpointed(), first_segment("long-0"));
    machine.run(async |node| {
        node.sim.device().drive.borrow_mut().damage(&path, |bytes| bytes.truncate(100));
        fill(node, &[BULK]).await;
        assert_eq!(node.partitions.errors.get(), 1);
        assert!(node.partitions.log(id).is_lost() && node.partitions.log(other).is_writable());
    });
    assert_eq!(machine.offline(), [id]);
}

#[test]
fn segment_bytes_that_the_journal_still_holds_are_mended() {
    let (mut machine, _) = Machine::with_topic("long");
    machine.run(async |node| {
        fill(node, &[2000, 2000]).await;
        idle(node).await;
    });
    machine.flip(&first_segment("long-0"), 800);
    machine.verify();
}

/// Shard 0's journal has three commits of one block each, and a fourth that confirms them.
pub fn journaled() -> (Machine, [PartitionId; 2]) {
    let (mut machine, ids) = checkpointed();
    machine.setup.tuning.confirm_delay *= 100;
    machine.run(async |node| {
        fill(node, &[SMALL; 3]).await;
        idle(node).await;
    });
    machine.cut_power();
    (machine, ids)
}

#[test]
fn a_damaged_journal_takes_the_partitions_of_its_shard_offline() {
    let ((sound, [id, _]), path) = (journaled(), Path::new(JOURNAL));
    let report = |position| format!("{JOURNAL} is damaged or cut short at position {position}");
    for position in (0..3).map(|commit| commit * BLOCK as usize) {
        for bit in (0..250 * 8).step_by(37) {
            assert_lost(&sound, path, |machine| machine.flip(path, position * 8 + bit), &[id], &report(position));
        }
        assert_lost(&sound, path, |m| m.drive.damage(path, |bytes| bytes.truncate(position)), &[id], &report(position));
    }
    assert_lost(&sound, path, |machine| machine.drive.unlink(path).unwrap(), &[id], &report(0));
}

#[test]
fn a_partition_that_only_a_damaged_journal_knew_does_not_start_empty() {
    let (mut machine, [id, _]) = Machine::with_topic("long");
    machine.run(async |node| {
        send(node, id, SMALL);
        idle(node).await;
    });
    machine.flip(Path::new(JOURNAL), 800);
    assert!(machine.offline().contains(&id));
}

#[test]
fn a_lost_partition_keeps_what_the_journal_held_for_salvage() {
    let ((mut machine, [id, _]), path) = (journaled(), first_segment("long-0"));
    machine.drive.unlink(&path).unwrap();
    assert_eq!(machine.offline(), [id]);
    machine.cut_power();
    let (ledger, position) = (machine.history.ledger(id), machine.positions(id)[8]);
    assert!(machine.drive.read(&path).unwrap()[position..].starts_with(&ledger.sent[8].bytes));
}

#[test]
fn a_lost_topic_can_be_deleted_and_made_again() {
    let (mut machine, [id, _]) = checkpointed();
    machine.flip(&first_segment("long-0"), 800);
    assert_eq!(machine.offline(), [id]);
    machine.run(async |node| {
        node.replace_topic("long", 2).await.unwrap();
        fill(node, &[SMALL, BULK]).await;
    });
    machine.verify_after_power_cut();
}

#[test]
fn lost_short_and_corrupt_indexes_are_rebuilt() {
    let (mut sound, [id, _]) = Machine::with_topic("plain");
    sound.run_and_stop(async |node| {
        for time in 0..30 {
            node.produce(id, BatchBuilder::new().record(None, &[7; 700], time).build());
        }
    });
    let dir = Path::new("/data0/plain-0");
    let indexes: Vec<_> = sound.drive.list(dir).unwrap().into_iter().filter(|e| e.name.ends_with("index")).collect();
    assert_eq!(indexes.len(), 4, "a closed segment's and the active one's");
    let harms: [fn(&mut Machine, &Path); 3] = [
        |machine, path| machine.drive.unlink(path).unwrap(),
        |machine, path| machine.drive.damage(path, |bytes| bytes.truncate(bytes.len() - 3)),
        |machine, path| machine.flip(path, 60),
    ];
    for (index, (kind, harm)) in indexes.iter().flat_map(|index| (0..).zip(harms).map(move |harm| (index, harm))) {
        let (mut machine, path) = (sound.clone(), dir.join(&index.name));
        harm(&mut machine, &path);
        machine.run(async |node| {
            // Start-up notices all but a flip, which waits for its first reader.
            if kind == 2 {
                let (store, log) = (node.partitions.store(id), node.partitions.log(id));
                let ledger = node.partitions.history.borrow().ledger(id);
                let limit = ReadLimit { below: log.durable_offset(), max_bytes: 1, at_least_one: true };
                for sent in ledger.sent.iter().rev() {
                    node.partitions.read(id, sent.header.base_offset, limit).await.unwrap();
                    store.reader.find_by_time(&log, sent.header.max_timestamp, limit.below).await.unwrap();
                }
            }
            idle(node).await;
        });
        assert!(machine.drive.read(&path).unwrap() == sound.drive.read(&path).unwrap(), "{path:?}, harm {kind}");
        machine.verify();
    }
}
