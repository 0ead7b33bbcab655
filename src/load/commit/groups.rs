//! The groups of a run: their names, what each should hold, and whether it does.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};

use crate::client::Cluster;
use crate::client::coordinator::{KeyType, fetch_offsets, find};
use crate::client::failure::code_of;
use crate::client::layout::TopicPartition;
use crate::load::args::GroupShape;
use crate::load::topic::Topic;
use crate::types::{ErrorCode, Offset};

/// Names are all of one length, so that one frame does for every group.
pub const NAME_DIGITS: usize = 6;
/// Few enough that asking again and again does not slow a coordinator that is loading.
const GROUPS_PER_REQUEST: usize = 100;
const OFFSETS_PER_REQUEST: usize = 10_000;
/// Short, since the wait for a coordinator gets measured.
const RETRY_AFTER: Duration = Duration::from_millis(5);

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
    pub fn await_coordinators(&self, cluster: &mut Cluster) -> Result<Coordinators> {
        let mut coordinators = Coordinators::new();
        for chunk in Vec::from_iter(0..self.rounds.len() as u32).chunks(GROUPS_PER_REQUEST) {
            let names = self.names(chunk);
            let found = cluster.retrying_if(RETRY_AFTER, is_loading, |cluster| find(cluster, KeyType::Group, &names));
            for ((_, address), &group) in found.context("cannot find a coordinator")?.into_iter().zip(chunk) {
                coordinators.entry(address).or_default().push(group);
            }
        }
        self.compare(cluster, &coordinators, self.partitions - 1..self.partitions)?;
        Ok(coordinators)
    }

    /// Checks that each group that has committed holds its last commit, in every partition.
    pub fn confirm(&self, cluster: &mut Cluster, coordinators: &Coordinators) -> Result<()> {
        self.compare(cluster, coordinators, 0..self.partitions)
    }

    fn compare(&self, cluster: &mut Cluster, coordinators: &Coordinators, partitions: Range<i32>) -> Result<()> {
        let topic = self.topic.name.as_str();
        for (address, groups) in coordinators {
            for chunk in groups.chunks((OFFSETS_PER_REQUEST / partitions.len()).clamp(1, GROUPS_PER_REQUEST)) {
                let names = self.names(chunk);
                let held = cluster.retrying_if(RETRY_AFTER, is_loading, |cluster| {
                    fetch_offsets(cluster, address.as_str().into(), &names, Some((topic, partitions.clone())))
                });
                for (&group, held) in chunk.iter().zip(held.with_context(|| format!("the groups of {address}"))?) {
                    let offset = |index| held.get(&TopicPartition::new(topic, index)).copied().map(Offset);
                    self.check(group, partitions.clone().map(|index| (index, offset(index))))?;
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

/// A broker may be named as a coordinator before it has heard so itself.
fn is_loading(error: &Error) -> bool {
    use ErrorCode::{CoordinatorLoadInProgress, CoordinatorNotAvailable, NotCoordinator};
    matches!(code_of(error), Some(CoordinatorLoadInProgress | CoordinatorNotAvailable | NotCoordinator))
}
