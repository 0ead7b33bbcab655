//! Earlier layouts of records. Those up to tag 5 come from nodes that ran alone, and are no longer written.

use super::{Broker, BrokerState, Partition, Record};
use crate::types::codec::{Codec, Earlier, Grown, Malformed};
use crate::types::{Id, Level};

pub fn record(tag: u8, input: &mut &[u8]) -> Result<Record, Malformed> {
    let level = if tag < 14 { Level::One } else { Level::Two };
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
        11 | 14 => Record::TopicCreated {
            id: Codec::get(input)?,
            name: Codec::get(input)?,
            overrides: Codec::get(input)?,
            partitions: all_at(level, input)?,
        },
        12 | 15 => Record::PartitionsAdded { topic: Codec::get(input)?, partitions: all_at(level, input)? },
        13 | 16 => Record::PartitionChanged { id: Codec::get(input)?, partition: get_at(level, input)? },
        _ => return Err(Malformed),
    })
}

/// Writes the layout of the earliest level that can hold the record, unless that is the latest.
pub fn put_earlier(record: &Record, out: &mut Vec<u8>) -> bool {
    let partitions = match record {
        Record::TopicCreated { partitions, .. } | Record::PartitionsAdded { partitions, .. } => partitions,
        Record::PartitionChanged { partition, .. } => std::slice::from_ref(partition),
        _ => return false,
    };
    let level = partitions.iter().map(level_of).max().unwrap_or_default();
    let (first_tag, count) = (if level == Level::One { 11_u8 } else { 14 }, partitions.len() as u32);
    match record {
        _ if level > Level::Two => return false,
        Record::TopicCreated { id, name, overrides, .. } => {
            (first_tag, *id).put(out);
            name.put(out);
            overrides.put(out);
            count.put(out);
        }
        Record::PartitionsAdded { topic, .. } => ((first_tag + 1, *topic), count).put(out),
        Record::PartitionChanged { id, .. } => (first_tag + 2, *id).put(out),
        _ => return false,
    }
    for partition in partitions {
        partition.put_earlier(out);
        if level == Level::Two {
            partition.offline.put(out);
            partition.moving.put(out);
        }
    }
    true
}

fn level_of(partition: &Partition) -> Level {
    match partition {
        _ if !partition.last_eligible.is_empty() => Level::Three,
        _ if !partition.offline.is_empty() || partition.moving.is_some() => Level::Two,
        _ => Level::One,
    }
}

fn all_at(level: Level, input: &mut &[u8]) -> Result<Vec<Partition>, Malformed> {
    (0..u32::get(input)?).map(|_| get_at(level, input)).collect()
}

fn get_at(level: Level, input: &mut &[u8]) -> Result<Partition, Malformed> {
    let Earlier::<Partition>(mut partition) = Codec::get(input)?;
    if level == Level::Two {
        (partition.offline, partition.moving) = Codec::get(input)?;
    }
    Ok(partition)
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
