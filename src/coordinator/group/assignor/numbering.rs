//! A spec with its members and topics numbered, and the way back from numbers to assignments.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::bits::Bits;
use super::{Assignment, Spec};
use crate::types::Id;

/// The member that has each partition of each topic.
pub type Owners = Vec<Vec<Option<usize>>>;

pub struct Topic {
    id: Id,
    pub partitions: usize,
    pub subscribers: Bits,
}

pub struct Numbering<'a> {
    spec: &'a Spec,
    /// Each member's place in the spec. Members are numbered in the order of their sort keys.
    places: Vec<usize>,
    topic_numbers: FxHashMap<Id, usize>,
    pub topics: Vec<Topic>,
}

impl<'a> Numbering<'a> {
    pub fn new(spec: &'a Spec) -> Self {
        let members = spec.members.len();
        let mut places: Vec<usize> = (0..members).collect();
        places.sort_by_key(|&place| &spec.members[place].sort_key);

        let topic = |(&id, &count): (&Id, &i32)| Topic {
            id,
            partitions: count.max(0) as usize,
            subscribers: Bits::new(members),
        };
        let mut topics: Vec<Topic> = spec.partition_counts.iter().map(topic).collect();
        let topic_numbers: FxHashMap<Id, usize> = topics.iter().map(|topic| topic.id).zip(0..).collect();

        let subscription = |member: usize| &spec.members[places[member]].topics;
        let mut by_subscription: Vec<usize> = (0..members).collect();
        by_subscription.sort_by_key(|&member| Arc::as_ptr(subscription(member)));
        for alike in by_subscription.chunk_by(|&a, &b| Arc::ptr_eq(subscription(a), subscription(b))) {
            let together = Bits::of(members, alike.iter().copied());
            for &number in subscription(alike[0]).iter().filter_map(|id| topic_numbers.get(id)) {
                match *alike {
                    [member] => topics[number].subscribers.set(member, true),
                    _ => topics[number].subscribers.add(&together),
                }
            }
        }
        Self { spec, places, topic_numbers, topics }
    }

    pub fn members(&self) -> usize {
        self.places.len()
    }

    pub fn no_owners(&self) -> Owners {
        self.topics.iter().map(|topic| vec![None; topic.partitions]).collect()
    }

    /// Who has what now, less all that is gone or no longer subscribed to. Of two claims the first wins.
    pub fn current_owners(&self) -> Owners {
        let mut owners = self.no_owners();
        for (member, &place) in self.places.iter().enumerate() {
            for (id, partitions) in self.spec.members[place].current.iter() {
                let subscribed = |&&topic: &&usize| self.topics[topic].subscribers.contains(member);
                let Some(&topic) = self.topic_numbers.get(id).filter(subscribed) else { continue };
                for partition in partitions.iter().filter_map(|&partition| usize::try_from(partition).ok()) {
                    if let Some(owner) = owners[topic].get_mut(partition) {
                        owner.get_or_insert(member);
                    }
                }
            }
        }
        owners
    }

    pub fn assignments(&self, owners: &Owners) -> Vec<Assignment> {
        let mut assignments = vec![Assignment::new(); self.members()];
        for (topic, owners) in self.topics.iter().zip(owners) {
            for (partition, owner) in (0..).zip(owners) {
                if let Some(member) = *owner {
                    assignments[self.places[member]].entry(topic.id).or_default().push(partition);
                }
            }
        }
        assignments
    }
}
