//! The groups of a run: their names, what each should hold, and whether it does.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::client::Connection;
use crate::client::direct::groups::{fetch_offsets, find_coordinators, while_loading};
use crate::client::direct::topics::Topic;
use crate::load::args::GroupShape;
use crate::types::Offset;

/// Names are all of one length, so that one frame does for every group.
pub const NAME_DIGITS: usize = 6;
/// Few enough that asking again and again does not slow a coordinator that is loading.
const GROUPS_PER_REQUEST: usize = 100;
const OFFSETS_PER_REQUEST: usize = 10_000;

/// The groups that each broker coordinates, by its address.
pub type Coordinators = BTreeMap<String, Vec<u32>>;

pub struct Groups {
    pub topic: Arc<Topic>,
    pub partitions: i32,
    first_offset: i64,
    /// How many commits of each group have been acknowledged.
    rounds: Vec<AtomicU64>,
}

impl Groups {
    pub fn new(topic: Arc<Topic>, shape: &GroupShape, first_offset: i64, rounds: u64) -> Self {
        let rounds = (0..shape.groups).map(|_| AtomicU64::new(rounds)).collect();
        Self { topic, partitions: shape.partitions, first_offset, rounds }
    }

    pub fn name(&self, group: u32) -> String {
        format!("{}-{group:0NAME_DIGITS$}", self.topic.name.as_str())
    }

    /// For partition 0, and one more for each partition after it. Rounds count from 0.
    pub fn offset(&self, group: u32, round: u64) -> Offset {
        Offset(self.first_offset + i64::from(group) + round as i64)
    }

    pub fn acknowledged(&self, group: u32, round: u64) {
        self.rounds[group as usize].store(round + 1, Relaxed);
    }

    /// Returns once every group has answered rightly for its last partition.
    pub fn await_coordinators(&self, bootstrap: &[String], timeout: Duration) -> Result<Coordinators> {
        let (mut connection, mut coordinators) = (Connection::bootstrap(bootstrap, timeout)?, Coordinators::new());
        for chunk in Vec::from_iter(0..self.rounds.len() as u32).chunks(GROUPS_PER_REQUEST) {
            let names = self.names(chunk);
            let addresses = while_loading(timeout, || find_coordinators(&mut connection, &names))?;
            for (address, &group) in addresses.into_iter().zip(chunk) {
                coordinators.entry(address).or_default().push(group);
            }
        }
        self.compare(&coordinators, self.partitions - 1..self.partitions, timeout)?;
        Ok(coordinators)
    }

    /// Checks that each group that has committed holds its last commit, in every partition.
    pub fn confirm(&self, coordinators: &Coordinators, timeout: Duration) -> Result<()> {
        self.compare(coordinators, 0..self.partitions, timeout)
    }

    fn compare(&self, coordinators: &Coordinators, partitions: Range<i32>, timeout: Duration) -> Result<()> {
        for (address, groups) in coordinators {
            let mut connection = Connection::open(address, timeout)?;
            for chunk in groups.chunks((OFFSETS_PER_REQUEST / partitions.len()).clamp(1, GROUPS_PER_REQUEST)) {
                let names = self.names(chunk);
                let fetch = || fetch_offsets(&mut connection, &names, &self.topic, partitions.clone());
                for (&group, held) in chunk.iter().zip(while_loading(timeout, fetch)?) {
                    self.check(group, partitions.clone().zip(held))?;
                }
            }
        }
        Ok(())
    }

    fn check(&self, group: u32, held: impl Iterator<Item = (i32, Option<Offset>)>) -> Result<()> {
        let Some(last) = self.rounds[group as usize].load(Relaxed).checked_sub(1) else { return Ok(()) };
        for (partition, offset) in held {
            let expected = self.offset(group, last) + i64::from(partition);
            ensure!(
                offset == Some(expected),
                "group {} holds {} for partition {partition}, but its last commit was {expected}",
                self.name(group),
                offset.map_or("no offset".to_owned(), |offset| offset.to_string())
            );
        }
        Ok(())
    }

    fn names(&self, groups: &[u32]) -> Vec<String> {
        groups.iter().map(|&group| self.name(group)).collect()
    }
}
