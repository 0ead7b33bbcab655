//! A group's offsets by topic and partition, and the memory that they take.

use std::collections::BTreeMap;
use std::ops::Deref;

use super::records::Committed;
use super::weights;

type ByTopic = BTreeMap<Box<str>, BTreeMap<i32, Box<Committed>>>;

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
