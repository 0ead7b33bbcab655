//! A decision in the making. Each step sees the steps before it, and leaves a note of what it changed and why.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use super::partition_change::PartitionChangeBuilder;
use super::{BrokerRun, Decision, Note, Outcome, Rejection};
use crate::config::{BrokerConfig, TopicConfig};
use crate::metadata::{Broker, BrokerState, Image, Record, Topic};
use crate::types::{ErrorCode, Level, NodeId, PartitionId};

pub struct Draft<'a> {
    pub image: Image,
    pub config: &'a BrokerConfig,
    settings: TopicSettings<'a>,
    records: Vec<Record>,
    notes: Vec<Note>,
}

impl<'a> Draft<'a> {
    pub fn new(image: &Image, config: &'a BrokerConfig) -> Self {
        let settings = TopicSettings::new(config);
        Self { image: image.clone(), config, settings, records: Vec::new(), notes: Vec::new() }
    }

    pub fn finish(self, outcome: Outcome) -> Decision {
        Decision { records: self.records, outcome, notes: self.notes }
    }

    pub fn push(&mut self, record: Record) {
        self.image.replay(&record);
        self.records.push(record);
    }

    pub fn broker(&self, run: BrokerRun) -> Result<Broker, Rejection> {
        let (code, problem) = match self.image.brokers.get(&run.node) {
            Some(broker) if broker.epoch == run.epoch => return Ok(Broker::clone(broker)),
            Some(broker) => (ErrorCode::StaleBrokerEpoch, format!("has epoch {}, not {}", broker.epoch, run.epoch)),
            None => (ErrorCode::BrokerIdNotRegistered, "is not registered".to_owned()),
        };
        Err(Rejection::new(code, format!("Broker {} {problem}.", run.node.0)))
    }

    pub fn is_fenced(&self, node: NodeId) -> bool {
        self.image.brokers[&node].state == BrokerState::Fenced
    }

    /// `event` is the note, and the reason for what `change` does to each of the broker's partitions.
    pub fn change_broker(&mut self, broker: Broker, event: &str, change: impl Fn(&mut PartitionChangeBuilder)) {
        let node = broker.id;
        self.notes.push(Note::event(format!("{event} (broker epoch {})", broker.epoch)));
        self.push(Record::BrokerRegistered { broker });
        self.change_partitions_on(node, event, change);
    }

    pub fn change_partitions_on(&mut self, node: NodeId, reason: &str, change: impl Fn(&mut PartitionChangeBuilder)) {
        for id in self.image.partitions_on(node).collect::<Vec<_>>() {
            self.change(id, reason, &change);
        }
    }

    /// Lets followers cut committed records from before the partition's present leader epoch.
    pub fn record_loss(&mut self, id: PartitionId) {
        if let Some(partition) = self.image.partition(id).filter(|_| self.image.level >= Level::Four) {
            self.push(Record::LossRecorded { id, leader_epoch: partition.leader_epoch });
        }
    }

    /// Raises the epochs as the change requires. Does nothing if there is no such partition.
    pub fn change(&mut self, id: PartitionId, reason: impl Display, change: impl FnOnce(&mut PartitionChangeBuilder)) {
        let Some((topic, before)) = self.image.topic(id.topic).zip(self.image.partition(id)) else { return };
        let mut builder =
            PartitionChangeBuilder::new(before.clone(), &self.image, self.settings.of(topic).min_insync_replicas);
        change(&mut builder);
        let sequel = if builder.complete_move() { "; its reassignment is complete" } else { "" };
        let PartitionChangeBuilder { mut partition, renews_epoch, renews_leader_epoch, .. } = builder;
        if renews_leader_epoch || partition.leader != before.leader {
            partition.leader_epoch.0 += 1;
        }
        let is_changed = partition != *before;
        if is_changed {
            let reason = format!("{reason}{sequel}");
            self.notes.push(Note::of_partition(&topic.name, id.index, before, &partition, reason));
        }
        if is_changed || renews_epoch {
            partition.epoch += 1;
            self.push(Record::PartitionChanged { id, partition });
        }
    }
}

/// Parsing a topic's settings costs more than changing a partition, and one topic's are mostly the last one's.
pub struct TopicSettings<'a> {
    config: &'a BrokerConfig,
    last: Option<(Arc<BTreeMap<String, String>>, TopicConfig)>,
}

impl<'a> TopicSettings<'a> {
    pub fn new(config: &'a BrokerConfig) -> Self {
        Self { config, last: None }
    }

    pub fn of(&mut self, topic: &Topic) -> &TopicConfig {
        self.last.take_if(|(overrides, _)| *overrides != topic.overrides);
        &self.last.get_or_insert_with(|| (topic.overrides.clone(), self.config.topic_config(&topic.overrides))).1
    }
}
