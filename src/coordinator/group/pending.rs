//! Offsets committed within transactions. They take effect at the marker, unless a record later in the log has.

use std::collections::BTreeMap;

use kafka_protocol::messages::OffsetCommitRequest;

use super::answers::READ_ONLY;
use super::context::{Change, Context};
use super::offsets::MEMBER_EPOCHS_FROM;
use super::records::{Committed, Keyed, Record};
use super::state::Group;
use super::{Denial, Groups, Name, Response, weights};
use crate::coordinator::batches::Batches;
use crate::coordinator::memory::{Growth, Weight};
use crate::coordinator::{Producer, Waiter};
use crate::protocol::marker::{Marker, Outcome};
use crate::protocol::validate::Checked;
use crate::types::ErrorCode;

/// For each producer with an open transaction: the groups, topics and partitions that it has committed to, and the memory
/// that each takes.
pub type PendingByProducer = BTreeMap<i64, BTreeMap<(Name, Name, i32), Weight>>;

/// The commits that their transactions' coordinators are being asked about, by producer id. Each has its epoch.
pub type Verifying = BTreeMap<i64, BTreeMap<Waiter, i16>>;

struct Entry {
    producer_id: i64,
    /// `None` once a later commit has taken effect.
    value: Option<Committed>,
}

/// By topic and partition, and then in the order of the log.
#[derive(Default)]
pub struct Pending(BTreeMap<Name, BTreeMap<i32, Vec<Entry>>>);

impl Pending {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, topic: &str, index: i32) -> bool {
        self.0.get(topic).is_some_and(|partitions| partitions.contains_key(&index))
    }

    pub fn keys(&self) -> impl Iterator<Item = (&Name, i32)> {
        self.0.iter().flat_map(|(topic, partitions)| partitions.keys().map(move |&index| (topic, index)))
    }

    pub fn supersede(&mut self, topic: &str, index: i32) {
        self.edit(topic, index, |entries| entries.iter_mut().for_each(|entry| entry.value = None));
    }

    pub fn forget(&mut self, topic: &str, index: i32) {
        self.edit(topic, index, Vec::clear);
    }

    fn add(&mut self, topic: Name, index: i32, producer_id: i64, value: Committed) {
        let entries = self.0.entry(topic).or_default().entry(index).or_default();
        entries.retain(|entry| entry.producer_id != producer_id);
        entries.push(Entry { producer_id, value: Some(value) });
    }

    /// Gives the value that takes effect, if one does.
    fn end(&mut self, topic: &str, index: i32, producer_id: i64, outcome: Outcome) -> Option<Committed> {
        self.edit(topic, index, |entries| {
            let at = entries.iter().position(|entry| entry.producer_id == producer_id)?;
            let value = entries.remove(at).value.filter(|_| outcome == Outcome::Commit)?;
            entries[..at].iter_mut().for_each(|earlier| earlier.value = None);
            Some(value)
        })?
    }

    fn edit<T>(&mut self, topic: &str, index: i32, change: impl FnOnce(&mut Vec<Entry>) -> T) -> Option<T> {
        let partitions = self.0.get_mut(topic)?;
        let entries = partitions.get_mut(&index)?;
        let result = change(entries);
        if entries.is_empty() {
            partitions.remove(&index);
        }
        if partitions.is_empty() {
            self.0.remove(topic);
        }
        Some(result)
    }
}

impl Groups {
    pub fn begin_verifying(&mut self, producer: Producer, waiter: Waiter) {
        self.verifying.entry(producer.id).or_default().insert(waiter, producer.epoch);
    }

    /// Fails if the transaction's marker has come meanwhile, since nothing would ever end the commit. A retry learns
    /// from the transaction's coordinator what has happened.
    pub fn end_verifying(&mut self, producer: Producer, waiter: Waiter) -> Result<(), ErrorCode> {
        let commits = self.verifying.entry(producer.id).or_default();
        let commit = commits.remove(&waiter);
        if commits.is_empty() {
            self.verifying.remove(&producer.id);
        }
        commit.map(drop).ok_or(ErrorCode::CoordinatorLoadInProgress)
    }

    /// Changes no offset. The log may still refuse the producer, so the caller replays the batch once it is in.
    pub fn propose_commit(
        &mut self,
        request: &OffsetCommitRequest,
        producer: Producer,
    ) -> Result<(Option<Checked>, Response), Denial> {
        if self.cx.is_read_only() {
            return Err(READ_ONLY);
        }
        self.check_room(&request.group_id)?;
        let proposed = self.with_group(&request.group_id, |group, cx| {
            group.check_producer(cx, request)?;
            group.check_keys_fit()?;
            let (records, topics) = group.check_offsets(cx, request);
            let bytes = records.iter().map(|record| match record {
                Record::Offset(topic, _, Some(value)) => weights::of_pending_offset(topic, &value.metadata),
                _ => 0,
            });
            // Other transactions end before long, so this is for the client to retry.
            cx.check_memory(&group.id, Growth::Active, bytes.sum()).or(Err(ErrorCode::CoordinatorNotAvailable))?;
            let (mut batches, group) = (Batches::default(), &*group.id);
            let written = batches.write(records.iter().map(|record| Keyed { group, record }), cx.max_batch_bytes);
            written.map_err(|_| ErrorCode::InvalidCommitOffsetSize)?;
            Ok((batches.drain_as(Some(producer), cx.wall_ms).next(), Response::Committed(topics)))
        });
        proposed.map_err(|denial| self.confirm_denial(denial))
    }

    pub(super) fn add_pending(&mut self, producer_id: i64, id: &str, topic: &str, index: i32, value: Committed) {
        let (weight, topic) = (Weight::active(weights::of_pending_offset(topic, &value.metadata)), Name::from(topic));
        let id = self.edit_group(id, |group, _| {
            group.pending.add(topic.clone(), index, producer_id, value);
            group.id.clone()
        });
        let before = self.pending_by_producer.entry(producer_id).or_default().insert((id, topic, index), weight);
        self.cx.memory.replace(before.unwrap_or_default(), weight);
        self.sweep.keep_scheduled(&self.cx);
    }

    pub(super) fn end_pending(&mut self, marker: &Marker) {
        let Marker { producer_id, producer_epoch, outcome, is_v2, .. } = *marker;
        if let Some(commits) = self.verifying.get_mut(&producer_id) {
            // A marker that raised the epoch to a commit's own has ended the transaction before it.
            commits.retain(|_, &mut epoch| epoch > producer_epoch || (epoch == producer_epoch && is_v2));
        }
        for ((id, topic, index), weight) in self.pending_by_producer.remove(&producer_id).unwrap_or_default() {
            self.cx.memory.replace(weight, Weight::default());
            self.edit_group(&id, |group, cx| {
                cx.uncommitted.push(&id, Change::Transaction, 0);
                if let Some(value) = group.pending.end(&topic, index, producer_id, outcome) {
                    let before = cx.committers.set((&id, &mut group.offsets), &topic, index, Some(value));
                    cx.note_offset(&id, &topic, index, before);
                }
            });
        }
    }
}

impl Group {
    /// A producer that names no member is not checked (KIP-447), and it knows only the errors of classic groups.
    fn check_producer(&mut self, cx: &mut Context, request: &OffsetCommitRequest) -> Result<(), ErrorCode> {
        let names_nobody = request.member_id.is_empty() && request.group_instance_id.is_none();
        if names_nobody && request.generation_id_or_member_epoch < 0 {
            return Ok(());
        }
        match self.check_committer(cx, request, MEMBER_EPOCHS_FROM) {
            Err(ErrorCode::RebalanceInProgress) => Ok(()),
            Err(ErrorCode::StaleMemberEpoch | ErrorCode::GroupIdNotFound) => Err(ErrorCode::IllegalGeneration),
            other => other,
        }
    }

    pub(super) fn erase_pending(&mut self, cx: &mut Context) {
        let keys: Vec<_> = self.pending.keys().map(|(topic, index)| (topic.clone(), index)).collect();
        self.erase(cx, keys.iter().map(|(topic, index)| Record::Offset(topic, *index, None)));
    }
}
