//! The cluster's image together with what only this node knows: each topic's settings and each partition's shard.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::{HashMap, Vector};

use crate::config::{BrokerConfig, TopicConfig};
use crate::metadata::{Image, Record, Topic};
use crate::storage::recovery::Wanted;
use crate::types::{ErrorCode, Id, LeaderEpoch, PartitionId, ShardId};

#[derive(Clone)]
pub struct TopicView {
    pub topic: Arc<Topic>,
    pub config: Arc<TopicConfig>,
    shards: Vector<ShardId>,
}

#[derive(Clone, Copy)]
pub struct Route {
    pub id: PartitionId,
    pub shard: ShardId,
}

impl TopicView {
    pub fn route(&self, index: i32) -> Result<Route, ErrorCode> {
        let shard = usize::try_from(index).ok().and_then(|index| self.shards.get(index));
        let id = PartitionId { topic: self.topic.id, index };
        shard.map(|&shard| Route { id, shard }).ok_or(ErrorCode::UnknownTopicOrPartition)
    }
}

/// What a shard must do to one of its partitions.
pub enum Change {
    Open(Wanted, LeaderEpoch),
    Lead(PartitionId, LeaderEpoch),
    Configure(PartitionId, Arc<TopicConfig>),
    Drop(PartitionId),
}

#[derive(Clone)]
pub struct View {
    pub image: Image,
    by_id: HashMap<Id, Arc<TopicView>>,
    by_name: HashMap<Arc<str>, Arc<TopicView>>,
    /// How many partitions each shard has.
    loads: Vec<usize>,
}

impl View {
    /// Also gives each shard's changes from having no partitions.
    pub fn new(image: Image, config: &BrokerConfig, shards: usize) -> (Self, Vec<Vec<Change>>) {
        let topics = image.topics().map(|topic| topic.id).collect();
        let mut view = Self { image, by_id: HashMap::new(), by_name: HashMap::new(), loads: vec![0; shards] };
        let changes = view.refresh(topics, config);
        (view, changes)
    }

    /// Follows `records`, which led to `image`. The cost is that of the records, not of the cluster.
    pub fn advance(&mut self, image: Image, records: Option<&[Record]>, config: &BrokerConfig) -> Vec<Vec<Change>> {
        let records = records.unwrap_or_default();
        self.image = image;
        let touched = records.iter().filter_map(|record| match record {
            Record::TopicCreated { id, .. } | Record::TopicDeleted { id } | Record::TopicConfigured { id, .. } => {
                Some(*id)
            }
            Record::PartitionsAdded { topic, .. } => Some(*topic),
            Record::PartitionChanged { id, .. } => Some(id.topic),
            Record::Founded { .. }
            | Record::BrokerRegistered { .. }
            | Record::ProducerIdsTaken { .. }
            | Record::GroupConfigured { .. } => None,
        });
        let mut changes = self.refresh(touched.collect::<BTreeSet<_>>().into_iter().collect(), config);
        for record in records {
            if let Record::PartitionChanged { id, partition } = record
                && let Ok(route) = self.by_id(id.topic).and_then(|topic| topic.route(id.index))
            {
                changes[route.shard.index()].push(Change::Lead(*id, partition.leader_epoch));
            }
        }
        changes
    }

    pub fn by_id(&self, id: Id) -> Result<&TopicView, ErrorCode> {
        self.by_id.get(&id).map(Arc::as_ref).ok_or(ErrorCode::UnknownTopicId)
    }

    pub fn by_name(&self, name: &str) -> Result<&TopicView, ErrorCode> {
        self.by_name.get(name).map(Arc::as_ref).ok_or(ErrorCode::UnknownTopicOrPartition)
    }

    fn refresh(&mut self, topics: Vec<Id>, config: &BrokerConfig) -> Vec<Vec<Change>> {
        let mut changes: Vec<Vec<Change>> = self.loads.iter().map(|_| Vec::new()).collect();
        // Deletions go first, since a new topic may have the name of an old one.
        let (live, gone): (Vec<_>, Vec<_>) = topics.into_iter().partition(|&id| self.image.topic(id).is_some());
        for old in gone.iter().filter_map(|id| self.by_id.remove(id)) {
            self.by_name.remove(&old.topic.name);
            for ((id, _), shard) in old.topic.partitions_with_ids().zip(&old.shards) {
                self.loads[shard.index()] -= 1;
                changes[shard.index()].push(Change::Drop(id));
            }
        }
        for topic in live.into_iter().filter_map(|id| self.image.topic(id).cloned()) {
            let old = self.by_id.get(&topic.id);
            let mut shards = old.map(|old| old.shards.clone()).unwrap_or_default();
            let config = match old {
                Some(old) if old.topic.overrides == topic.overrides => old.config.clone(),
                _ => {
                    let config = Arc::new(config.topic_config(&topic.overrides));
                    for ((id, _), shard) in topic.partitions_with_ids().zip(&shards) {
                        changes[shard.index()].push(Change::Configure(id, config.clone()));
                    }
                    config
                }
            };
            // A topic's partitions go round the shards, from the emptiest, so that one busy topic uses them all.
            let mut order: Vec<usize> = (0..self.loads.len()).collect();
            order.sort_by_key(|&shard| self.loads[shard]);
            for (index, &shard) in (shards.len()..topic.partitions.len()).zip(order.iter().cycle()) {
                self.loads[shard] += 1;
                let (id, owner) = (PartitionId { topic: topic.id, index: index as i32 }, ShardId(shard as u16));
                let wanted = Wanted { id, topic: topic.name.clone(), config: config.clone(), shard: owner };
                changes[shard].push(Change::Open(wanted, topic.partitions[index].leader_epoch));
                shards.push_back(owner);
            }
            let view = Arc::new(TopicView { topic: topic.clone(), config, shards });
            self.by_name.insert(topic.name.clone(), view.clone());
            self.by_id.insert(topic.id, view);
        }
        changes
    }
}
