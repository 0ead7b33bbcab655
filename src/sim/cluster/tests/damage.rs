//! Replicas repair what is damaged, and keep the rest.

use std::path::Path;

use super::fixture::{quartet, recovers_from};
use crate::sim::cluster::faults::damage_different_batches;
use crate::sim::cluster::shape::{DATA, Shape};

#[test]
fn replicas_that_are_all_damaged_at_different_places_repair_each_other() {
    // After the short rest, the damage may lie past the last checkpoint.
    for (cuts_power, rest_ms) in [(false, 3000), (true, 3000), (true, 100)] {
        let shape = Shape { segment_bytes: 2000, scrubs: true, shards: 1..=2, ..quartet() };
        let traces = recovers_from(shape, async |c, id| {
            c.commit(id, 12).await;
            c.sleep_ms(rest_ms).await;
            let brokers = [1, 2, 3].map(|node| c.node(node).clone());
            damage_different_batches(c, &brokers, id, "topic-0").unwrap();
            for _ in 0..if cuts_power { 3 } else { 0 } {
                brokers.iter().for_each(|broker| broker.cut_power());
                c.start_all();
                c.world.sleep(c.some_ms(0..1000)).await;
            }
            // Reads may come from the caches, so the scrubber gets its time.
            c.sleep_ms(3000).await;
        });
        assert!(traces.iter().all(|trace| trace.tally["log started over"] == 0));
        assert!(cuts_power || traces.iter().all(|trace| trace.log.matches("repaired /").count() >= 3));
    }
}

#[test]
fn a_replica_with_a_damaged_journal_keeps_its_segments_and_catches_up() {
    let traces = recovers_from(Shape { segment_bytes: 2000, ..quartet() }, async |c, id| {
        c.commit(id, 8).await;
        c.sleep_ms(3000).await;
        c.commit(id, 3).await;
        c.node(1).kill();
        c.node(1).host.with_drive(|drive| drive.damage(&Path::new(DATA).join("journal/shard-0.journal"), Vec::clear));
    });
    assert!(
        traces.iter().all(|trace| (trace.tally["damaged log repaired"], trace.tally["log started over"]) == (1, 0))
    );
}
