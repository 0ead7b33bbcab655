//! How many replicas of each partition should be in sync, and how many must be.

use std::collections::BTreeMap;

use anyhow::Result;

use super::layout::{Layout, Partition, TopicPartition};
use super::moves::{self, Move};
use super::{Cluster, settings};

pub struct Durability {
    min_isr: BTreeMap<String, String>,
    moves: BTreeMap<TopicPartition, Move>,
}

impl Durability {
    pub fn of(cluster: &mut Cluster, layout: &Layout) -> Result<Self> {
        let min_isr = settings::of_topics(cluster, layout.topics.keys(), "min.insync.replicas")?;
        // Listing moves may need a controller and more rights. Without it, a new replica only looks like a late one.
        let is_short = layout.partitions().any(|(_, partition)| partition.isr.len() < partition.replicas.len());
        let moves = if is_short { moves::list(cluster).unwrap_or_default() } else { BTreeMap::new() };
        Ok(Self { min_isr, moves })
    }

    /// A replica that a reassignment is still filling is not missed.
    pub fn is_under_replicated(&self, name: &TopicPartition, partition: &Partition) -> bool {
        partition.isr.len() < self.replication_factor(name, partition)
    }

    /// The fewest in sync with which `acks=all` is answered.
    pub fn min_isr(&self, name: &TopicPartition, partition: &Partition) -> usize {
        let setting = self.min_isr.get(&name.topic).and_then(|value| value.parse().ok()).unwrap_or(1);
        self.replication_factor(name, partition).min(setting)
    }

    fn replication_factor(&self, name: &TopicPartition, partition: &Partition) -> usize {
        let adding = self.moves.get(name).map_or(&[][..], |ongoing| &ongoing.adding);
        partition.replicas.iter().filter(|node| !adding.contains(node)).count()
    }
}
