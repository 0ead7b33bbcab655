//! The scrubber finds what no reader has met, at its rate, and across restarts.

use std::path::Path;
use std::time::Duration;

use super::cleaning::{compacting, configure};
use super::fixture::{BULK, Machine, SMALL, fill, first_segment, idle};
use crate::env::Clock;
use crate::protocol::testing::BatchBuilder;
use crate::sim::step::Op;
use crate::types::PartitionId;

const INTERVAL: Duration = Duration::from_secs(1000);

fn stopped(lens: &[usize]) -> (Machine, [PartitionId; 2]) {
    let (mut machine, ids) = Machine::with_topic("long");
    machine.run_and_stop(async |node| fill(node, lens).await);
    machine.setup.tuning.cleaner.scrub_interval = Some(Duration::from_millis(600));
    (machine, ids)
}

/// Runs for a second without a reader.
fn lost(machine: &mut Machine) -> Vec<PartitionId> {
    machine.run(async |node| {
        idle(node).await;
        node.partitions.ids().into_iter().filter(|&id| node.partitions.log(id).is_lost()).collect()
    })
}

fn assert_each_flip_is_found(sound: &Machine, id: PartitionId) {
    let path = first_segment("long-0");
    assert_eq!(lost(&mut sound.clone()), []);
    for bit in 0..sound.len(&path) * 8 {
        let mut machine = sound.clone();
        machine.flip(&path, bit);
        assert_eq!(lost(&mut machine), [id], "bit {bit}");
        machine.assert_logged("run `bobbin log salvage /data0/long-0`");
    }
    println!("{} bits", sound.len(&path) * 8);
}

#[test]
fn every_flipped_bit_of_a_segment_is_found() {
    let (sound, [id, _]) = stopped(&[1, 1]);
    assert_each_flip_is_found(&sound, id);
}

#[test]
fn every_flipped_bit_of_a_compacted_segment_is_found() {
    let (mut sound, [id, _]) = stopped(&[]);
    sound.run_and_stop(async |node| {
        for key in b"aaaabbbbbc" {
            node.produce(id, BatchBuilder::new().record(Some(&[*key]), b"v", node.sim.wall_ms()).build());
        }
        configure(node, id, compacting());
        idle(node).await;
    });
    assert_each_flip_is_found(&sound, id);

    // A reader must notice too, also where the wrong offset fits between its neighbours.
    sound.setup.tuning.cleaner.scrub_interval = None;
    let path = first_segment("long-0");
    for bit in 7 * 8..8 * 8 {
        let mut machine = sound.clone();
        machine.flip(&path, bit);
        machine.run(async |node| assert!(node.partitions.read_all(id).await.is_err(), "bit {bit}"));
    }
}

#[test]
fn an_index_that_is_damaged_while_the_node_runs_is_written_again() {
    let (sound, _) = stopped(&[BULK; 4]);
    for path in ["index", "timeindex"].map(|extension| first_segment("long-0").with_extension(extension)) {
        for bit in (0..sound.len(&path) * 8).step_by(5) {
            let mut machine = sound.clone();
            machine.run(async |node| {
                node.sim.device().drive.borrow_mut().damage(&path, |bytes| bytes[bit / 8] ^= 1 << (bit % 8));
                idle(node).await;
            });
            assert_eq!(machine.drive.read(&path).unwrap(), sound.drive.read(&path).unwrap());
        }
    }
}

#[test]
fn it_keeps_to_its_rate_and_does_nothing_between_passes() {
    let (mut machine, _) = stopped(&[BULK; 12]);
    let cleaner = &mut machine.setup.tuning.cleaner;
    (cleaner.scrub_interval, cleaner.scrub_bytes_per_second) = (Some(INTERVAL), 4096.0);
    let len = machine.len(&first_segment("long-0"));
    machine.run(async |node| {
        idle(node).await;
        node.sim.device().trace.take();
        node.sim.sleep(INTERVAL - Duration::from_secs(2)).await;
        assert_eq!(node.sim.device().trace.take(), []);
        node.sim.sleep(INTERVAL / 2).await;
        let trace = node.sim.device().trace.take();
        let reads = trace.iter().filter(|step| step.op == Op::Read && *step.path == *first_segment("long-0"));
        let times = Vec::from_iter(reads.map(|step| step.time));
        assert_eq!(times.len(), len.div_ceil(4096));
        assert!(times.windows(2).all(|pair| pair[1] - pair[0] >= Duration::from_secs(1)));
    });
}

#[test]
fn a_pass_that_outlasts_each_run_still_ends() {
    let (mut machine, [id, _]) = stopped(&[[BULK, SMALL]; 30].concat());
    machine.setup.tuning.cleaner.scrub_bytes_per_second = 2048.0;
    // Without a delay it may look for its log before the node has opened any, and take the pass for ended.
    machine.setup.tuning.cleaner.initial_delay = Duration::from_millis(100);
    machine.flip(&first_segment("long-0"), machine.len(&first_segment("long-0")) * 8 - 1);
    let runs = (1..20).find(|_| {
        machine.run(async |node| {
            node.sim.sleep(Duration::from_secs(15)).await;
            node.partitions.log(id).is_lost()
        })
    });
    assert!(runs > Some(2), "{runs:?}");
    // Damage to the record of its progress only has it start again.
    machine.flip(Path::new("/data0/journal/shard-1.scrub"), 100);
    assert!(lost(&mut machine).iter().all(|&lost| lost == id));
}
