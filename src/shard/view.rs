//! The cluster's image together with what only this node knows: each topic's settings and each replica's shard.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use imbl::{HashMap, Vector};

use crate::config::{BrokerConfig, TopicConfig};
use crate::metadata::{Image, Partition, Record, Topic};
use crate::storage::recovery::Wanted;
use crate::types::{ErrorCode, Id, PartitionId, ShardId};

#[derive(Clone)]
pub struct TopicView {
    pub topic: Arc<Topic>,
    pub config: Arc<TopicConfig>,
    /// `None` for a partition with no replica on this node.
    shards: Vector<Option<ShardId>>,
}

#[derive(Clone, Copy)]
pub struct Route {
    pub id: PartitionId,
    pub shard: ShardId,
}

impl TopicView {
    /// The shard that has this node's replica, which need not be the leader.
    pub fn route(&self, index: i32) -> Result<Route, ErrorCode> {
        let shard = usize::try_from(index).ok().and_then(|index| self.shards.get(index));
        let shard = shard.ok_or(ErrorCode::UnknownTopicOrPartition)?.ok_or(ErrorCode::NotLeaderOrFollower)?;
        Ok(Route { id: PartitionId { topic: self.topic.id, index }, shard })
    }

    pub fn local_routes(&self) -> impl Iterator<Item = Route> {
        (0..self.shards.len() as i32).filter_map(|index| self.route(index).ok())
    }
}

/// What a shard must do.
pub enum Change {
    /// Comes first, so that replicas judge their peers by the image that their own changes come from.
    Cluster(Box<Image>),
    Open(Wanted, Partition),
    Update(PartitionId, Partition),
    Configure(PartitionId, Arc<TopicConfig>),
    Drop(PartitionId),
}

/// For each shard.
type Changes = Vec<Vec<Change>>;
/// Topics that may have changed, each with those of its earlier partitions that may have.
type Touched = BTreeMap<Id, BTreeSet<usize>>;

#[derive(Clone)]
pub struct View {
    pub image: Image,
    by_id: HashMap<Id, Arc<TopicView>>,
    by_name: HashMap<Arc<str>, Arc<TopicView>>,
    /// How many replicas each shard has.
    loads: Vec<usize>,
}

impl View {
    /// Also gives each shard's changes from having no partitions.
    pub fn new(image: Image, config: &BrokerConfig, shards: usize) -> (Self, Changes) {
        let (by_id, by_name) = Default::default();
        let mut view = Self { image: Image::default(), by_id, by_name, loads: vec![0; shards] };
        let changes = view.advance(image, None, config);
        (view, changes)
    }

    /// Given the records that led to `image`, the cost is theirs and not the cluster's.
    pub fn advance(&mut self, image: Image, records: Option<&[Record]>, config: &BrokerConfig) -> Changes {
        let touched = records.map_or_else(|| everything_in(&self.image, &image), touched_by);
        let mut changes: Changes = self.loads.iter().map(|_| vec![Change::Cluster(Box::new(image.clone()))]).collect();
        self.image = image;
        // Deletions go first, since a new topic may have the name of an old one.
        for id in touched.keys().filter(|&&id| self.image.topic(id).is_none()) {
            let Some(old) = self.by_id.remove(id) else { continue };
            self.by_name.remove(&old.topic.name);
            for Route { id, shard } in old.local_routes() {
                self.loads[shard.index()] -= 1;
                changes[shard.index()].push(Change::Drop(id));
            }
        }
        for (id, partitions) in touched {
            if let Some(topic) = self.image.topic(id).cloned() {
                let view = Arc::new(self.refresh(topic, partitions, config, &mut changes));
                self.by_name.insert(view.topic.name.clone(), view.clone());
                self.by_id.insert(id, view);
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

    pub fn route(&self, id: PartitionId) -> Result<Route, ErrorCode> {
        self.by_id(id.topic)?.route(id.index)
    }

    fn refresh(
        &mut self,
        topic: Arc<Topic>,
        touched: BTreeSet<usize>,
        node: &BrokerConfig,
        changes: &mut Changes,
    ) -> TopicView {
        let old = self.by_id.get(&topic.id);
        let config = match old {
            Some(old) if old.topic.overrides == topic.overrides => old.config.clone(),
            _ => {
                let config = Arc::new(node.topic_config(&topic.overrides));
                for Route { id, shard } in old.iter().flat_map(|old| old.local_routes()) {
                    changes[shard.index()].push(Change::Configure(id, config.clone()));
                }
                config
            }
        };
        let mut shards = old.map(|old| old.shards.clone()).unwrap_or_default();
        let (had, has) = (shards.len(), topic.partitions.len());
        shards.extend((had..has).map(|_| None));
        let (mut gained, id_of) = (Vec::new(), |index| PartitionId { topic: topic.id, index: index as i32 });
        for index in touched.range(..had).copied().chain(had..has) {
            let (id, partition) = (id_of(index), &topic.partitions[index]);
            match (shards[index], partition.replicas.contains(&node.node_id)) {
                (None, false) => {}
                (None, true) => gained.push(index),
                (Some(shard), true) => changes[shard.index()].push(Change::Update(id, partition.clone())),
                (Some(shard), false) => {
                    (self.loads[shard.index()], shards[index]) = (self.loads[shard.index()] - 1, None);
                    changes[shard.index()].push(Change::Drop(id));
                }
            }
        }
        // They go round the shards, from the emptiest, so that one busy topic uses them all. Taking them leader by
        // leader also spreads those that this node leads, which cost the most.
        gained.sort_by_key(|&index| topic.partitions[index].replicas.first().copied());
        let mut order: Vec<usize> = (0..self.loads.len()).collect();
        order.sort_by_key(|&shard| self.loads[shard]);
        for (index, &shard) in gained.into_iter().zip(order.iter().cycle()) {
            let owner = ShardId(shard as u16);
            (self.loads[shard], shards[index]) = (self.loads[shard] + 1, Some(owner));
            let wanted = Wanted { id: id_of(index), topic: topic.name.clone(), config: config.clone(), shard: owner };
            changes[shard].push(Change::Open(wanted, topic.partitions[index].clone()));
        }
        TopicView { topic, config, shards }
    }
}

fn touched_by(records: &[Record]) -> Touched {
    let mut touched = Touched::new();
    for record in records {
        match record {
            Record::PartitionChanged { id, .. } => drop(touched.entry(id.topic).or_default().insert(id.index as usize)),
            Record::TopicCreated { id, .. }
            | Record::TopicDeleted { id }
            | Record::TopicConfigured { id, .. }
            | Record::PartitionsAdded { topic: id, .. } => drop(touched.entry(*id).or_default()),
            _ => {}
        }
    }
    touched
}

fn everything_in(old: &Image, new: &Image) -> Touched {
    let mut touched: Touched = new.topics().map(|topic| (topic.id, BTreeSet::new())).collect();
    for before in old.topics() {
        let pairs = before.partitions.iter().zip(new.topic(before.id).into_iter().flat_map(|after| &after.partitions));
        let changed = pairs.enumerate().filter(|(_, (before, after))| before != after).map(|(index, _)| index);
        touched.insert(before.id, changed.collect());
    }
    touched
}
