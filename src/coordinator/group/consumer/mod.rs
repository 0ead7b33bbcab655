//! A group in the consumer protocol (KIP-848). The coordinator sets each member a target, and members move to their
//! targets one by one: a partition goes to its new owner only once the old one has let go.

mod classic_members;
mod heartbeat;
mod jobs;
mod membership;
mod pattern;
mod reconcile;
mod target;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

pub use self::heartbeat::check_heartbeat;
pub use self::jobs::{Finished, Job};
pub use self::membership::check_room;
pub use self::pattern::check_pattern;
use super::assignor::Assignment;
use super::context::Context;
use super::protocols::{SupportedProtocols, recount};
use super::records::{Current, Epoch, Matches, Profile, Record};
use super::{Name, weights};
use crate::coordinator::batches::TooLarge;
use crate::coordinator::memory::Weight;
use crate::security::acl::Subject;
use crate::types::PartitionId;

#[derive(Default)]
pub struct Member {
    pub profile: Arc<Profile>,
    pub current: Current,
    pub target: Arc<Assignment>,
    expires: Duration,
    /// When it must have revoked or, if it is a classic member, have joined or synced.
    must_act_by: Option<Duration>,
}

#[derive(Default)]
pub struct Consumer {
    id: Name,
    /// Rises whenever the targets must be worked out again.
    pub epoch: Epoch,
    /// The epoch that the targets were worked out for.
    pub target_epoch: i32,
    /// When the epoch last rose, which in an empty group is when the last member left.
    pub changed_ms: i64,
    pub members: BTreeMap<Name, Member>,
    matches: BTreeMap<Name, Matches>,

    // These follow from the members. They count, because a compacted log may show two holders on the way.
    instances: BTreeMap<Name, Name>,
    holders: FxHashMap<PartitionId, u32>,
    topics: BTreeMap<Name, u32>,
    patterns: BTreeMap<Name, u32>,
    supported: SupportedProtocols,
    /// Of the members and the matches.
    bytes: usize,

    // These are not stored.
    /// The version of the image in which the topics were last hashed, and of the names that patterns last matched.
    hashed_in: u64,
    matched_in: u64,
    has_stored_matches: bool,
    /// For each pattern, the member by whose rights it is matched.
    viewers: BTreeMap<Name, (Name, Subject)>,
    /// Roughly what working out the targets costs for each member, and for the partitions.
    name_count: usize,
    partition_count: usize,
    /// The numbers of the jobs under way.
    assigning: Option<u64>,
    matching: Option<u64>,
    /// There was no memory for the last targets or matches, and none are worked out before this.
    postponed_until: Duration,
    /// A large group's targets are not worked out again before this.
    next_assignment: Duration,
    has_deferred_changes: bool,
    /// A member has gone or changed, so only classic ones may be left.
    pub may_downgrade: bool,
}

impl Consumer {
    pub fn new(id: Name) -> Self {
        Self { id, ..Self::default() }
    }

    /// The only writer of what is stored.
    pub fn replay(&mut self, record: Record, written_ms: i64) {
        let (name, weigh): (_, fn(&Self, &Name) -> usize) = match &record {
            Record::Profile(id, _) | Record::Target(id, _) | Record::Current(id, _) => (id.clone(), Self::member_bytes),
            Record::Pattern(pattern, _) => (pattern.clone(), Self::pattern_bytes),
            _ => return self.store(record, written_ms),
        };
        self.bytes -= weigh(self, &name);
        self.store(record, written_ms);
        self.bytes += weigh(self, &name);
    }

    /// Partitions count from when they are meant for a member, so that it can always take them.
    fn member_bytes(&self, id: &Name) -> usize {
        self.members.get(id).map_or(0, |Member { profile, current, target, .. }| {
            let held = weights::ASSIGNED_PARTITION * (current.assigned.len() + current.revoking.len());
            weights::of_consumer_member(id, profile) + weights::of_target(target).max(held)
        })
    }

    fn pattern_bytes(&self, pattern: &Name) -> usize {
        self.matches.get(pattern).map_or(0, |matches| weights::of_matches(pattern, &matches.topics))
    }

    pub fn weight(&self) -> Weight {
        let trees = if self.members.is_empty() { 0 } else { weights::FIRST_MEMBER };
        Weight { stored: weights::MEMBERSHIP, active: trees + self.bytes }
    }

    fn store(&mut self, record: Record, written_ms: i64) {
        match record {
            Record::Epoch(Some(epoch)) => (self.epoch, self.changed_ms) = (epoch, written_ms),
            Record::TargetEpoch(epoch) => self.target_epoch = epoch.unwrap_or(0),
            Record::Pattern(pattern, Some(matches)) => drop(self.matches.insert(pattern, matches)),
            Record::Pattern(pattern, None) => drop(self.matches.remove(&pattern)),
            Record::Profile(id, None) | Record::Target(id, None) | Record::Current(id, None)
                if !self.members.contains_key(&id) => {}
            Record::Profile(id, Some(profile)) => self.set_profile(id, profile),
            Record::Profile(id, None) => {
                self.set_profile(id.clone(), Arc::default());
                self.set_current(id.clone(), Current::default());
                self.members.remove(&id);
                if self.members.is_empty() {
                    // An emptied tree keeps its first node.
                    (self.members, self.instances, self.topics, self.patterns) = Default::default();
                }
            }
            Record::Target(id, target) => self.members.entry(id).or_default().target = target.unwrap_or_default(),
            Record::Current(id, current) => self.set_current(id, current.unwrap_or_default()),
            Record::Offset(..) | Record::Classic(_) | Record::Epoch(None) => {}
        }
    }

    fn set_profile(&mut self, id: Name, new: Arc<Profile>) {
        let old = std::mem::replace(&mut self.members.entry(id.clone()).or_default().profile, new.clone());
        if let Some(instance) = old.instance.as_ref().filter(|&instance| self.instances.get(instance) == Some(&id)) {
            self.instances.remove(instance);
        }
        self.instances.extend(new.instance.clone().map(|instance| (instance, id)));
        recount(&mut self.topics, old.topics.iter(), new.topics.iter());
        recount(&mut self.patterns, old.pattern.iter(), new.pattern.iter());
        self.supported.replace(old.classic.as_ref(), new.classic.as_ref());
    }

    fn set_current(&mut self, id: Name, new: Current) {
        let current = &mut self.members.entry(id).or_default().current;
        new.held().for_each(|&partition| *self.holders.entry(partition).or_default() += 1);
        for partition in std::mem::replace(current, new).held() {
            match self.holders.get_mut(partition) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.holders.remove(partition)),
            }
        }
        self.holders.shrink_to(2 * self.holders.len());
    }

    fn write(&mut self, cx: &mut Context, records: Vec<Record>) -> Result<(), TooLarge> {
        cx.write(&self.id, &records)?;
        records.into_iter().for_each(|record| self.replay(record, cx.wall_ms));
        Ok(())
    }

    /// For records that are no larger than those which they replace.
    fn write_anyway(&mut self, cx: &mut Context, records: Vec<Record>) {
        cx.write_anyway(&self.id, &records);
        records.into_iter().for_each(|record| self.replay(record, cx.wall_ms));
    }

    fn next_epoch(&self) -> Record<'static> {
        Record::Epoch(Some(Epoch { number: self.epoch.number.checked_add(1).unwrap_or(1), ..self.epoch }))
    }

    /// In the order that Kafka's loader asks for.
    pub fn tombstones(&self) -> Vec<Record<'static>> {
        let members = self.members.keys().flat_map(member_tombstones);
        let patterns = self.matches.keys().map(|pattern| Record::Pattern(pattern.clone(), None));
        members.chain(patterns).chain([Record::TargetEpoch(None), Record::Epoch(None)]).collect()
    }

    pub fn has_matched_all(&self) -> bool {
        self.patterns.keys().all(|pattern| self.matches.contains_key(pattern))
    }

    pub fn subscribed_topics(&self) -> BTreeSet<&str> {
        let matched = self.matches.values().flat_map(|matches| matches.topics.iter());
        self.topics.keys().chain(matched).map(|name| &**name).collect()
    }
}

fn member_tombstones(id: &Name) -> [Record<'static>; 3] {
    [Record::Current(id.clone(), None), Record::Target(id.clone(), None), Record::Profile(id.clone(), None)]
}
