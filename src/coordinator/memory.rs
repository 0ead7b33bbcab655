//! Counts the memory of a shard's coordinators, and says whether they may take more.

use std::cell::Cell;
use std::ops::{Add, Sub};
use std::rc::Rc;

use tracing::warn;

const WARNING_INTERVAL_MS: u64 = 10_000;

/// What the allocator takes for `len` bytes. It has four sizes to each doubling.
pub fn allocated(len: usize) -> usize {
    len.next_multiple_of((len.next_power_of_two() / 8).max(16))
}

/// The same for a `Name`, which also has two counts.
pub fn allocated_name(name: &str) -> usize {
    allocated(name.len() + 2 * size_of::<usize>())
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    /// Groups, offsets and transactional ids, which stay for days.
    pub stored: usize,
    /// Members and open transactions, which go with their clients.
    pub active: usize,
}

impl Weight {
    pub fn active(active: usize) -> Self {
        Self { stored: 0, active }
    }
}

impl Add for Weight {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { stored: self.stored + other.stored, active: self.active + other.active }
    }
}

impl Sub for Weight {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { stored: self.stored - other.stored, active: self.active - other.active }
    }
}

/// Each kind stops before the next, so that a flood of newcomers leaves room for the clients that are already here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Growth {
    /// A group or a transactional id.
    New,
    /// The offsets of a group that exists.
    Offsets,
    /// A member, an assignment or an open transaction.
    Active,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Full;

/// Shared by all coordinators of a shard. What they load is counted and never refused.
pub struct Budget {
    limit: usize,
    used: Cell<Weight>,
    warned_ms: Cell<i64>,
}

impl Budget {
    pub fn new(limit: usize) -> Rc<Self> {
        Rc::new(Self { limit, used: Cell::default(), warned_ms: Cell::new(i64::MIN) })
    }

    pub fn used(&self) -> usize {
        let Weight { stored, active } = self.used.get();
        stored + active
    }

    fn has_room(&self, growth: Growth, bytes: usize) -> bool {
        let (wanted, eighth) = (self.used() + bytes, self.limit / 8);
        match growth {
            _ if bytes == 0 => true,
            Growth::New => wanted <= 6 * eighth,
            Growth::Offsets => wanted <= 7 * eighth,
            // Clients must be able to work even where a failover has loaded more than the limit.
            Growth::Active => wanted <= self.limit || self.used.get().active + bytes <= 2 * eighth,
        }
    }
}

/// One owner's part of a budget, which is given back when it is dropped.
pub struct Charge {
    budget: Rc<Budget>,
    weight: Weight,
}

impl Charge {
    pub fn new(budget: &Rc<Budget>) -> Self {
        Self { budget: budget.clone(), weight: Weight::default() }
    }

    pub fn replace(&mut self, before: Weight, after: Weight) {
        self.weight = self.weight + after - before;
        self.budget.used.update(|used| used + after - before);
    }

    pub fn clear(&mut self) {
        self.replace(self.weight, Weight::default());
    }

    pub fn has_room(&self, growth: Growth, bytes: usize) -> bool {
        self.budget.has_room(growth, bytes)
    }

    /// As `has_room`, and logs a refusal. `owner` is a group or a transactional id.
    pub fn check(&self, growth: Growth, bytes: usize, owner: &str, wall_ms: i64) -> Result<(), Full> {
        if self.has_room(growth, bytes) {
            return Ok(());
        }
        let budget = &self.budget;
        if wall_ms.abs_diff(budget.warned_ms.get()) >= WARNING_INTERVAL_MS {
            budget.warned_ms.set(wall_ms);
            let what = match growth {
                Growth::New => "new groups and transactional ids",
                Growth::Offsets => "further offsets",
                Growth::Active => "further members, assignments and partitions of transactions",
            };
            warn!(
                refused = ?&owner[..owner.floor_char_boundary(255)],
                used = budget.used(),
                limit = budget.limit,
                "refusing {what}, since this shard's coordinators are short of memory; raise memory.budget.bytes, \
                 delete unused groups, or lower offsets.retention.minutes or transactional.id.expiration.ms"
            );
        }
        Err(Full)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn newcomers_are_refused_first_and_active_clients_last() {
        let budget = Budget::new(800);
        let (mut one, other) = (Charge::new(&budget), Charge::new(&budget));
        let allowed = |bytes| [Growth::New, Growth::Offsets, Growth::Active].map(|it| other.has_room(it, bytes));
        one.replace(Weight::default(), Weight { stored: 300, active: 200 });
        assert_eq!([100, 200, 300, 301].map(|bytes| allowed(bytes).iter().filter(|&&it| it).count()), [3, 2, 1, 0]);
        one.replace(Weight::active(200), Weight { stored: 5000, active: 0 });
        assert_eq!((allowed(0), allowed(200), allowed(201)), ([true; 3], [false, false, true], [false; 3]));
        drop(one);
        assert_eq!(budget.used(), 0);
    }
}
