//! What every group of a partition reads, and where its effects go.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use tracing::warn;

use super::consumer::Job;
use super::offset_table::Committers;
use super::records::{Committed, Keyed, Record};
use super::topic_names::TopicNames;
use super::{Answer, Name};
use crate::config::GroupConfig;
use crate::coordinator::batches::TooLarge;
use crate::coordinator::memory::{Charge, Full, Growth, allocated};
use crate::coordinator::{Effects, Replicas, Uncommitted, Waiter};
use crate::metadata::Image;
use crate::security::acl::{Operation, Resource, Subject};
use crate::security::audit::{self, RequestKind};
use crate::types::ErrorCode;

/// A member's id starts with at most this much of its client's name.
const MAX_ID_PREFIX: usize = 255;
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub enum Change {
    /// `other` is the value that the group does not have now: the one before, unless the change is taken back.
    Offset {
        topic: Box<str>,
        index: i32,
        other: Option<Committed>,
    },
    Members,
    /// An offset has stopped being pending.
    Transaction,
}

pub struct Context {
    pub config: Arc<GroupConfig>,
    pub image: Image,
    /// Rises with each image, from 1. A group compares it to learn that topics may have changed.
    pub image_version: u64,
    pub topic_names: TopicNames,
    pub max_batch_bytes: usize,
    pub replicas: Replicas,
    /// Stands still while nothing can be committed, since members can then neither join nor be removed.
    pub now: Duration,
    pub wall_ms: i64,
    pub random: fastrand::Rng,
    /// A group has at most one job of each kind under way.
    pub effects: Effects<Answer, Job>,
    pub uncommitted: Uncommitted<Change>,
    pub memory: Charge,
    pub committers: Committers,
    /// The earliest deadline that the group in hand has set.
    pub earliest: Option<Duration>,
    pub quiet_until: Duration,
}

impl Context {
    /// The time `ms` from now, by which the group in hand will be woken.
    pub fn deadline(&mut self, ms: i32) -> Duration {
        let at = self.now + Duration::from_millis(ms.max(0) as u64);
        self.wake_at(at);
        at
    }

    pub fn wake_at(&mut self, at: Duration) {
        self.earliest = Some(self.earliest.map_or(at, |earliest| earliest.min(at)));
    }

    pub fn answer(&mut self, waiter: Waiter, answer: Answer) {
        self.effects.answers.push((waiter, answer));
    }

    pub fn is_read_only(&self) -> bool {
        self.replicas == Replicas::TooFew
    }

    pub fn check_memory(&self, group: &str, growth: Growth, bytes: usize) -> Result<(), Full> {
        self.memory.check(growth, bytes, group, self.wall_ms)
    }

    pub fn write(&mut self, group: &Name, records: &[Record]) -> Result<(), TooLarge> {
        let keyed = records.iter().map(|record| Keyed { group, record });
        self.effects.batches.write(keyed, self.max_batch_bytes).map_err(|_| self.too_large(group))?;
        self.note_members(group, records);
        Ok(())
    }

    fn note_members(&mut self, group: &Name, records: &[Record]) {
        if records.iter().any(|record| !matches!(record, Record::Offset(..))) {
            self.uncommitted.push(group, Change::Members, 0);
        }
    }

    pub fn note_offset(&mut self, group: &Name, topic: &str, index: i32, before: Option<Committed>) {
        let bytes = allocated(topic.len()) + before.as_ref().map_or(0, |value| allocated(value.metadata.len()));
        self.uncommitted.push(group, Change::Offset { topic: topic.into(), index, other: before }, bytes);
    }

    pub fn too_large(&mut self, group: &str) -> TooLarge {
        if self.now >= self.quiet_until {
            self.quiet_until = self.now + WARNING_INTERVAL;
            let limit = self.max_batch_bytes;
            warn!(?group, "a group's records exceed {limit} bytes; raise max.message.bytes of __consumer_offsets");
        }
        TooLarge
    }

    pub fn write_anyway(&mut self, group: &Name, records: &[Record]) {
        self.write_unlisted(group, records);
        self.note_members(group, records);
    }

    /// For records that change nothing.
    pub fn write_unlisted(&mut self, group: &str, records: &[Record]) {
        let keyed = records.iter().map(|record| Keyed { group, record });
        self.effects.batches.write_anyway(keyed, self.max_batch_bytes);
    }

    /// For the names inside a classic member's bytes, once the coordinator is to assign by them: what it assigned would
    /// show which of them exist.
    pub fn check_visible<'a>(
        &self,
        subject: &Subject,
        api: ApiKey,
        topics: impl Iterator<Item = &'a str>,
    ) -> Result<(), ErrorCode> {
        let mut topics = topics.take_while(|_| subject.is_restricted).map(Resource::Topic);
        let hidden = topics.find(|&topic| !subject.operations(&self.image.acls, topic).has(Operation::Describe));
        hidden.map_or(Ok(()), |topic| {
            audit::note_denial(subject, RequestKind::Request(api), Operation::Describe, topic);
            Err(topic.refusal())
        })
    }

    pub fn new_member_id(&mut self, prefix: &str) -> Name {
        let uuid = uuid::Builder::from_random_bytes(self.random.u128(..).to_be_bytes()).into_uuid();
        format!("{}-{uuid}", &prefix[..prefix.floor_char_boundary(MAX_ID_PREFIX)]).into()
    }
}
