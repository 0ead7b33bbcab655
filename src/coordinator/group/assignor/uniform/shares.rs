//! How many partitions of each topic each member is to have, beside how many it came with.

use crate::coordinator::group::assignor::bits::Bits;
use crate::coordinator::group::assignor::roster::{Owners, Roster};

#[derive(Clone, Copy)]
pub struct Share {
    pub topic: usize,
    pub count: usize,
    came_with: usize,
}

impl Share {
    /// The moves that giving up one more partition adds: none while the member has more than it came with.
    pub fn cost_of_giving(&self) -> i32 {
        i32::from(self.count <= self.came_with)
    }
}

pub struct Shares {
    /// Sorted by topic.
    by_member: Vec<Vec<Share>>,
    loads: Vec<usize>,
    /// By topic, the members that have less than they came with. Giving them one undoes a move.
    short: Vec<Bits>,
}

impl Shares {
    pub fn new(roster: &Roster, owners: &Owners) -> Self {
        let members = roster.members();
        let mut shares = Self {
            by_member: vec![Vec::new(); members],
            loads: vec![0; members],
            short: vec![Bits::new(members); owners.len()],
        };
        for (topic, owners) in owners.iter().enumerate() {
            for &member in owners.iter().flatten() {
                let share = shares.entry(member, topic);
                share.count += 1;
                share.came_with += 1;
                shares.loads[member] += 1;
            }
        }
        shares
    }

    pub fn members(&self) -> usize {
        self.loads.len()
    }

    pub fn load(&self, member: usize) -> usize {
        self.loads[member]
    }

    pub fn of(&self, member: usize) -> &[Share] {
        &self.by_member[member]
    }

    pub fn all(&self) -> impl Iterator<Item = (usize, &Share)> {
        self.by_member.iter().enumerate().flat_map(|(member, shares)| shares.iter().map(move |share| (member, share)))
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
        let share = self.entry(member, topic);
        share.count = share.count.strict_add_signed(by);
        let short = share.count < share.came_with;
        self.short[topic].set(member, short);
        self.loads[member] = self.loads[member].strict_add_signed(by);
    }

    fn entry(&mut self, member: usize, topic: usize) -> &mut Share {
        let shares = &mut self.by_member[member];
        let at = shares.binary_search_by_key(&topic, |share| share.topic).unwrap_or_else(|at| {
            shares.insert(at, Share { topic, count: 0, came_with: 0 });
            at
        });
        &mut shares[at]
    }
}
