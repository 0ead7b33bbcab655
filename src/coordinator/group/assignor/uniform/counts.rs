//! How many partitions of each topic each member is to have, beside how many it came with.

use crate::coordinator::group::assignor::bits::Bits;
use crate::coordinator::group::assignor::numbering::{Numbering, Owners};

#[derive(Clone, Copy)]
pub struct TopicCount {
    pub topic: usize,
    pub count: usize,
    came_with: usize,
}

impl TopicCount {
    /// The moves that giving up one more partition adds: none while the member has more than it came with.
    pub fn cost_of_giving(&self) -> i32 {
        i32::from(self.count <= self.came_with)
    }
}

pub struct Counts {
    /// Sorted by topic.
    by_member: Vec<Vec<TopicCount>>,
    loads: Vec<usize>,
    /// By topic, the members that have less than they came with. Giving them one undoes a move.
    short: Vec<Bits>,
}

impl Counts {
    pub fn new(numbering: &Numbering, owners: &Owners) -> Self {
        let members = numbering.members();
        let mut counts = Self {
            by_member: vec![Vec::new(); members],
            loads: vec![0; members],
            short: vec![Bits::new(members); owners.len()],
        };
        for (topic, owners) in owners.iter().enumerate() {
            for &member in owners.iter().flatten() {
                let held = counts.entry(member, topic);
                held.count += 1;
                held.came_with += 1;
                counts.loads[member] += 1;
            }
        }
        counts
    }

    pub fn members(&self) -> usize {
        self.loads.len()
    }

    pub fn load(&self, member: usize) -> usize {
        self.loads[member]
    }

    pub fn of(&self, member: usize) -> &[TopicCount] {
        &self.by_member[member]
    }

    pub fn all(&self) -> impl Iterator<Item = (usize, &TopicCount)> {
        self.by_member.iter().enumerate().flat_map(|(member, counts)| counts.iter().map(move |held| (member, held)))
    }

    pub fn short_of(&self, topic: usize) -> &Bits {
        &self.short[topic]
    }

    pub fn take(&mut self, member: usize, topic: usize) {
        self.change(member, topic, 1);
    }

    pub fn give(&mut self, member: usize, topic: usize) {
        self.change(member, topic, -1);
    }

    fn change(&mut self, member: usize, topic: usize, by: isize) {
        let held = self.entry(member, topic);
        held.count = held.count.strict_add_signed(by);
        let short = held.count < held.came_with;
        self.short[topic].set(member, short);
        self.loads[member] = self.loads[member].strict_add_signed(by);
    }

    fn entry(&mut self, member: usize, topic: usize) -> &mut TopicCount {
        let counts = &mut self.by_member[member];
        let at = counts.binary_search_by_key(&topic, |held| held.topic).unwrap_or_else(|at| {
            counts.insert(at, TopicCount { topic, count: 0, came_with: 0 });
            at
        });
        &mut counts[at]
    }
}
