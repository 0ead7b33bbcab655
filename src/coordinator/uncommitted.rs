//! The changes of a machine whose records are not committed yet. While its partition has too few replicas they stay
//! so, and the machine answers reads as if they had not been made.

use std::collections::VecDeque;
use std::rc::Rc;

use super::Name;
use super::memory::{Budget, Charge, Growth, Weight};
use crate::types::Offset;

/// Stands for the end of records that the shard has yet to append.
const UNAPPENDED: Offset = Offset(i64::MAX);
const KEPT_CAPACITY: usize = 64;

struct Entry<Change> {
    end: Offset,
    weight: Weight,
    owner: Name,
    change: Change,
}

pub struct Uncommitted<Change> {
    entries: VecDeque<Entry<Change>>,
    /// Changes up to here are not listed: they were loaded, or there was no memory for them.
    unlisted_end: Option<Offset>,
    charge: Charge,
}

impl<Change> Uncommitted<Change> {
    /// Lists nothing until the first `on_appended`, which ends the load.
    pub fn new(budget: &Rc<Budget>) -> Self {
        Self { entries: VecDeque::new(), unlisted_end: Some(UNAPPENDED), charge: Charge::new(budget) }
    }

    /// `owner` is a group or a transactional id, and `bytes` what the change has allocated.
    pub fn push(&mut self, owner: &Name, change: Change, bytes: usize) {
        let weight = Weight::active(bytes + 2 * size_of::<Entry<Change>>());
        if self.unlisted_end == Some(UNAPPENDED) {
            return;
        }
        if self.charge.has_room(Growth::Active, weight.active) {
            self.charge.replace(Weight::default(), weight);
            self.entries.push_back(Entry { end: UNAPPENDED, weight, owner: owner.clone(), change });
        } else {
            (self.entries, self.unlisted_end) = (VecDeque::new(), Some(UNAPPENDED));
            self.charge.clear();
        }
    }

    /// All changes so far are in the log. `end` is `None` if they are committed too.
    pub fn on_appended(&mut self, end: Option<Offset>) {
        let Some(end) = end else { return self.on_committed(UNAPPENDED) };
        let fresh = self.entries.iter_mut().rev().map(|entry| &mut entry.end).take_while(|at| **at == UNAPPENDED);
        fresh.for_each(|at| *at = end);
        self.unlisted_end = self.unlisted_end.map(|at| at.min(end));
    }

    pub fn on_committed(&mut self, committed: Offset) {
        self.unlisted_end.take_if(|end| *end <= committed);
        while let Some(entry) = self.entries.pop_front_if(|entry| entry.end <= committed) {
            self.charge.replace(entry.weight, Weight::default());
        }
        self.entries.shrink_to(KEPT_CAPACITY.max(4 * self.entries.len()));
    }

    pub fn lists_all(&self) -> bool {
        self.unlisted_end.is_none()
    }

    /// The oldest first.
    pub fn changes(&self) -> impl DoubleEndedIterator<Item = (&Name, &Change)> {
        self.entries.iter().map(|entry| (&entry.owner, &entry.change))
    }

    pub fn changes_mut(&mut self) -> impl DoubleEndedIterator<Item = (&Name, &mut Change)> {
        self.entries.iter_mut().map(|entry| (&entry.owner, &mut entry.change))
    }
}
