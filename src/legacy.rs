//! Reads the layouts that only earlier releases write. Nothing here writes.
//!
//! The release before this one chose the oldest layout that could hold a value, so even a cluster at level 3 has them
//! on its disks and, during a rolling upgrade, on its links.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::controller::quorum::memory::Applied;
use crate::controller::quorum::wal::{Snapshot, Update, Vote};
use crate::controller::service::messages::ToBroker;
use crate::metadata::{Broker, BrokerState, Partition, Record};
use crate::replica::messages::Report;
use crate::storage::checkpoint::{Base, ShardCheckpoint};
use crate::storage::state::{LogState, Swap};
use crate::types::codec::{Codec, Earlier, Legacy, Malformed};
use crate::types::{Id, Offset};

fn list<T, C: FromIterator<T>>(
    input: &mut &[u8],
    item: impl Fn(&mut &[u8]) -> Result<T, Malformed>,
) -> Result<C, Malformed> {
    (0..u32::get(input)?).map(|_| item(input)).collect()
}

fn earlier<T>(input: &mut &[u8]) -> Result<T, Malformed>
where
    Earlier<T>: Codec,
{
    Earlier::get(input).map(|Earlier(value)| value)
}

impl Legacy for Record {
    fn get_legacy(tag: u16, input: &mut &[u8]) -> Result<Self, Malformed> {
        let partition = match tag {
            ..=5 => unreplicated_partition,
            6..=13 => earlier::<Partition>,
            _ => level_2_partition,
        };
        Ok(match tag {
            2 => Self::BrokerRegistered { broker: sole_broker(input)? },
            3 | 11 | 14 => Self::TopicCreated {
                id: Codec::get(input)?,
                name: Codec::get(input)?,
                overrides: Codec::get(input)?,
                partitions: list(input, partition)?,
            },
            4 | 12 | 15 => Self::PartitionsAdded { topic: Codec::get(input)?, partitions: list(input, partition)? },
            5 | 13 | 16 => Self::PartitionChanged { id: Codec::get(input)?, partition: partition(input)? },
            _ => return Err(Malformed),
        })
    }
}

fn level_2_partition(input: &mut &[u8]) -> Result<Partition, Malformed> {
    let mut partition = earlier::<Partition>(input)?;
    (partition.offline, partition.moving) = Codec::get(input)?;
    Ok(partition)
}

fn unreplicated_partition(input: &mut &[u8]) -> Result<Partition, Malformed> {
    let mut partition = Partition {
        replicas: Codec::get(input)?,
        isr: Codec::get(input)?,
        leader: Codec::get(input)?,
        leader_epoch: Codec::get(input)?,
        epoch: Codec::get(input)?,
        ..Partition::default()
    };
    // A damaged replica stopped leading, but stayed in the ISR.
    if partition.leader.is_none() {
        partition.last_known = partition.isr.pop();
    }
    Ok(partition)
}

fn sole_broker(input: &mut &[u8]) -> Result<Broker, Malformed> {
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

/// Version 1 had one voter, whom the first record names.
impl Legacy for Snapshot {
    fn get_legacy(_: u16, input: &mut &[u8]) -> Result<Self, Malformed> {
        let ((index, term), (vote, _raft_ids)): (_, (Vote, Vec<u64>)) = Codec::get(input)?;
        let records = std::mem::take(input);
        let Some(Record::Bootstrapped { identity }) = Vec::from_bytes(records)?.into_iter().next() else {
            return Err(Malformed);
        };
        let own = *identity.voters.first().ok_or(Malformed)?;
        let mut state = Applied { index, term, ..Applied::default() }.pack();
        state.membership.voters.push(own);
        state.records = Bytes::copy_from_slice(records);
        Ok(Self { own, state, rest: Update { vote, entries: Vec::new() } })
    }
}

impl Legacy for Base {
    fn get_legacy(version: u16, input: &mut &[u8]) -> Result<Self, Malformed> {
        let ((run, shards), journal_bytes) = Codec::get(input)?;
        let logs = list(input, |input| Ok((Codec::get(input)?, (Codec::get(input)?, log_state(version, input)?))))?;
        Ok(Self { run, shards, journal_bytes, logs })
    }
}

impl Legacy for ShardCheckpoint {
    fn get_legacy(version: u16, input: &mut &[u8]) -> Result<Self, Malformed> {
        let head = earlier(input)?;
        let logs: BTreeMap<_, _> = list(input, |input| Ok((Codec::get(input)?, log_state(version, input)?)))?;
        Ok((head, logs))
    }
}

/// Version 2 had no moves between directories. Version 1 also had no other replicas and no transactions.
fn log_state(version: u16, input: &mut &[u8]) -> Result<LogState, Malformed> {
    if version == 2 {
        return earlier(input);
    }
    Ok(LogState {
        start_offset: Codec::get(input)?,
        next_offset: Codec::get(input)?,
        segments: list(input, earlier)?,
        cleaned_to: Codec::get(input)?,
        swaps: list(input, |input| Ok(Swap { segment: earlier(input)?, end: Codec::get(input)? }))?,
        epochs: Codec::get(input)?,
        producers: list(input, |input| Ok((i64::get(input)?, earlier(input)?)))?,
        lost: Codec::get(input)?,
        committed: Offset(i64::MAX),
        ..LogState::default()
    })
}

/// A follower without a throttle.
impl Legacy for Report {
    fn get_legacy(tag: u16, input: &mut &[u8]) -> Result<Self, Malformed> {
        if tag == 1 { Ok(Self::Subscribe { subscription: earlier(input)? }) } else { Err(Malformed) }
    }
}

/// A standby controller that has no address for the leader.
impl Legacy for ToBroker {
    fn get_legacy(tag: u16, input: &mut &[u8]) -> Result<Self, Malformed> {
        if tag == 2 { Ok(Self::Standby { leader: Codec::get(input)?, address: None }) } else { Err(Malformed) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::{LeaderEpoch, NodeId, PartitionId};

    #[test]
    fn partitions_of_levels_1_and_2_are_read_and_written_anew() {
        let (id, nodes) = (PartitionId { topic: Id::default(), index: 3 }, vec![NodeId(1), NodeId(2)]);
        let (no_nodes, no_node) = (Vec::<NodeId>::new(), None::<NodeId>);
        let leadership = (Some(NodeId(1)), (LeaderEpoch(0), 0_i32));
        let level_1 = (((nodes.clone(), nodes.clone()), leadership), (no_nodes, no_node)).to_bytes();
        let level_2 = [level_1.clone(), (vec![NodeId(2)], false).to_bytes()].concat();
        let plain = Partition::new(nodes);
        let offline = Partition { offline: vec![NodeId(2)], ..plain.clone() };
        for (first_tag, stored, partition) in [(11_u8, level_1, plain), (14, level_2, offline)] {
            let (topic, name, partitions) = (id.topic, "t".to_owned(), vec![partition.clone()]);
            let heads = [(topic, (name.clone(), (0_u32, 1_u32))).to_bytes(), (topic, 1_u32).to_bytes(), id.to_bytes()];
            let records = [
                Record::TopicCreated { id: topic, name, overrides: BTreeMap::new(), partitions: partitions.clone() },
                Record::PartitionsAdded { topic, partitions },
                Record::PartitionChanged { id, partition },
            ];
            for (step, (head, record)) in (0..).zip(heads.into_iter().zip(records)) {
                assert_eq!(record.to_bytes()[0], 27 + step);
                assert_eq!(Record::from_bytes(&[vec![first_tag + step], head, stored.clone()].concat()), Ok(record));
            }
        }
    }

    #[test]
    fn the_last_releases_messages_are_read() {
        let standby = ToBroker::from_bytes(&(2_u8, Some(NodeId(7))).to_bytes());
        assert!(matches!(standby, Ok(ToBroker::Standby { leader: Some(NodeId(7)), address: None })));
        let unthrottled = [&[1][..], &[0; 29]].concat();
        assert!(matches!(Report::from_bytes(&unthrottled), Ok(Report::Subscribe { .. })));
    }
}
