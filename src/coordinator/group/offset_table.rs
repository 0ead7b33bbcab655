//! A group's offsets by topic and partition, and the memory that they take.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Deref};

use super::records::Committed;
use super::{Name, weights};

type ByTopic = BTreeMap<Name, BTreeMap<i32, Box<Committed>>>;

/// The values are boxed, because a tree allocates room for eleven at a time and leaves half of it unused.
#[derive(Default)]
pub struct OffsetTable {
    topics: ByTopic,
    count: usize,
    bytes: usize,
}

impl Deref for OffsetTable {
    type Target = ByTopic;

    fn deref(&self) -> &ByTopic {
        &self.topics
    }
}

impl OffsetTable {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn offset(&self, topic: &str, index: i32) -> Option<&Committed> {
        self.topics.get(topic)?.get(&index).map(|value| &**value)
    }

    /// Gives the value before.
    pub fn set(&mut self, topic: &str, index: i32, value: Option<Committed>) -> Option<Committed> {
        if let Some(value) = &value {
            (self.count, self.bytes) = (self.count + 1, self.bytes + weights::of_offset(&value.metadata));
        }
        let before = match (self.topics.get_mut(topic), value) {
            (Some(partitions), Some(value)) => partitions.insert(index, Box::new(value)),
            (None, Some(value)) => {
                self.bytes += weights::of_topic(topic);
                self.topics.insert(topic.into(), [(index, Box::new(value))].into());
                None
            }
            (Some(partitions), None) => {
                let before = partitions.remove(&index);
                if partitions.is_empty() {
                    self.bytes -= weights::of_topic(topic);
                    self.topics.remove(topic);
                }
                before
            }
            (None, None) => None,
        }?;
        (self.count, self.bytes) = (self.count - 1, self.bytes - weights::of_offset(&before.metadata));
        Some(*before)
    }
}

/// Each topic with each group that has offsets of it.
#[derive(Default)]
pub struct Committers(BTreeSet<(Name, Name)>);

impl Committers {
    /// As `OffsetTable::set`, for a change that stays.
    pub fn set(
        &mut self,
        (group, table): (&Name, &mut OffsetTable),
        topic: &str,
        index: i32,
        value: Option<Committed>,
    ) -> Option<Committed> {
        let topics = table.len();
        let before = table.set(topic, index, value);
        if table.len() != topics {
            match table.get_key_value(topic) {
                Some((topic, _)) => self.0.insert((topic.clone(), group.clone())),
                None => self.0.remove(&(topic.into(), group.clone())),
            };
        }
        before
    }

    pub fn next(&self, topic: &Name, after: Option<Name>) -> Option<&Name> {
        let first = || Bound::Included((topic.clone(), Name::default()));
        let from = after.map_or_else(first, |group| Bound::Excluded((topic.clone(), group)));
        self.0.range((from, Bound::Unbounded)).next().filter(|(found, _)| found == topic).map(|(_, group)| group)
    }
}
