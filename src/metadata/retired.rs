//! Records that are no longer written. Those up to tag 5 come from nodes that ran alone.

use super::{Broker, BrokerState, Partition, Record};
use crate::types::Id;
use crate::types::codec::{Codec, Earlier, Malformed};

pub fn record(tag: u8, input: &mut &[u8]) -> Result<Record, Malformed> {
    Ok(match tag {
        2 => Record::BrokerRegistered { broker: broker(input)? },
        3 => Record::TopicCreated {
            id: Codec::get(input)?,
            name: Codec::get(input)?,
            overrides: Codec::get(input)?,
            partitions: partitions(input)?,
        },
        4 => Record::PartitionsAdded { topic: Codec::get(input)?, partitions: partitions(input)? },
        5 => Record::PartitionChanged { id: Codec::get(input)?, partition: partition(input)? },
        11 => Record::TopicCreated {
            id: Codec::get(input)?,
            name: Codec::get(input)?,
            overrides: Codec::get(input)?,
            partitions: unmoving(input)?,
        },
        12 => Record::PartitionsAdded { topic: Codec::get(input)?, partitions: unmoving(input)? },
        13 => Record::PartitionChanged { id: Codec::get(input)?, partition: Earlier::<Partition>::get(input)?.0 },
        _ => return Err(Malformed),
    })
}

fn unmoving(input: &mut &[u8]) -> Result<Vec<Partition>, Malformed> {
    Ok(Vec::<Earlier<Partition>>::get(input)?.into_iter().map(|partition| partition.0).collect())
}

fn broker(input: &mut &[u8]) -> Result<Broker, Malformed> {
    Ok(Broker {
        id: Codec::get(input)?,
        epoch: Codec::get(input)?,
        rack: Codec::get(input)?,
        endpoints: Codec::get(input)?,
        directories: Codec::get(input)?,
        run: Id::default(),
        // It led from the moment it registered.
        state: BrokerState::Active,
    })
}

fn partitions(input: &mut &[u8]) -> Result<Vec<Partition>, Malformed> {
    (0..u32::get(input)?).map(|_| partition(input)).collect()
}

fn partition(input: &mut &[u8]) -> Result<Partition, Malformed> {
    let mut partition = Partition {
        replicas: Codec::get(input)?,
        isr: Codec::get(input)?,
        leader: Codec::get(input)?,
        leader_epoch: Codec::get(input)?,
        epoch: Codec::get(input)?,
        ..Partition::new(Vec::new())
    };
    // A damaged replica stopped leading, but stayed in the ISR.
    if partition.leader.is_none() {
        partition.last_known = partition.isr.pop();
    }
    Ok(partition)
}
