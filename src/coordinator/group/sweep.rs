//! Walks the groups in slices, to drop expired offsets, offsets of deleted topics and groups with nothing left.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::time::Duration;

use super::context::Context;
use super::records::{Committed, Record};
use super::state::{Group, Members};
use super::{Groups, Name};

/// Groups and offsets.
const ITEMS_PER_TURN: usize = 4096;

#[derive(Default)]
pub struct Sweep {
    /// `None` while there are no groups.
    due: Option<Duration>,
    /// The last group visited by the walk under way.
    reached: Option<Name>,
    /// Deleted topics that groups have offsets of, each with the last of those groups that has been visited.
    deleted: BTreeMap<Name, Option<Name>>,
}

impl Sweep {
    pub fn due(&self) -> Option<Duration> {
        if self.deleted.is_empty() { self.due } else { Some(Duration::ZERO) }
    }

    pub fn request(&mut self) {
        (self.due, self.reached) = (Some(Duration::ZERO), None);
    }

    pub fn request_for(&mut self, deleted: &Name, cx: &Context) {
        if cx.committers.next(deleted, None).is_some() {
            self.deleted.insert(deleted.clone(), None);
        }
    }

    pub fn keep_scheduled(&mut self, cx: &Context) {
        self.due.get_or_insert_with(|| cx.now + Duration::from_millis(cx.config.retention_check_interval_ms as u64));
    }
}

impl Groups {
    pub(super) fn sweep_if_due(&mut self) {
        let mut work = 0;
        while work < ITEMS_PER_TURN
            && let Some((topic, after)) = self.sweep.deleted.pop_first()
        {
            if let Some(id) = self.cx.committers.next(&topic, after).cloned() {
                work += self.with_group(&id, |group, cx| group.sweep(cx, Some(&topic)));
                self.sweep.deleted.insert(topic, Some(id));
            }
        }
        while work < ITEMS_PER_TURN && self.sweep.due.is_some_and(|due| due <= self.cx.now) {
            let after = self.sweep.reached.take().map_or(Bound::Unbounded, Bound::Excluded);
            self.sweep.reached = self.groups.range((after, Bound::Unbounded)).next().map(|(id, _)| id.clone());
            if let Some(id) = self.sweep.reached.clone() {
                work += self.with_group(&id, |group, cx| group.sweep(cx, None));
            } else {
                self.sweep.due = None;
                if !self.groups.is_empty() {
                    self.sweep.keep_scheduled(&self.cx);
                }
            }
        }
    }
}

impl Group {
    /// Looks at the offsets of one topic, or of all. Gives the work that it took.
    fn sweep(&mut self, cx: &mut Context, only: Option<&str>) -> usize {
        let emptied_ms = match &self.members {
            Members::Classic(group) if group.members.is_empty() => group.changed_ms,
            Members::Consumer(group) if group.members.is_empty() => group.changed_ms,
            _ => i64::MIN,
        };
        let has_expired = |value: &Committed| {
            let by_retention = value.committed_ms.max(emptied_ms).saturating_add(cx.config.offsets_retention_ms);
            value.expires_ms.unwrap_or(by_retention) <= cx.wall_ms
        };
        let subscribed = std::cell::LazyCell::new(|| self.subscribed_topics());
        let (mut expired, mut work) = (Vec::new(), 1);
        let bound = only.map_or(Bound::Unbounded, Bound::Included);
        for (name, partitions) in self.offsets.range::<str, _>((bound, bound)) {
            let topic = cx.image.topic_named(name);
            let is_unread = || subscribed.as_ref().is_some_and(|topics| !topics.contains(&**name));
            let dead =
                partitions.iter().filter(|(_, value)| !value.is_of(topic) || (has_expired(value) && is_unread()));
            // A tombstone would take the pending offset too.
            let dead: Vec<i32> =
                dead.map(|(&index, _)| index).filter(|&index| !self.pending.has(name, index)).collect();
            work += partitions.len() + dead.len();
            if !dead.is_empty() {
                expired.push((name.clone(), dead));
            }
        }
        drop(subscribed);
        for (name, partitions) in &expired {
            self.erase(cx, partitions.iter().map(|&index| Record::Offset(name, index, None)));
        }
        let is_joining = matches!(&self.members, Members::Classic(group) if !group.invited.is_empty());
        let has_lingered = emptied_ms.saturating_add(cx.config.retention_check_interval_ms) <= cx.wall_ms;
        if !self.has_offsets() && !self.has_members() && !is_joining && has_lingered {
            self.erase(cx, self.membership_tombstones());
        }
        work
    }
}
