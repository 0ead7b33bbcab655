//! Brokers starting, and replicas failing.

use super::{Decision, Outcome};
use crate::metadata::{Broker, Image, Record};
use crate::types::PartitionId;

/// Each start leads under new epochs, because the last run may have sent out batches that it never synced.
pub fn register(image: &Image, mut broker: Broker) -> Decision {
    let node = broker.id;
    broker.epoch = image.brokers.get(&node).map_or(0, |known| known.epoch + 1);
    let mut records = vec![Record::BrokerRegistered { broker }];
    let partitions = image.topics().flat_map(|topic| topic.partitions_with_ids());
    records.extend(
        partitions
            .filter(|(_, partition)| {
                partition.isr.contains(&node) && partition.leader.is_none_or(|leader| leader == node)
            })
            .map(|(id, partition)| Record::PartitionChanged { id, partition: partition.led_by(Some(node)) }),
    );
    Decision { records, outcome: Outcome::Done }
}

pub fn mark_offline(image: &Image, id: PartitionId) -> Decision {
    let led = image.partition(id).filter(|partition| partition.leader.is_some());
    let records = led.map(|partition| Record::PartitionChanged { id, partition: partition.led_by(None) });
    Decision { records: records.into_iter().collect(), outcome: Outcome::Done }
}
