//! How much of the disk consumers' reads take.

use std::time::Duration;

use futures_util::future::join_all;

use super::fixture::{Machine, fill};
use crate::env::{Clock, Disk};
use crate::sim::node::Node;
use crate::storage::ReadLimit;
use crate::types::{Offset, PartitionId};

const KIB: usize = 1 << 10;

/// Both partitions have these batches on disk. Gives their length too.
fn with_batches(lens: &[usize], cold_cache_bytes: usize) -> (Machine, PartitionId, usize) {
    let (mut machine, [id, _]) = Machine::with_topic("long");
    let tuning = &mut machine.setup.tuning;
    (tuning.window_bytes, tuning.cold_cache_bytes, tuning.index_cache_bytes) = (64 << 10, cold_cache_bytes, 1 << 20);
    let size = machine.run(async |node| {
        fill(node, lens).await;
        let size = node.partitions.log(id).size() as usize;
        node.stop().await.unwrap();
        size
    });
    (machine, id, size)
}

/// Makes up to `fetches` reads, each from where the last has stopped. Gives the bytes that were served.
async fn consume(node: &Node, id: PartitionId, mut from: Offset, max_bytes: usize, fetches: usize) -> usize {
    let (store, log, mut served) = (node.partitions.store(id), node.partitions.log(id), 0);
    for _ in 0..fetches {
        let limit = ReadLimit { below: log.next_offset(), max_bytes, at_least_one: true };
        let records = store.reader.read_for_client(&log, from, limit).await.unwrap();
        let Some(last) = records.headers().last() else { break };
        (from, served) = (last.next_offset(), served + records.len());
    }
    served
}

/// The bytes read from disk, reads ahead included, and what the script gives.
fn measure<T>(machine: &Machine, script: impl AsyncFnOnce(&Node) -> T) -> (usize, T) {
    machine.clone().run(async |node| {
        let before = node.sim.device().read_bytes.get();
        let outcome = script(node).await;
        node.sim.sleep(Duration::from_millis(500)).await;
        (node.sim.device().read_bytes.get() - before, outcome)
    })
}

#[test]
fn little_more_is_read_than_is_served_wherever_a_consumer_stops() {
    let uneven = Vec::from_iter((0..60).map(|number| 1000 + number * 7919 % 40_000));
    for (lens, cold_cache_bytes) in [(vec![2500; 500], 1 << 20), (vec![40_000; 30], 0), (uneven, 1 << 20)] {
        let (machine, id, _) = with_batches(&lens, cold_cache_bytes);
        for (max_bytes, fetches) in [(64 * KIB, 3), (64 * KIB, 8), (16 * KIB, 13), (200 * KIB, 1), (30 * KIB, 1000)] {
            let (read, served) = measure(&machine, async |node| consume(node, id, Offset(0), max_bytes, fetches).await);
            assert!(read * 10 <= served * 13, "{read} for {served} in {fetches} of {max_bytes}, from {}", lens[1]);
        }
    }
}

#[test]
fn a_read_from_the_middle_passes_over_the_batch_before_it() {
    let (machine, id, _) = with_batches(&[40_000; 4], 1 << 20);
    let third = machine.history.ledger(id).sent[2].header.base_offset;
    let (read, served) = measure(&machine, async |node| consume(node, id, third, 1, 1).await);
    assert!(read * 10 <= served * 14, "{read} for {served}");
}

#[test]
fn a_read_that_was_prefetched_needs_no_more_of_the_disk() {
    let (machine, id, _) = with_batches(&[2500; 100], 1 << 20);
    let (read, (prefetched, served)) = measure(&machine, async |node| {
        let (log, before) = (node.partitions.log(id), node.sim.device().read_bytes.get());
        let limit = ReadLimit { below: log.next_offset(), max_bytes: 50 * KIB, at_least_one: false };
        node.partitions.store(id).reader.prefetch(&log, Offset(0), limit);
        node.sim.sleep(Duration::from_millis(100)).await;
        (node.sim.device().read_bytes.get() - before, consume(node, id, Offset(0), 50 * KIB, 1).await)
    });
    assert!(read == prefetched && read * 10 <= served * 13, "{read} read, {prefetched} prefetched, {served} served");
}

#[test]
fn consumers_that_read_together_share_each_read() {
    let (machine, id, size) = with_batches(&[9000; 150], 4 << 20);
    let (read, served) = measure(&machine, async |node| {
        join_all((0..12).map(|number| consume(node, id, Offset(0), (60 + number) * KIB, 1000))).await
    });
    assert_eq!(served, [size; 12]);
    assert!(read * 10 <= size * 11, "{read} for {size}");
}

#[test]
fn more_is_kept_only_once_a_second_consumer_has_missed_it() {
    let (machine, id, size) = with_batches(&[9000; 200], 8 << 20);
    let passes = |count| {
        measure(&machine, async |node| {
            for _ in 0..count {
                consume(node, id, Offset(0), 64 * KIB, 1000).await;
            }
            node.sim.buffered_bytes()
        })
    };
    let ((_, held), (read, _)) = (passes(1), passes(6));
    assert!(held < size / 2, "{held} of {size} held");
    assert!(read < 3 * size, "{read} for {size}");
}
