//! Earlier layouts of records. Those up to tag 5 come from nodes that ran alone, and are no longer written.

use super::{Broker, BrokerState, Partition, Record};
use crate::types::Id;
use crate::types::codec::{Codec, Earlier, Grown, Malformed};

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

/// Writes the layouts of level 1, in which no partition moves or has offline replicas.
pub fn put_earlier(record: &Record, out: &mut Vec<u8>) -> bool {
    let is_plain = |partition: &Partition| partition.offline.is_empty() && partition.moving.is_none();
    let put_all = |partitions: &[Partition], out: &mut Vec<u8>| {
        (partitions.len() as u32).put(out);
        partitions.iter().for_each(|partition| partition.put_earlier(out));
    };
    match record {
        Record::TopicCreated { id, name, overrides, partitions } if partitions.iter().all(is_plain) => {
            (11_u8, *id).put(out);
            name.put(out);
            overrides.put(out);
            put_all(partitions, out);
        }
        Record::PartitionsAdded { topic, partitions } if partitions.iter().all(is_plain) => {
            (12_u8, *topic).put(out);
            put_all(partitions, out);
        }
        Record::PartitionChanged { id, partition } if is_plain(partition) => {
            (13_u8, *id).put(out);
            partition.put_earlier(out);
        }
        _ => return false,
    }
    true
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
