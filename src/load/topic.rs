//! The topic of a run: finding it, creating it, and where its partitions begin and end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::TopicName;
use kafka_protocol::messages::create_topics_request::CreatableTopic;

use super::args::Common;
use crate::client::layout::{TopicPartition, topic_name};
use crate::client::offsets::{self, Point};
use crate::client::{Cluster, topics};
use crate::types::{Id, Offset};

const RETRY_AFTER: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Topic {
    pub name: TopicName,
    pub id: Id,
    pub partitions: usize,
    /// The partitions that each broker leads, by its address.
    pub leaders: BTreeMap<String, Vec<i32>>,
    /// The address of every broker, leader or not.
    pub brokers: Vec<String>,
}

/// Repeats `attempt` while the cluster catches up with a change, whatever the error.
pub fn retry<T>(cluster: &mut Cluster, attempt: impl FnMut(&mut Cluster) -> Result<T>) -> Result<T> {
    cluster.retrying_if(RETRY_AFTER, |_| true, attempt)
}

impl Topic {
    /// `None` if there is no such topic; an error if one of its partitions has no leader.
    pub fn describe(cluster: &mut Cluster, name: &str) -> Result<Option<Self>> {
        let layout = cluster.layout_of([name])?;
        let Some(topic) = layout.topics.get(name) else { return Ok(None) };
        let partitions = topic.partitions.len();
        let is_complete = partitions > 0 && topic.partitions.keys().copied().eq(0..partitions as i32);
        ensure!(is_complete, "the broker does not list every partition of topic {name}");
        let mut leaders = BTreeMap::<_, Vec<_>>::new();
        for (&index, partition) in &topic.partitions {
            let leader = partition.leader.and_then(|node| layout.brokers.get(&node));
            let leader = leader.with_context(|| format!("{name}-{index} has no leader"))?;
            leaders.entry(leader.address.clone()).or_default().push(index);
        }
        let brokers = layout.brokers.values().map(|broker| broker.address.clone()).collect();
        Ok(Some(Self { name: topic_name(name), id: topic.id, partitions, leaders, brokers }))
    }

    /// Creates the topic if need be, waits until every leader serves it, and gives it with its end offsets.
    pub fn prepare(
        args: &Common,
        partitions: i32,
        replication_factor: Option<i16>,
        settings: &[(String, String)],
    ) -> Result<(Arc<Self>, Vec<Offset>)> {
        let (name, cluster) = (&args.topic, &mut args.cluster());
        if Self::describe(cluster, name)?.is_none() {
            let new = CreatableTopic::default().with_name(topic_name(name)).with_num_partitions(partitions);
            let new = new.with_replication_factor(replication_factor.unwrap_or(-1));
            topics::create(cluster, new, settings.iter().cloned(), true)?;
        }
        retry(cluster, |cluster| {
            let topic = Self::describe(cluster, name)?;
            let topic = topic.with_context(|| format!("topic {name} was created but does not appear"))?;
            let ends = topic.offsets(cluster, Point::End)?;
            Ok((Arc::new(topic), ends))
        })
    }

    /// By partition, from whoever leads it now.
    pub fn offsets(&self, cluster: &mut Cluster, point: Point) -> Result<Vec<Offset>> {
        let all = Vec::from_iter((0..self.partitions as i32).map(|index| TopicPartition::new(&self.name, index)));
        let found = offsets::ask_leaders(cluster, &all, point)?;
        let offset = |name| found.get(name).copied().map(Offset).with_context(|| format!("{name} has no leader"));
        all.iter().map(offset).collect()
    }
}
