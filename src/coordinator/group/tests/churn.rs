//! Seeded histories of joins, leaves, crashes, lost answers and reloads. No partition ever has two owners, and once
//! the faults stop every partition gets one. GROUP_SEEDS sets how many seeds run.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::clients::{Consumer, Kind};
use super::fixture::*;
use crate::coordinator::Machine;
use crate::coordinator::group::Request;

const MAX_CONSUMERS: usize = 6;

struct World {
    f: Fixture,
    rng: Rng,
    seed: u64,
    kinds: &'static [Kind],
    consumers: Vec<Consumer>,
}

impl World {
    fn new(seed: u64, kinds: &'static [Kind]) -> Self {
        let mut rng = Rng::with_seed(seed);
        let delay = format!("group.initial.rebalance.delay.ms={}", rng.choice([0, 1000]).unwrap());
        let assignor = format!("group.consumer.assignors={}", rng.choice(["uniform", "range"]).unwrap());
        let mut world = Self { f: Fixture::new(&[&delay, &assignor]), rng, seed, kinds, consumers: Vec::new() };
        // Enough that assignments become jobs, and finish late.
        if seed % 16 == 15 {
            world.f.grow(1000);
        }
        world
    }

    fn start_consumer(&mut self) {
        let is_free = |name: &String| self.consumers.iter().all(|other| other.instance.as_ref() != Some(name));
        let instance = self.rng.bool().then(|| format!("i{}", self.rng.u8(..3))).filter(is_free);
        let kind = *self.rng.choice(self.kinds).unwrap();
        self.consumers.push(Consumer::new(kind, self.rng.u32(..), instance));
    }

    fn disturb(&mut self) {
        let victim = self.rng.usize(..MAX_CONSUMERS);
        match self.rng.u8(..50) {
            0..5 if self.consumers.len() < MAX_CONSUMERS => self.start_consumer(),
            5..8 if victim < self.consumers.len() => self.consumers.remove(victim).close(&mut self.f),
            8..10 if victim < self.consumers.len() => drop(self.consumers.remove(victim)),
            10 => self.f.grow(1),
            11 | 12 => self.reload(),
            _ => {}
        }
    }

    fn reload(&mut self) {
        let describe = |f: &mut Fixture| format!("{:?}", f.ask(Request::DescribeConsumer(group_id())).ok());
        let before = describe(&mut self.f);
        let cleaned = self.rng.usize(..=self.f.log.0.len());
        self.f.log.compact(cleaned);
        self.f.reload();
        assert_eq!(describe(&mut self.f), before, "seed {}: a consumer group is stored exactly", self.seed);
    }

    /// Every live consumer acts well within its session, so none is ever removed while it owns partitions.
    fn round(&mut self, has_faults: bool) {
        self.rng.shuffle(&mut self.consumers);
        for at in 0..self.consumers.len() {
            self.consumers[at].step(&mut self.f, has_faults && self.rng.u8(..12) == 0);
            self.owned();
        }
        if self.rng.bool() {
            self.f.run_jobs();
        }
        self.f.wait(self.rng.i32(0..1000));
    }

    fn owned(&self) -> usize {
        let mut owned = BTreeSet::new();
        for index in self.consumers.iter().flat_map(|consumer| &consumer.owned) {
            assert!(owned.insert(index), "seed {}: partition {index} has two owners: {:?}", self.seed, self.consumers);
        }
        owned.len()
    }

    fn run(mut self) {
        for _ in 0..self.rng.usize(20..300) {
            self.disturb();
            self.round(true);
        }
        if self.consumers.is_empty() {
            self.start_consumer();
        }
        (0..100).for_each(|_| self.round(false));
        let (seed, count) = (self.seed, self.f.image.partition_count());
        assert_eq!((self.owned(), self.f.state()), (count, "Stable"), "seed {seed}: {:?}", self.consumers);
        let shares = || self.consumers.iter().map(|consumer| consumer.owned.len());
        assert!(shares().max() <= shares().min().map(|least| least + 1), "seed {seed}: {:?}", self.consumers);

        let records = self.f.log.0.len();
        self.f.reload();
        for _ in 0..30 {
            self.round(false);
            assert_eq!((self.owned(), self.f.log.0.len()), (count, records), "seed {seed}: a reload disturbs nobody");
        }

        self.f.wait(60 * 60 * 1000);
        let all = self.f.log.0.len();
        self.f.log.compact(all);
        assert_eq!((self.f.state(), self.f.log.0.len()), ("Dead", 0), "seed {seed}: an abandoned group leaves nothing");
        assert_eq!((self.f.machine.next_deadline(), self.f.budget.used()), (None, 0));
    }
}

fn sweep(kinds: &'static [Kind]) {
    let seeds = std::env::var("GROUP_SEEDS").map_or(100, |count| count.parse().unwrap());
    (0..seeds).for_each(|seed| World::new(seed, kinds).run());
}

#[test]
fn eager_groups_keep_single_ownership_and_settle() {
    sweep(&[Kind::Eager]);
}

#[test]
fn cooperative_groups_keep_single_ownership_and_settle() {
    sweep(&[Kind::Cooperative]);
}

#[test]
fn consumer_groups_keep_single_ownership_and_settle() {
    sweep(&[Kind::Modern]);
}

#[test]
fn groups_that_change_protocol_keep_single_ownership_and_settle() {
    sweep(&[Kind::Eager, Kind::Cooperative, Kind::Modern]);
}

#[test]
#[should_panic(expected = "two owners")]
fn the_checker_catches_a_coordinator_that_forgets() {
    let mut world = World::new(0, &[Kind::Modern]);
    world.start_consumer();
    (0..5).for_each(|_| world.round(false));
    world.f.log.0.clear();
    world.f.reload();
    world.start_consumer();
    (0..2).for_each(|_| world.consumers[1].step(&mut world.f, false));
    world.owned();
}
