//! One group: its offsets, and its members in whichever protocol they speak.

use std::collections::BTreeSet;
use std::time::Duration;

use super::classic::Classic;
use super::consumer::Consumer;
use super::context::{Change, Context};
use super::offset_table::OffsetTable;
use super::pending::Pending;
use super::records::{Committed, Record};
use super::{Name, count_visits, weights};
use crate::coordinator::memory::Weight;

/// A timeout looks at every member. So a large group rests after one, and deadlines that are close share the next.
const MEMBERS_PER_MS_OF_REST: usize = 32;

pub struct Group {
    pub id: Name,
    pub offsets: OffsetTable,
    pub pending: Pending,
    pub members: Members,
    /// Its entry among the partition's alarms. No deadline of the group is earlier, but for a large group's rest.
    pub alarm: Option<Duration>,
}

#[derive(Default)]
pub enum Members {
    /// The group only stores offsets, which Kafka shows as an empty classic group.
    #[default]
    None,
    Classic(Box<Classic>),
    Consumer(Box<Consumer>),
}

impl Group {
    pub fn new(id: Name) -> Self {
        Self { id, offsets: OffsetTable::default(), pending: Pending::default(), members: Members::None, alarm: None }
    }

    /// Compaction leaves records in any order, so one may come before that which made its subject.
    pub fn replay(&mut self, cx: &mut Context, record: Record, written_ms: i64) {
        match (record, &mut self.members) {
            (Record::Offset(topic, partition, value), _) => drop(self.replay_offset(cx, topic, partition, value)),
            (Record::Classic(Some(generation)), members) => {
                *members = Members::Classic(Box::new(Classic::restore(self.id.clone(), *generation)));
            }
            (Record::Classic(None), members @ Members::Classic(_))
            | (Record::Epoch(None), members @ Members::Consumer(_)) => *members = Members::None,
            (record, Members::Consumer(group)) => group.replay(record, written_ms),
            (
                Record::Classic(None)
                | Record::Epoch(None)
                | Record::TargetEpoch(None)
                | Record::Profile(_, None)
                | Record::Target(_, None)
                | Record::Current(_, None)
                | Record::Pattern(_, None),
                _,
            ) => {}
            (record, members) => {
                let mut group = Consumer::new(self.id.clone());
                group.replay(record, written_ms);
                *members = Members::Consumer(Box::new(group));
            }
        }
    }

    /// Gives the value before.
    fn replay_offset(
        &mut self,
        cx: &mut Context,
        topic: &str,
        partition: i32,
        value: Option<Committed>,
    ) -> Option<Committed> {
        match value {
            Some(_) => self.pending.supersede(topic, partition),
            None => self.pending.forget(topic, partition),
        }
        cx.committers.set((&self.id, &mut self.offsets), topic, partition, value)
    }

    /// For records that have just been written.
    pub fn replay_all<'a>(&mut self, cx: &mut Context, records: impl IntoIterator<Item = Record<'a>>) {
        for record in records {
            let Record::Offset(topic, index, value) = record else {
                self.replay(cx, record, cx.wall_ms);
                continue;
            };
            if value.is_none() && self.pending.has(topic, index) {
                cx.uncommitted.push(&self.id, Change::Transaction, 0);
            }
            let before = self.replay_offset(cx, topic, index, value);
            cx.note_offset(&self.id, topic, index, before);
        }
    }

    /// Writes tombstones. They may be spread over several batches, so every prefix must leave a sound group.
    pub fn erase<'a>(&mut self, cx: &mut Context, tombstones: impl IntoIterator<Item = Record<'a>>) {
        for tombstone in tombstones {
            cx.write_anyway(&self.id, std::slice::from_ref(&tombstone));
            self.replay_all(cx, [tombstone]);
        }
    }

    /// The tombstones of all but its offsets.
    pub fn membership_tombstones(&self) -> Vec<Record<'static>> {
        match &self.members {
            Members::None => Vec::new(),
            Members::Classic(_) => vec![Record::Classic(None)],
            Members::Consumer(group) => group.tombstones(),
        }
    }

    pub fn has_members(&self) -> bool {
        self.member_count() > 0
    }

    pub fn member_count(&self) -> usize {
        match &self.members {
            Members::None => 0,
            Members::Classic(group) => group.members.len(),
            Members::Consumer(group) => group.members.len(),
        }
    }

    /// Nothing is stored for it, and nobody is on the way in.
    pub fn is_vacant(&self) -> bool {
        !self.has_offsets() && matches!(self.members, Members::None)
    }

    /// Pending offsets are counted with their transactions.
    pub fn weight(&self) -> Weight {
        let of_members = match &self.members {
            Members::None if self.is_vacant() => return Weight::default(),
            Members::None => Weight::default(),
            Members::Classic(group) => group.weight(),
            Members::Consumer(group) => group.weight(),
        };
        of_members + Weight { stored: weights::of_group(&self.id) + self.offsets.bytes(), active: 0 }
    }

    pub fn has_offsets(&self) -> bool {
        !self.offsets.is_empty() || !self.pending.is_empty()
    }

    /// The topics that members read, or `None` if their protocol does not tell or a pattern is yet to be matched.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<&str>> {
        match &self.members {
            Members::None => Some(BTreeSet::new()),
            Members::Classic(group) => group.subscribed_topics(),
            Members::Consumer(group) => group.has_matched_all().then(|| group.subscribed_topics()),
        }
    }

    /// Gives every member a fresh session, after a load or a change of protocol.
    pub fn resume(&mut self, cx: &mut Context) {
        match &mut self.members {
            Members::None => {}
            Members::Classic(group) => group.resume(cx),
            Members::Consumer(group) => group.resume(cx),
        }
    }

    /// Gives the next deadline.
    pub fn on_timeout(&mut self, cx: &mut Context) -> Option<Duration> {
        let (next, visits) = match &mut self.members {
            Members::None => (None, 0),
            Members::Classic(group) => (group.on_timeout(cx), group.members.len() + group.invited.len()),
            Members::Consumer(group) => (group.on_timeout(cx), group.members.len()),
        };
        count_visits(visits);
        let rest = Duration::from_millis((visits / MEMBERS_PER_MS_OF_REST) as u64);
        next.map(|at| at.max(cx.now + rest))
    }
}
