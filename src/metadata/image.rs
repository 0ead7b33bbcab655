//! An immutable picture of the cluster. A changed copy shares all that did not change.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::ordmap::DiffItem;
use imbl::{OrdMap, OrdSet, Vector};

use super::replica_index::{BrokerReplicas, Index};
use super::users::Users;
use super::{
    Broker, BrokerState, ClusterIdentity, Controller, Endpoint, Generation, Limits, Partition, Position, QuotaEntity,
    Record,
};
use crate::config::{BrokerConfig, CORDONED, CommonSettings, cordons_all, safest};
use crate::security::acl::{Acls, Filter};
use crate::types::codec::Malformed;
use crate::types::{Id, LeaderEpoch, Level, NodeId, PartitionId};

const INLINE_ITEMS: usize = 2000;

/// Start-up removes a directory only if it is sure that its topic was deleted. Others it sets aside.
const REMEMBERED_DELETIONS: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub id: Id,
    pub name: Arc<str>,
    pub overrides: Arc<BTreeMap<String, String>>,
    /// A vector makes room for 64 items at a time, so they must be small.
    pub partitions: Vector<Arc<Partition>>,
}

impl Topic {
    pub const OFFSETS: &str = "__consumer_offsets";
    pub const TRANSACTIONS: &str = "__transaction_state";
    pub const INTERNAL: [&str; 2] = [Self::OFFSETS, Self::TRANSACTIONS];

    pub fn is_internal(name: &str) -> bool {
        Self::INTERNAL.contains(&name)
    }

    pub fn partitions_with_ids(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        (0..).map(|index| PartitionId { topic: self.id, index }).zip(self.partitions.iter().map(Arc::as_ref))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    pub identity: Arc<ClusterIdentity>,
    pub level: Level,
    pub brokers: OrdMap<NodeId, Arc<Broker>>,
    /// The brokers that have said so themselves.
    pub cordoned: OrdSet<NodeId>,
    pub controllers: OrdMap<NodeId, Controller>,
    pub recoveries: u32,
    /// Above every epoch of a broker that has been unregistered.
    pub first_broker_epoch: i64,
    pub next_producer_id: i64,
    /// `None` has the defaults of all brokers.
    pub broker_overrides: OrdMap<Option<NodeId>, Arc<BTreeMap<String, String>>>,
    pub quotas: OrdMap<QuotaEntity, Limits>,
    /// Only groups that have settings of their own are here.
    pub group_overrides: OrdMap<String, Arc<BTreeMap<String, String>>>,
    pub users: Users,
    /// Whoever holds a copy can tell by the pointer whether they have changed since.
    pub acls: Arc<Acls>,
    /// How far each voter's log is known to have come, by its directory id.
    pub voter_positions: Arc<BTreeMap<Id, Position>>,
    /// What each broker's file has of the settings that hold for all nodes. `None` is the active controller.
    common_by_node: Arc<BTreeMap<Option<NodeId>, CommonSettings>>,
    /// The safest of those.
    common: Arc<CommonSettings>,
    generations: OrdMap<NodeId, BTreeMap<Id, Generation>>,
    losses: OrdMap<PartitionId, LeaderEpoch>,
    topics: OrdMap<Id, Arc<Topic>>,
    names: OrdMap<Arc<str>, Id>,
    /// Names that hold '.' or '_', by their spelling with '_' for both.
    lookalikes: OrdMap<String, Arc<str>>,
    partition_count: usize,
    index: Index,
    deleted: Vector<Id>,
}

impl Image {
    pub fn topic(&self, id: Id) -> Option<&Arc<Topic>> {
        self.topics.get(&id)
    }

    pub fn topic_named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topic(*self.names.get(name)?)
    }

    pub fn topic_colliding_with(&self, name: &str) -> Option<&str> {
        self.lookalikes.get(&lookalike_key(name)?).map(|other| &**other)
    }

    /// In the order of their names.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topics_from("")
    }

    pub fn topics_from(&self, name: &str) -> impl Iterator<Item = &Arc<Topic>> + use<'_> {
        self.names.range(Arc::<str>::from(name)..).map(|(_, id)| &self.topics[id])
    }

    /// The brokers that a client of this listener can reach.
    pub fn brokers_on(&self, listener: &str) -> impl Iterator<Item = (&Broker, &Endpoint)> {
        let live = self.brokers.values().filter(|broker| broker.state != BrokerState::Fenced);
        live.filter_map(move |broker| Some((&**broker, broker.endpoint_on(listener)?)))
    }

    /// The broker's epoch, if it may take on a leadership or join an ISR.
    pub fn active_epoch(&self, node: NodeId) -> Option<i64> {
        self.brokers.get(&node).filter(|broker| broker.state == BrokerState::Active).map(|broker| broker.epoch)
    }

    pub fn is_active(&self, node: NodeId) -> bool {
        self.active_epoch(node).is_some()
    }

    /// The latest that a broker is known to have written into a log directory.
    pub fn generation(&self, node: NodeId, directory: Id) -> Option<Generation> {
        self.generations.get(&node)?.get(&directory).copied()
    }

    /// The latest leader epoch that may have begun without all that was committed before it.
    pub fn last_loss(&self, id: PartitionId) -> Option<LeaderEpoch> {
        self.losses.get(&id).copied()
    }

    /// Whether all its log directories are cordoned. A dynamic `*` holds at once, also for a broker that is down.
    pub fn is_cordoned(&self, node: NodeId) -> bool {
        let dynamic = self.broker_overrides.get(&Some(node)).and_then(|own| own.get(CORDONED));
        self.cordoned.contains(&node) || dynamic.is_some_and(|cordoned| cordons_all(cordoned, ""))
    }

    /// `None` for a broker without replicas.
    pub fn replicas_on(&self, node: NodeId) -> Option<&BrokerReplicas> {
        self.index.by_broker.get(&node)
    }

    pub fn partitions_on(&self, node: NodeId) -> impl Iterator<Item = PartitionId> {
        self.replicas_on(node).into_iter().flat_map(|held| held.replicas.iter().copied())
    }

    /// The partitions that prefer this broker as their leader, and have another or none.
    pub fn displaced_from(&self, node: NodeId) -> impl Iterator<Item = PartitionId> {
        self.replicas_on(node).into_iter().flat_map(|held| held.displaced.iter().copied())
    }

    pub fn leaderless(&self) -> impl Iterator<Item = PartitionId> {
        self.index.leaderless.iter().copied()
    }

    pub fn moving(&self) -> impl Iterator<Item = PartitionId> {
        self.index.moving.iter().copied()
    }

    /// `config` under this image's dynamic settings. It is the same `Arc` if it has them already.
    pub fn settings_over(&self, config: &Arc<BrokerConfig>) -> Arc<BrokerConfig> {
        let layer = |node| self.broker_overrides.get(&node).cloned().unwrap_or_default();
        config.with_dynamic([layer(Some(config.node_id)), layer(None)], &self.common)
    }

    /// Whether a node has yet to publish what its file has, and can.
    pub fn lacks_common_settings(&self, node: Option<NodeId>, settings: &CommonSettings) -> bool {
        self.level >= Level::Four && self.common_by_node.get(&node).unwrap_or(&CommonSettings::new()) != settings
    }

    pub fn partition(&self, id: PartitionId) -> Option<&Partition> {
        self.topic(id.topic)?.partitions.get(usize::try_from(id.index).ok()?).map(Arc::as_ref)
    }

    /// As Kafka writes it, for messages.
    pub fn name_of(&self, id: PartitionId) -> String {
        let topic = self.topic(id.topic).map_or_else(|| id.topic.to_string(), |topic| topic.name.to_string());
        format!("{topic}-{}", id.index)
    }

    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    pub fn was_deleted(&self, topic: Id) -> bool {
        self.deleted.contains(&topic)
    }

    pub fn last_deleted(&self) -> Option<Id> {
        self.deleted.last().copied()
    }

    /// The names that `later` has gained, lost or given to another topic. What the two images share is not looked at.
    pub fn names_changed_in<'a>(&'a self, later: &'a Self) -> impl Iterator<Item = &'a Arc<str>> {
        self.names.diff(&later.names).map(|change| match change {
            DiffItem::Add(name, _) | DiffItem::Remove(name, _) | DiffItem::Update { old: (name, _), .. } => name,
        })
    }

    /// Whether encoding it is work for an ordinary thread.
    pub fn is_large(&self) -> bool {
        self.partition_count + self.acls.count() + self.users.credentials.len() > INLINE_ITEMS
    }

    /// For records from a disk or another node.
    pub fn replay_checked(&mut self, records: &[Record]) -> Result<(), Malformed> {
        records.iter().try_for_each(|record| self.fits(record).then(|| self.replay(record)).ok_or(Malformed))
    }

    /// Whether all that the record changes is there. `replay` counts on it.
    fn fits(&self, record: &Record) -> bool {
        match record {
            Record::TopicCreated { id, .. } => self.topic(*id).is_none(),
            Record::PartitionsAdded { topic: id, .. } | Record::TopicConfigured { id, .. } => self.topic(*id).is_some(),
            Record::PartitionChanged { id, .. } | Record::LossRecorded { id, .. } => self.partition(*id).is_some(),
            _ => true,
        }
    }

    /// The only writer of the image.
    pub fn replay(&mut self, record: &Record) {
        match record {
            Record::Bootstrapped { identity } => self.identity = Arc::new(identity.clone()),
            Record::BrokerRegistered { broker } => drop(self.brokers.insert(broker.id, Arc::new(broker.clone()))),
            Record::TopicCreated { id, name, overrides, partitions } => {
                let (name, overrides) = (Arc::<str>::from(name.as_str()), Arc::new(overrides.clone()));
                self.names.insert(name.clone(), *id);
                self.lookalikes.extend(lookalike_key(&name).map(|key| (key, name.clone())));
                self.topics.insert(*id, Arc::new(Topic { id: *id, name, overrides, partitions: Vector::new() }));
                self.add_partitions(*id, partitions);
            }
            Record::PartitionsAdded { topic, partitions } => self.add_partitions(*topic, partitions),
            Record::PartitionChanged { id, partition } => {
                let before = self.topic_mut(id.topic).partitions.set(id.index as usize, Arc::new(partition.clone()));
                self.index.change(*id, &before, partition);
            }
            Record::TopicDeleted { id } => {
                if let Some(topic) = self.topics.remove(id) {
                    self.partition_count -= topic.partitions.len();
                    for (id, partition) in topic.partitions_with_ids() {
                        self.index.remove(id, partition);
                        self.losses.remove(&id);
                    }
                    self.names.remove(&topic.name);
                    if let Some(key) = lookalike_key(&topic.name) {
                        self.lookalikes.remove(&key);
                    }
                }
                self.deleted.push_back(*id);
                if self.deleted.len() > REMEMBERED_DELETIONS {
                    self.deleted.pop_front();
                }
            }
            Record::TopicConfigured { id, overrides } => self.topic_mut(*id).overrides = Arc::new(overrides.clone()),
            Record::GroupConfigured { group, overrides } => {
                set(&mut self.group_overrides, group, (!overrides.is_empty()).then(|| Arc::new(overrides.clone())));
            }
            Record::ProducerIdsTaken { next } => self.next_producer_id = *next,
            Record::BrokerConfigured { node, overrides } => {
                set(&mut self.broker_overrides, node, (!overrides.is_empty()).then(|| Arc::new(overrides.clone())));
            }
            Record::BrokerUnregistered { id, next_epoch } => {
                self.brokers.remove(id);
                self.generations.remove(id);
                self.set_common(Some(*id), &CommonSettings::new());
                self.cordoned.remove(id);
                self.first_broker_epoch = self.first_broker_epoch.max(*next_epoch);
            }
            Record::BrokerCordoned { node, is_cordoned: true } => drop(self.cordoned.insert(*node)),
            Record::BrokerCordoned { node, is_cordoned: false } => drop(self.cordoned.remove(node)),
            Record::QuotasSet { entity, limits } => {
                set(&mut self.quotas, entity, (!limits.is_empty()).then(|| limits.clone()));
            }
            Record::ControllerChanged { node, controller } => set(&mut self.controllers, node, controller.clone()),
            Record::QuorumRecovered { times } => self.recoveries = *times,
            Record::CredentialsSet { user, credentials } => self.users.set(user, credentials),
            Record::AclAdded { acl } => Arc::make_mut(&mut self.acls).insert(acl),
            Record::AclRemoved { acl } => Arc::make_mut(&mut self.acls).remove(acl),
            Record::LevelFinalized { level } => self.level = *level,
            Record::DirectoryGenerations { node, generations } => {
                drop(self.generations.insert(*node, generations.clone()))
            }
            Record::CommonSettingsPublished { node, settings } => self.set_common(*node, settings),
            Record::VotersReached { positions } => self.voter_positions = Arc::new(positions.clone()),
            Record::LossRecorded { id, leader_epoch } => drop(self.losses.insert(*id, *leader_epoch)),
            Record::DecoyKeyDrawn { key } => self.users.decoy_key = Some(*key),
            Record::UserSeeded { user } => drop(self.users.seeded.insert(user.clone())),
        }
    }

    fn set_common(&mut self, node: Option<NodeId>, settings: &CommonSettings) {
        let files = Arc::make_mut(&mut self.common_by_node);
        files.insert(node, settings.clone());
        files.retain(|_, settings| !settings.is_empty());
        self.common = Arc::new(safest(files.values()));
    }

    fn add_partitions(&mut self, topic: Id, partitions: &[Partition]) {
        let all = &mut self.topic_mut(topic).partitions;
        let first = all.len() as i32;
        all.extend(partitions.iter().cloned().map(Arc::new));
        self.partition_count += partitions.len();
        (first..).zip(partitions).for_each(|(index, new)| self.index.add(PartitionId { topic, index }, new));
    }

    fn topic_mut(&mut self, id: Id) -> &mut Topic {
        Arc::make_mut(self.topics.get_mut(&id).expect("the controller changes only topics that exist"))
    }

    /// The fewest records whose replay gives this image.
    pub fn to_records(&self) -> Vec<Record> {
        let mut records = vec![
            Record::Bootstrapped { identity: ClusterIdentity::clone(&self.identity) },
            Record::ProducerIdsTaken { next: self.next_producer_id },
            Record::LevelFinalized { level: self.level },
        ];
        let (times, next_epoch) = (self.recoveries, self.first_broker_epoch);
        records.extend((times > 0).then_some(Record::QuorumRecovered { times }));
        records.extend((next_epoch > 0).then_some(Record::BrokerUnregistered { id: NodeId(-1), next_epoch }));
        for (&node, controller) in &self.controllers {
            records.push(Record::ControllerChanged { node, controller: Some(controller.clone()) });
        }
        for (&node, overrides) in &self.broker_overrides {
            records.push(Record::BrokerConfigured { node, overrides: BTreeMap::clone(overrides) });
        }
        records.extend(self.quotas.clone().into_iter().map(|(entity, limits)| Record::QuotasSet { entity, limits }));
        records.extend(self.brokers.values().map(|broker| Record::BrokerRegistered { broker: Broker::clone(broker) }));
        records.extend(self.cordoned.iter().map(|&node| Record::BrokerCordoned { node, is_cordoned: true }));
        records.extend(self.deleted.iter().map(|&id| Record::TopicDeleted { id }));
        records.extend(self.topics().map(|topic| Record::TopicCreated {
            id: topic.id,
            name: topic.name.to_string(),
            overrides: BTreeMap::clone(&topic.overrides),
            partitions: topic.partitions.iter().map(|partition| Partition::clone(partition)).collect(),
        }));
        for (group, overrides) in &self.group_overrides {
            records.push(Record::GroupConfigured { group: group.clone(), overrides: BTreeMap::clone(overrides) });
        }
        for (&node, generations) in &self.generations {
            records.push(Record::DirectoryGenerations { node, generations: generations.clone() });
        }
        let files = BTreeMap::clone(&self.common_by_node);
        records.extend(files.into_iter().map(|(node, settings)| Record::CommonSettingsPublished { node, settings }));
        let positions = BTreeMap::clone(&self.voter_positions);
        records.extend((!positions.is_empty()).then_some(Record::VotersReached { positions }));
        records.extend(self.losses.iter().map(|(&id, &leader_epoch)| Record::LossRecorded { id, leader_epoch }));
        records.extend(self.users.to_records());
        records.extend(self.acls.matching(&Filter::default()).cloned().map(|acl| Record::AclAdded { acl }));
        records
    }
}

fn set<K: Ord + Clone, V: Clone>(map: &mut OrdMap<K, V>, key: &K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key.clone(), value),
        None => map.remove(key),
    };
}

fn lookalike_key(name: &str) -> Option<String> {
    name.contains(['.', '_']).then(|| name.replace('.', "_"))
}
