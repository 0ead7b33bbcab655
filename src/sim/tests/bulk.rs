//! What each of many partitions costs the disk.

use std::path::Path;

use super::fixture::{BULK, Machine, SMALL, fill, first_segment, idle, send_and_wait};
use crate::sim::node::Node;
use crate::sim::step::{Op, Step};

const PARTITIONS: usize = 100;
/// Of the metadata log, the journals and the checkpoints.
const OTHER_SYNCS: usize = 20;

/// Each partition has a batch that only the journal holds.
fn many_journaled() -> Machine {
    let (mut machine, _) = Machine::with_topic("long");
    machine.setup.shards = 1;
    let tuning = &mut machine.setup.tuning;
    (tuning.bulk_partitions, tuning.checkpoint_partitions, tuning.journal_bytes) = (2, usize::MAX, 1 << 20);
    machine.run(async |node| {
        node.replace_topic("long", PARTITIONS).await.unwrap();
        fill(node, &[SMALL]).await;
    });
    machine
}

fn syncs(steps: &[Step]) -> usize {
    steps.iter().filter(|step| matches!(step.op, Op::Sync(_) | Op::SyncDeferred)).count()
}

fn count(steps: &[Step], op: Op, kind: &str) -> usize {
    steps.iter().filter(|step| step.op == op && step.kind() == kind).count()
}

async fn checkpoint(node: &Node) {
    node.partitions.store(node.partitions.ids()[0]).checkpoint_now().await.unwrap();
}

#[test]
fn recovery_syncs_no_more_often_for_more_partitions() {
    let mut machine = many_journaled();
    // First it makes the files, and then it adds to them.
    for _ in 0..2 {
        let steps = machine.run(async |node| node.sim.device().trace.take());
        assert_eq!(count(&steps, Op::Write, ".log"), PARTITIONS);
        assert!(syncs(&steps) <= OTHER_SYNCS, "{} syncs", syncs(&steps));
        machine.verify_after_power_cut();
        machine.run(async |node| fill(node, &[SMALL]).await);
    }
}

#[test]
fn recovery_leaves_idle_segments_alone_and_a_clean_stop_cuts_them() {
    let mut machine = many_journaled();
    machine.verify();
    let segment = first_segment("long-7");
    assert_eq!(machine.len(&segment), 4096);
    let size = machine.run(async |node| {
        let steps = node.sim.device().trace.take();
        assert!(!steps.iter().any(|step| step.op.changes_drive() && step.path.to_str().unwrap().contains("/long-")));
        node.stop().await.unwrap();
        node.partitions.log(node.partitions.ids()[7]).size()
    });
    assert_eq!(machine.len(&segment) as u64, size);
}

#[test]
fn a_checkpoint_syncs_a_new_partition_once() {
    let mut machine = many_journaled();
    machine.run(async |node| {
        let ids = node.replace_topic("long", PARTITIONS).await.unwrap();
        fill(node, &[SMALL]).await;
        idle(node).await;
        node.sim.device().trace.take();
        // This one must wait for its files, and then go on by itself.
        let direct_write = async {
            while count(&node.sim.device().trace.borrow(), Op::CreateDir, "partition directory") == 0 {
                node.sim.latency().await;
            }
            send_and_wait(node, ids[0], BULK).await;
        };
        futures_lite::future::zip(checkpoint(node), direct_write).await;
        let syncs = syncs(&node.sim.device().trace.take());
        assert!(syncs <= PARTITIONS + OTHER_SYNCS, "{syncs} syncs");
    });
    machine.verify_after_power_cut();
}

#[test]
fn a_deletion_shares_its_syncs_and_a_start_does_not_wait_for_its_end() {
    let left = |node: &Node| {
        let entries = node.sim.device().drive.borrow().list(Path::new("/data0")).unwrap();
        entries.iter().filter(|entry| entry.name.starts_with("long-")).count()
    };
    let mut machine = many_journaled();
    let mut unfinished = machine.clone();
    machine.run(async |node| {
        node.sim.device().trace.take();
        node.replace_topic("long", 0).await.unwrap();
        idle(node).await;
        assert_eq!(left(node), 0);
        let syncs = syncs(&node.sim.device().trace.take());
        assert!(syncs <= OTHER_SYNCS, "{syncs} syncs");
    });

    unfinished.run(async |node| {
        node.sim.device().before_each_step(|step, _| (step.op == Op::Remove).then_some(libc::EIO));
        node.replace_topic("long", 0).await.unwrap();
    });
    unfinished.run(async |node| {
        assert!(left(node) > 0);
        idle(node).await;
        assert_eq!(left(node), 0);
    });
}
