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
    homes: Vector<Home>,
}

#[derive(Clone, Copy)]
enum Home {
    Elsewhere,
    Here(ShardId),
    /// Should the replica return, only that shard knows when its old log is gone from the disk.
    Formerly(ShardId),
}

#[derive(Clone, Copy)]
pub struct Route {
    pub id: PartitionId,
    pub shard: ShardId,
}

impl TopicView {
    /// The shard that has this node's replica, which need not be the leader.
    pub fn route(&self, index: i32) -> Result<Route, ErrorCode> {
        match usize::try_from(index).ok().and_then(|index| self.homes.get(index)) {
            Some(&Home::Here(shard)) => Ok(Route { id: PartitionId { topic: self.topic.id, index }, shard }),
            Some(_) => Err(ErrorCode::NotLeaderOrFollower),
            None => Err(ErrorCode::UnknownTopicOrPartition),
        }
    }

    pub fn local_routes(&self) -> impl Iterator<Item = Route> {
        (0..self.homes.len() as i32).filter_map(|index| self.route(index).ok())
    }
}

/// What a shard must do.
pub enum Change {
    /// Comes first, so that replicas judge their peers by the image that their own changes come from.
    Cluster(Box<Image>, Arc<BrokerConfig>),
    Open(Wanted, Partition),
    Update(PartitionId, Partition),
    Configure(PartitionId, Arc<TopicConfig>),
    /// Its topic is deleted.
    Drop(PartitionId),
    /// It has been moved to other brokers.
    Leave(PartitionId),
}

/// For each shard.
type Changes = Vec<Vec<Change>>;
/// Topics that may have changed, each with those of its earlier partitions that may have.
type Touched = BTreeMap<Id, BTreeSet<usize>>;

#[derive(Clone)]
pub struct View {
    pub image: Image,
    /// Under the image's dynamic settings.
    pub config: Arc<BrokerConfig>,
    by_id: HashMap<Id, Arc<TopicView>>,
    by_name: HashMap<Arc<str>, Arc<TopicView>>,
    /// How many replicas each shard has.
    loads: Vec<usize>,
}

impl View {
    /// Also gives each shard's changes from having no partitions.
    pub fn new(image: Image, config: &Arc<BrokerConfig>, shards: usize) -> (Self, Changes) {
        let (by_id, by_name) = Default::default();
        let mut view = Self { image: Image::default(), config: config.clone(), by_id, by_name, loads: vec![0; shards] };
        let changes = view.advance(image, None);
        (view, changes)
    }

    /// Given the records that led to `image`, the cost is theirs and not the cluster's.
    pub fn advance(&mut self, image: Image, records: Option<&[Record]>) -> Changes {
        let mut touched = records.map_or_else(|| everything_in(&self.image, &image), touched_by);
        let config = image.settings_over(&self.config);
        let has_new_defaults = !Arc::ptr_eq(&config, &self.config);
        image.topics().take_while(|_| has_new_defaults).for_each(|topic| _ = touched.entry(topic.id).or_default());
        let cluster = |_| vec![Change::Cluster(Box::new(image.clone()), config.clone())];
        let mut changes: Changes = self.loads.iter().map(cluster).collect();
        let plain = has_new_defaults.then(|| Arc::new(config.topic_config(&BTreeMap::new())));
        (self.image, self.config) = (image, config);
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
                let view = Arc::new(self.refresh(topic, partitions, plain.as_ref(), &mut changes));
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

    /// `plain` is for a topic without settings of its own, and is given if the defaults may have changed.
    fn refresh(
        &mut self,
        topic: Arc<Topic>,
        touched: BTreeSet<usize>,
        plain: Option<&Arc<TopicConfig>>,
        changes: &mut Changes,
    ) -> TopicView {
        let (old, node) = (self.by_id.get(&topic.id), self.config.node_id);
        let config = match (old, plain) {
            (Some(old), None) if old.topic.overrides == topic.overrides => old.config.clone(),
            (_, Some(plain)) if topic.overrides.is_empty() => plain.clone(),
            _ => Arc::new(self.config.topic_config(&topic.overrides)),
        };
        let outdated = old.filter(|old| !Arc::ptr_eq(&old.config, &config) && old.config != config);
        for Route { id, shard } in outdated.iter().flat_map(|old| old.local_routes()) {
            changes[shard.index()].push(Change::Configure(id, config.clone()));
        }
        let mut homes = old.map(|old| old.homes.clone()).unwrap_or_default();
        let (had, has) = (homes.len(), topic.partitions.len());
        homes.extend((had..has).map(|_| Home::Elsewhere));
        let (mut gained, id_of) = (Vec::new(), |index| PartitionId { topic: topic.id, index: index as i32 });
        for index in touched.range(..had).copied().chain(had..has) {
            let (id, partition) = (id_of(index), &topic.partitions[index]);
            match (homes[index], partition.replicas.contains(&node)) {
                (Home::Here(shard), true) => {
                    changes[shard.index()].push(Change::Update(id, Partition::clone(partition)))
                }
                (Home::Here(shard), false) => {
                    (self.loads[shard.index()], homes[index]) = (self.loads[shard.index()] - 1, Home::Formerly(shard));
                    changes[shard.index()].push(Change::Leave(id));
                }
                (_, is_gained) => gained.extend(is_gained.then_some(index)),
            }
        }
        // They go round the shards, from the emptiest, so that one busy topic uses them all. Taking them leader by
        // leader also spreads those that this node leads, which cost the most.
        gained.sort_by_key(|&index| topic.partitions[index].replicas.first().copied());
        let mut order: Vec<usize> = (0..self.loads.len()).collect();
        order.sort_by_key(|&shard| self.loads[shard]);
        for (index, &next) in gained.into_iter().zip(order.iter().cycle()) {
            let shard = if let Home::Formerly(shard) = homes[index] { shard } else { ShardId(next as u16) };
            (self.loads[shard.index()], homes[index]) = (self.loads[shard.index()] + 1, Home::Here(shard));
            let wanted = Wanted { id: id_of(index), topic: topic.name.clone(), config: config.clone(), shard };
            changes[shard.index()].push(Change::Open(wanted, Partition::clone(&topic.partitions[index])));
        }
        TopicView { topic, config, homes }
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
