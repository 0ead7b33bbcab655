//! A base offset that is wrong, and yet fits between its neighbours.

use std::path::PathBuf;

use super::cleaning::{compacting, configure};
use super::fixture::{BULK, Machine, SMALL, copy, first_segment, idle, until_durable};
use crate::config::TopicConfig;
use crate::env::Clock;
use crate::protocol::batch::Header;
use crate::protocol::testing::BatchBuilder;
use crate::sim::node::Node;
use crate::sim::step::Op;
use crate::storage::{ReadLimit, Unavailable};
use crate::types::{Offset, PartitionId};

const BATCHES: i64 = 100;

fn digests() -> PathBuf {
    first_segment("long-0").with_extension("digests")
}

/// One segment, which has only the odd offsets.
fn compacted() -> (Machine, PartitionId) {
    let (mut machine, [id, _]) = Machine::with_topic("long");
    machine.run_and_stop(async |node| {
        for offset in 0..2 * BATCHES {
            node.produce(
                id,
                BatchBuilder::new().record(Some(&[offset as u8 / 2]), &[7; 900], node.sim.wall_ms()).build(),
            );
            node.settle().await;
        }
        configure(node, id, TopicConfig { segment_bytes: 1 << 20, ..compacting() });
        node.sim.sleep(std::time::Duration::from_secs(10)).await;
    });
    (machine, id)
}

/// Gives the batch at an odd offset the even one before it.
fn lower(bytes: &mut [u8], offset: i64) {
    let mut position = 0;
    while let Some(header) = Header::parse(&bytes[position..]).filter(|header| header.base_offset.0 != offset) {
        position += header.len;
    }
    bytes[position + 7] ^= 1;
}

/// The checker compares what is read with what was written.
async fn read_one(node: &Node, id: PartitionId, from: i64) -> Result<Offset, Unavailable> {
    let limit = ReadLimit { below: node.partitions.log(id).durable_offset(), max_bytes: 1, at_least_one: true };
    node.partitions.read(id, Offset(from), limit).await
}

fn windows_for_one_batch(machine: &mut Machine, id: PartitionId) -> usize {
    machine.run(async |node| {
        node.sim.device().trace.take();
        assert_eq!(read_one(node, id, 60).await, Ok(Offset(62)));
        node.sim.device().trace.take().iter().filter(|step| step.op == Op::Read && step.kind() == ".log").count()
    })
}

#[test]
fn a_wrong_offset_is_not_served_however_lately_the_segment_was_read() {
    let (sound, id) = compacted();
    for (offset, has_digests) in [1, 61].into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let mut machine = sound.clone();
        if !has_digests {
            machine.drive.unlink(&digests()).unwrap();
        }
        machine.run(async |node| {
            node.partitions.read_all(id).await.unwrap();
            // So that the batch has left the caches.
            for from in (100..180).step_by(2) {
                read_one(node, id, from).await.unwrap();
            }
            node.sim.device().drive.borrow_mut().damage(&first_segment("long-0"), |bytes| lower(bytes, offset));
            assert_eq!(read_one(node, id, offset - 1).await, Err(Unavailable), "offset {offset}");
        });
    }
}

#[test]
fn a_first_read_takes_little_and_only_a_segment_without_digests_is_scanned_once() {
    let (sound, id) = compacted();
    assert!(windows_for_one_batch(&mut sound.clone(), id) <= 2);
    let harms: [fn(&mut Machine); 2] = [|it| it.drive.unlink(&digests()).unwrap(), |it| it.flip(&digests(), 400)];
    for harm in harms {
        let mut machine = sound.clone();
        harm(&mut machine);
        assert!(windows_for_one_batch(&mut machine, id) > 20);
        assert!(windows_for_one_batch(&mut machine, id) <= 2);
        assert_eq!(machine.drive.read(&digests()).unwrap(), sound.drive.read(&digests()).unwrap());
    }
}

#[test]
fn a_wrong_offset_is_not_served_from_a_segment_that_a_follower_still_writes() {
    let (mut machine, [id, _]) = Machine::following("long");
    let copy_odd = async |node: &Node| {
        for _ in 0..40 {
            copy(node, id, 1, 1, None, BULK);
            until_durable(node, id).await;
        }
    };
    machine.run_and_stop(async |node| copy_odd(node).await);
    assert!(windows_for_one_batch(&mut machine.clone(), id) <= 3);
    for offset in [61, 121] {
        machine.clone().run(async |node| {
            copy_odd(node).await;
            // This one stays out of the file.
            copy(node, id, 1, 1, None, SMALL);
            idle(node).await;
            assert_eq!(read_one(node, id, 140).await, Ok(Offset(142)));
            node.sim.device().drive.borrow_mut().damage(&first_segment("long-0"), |bytes| lower(bytes, offset));
            assert_eq!(read_one(node, id, offset - 1).await, Err(Unavailable), "offset {offset}");
        });
    }
}

#[test]
fn recovery_does_not_take_a_wrong_offset_after_the_last_checkpoint_for_a_gap() {
    let (mut sound, [id, _]) = Machine::following("long");
    sound.run(async |node| {
        for _ in 0..4 {
            copy(node, id, 1, 1, None, BULK);
            until_durable(node, id).await;
        }
    });
    sound.cut_power();
    for offset in [1, 3, 7] {
        let mut machine = sound.clone();
        machine.drive.damage(&first_segment("long-0"), |bytes| lower(bytes, offset));
        assert_eq!(machine.offline(), [id], "offset {offset}");
    }
    sound.verify();
}
