//! Damage to the files that speak for a whole directory or cluster stops start-up.

use std::path::Path;

use super::damaged_segments::JOURNAL;
use super::fixture::{BULK, Machine, SMALL, fill, idle};
use crate::env::{BLOCK, Disk, File};
use crate::metadata::Record;
use crate::sim::drive::Drive;
use crate::storage::unsynced::register::UnsyncedTopics;
use crate::types::Offset;

const BASE: &str = "/data0/journal/base.checkpoint";
const LATEST: &str = "/data0/journal.latest";
const SNAPSHOT: &str = "/data0/__cluster_metadata-0/snapshot";
const SEALED: [&str; 3] = [BASE, "/data0/journal/shard-1.checkpoint", SNAPSHOT];
const WAL: &str = "/data0/__cluster_metadata-0/quorum.wal";

fn stopped() -> Machine {
    let (mut machine, _) = Machine::with_topic("plain");
    machine.run_and_stop(async |node| {
        fill(node, &[SMALL, BULK]).await;
        idle(node).await;
    });
    machine
}

/// Its metadata log has four frames, a block each: an election and a commit, each with one that confirms it.
fn with_a_commit() -> Machine {
    let (mut machine, _) = Machine::with_topic("plain");
    machine.run(async |node| {
        let snapshot = || node.sim.device().drive.borrow().read(Path::new(SNAPSHOT)).unwrap().to_vec();
        let (old, sim) = (snapshot(), node.sim.clone());
        while sim.device().drive.borrow().read(Path::new(SNAPSHOT)).unwrap() == old {
            node.commit(vec![Record::ProducerIdsTaken { next: 1 }]).await.unwrap();
        }
    });
    machine.run(async |node| node.commit(vec![Record::ProducerIdsTaken { next: 2 }]).await.unwrap());
    machine
}

#[track_caller]
fn assert_refused(sound: &Machine, harm: impl FnOnce(&mut Machine), report: &str) {
    let mut machine = sound.clone();
    harm(&mut machine);
    // The second start must not find that the first has smoothed the damage over.
    for _ in 0..2 {
        let refusal = machine.refusal();
        assert!(refusal.contains(report), "no {report:?} in {refusal:?}");
    }
}

#[test]
fn a_damaged_checkpoint_or_snapshot_stops_start_up() {
    let sound = stopped();
    for name in SEALED {
        let path = Path::new(name);
        for at in (0..sound.len(path)).step_by(7) {
            assert_refused(&sound, |machine| machine.flip(path, at * 8 + at % 8), name);
            assert_refused(&sound, |machine| machine.drive.damage(path, |bytes| bytes.truncate(at)), name);
        }
    }
}

#[test]
fn a_missing_checkpoint_snapshot_or_metadata_log_stops_start_up() {
    for name in SEALED.into_iter().chain([WAL]) {
        assert_refused(&stopped(), |machine| machine.drive.unlink(Path::new(name)).unwrap(), name);
    }
}

fn put_back(machine: &mut Machine, older: &Drive, name: &str) {
    machine.drive.damage(Path::new(name), |bytes| *bytes = older.read(Path::new(name)).unwrap().to_vec());
}

#[test]
fn an_older_copy_of_a_checkpoint_or_of_their_directory_stops_start_up() {
    const SHARD: &str = "/data0/journal/shard-0.checkpoint";
    let mut machine = stopped();
    let last_run = machine.drive.clone();
    // The journal takes nothing, so only the checkpoints differ.
    let this_run = machine.run(async |node| {
        let id = node.partitions.ids()[0];
        node.partitions.trim(id, Offset(1)).await.unwrap();
        let earlier = node.sim.device().drive.borrow().clone();
        node.partitions.trim(id, node.partitions.log(id).next_offset()).await.unwrap();
        earlier
    });
    let older = |name| format!("{name} is damaged: a later one has been written");
    assert_refused(&machine, |machine| put_back(machine, &this_run, SHARD), &older(SHARD));
    assert_refused(&machine, |machine| put_back(machine, &last_run, SHARD), &older(SHARD));
    assert_refused(&machine, |machine| put_back(machine, &last_run, BASE), &older(BASE));
    let both = |machine: &mut Machine| [BASE, SHARD].into_iter().for_each(|name| put_back(machine, &last_run, name));
    assert_refused(&machine, both, &older(BASE));
    assert_refused(&machine, |machine| machine.drive.unlink(Path::new(SHARD)).unwrap(), SHARD);
    machine.verify();
}

#[test]
fn an_older_copy_of_a_journal_takes_the_partitions_of_its_shard_offline() {
    let mut machine = stopped();
    let last_run = machine.drive.clone();
    let (id, this_run) = machine.run(async |node| {
        fill(node, &[SMALL]).await;
        let earlier = node.sim.device().drive.borrow().clone();
        fill(node, &[SMALL]).await;
        idle(node).await;
        (node.partitions.ids()[0], earlier)
    });
    for older in [last_run, this_run] {
        let mut machine = machine.clone();
        put_back(&mut machine, &older, JOURNAL);
        assert_eq!(machine.offline(), [id]);
    }
}

#[test]
fn a_missing_list_of_topics_acknowledged_from_memory_counts_as_listing_all() {
    let mut machine = stopped();
    let id = machine.run(async |node| {
        let id = node.partitions.ids()[0];
        node.partitions.store(id).ack_from_memory(&node.partitions.log(id), true);
        idle(node).await;
        id
    });
    machine.drive.unlink(Path::new("/data0/journal/unsynced-0")).unwrap();
    machine
        .run(async |node| assert!(UnsyncedTopics::find(&node.sim, &["/data0".into()]).await.unwrap().lists(id.topic)));
}

#[test]
fn a_power_cut_after_the_last_topic_has_left_that_list_casts_no_doubt() {
    let mut machine = stopped();
    let id = machine.run(async |node| {
        let id = node.partitions.ids()[0];
        let (store, log) = (node.partitions.store(id), node.partitions.log(id));
        store.ack_from_memory(&log, true);
        idle(node).await;
        // As the kernel would in time.
        node.sim.open(Path::new(LATEST)).await.unwrap().sync().await.unwrap();
        node.sim.sync_dir(Path::new("/data0")).await.unwrap();
        store.ack_from_memory(&log, false);
        idle(node).await;
        id
    });
    machine.cut_power();
    machine
        .run(async |node| assert!(!UnsyncedTopics::find(&node.sim, &["/data0".into()]).await.unwrap().lists(id.topic)));
}

#[test]
fn the_way_out_that_a_damaged_checkpoint_names_works() {
    let mut machine = stopped();
    machine.flip(Path::new(BASE), 200);
    assert!(machine.refusal().contains("move the directory that holds this file away"));
    machine.drive.rename(Path::new("/data0/journal"), Path::new("/data0/journal.old")).unwrap();
    machine.verify();
}

#[test]
fn a_flipped_bit_in_the_metadata_log_stops_start_up() {
    let sound = with_a_commit();
    for position in (0..3).map(|frame| frame * BLOCK as usize) {
        let report = format!("{WAL} is damaged: the entry at position {position} ");
        for bit in (0..56 * 8).step_by(5) {
            assert_refused(&sound, |machine| machine.flip(Path::new(WAL), position * 8 + bit), &report);
        }
    }
}

#[test]
fn a_cut_metadata_log_stops_start_up() {
    let sound = with_a_commit();
    for len in [0, 10, 4096, 8192, 8200] {
        let report = format!("{WAL} is damaged: it ends at position {len}");
        assert_refused(&sound, |machine| machine.drive.damage(Path::new(WAL), |bytes| bytes.truncate(len)), &report);
    }
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let sound = stopped();
    for name in SEALED {
        let report = format!("{name} has format version 9");
        assert_refused(&sound, |machine| machine.drive.damage(Path::new(name), |bytes| bytes[9] = 9), &report);
    }
    let name = "/data0/meta.properties";
    let newer = |bytes: &mut Vec<u8>| {
        *bytes = str::from_utf8(bytes).unwrap().replace("bobbin.version=4", "bobbin.version=5").into();
    };
    assert_refused(&sound, |m| m.drive.damage(Path::new(name), newer), &format!("{name} has format version 5"));
}
