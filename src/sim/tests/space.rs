//! Room on the disk is taken sparingly and given back.

use super::cleaning::{configure, files};
use super::fixture::{BULK, Machine, fill, first_segment, idle};
use crate::config::TopicConfig;
use crate::env::{Disk, File, align_up};
use crate::sim::step::Op;

#[test]
fn room_reserved_ahead_is_given_back_when_the_log_goes_idle() {
    let (mut machine, [id, _]) = Machine::with_topic("long");
    let killed = machine.killed_at_each_step(async |node, from_here| {
        let ahead = || files(node, "long-0", ".log")[0].1 - align_up(node.partitions.log(id).size());
        fill(node, &[BULK]).await;
        assert_eq!(ahead(), 0, "one write is no rate");
        while ahead() == 0 {
            fill(node, &[BULK]).await;
        }
        from_here(node);
        idle(node).await;
        assert_eq!(ahead(), 0);
        fill(node, &[BULK]).await;
    });
    for mut machine in killed {
        machine.clone().verify();
        machine.verify_after_power_cut();
    }
}

#[test]
fn a_deleted_segment_is_freed_in_steps_only_if_nobody_has_it_open() {
    let (mut machine, ids) = Machine::with_topic("plain");
    machine.run(async |node| {
        fill(node, &[BULK; 6]).await;
        let [kept, freed] = ["plain-0", "plain-1"].map(first_segment);
        let (backup, contents) = (node.sim.open(&kept).await.unwrap(), node.sim.read_small(&kept).await.unwrap());
        ids.into_iter()
            .for_each(|id| configure(node, id, TopicConfig { retention_ms: Some(1), ..TopicConfig::default() }));
        idle(node).await;
        assert!(backup.is_unlinked());
        assert_eq!(backup.read(0, 1 << 20).await.unwrap(), contents);
        let trace = node.sim.device().trace.borrow();
        assert!(trace.iter().any(|step| (step.op, &*step.path, step.position) == (Op::Truncate, &freed, 0)));
    });
}
