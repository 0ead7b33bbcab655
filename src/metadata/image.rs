//! An immutable picture of the cluster. A changed copy shares all that did not change.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::{OrdMap, Vector};

use super::{Broker, Endpoint, Founding, Partition, Record};
use crate::types::{Id, NodeId, PartitionId};

/// Start-up removes a directory only if it is sure that its topic was deleted. Others it sets aside.
const REMEMBERED_DELETIONS: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub id: Id,
    pub name: Arc<str>,
    pub overrides: Arc<BTreeMap<String, String>>,
    pub partitions: Vector<Partition>,
}

impl Topic {
    pub fn is_internal(name: &str) -> bool {
        matches!(name, "__consumer_offsets" | "__transaction_state")
    }

    pub fn partitions_with_ids(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        (0..).map(|index| PartitionId { topic: self.id, index }).zip(&self.partitions)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    pub founding: Arc<Founding>,
    pub brokers: OrdMap<NodeId, Arc<Broker>>,
    pub next_producer_id: i64,
    /// Only groups that have settings of their own are here.
    pub group_overrides: OrdMap<String, Arc<BTreeMap<String, String>>>,
    topics: OrdMap<Id, Arc<Topic>>,
    names: OrdMap<Arc<str>, Id>,
    /// Names that hold '.' or '_', by their spelling with '_' for both.
    lookalikes: OrdMap<String, Arc<str>>,
    partition_count: usize,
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
        self.brokers.values().filter_map(move |broker| {
            Some((&**broker, broker.endpoints.iter().find(|endpoint| endpoint.listener == listener)?))
        })
    }

    pub fn partition(&self, id: PartitionId) -> Option<&Partition> {
        self.topic(id.topic)?.partitions.get(usize::try_from(id.index).ok()?)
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

    /// The only writer of the image.
    pub fn replay(&mut self, record: &Record) {
        match record {
            Record::Founded { founding } => self.founding = Arc::new(founding.clone()),
            Record::BrokerRegistered { broker } => drop(self.brokers.insert(broker.id, Arc::new(broker.clone()))),
            Record::TopicCreated { id, name, overrides, partitions } => {
                let (name, overrides) = (Arc::<str>::from(name.as_str()), Arc::new(overrides.clone()));
                self.partition_count += partitions.len();
                self.names.insert(name.clone(), *id);
                self.lookalikes.extend(lookalike_key(&name).map(|key| (key, name.clone())));
                self.topics.insert(*id, Arc::new(Topic { id: *id, name, overrides, partitions: partitions.into() }));
            }
            Record::PartitionsAdded { topic, partitions } => {
                self.partition_count += partitions.len();
                self.topic_mut(*topic).partitions.extend(partitions.iter().cloned());
            }
            Record::PartitionChanged { id, partition } => {
                self.topic_mut(id.topic).partitions[id.index as usize] = partition.clone();
            }
            Record::TopicDeleted { id } => {
                if let Some(topic) = self.topics.remove(id) {
                    self.partition_count -= topic.partitions.len();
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
            Record::GroupConfigured { group, overrides } if overrides.is_empty() => {
                self.group_overrides.remove(group);
            }
            Record::GroupConfigured { group, overrides } => {
                self.group_overrides.insert(group.clone(), Arc::new(overrides.clone()));
            }
            Record::ProducerIdsTaken { next } => self.next_producer_id = *next,
        }
    }

    fn topic_mut(&mut self, id: Id) -> &mut Topic {
        Arc::make_mut(self.topics.get_mut(&id).expect("the controller changes only topics that exist"))
    }

    /// The fewest records whose replay gives this image.
    pub fn to_records(&self) -> Vec<Record> {
        let mut records = vec![
            Record::Founded { founding: Founding::clone(&self.founding) },
            Record::ProducerIdsTaken { next: self.next_producer_id },
        ];
        records.extend(self.brokers.values().map(|broker| Record::BrokerRegistered { broker: Broker::clone(broker) }));
        records.extend(self.deleted.iter().map(|&id| Record::TopicDeleted { id }));
        records.extend(self.topics().map(|topic| Record::TopicCreated {
            id: topic.id,
            name: topic.name.to_string(),
            overrides: BTreeMap::clone(&topic.overrides),
            partitions: topic.partitions.iter().cloned().collect(),
        }));
        records.extend(self.group_overrides.iter().map(|(group, overrides)| Record::GroupConfigured {
            group: group.clone(),
            overrides: BTreeMap::clone(overrides),
        }));
        records
    }
}

fn lookalike_key(name: &str) -> Option<String> {
    name.contains(['.', '_']).then(|| name.replace('.', "_"))
}
