//! Looking up offsets in partitions of any topics.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};

use super::Cluster;
use super::failure::accepted;
use super::layout::{TopicPartition, by_topic};

pub type Offsets = BTreeMap<TopicPartition, i64>;

#[derive(Clone, Copy)]
pub enum Point {
    Start,
    End,
    /// Where the first open transaction starts, or else the end.
    Stable,
    /// The first record of this time or later, or else the end.
    Time(i64),
}

/// Fails unless each partition has a leader.
pub fn look_up(cluster: &mut Cluster, partitions: &[TopicPartition], point: Point) -> Result<Offsets> {
    let found = look_up_available(cluster, partitions, point)?;
    match partitions.iter().find(|name| !found.contains_key(name)) {
        None => Ok(found),
        Some(name) => {
            cluster.layout_of([&name.topic])?.partition(name)?;
            bail!("{name} has no leader")
        }
    }
}

/// Leaves out the partitions that have no leader or do not exist.
pub fn look_up_available(cluster: &mut Cluster, partitions: &[TopicPartition], point: Point) -> Result<Offsets> {
    // The end comes first, or a record that arrives between the two questions would be passed over.
    let mut found = match point {
        Point::Time(_) => look_up_available(cluster, partitions, Point::End)?,
        _ => Offsets::new(),
    };
    found.extend(cluster.retrying(|cluster| ask_leaders(cluster, partitions, point))?);
    Ok(found)
}

/// One attempt, without the fallback of `Point::Time`.
pub fn ask_leaders(cluster: &mut Cluster, partitions: &[TopicPartition], point: Point) -> Result<Offsets> {
    let timestamp = match point {
        Point::Start => -2,
        Point::End | Point::Stable => -1,
        Point::Time(ms) => ms.max(0),
    };
    let layout = cluster.layout_of(partitions.iter().map(|name| &name.topic))?;
    let mut led = BTreeMap::<_, Vec<_>>::new();
    for (leader, name) in partitions.iter().filter_map(|name| Some((layout.leader(name).ok()?, name))) {
        let asked = ListOffsetsPartition::default().with_partition_index(name.index).with_timestamp(timestamp);
        led.entry(leader).or_default().push((name, asked));
    }
    let mut found = Offsets::new();
    for (leader, asked) in led {
        let topics = by_topic(asked).map(|(name, p)| ListOffsetsTopic::default().with_name(name).with_partitions(p));
        let request = ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_isolation_level(matches!(point, Point::Stable).into())
            .with_topics(topics.collect());
        for topic in cluster.call(leader, &request)?.topics {
            for answer in topic.partitions {
                let name = TopicPartition::new(&topic.name, answer.partition_index);
                accepted(answer.error_code, None).with_context(|| format!("cannot list the offsets of {name}"))?;
                found.extend((answer.offset >= 0).then_some((name, answer.offset)));
            }
        }
    }
    Ok(found)
}
