//! What replication sends for a record, and for none.

use super::fixture::{patient_quartet, scenario};
use crate::sim::cluster::shape::Shape;
use crate::types::{Offset, PartitionId};

#[test]
fn a_record_costs_one_frame_each_way_and_its_high_watermark_travels_with_a_later_one() {
    const RECORDS: i32 = 100;
    // The links' signs of life are then far apart.
    scenario(Shape { lag_ms: 600_000, ..patient_quartet() }, async |c| {
        let topic = c.boot_with_empty_topic(20, &[1, 2, 3]).await.topic;
        let partition = |count| PartitionId { topic, index: count % 20 };
        for count in 0..20 {
            c.commit(partition(count), 1).await;
        }
        c.sleep_ms(500).await;
        let frames = || [("node1", "node2"), ("node2", "node1")].map(|(from, to)| c.world.net.frames_sent(from, to));
        let before = frames();
        for count in 0..RECORDS {
            c.write(1, partition(count), -1).await.unwrap();
            c.sleep_ms(5).await;
        }
        c.sleep_ms(130).await;
        assert!((0..20).all(|count| c.node(2).replica(partition(count)).unwrap().high_watermark == Offset(6)));
        let after = frames();
        // A disk that is slow now and then leaves a pause in which marks go alone.
        assert!(after[0] - before[0] <= RECORDS as usize + 4, "{before:?} to {after:?}");
        assert_eq!(after[1] - before[1], RECORDS as usize);
        c.sleep_ms(2000).await;
        assert_eq!(frames(), after);
    });
}
