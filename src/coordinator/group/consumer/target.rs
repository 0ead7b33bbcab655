//! Keeps the members' targets in step with their subscriptions and with the cluster's topics.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Consumer;
use super::jobs::{Assignee, Finished, Job, Outcome, Topics, Work};
use crate::coordinator::batches::TooLarge;
use crate::coordinator::group::assignor::Assignor;
use crate::coordinator::group::context::Context;
use crate::coordinator::group::records::{Epoch, Matches, Record};
use crate::coordinator::group::{Name, count_visits, weights};
use crate::coordinator::memory::Growth;
use crate::security::acl::Subject;

/// An assignment of more subscriptions and partitions than this leaves the reactor.
const INLINE_WORK: usize = 1000;
/// An assignment looks at every member. So in a larger group than this, the changes of an interval share one.
const SMALL_GROUP: usize = 32;
const ASSIGNMENT_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_WITHOUT_MEMORY: Duration = Duration::from_secs(5);

impl Consumer {
    /// Costs nothing unless the group or the image has changed.
    pub(super) fn refresh_targets(&mut self, cx: &mut Context) -> Result<(), TooLarge> {
        self.has_deferred_changes = false;
        if cx.is_read_only() || cx.now < self.postponed_until {
            return Ok(());
        }
        if self.matched_in != cx.topic_names.version() && self.matching.is_none() && !self.viewers.is_empty() {
            let changed = cx.topic_names.changed_since(self.matched_in).filter(|_| self.has_stored_matches);
            (self.matched_in, self.has_stored_matches) = (cx.topic_names.version(), false);
            let patterns = self.viewers.iter().map(|(pattern, (_, subject))| {
                (pattern.clone(), subject.clone(), self.matches.get(pattern).map(|known| known.topics.clone()))
            });
            let job = self.job(cx, Work::Match { patterns: patterns.collect(), changed });
            self.matching = Some(job.number);
            cx.effects.jobs.push(job);
        }
        if self.members.len() > SMALL_GROUP && cx.now < self.next_assignment {
            if self.hashed_in != cx.image_version || self.target_epoch != self.epoch.number {
                self.has_deferred_changes = true;
                cx.wake_at(self.next_assignment);
            }
            return Ok(());
        }
        if self.hashed_in != cx.image_version {
            self.hash_topics(cx);
        }
        if self.target_epoch == self.epoch.number || self.assigning.is_some() {
            return Ok(());
        }
        self.next_assignment = cx.now + ASSIGNMENT_INTERVAL;
        count_visits(self.members.len());
        let assignees = self.members.iter().map(|(id, member)| Assignee {
            id: id.clone(),
            profile: member.profile.clone(),
            target: member.target.clone(),
        });
        let (epoch, assignor, matches) = (self.epoch.number, self.assignor(cx), self.matches.clone());
        let job = self.job(cx, Work::Assign { epoch, assignor, assignees: assignees.collect(), matches });
        // Names cost a look-up whether or not their topics exist.
        if self.members.len() * self.name_count.max(1) + self.partition_count <= INLINE_WORK {
            return self.apply(cx, job.run().outcome);
        }
        self.assigning = Some(job.number);
        cx.effects.jobs.push(job);
        Ok(())
    }

    /// A pattern matches the topics that one of its subscribers may describe. That one stays the same while it can, or
    /// members with different rights would take turns at rebalancing the group.
    pub(super) fn note_viewer(&mut self, id: &Name, subject: &Subject) {
        let pattern_of = |id: &Name| self.members.get(id)?.profile.pattern.as_ref();
        let Some(pattern) = pattern_of(id) else { return };
        match self.viewers.get(pattern) {
            Some((_, known)) if known == subject => {}
            Some((holder, _)) if holder != id && pattern_of(holder) == Some(pattern) => {}
            _ => {
                self.viewers.insert(pattern.clone(), (id.clone(), subject.clone()));
                self.matched_in = 0;
            }
        }
    }

    fn job(&self, cx: &mut Context, work: Work) -> Job {
        Job { group: self.id.clone(), number: cx.random.u64(..), image: cx.image.clone(), work }
    }

    /// The hash is stored, so that a load finds what changed meanwhile and disturbs nobody otherwise.
    fn hash_topics(&mut self, cx: &mut Context) {
        let names = self.subscribed_topics();
        let (mut hash, name_count, mut partition_count) = (0u64, names.len(), 0);
        for topic in names.into_iter().filter_map(|name| cx.image.topic_named(name)) {
            let (high, low) = topic.id.0.as_u64_pair();
            for word in [high, low, topic.partitions.len() as u64] {
                hash = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
            }
            partition_count += topic.partitions.len();
        }
        (self.hashed_in, self.name_count, self.partition_count) = (cx.image_version, name_count, partition_count);
        if hash as i64 != self.epoch.topics_hash {
            let is_unused = self.target_epoch != self.epoch.number && self.assigning.is_none();
            let number = if is_unused { self.epoch.number } else { self.epoch.number.checked_add(1).unwrap_or(1) };
            self.write_anyway(cx, vec![Record::Epoch(Some(Epoch { number, topics_hash: hash as i64 }))]);
        }
    }

    /// The one that most members ask for, or else the first that is configured.
    pub fn assignor(&self, cx: &Context) -> Assignor {
        let mut votes = BTreeMap::<&str, usize>::new();
        for name in self.members.values().filter_map(|member| member.profile.assignor.as_deref()) {
            *votes.entry(name).or_default() += 1;
        }
        let chosen = cx.config.assignors.iter().rev().max_by_key(|name| votes.get(name.as_str()));
        chosen.and_then(|name| Assignor::named(name)).unwrap_or(Assignor::Uniform)
    }

    /// A job of an earlier group with the same id is ignored.
    pub fn finish(&mut self, cx: &mut Context, finished: Finished) {
        let is_it = |number: &mut u64| *number == finished.number;
        let is_awaited = self.assigning.take_if(is_it).or(self.matching.take_if(is_it)).is_some();
        // What is too large has been logged. Heartbeats try again, so that raising the limit is enough.
        if is_awaited && self.apply(cx, finished.outcome).is_ok() {
            let _ = self.refresh_targets(cx);
        }
    }

    /// The memory that an outcome would take, beyond that of what it replaces.
    fn growth_by(&self, outcome: &Outcome) -> usize {
        let (taken, freed): (usize, usize) = match outcome {
            Outcome::Assigned { assignees, .. } => (
                assignees.iter().map(|assignee| weights::of_target(&assignee.target)).sum(),
                self.members.values().map(|member| weights::of_target(&member.target)).sum(),
            ),
            Outcome::Matched(found) => (
                found.iter().map(|(pattern, topics)| weights::of_matches(pattern, topics)).sum(),
                found.iter().map(|(pattern, _)| self.pattern_bytes(pattern)).sum(),
            ),
        };
        taken.saturating_sub(freed)
    }

    fn apply(&mut self, cx: &mut Context, outcome: Outcome) -> Result<(), TooLarge> {
        // An error would end every member. They go on with the partitions that they have.
        if cx.is_read_only() || cx.check_memory(&self.id, Growth::Active, self.growth_by(&outcome)).is_err() {
            (self.postponed_until, self.matched_in) = (cx.now + RETRY_WITHOUT_MEMORY, 0);
            return Ok(());
        }
        match outcome {
            Outcome::Assigned { epoch, assignees } => self.set_targets(cx, epoch, assignees),
            Outcome::Matched(found) => {
                let stored = found.into_iter().map(|(pattern, topics)| self.set_matches(cx, pattern, topics));
                stored.fold(Ok(()), Result::and).inspect(|()| self.has_stored_matches = true)
            }
        }
    }

    /// These records may take many batches. If only some survive, the epoch is still behind and they are redone.
    fn set_targets(&mut self, cx: &mut Context, epoch: i32, assignees: Vec<Assignee>) -> Result<(), TooLarge> {
        for Assignee { id, profile, target } in assignees {
            // A static member may have restarted under a new id since the job began.
            let id = profile.instance.as_ref().and_then(|instance| self.instances.get(instance)).unwrap_or(&id);
            if self.members.get(id).is_some_and(|member| member.target != target) {
                self.write(cx, vec![Record::Target(id.clone(), Some(target))])?;
            }
        }
        self.write(cx, vec![Record::TargetEpoch(Some(epoch))])
    }

    fn set_matches(&mut self, cx: &mut Context, pattern: Name, topics: Topics) -> Result<(), TooLarge> {
        if !self.patterns.contains_key(&pattern) || self.matches.get(&pattern).is_some_and(|old| old.topics == topics) {
            return Ok(());
        }
        self.hashed_in = 0;
        let matches = Matches { topics, found_ms: cx.wall_ms };
        self.write(cx, vec![Record::Pattern(pattern, Some(matches)), self.next_epoch()])
    }

    pub(super) fn forget_unused_patterns(&mut self, cx: &mut Context) {
        self.viewers.retain(|pattern, _| self.patterns.contains_key(pattern));
        let unused = self.matches.keys().filter(|&pattern| !self.patterns.contains_key(pattern));
        self.write_anyway(cx, unused.map(|pattern| Record::Pattern(pattern.clone(), None)).collect());
    }
}
