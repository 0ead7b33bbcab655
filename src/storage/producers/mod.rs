//! What a log remembers of its idempotent producers. `replica` decides with it; only replay and
//! its undoing change it.

mod budget;

use std::collections::BTreeMap;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use smallvec::SmallVec;

pub use self::budget::ProducerBudget;
use super::transactions::Open;
use crate::protocol::batch::Header;
use crate::protocol::marker::Marker;
use crate::types::Offset;
use crate::types::codec::{Codec, Malformed, stored_fields};

/// Clients keep at most this many batches in flight to a partition, so a retry is always among them.
const REMEMBERED_BATCHES: usize = 5;
/// Far longer than clients go on retrying by default, so a producer idle for this long is safe to forget.
pub const RETRY_HORIZON_MS: i64 = 15 * 60 * 1000;
/// Past this many in one partition new ones wait, whatever the memory: a checkpoint encodes them all in one turn.
pub const MAX_PRODUCERS: usize = 250_000;
/// With its copy for checkpoints. One that has sent a single batch takes 170 bytes, and one that has sent five 400.
pub const BYTES_PER_PRODUCER: usize = 256;
/// A log with more than this many looks for expired ones only now and then: as often as Kafka, or ten times in their life.
const FEW: usize = 256;
const EXPIRY_INTERVAL_MS: i64 = 10 * 60 * 1000;
/// No producer has this id. Its entry has the time of the last write of any that was forgotten too early.
const FORGOTTEN: i64 = -1;
/// How many more a replica takes in before it looks for those that the leader must have forgotten.
const SURPLUS: usize = MAX_PRODUCERS / 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecentBatch {
    pub first_sequence: i32,
    pub last_sequence: i32,
    pub base_offset: Offset,
    pub max_timestamp: i64,
}
stored_fields!(RecentBatch { first_sequence, last_sequence, base_offset, max_timestamp });

impl RecentBatch {
    /// Stands in for a forgotten batch of which only its end is known. No retry matches it.
    fn ending_before(sequence: i32) -> Self {
        let last_sequence = sequence.wrapping_sub(1) & i32::MAX;
        Self { first_sequence: -1, last_sequence, base_offset: Offset(-1), max_timestamp: -1 }
    }
}

/// The epoch and sequence of each producer's first batch among those that a truncation drops.
#[derive(Default)]
pub struct Dropped(BTreeMap<i64, (i16, i32)>);

impl Dropped {
    pub fn note(&mut self, batch: &Header) {
        if batch.producer_id >= 0 {
            self.0.entry(batch.producer_id).or_insert((batch.producer_epoch, batch.base_sequence));
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LastMarker {
    pub offset: Offset,
    pub timestamp: i64,
    pub coordinator_epoch: i32,
}
stored_fields!(LastMarker { offset, timestamp, coordinator_epoch });

/// What an operator is shown of a producer.
pub struct ProducerSummary {
    pub id: i64,
    pub epoch: i16,
    pub last_sequence: Option<i32>,
    pub last_timestamp: Option<i64>,
    pub coordinator_epoch: Option<i32>,
    pub open_since: Option<Offset>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Producer {
    pub epoch: i16,
    /// By the broker's clock, so that a producer of old timestamps is not forgotten early.
    pub last_write_ms: i64,
    /// Oldest first. Where producers are many, most write once and use no transactions.
    pub recent: SmallVec<[RecentBatch; 1]>,
    pub marker: Option<Box<LastMarker>>,
}
stored_fields!(Producer { epoch, last_write_ms, recent } later { marker });

impl Producer {
    pub fn new(epoch: i16, now_ms: i64) -> Self {
        Self { epoch, last_write_ms: now_ms, ..Self::default() }
    }

    /// The offset and timestamp of its last batch or marker.
    fn last_write(&self) -> Option<(Offset, i64)> {
        let batch = self.recent.last().map(|batch| (batch.base_offset, batch.max_timestamp));
        batch.max(self.marker.as_ref().map(|marker| (marker.offset, marker.timestamp)))
    }
}

/// A copy shares all that does not change afterwards, so a checkpoint finds the changes without looking at the rest.
#[derive(Clone, Debug, Default)]
pub struct Producers {
    by_id: OrdMap<i64, Producer>,
    /// When `expire` last looked at them all.
    expired_ms: i64,
}

impl PartialEq for Producers {
    fn eq(&self, other: &Self) -> bool {
        self.by_id == other.by_id
    }
}

impl Eq for Producers {}

impl FromIterator<(i64, Producer)> for Producers {
    fn from_iter<I: IntoIterator<Item = (i64, Producer)>>(producers: I) -> Self {
        Self { by_id: producers.into_iter().collect(), expired_ms: 0 }
    }
}

impl Codec for Producers {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u32).put(out);
        for (id, producer) in &self.by_id {
            id.put(out);
            producer.put(out);
        }
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        (0..u32::get(input)?).map(|_| <(i64, Producer)>::get(input)).collect()
    }
}

impl Producers {
    pub fn get(&self, id: i64) -> Option<&Producer> {
        self.by_id.get(&id)
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn summaries(&self, open: &Open) -> Vec<ProducerSummary> {
        let summary = |(&id, producer): (&i64, &Producer)| ProducerSummary {
            id,
            epoch: producer.epoch,
            last_sequence: producer.recent.last().map(|batch| batch.last_sequence),
            last_timestamp: producer.last_write().map(|(_, timestamp)| timestamp),
            coordinator_epoch: producer.marker.as_ref().map(|marker| marker.coordinator_epoch),
            open_since: open.get(id).map(|begun| begun.first),
        };
        self.by_id.range(0..).map(summary).collect()
    }

    /// Whether this is the last batch or marker of a producer that is still known. A replica builds its state from
    /// those.
    pub fn ends_with(&self, batch: &Header) -> bool {
        self.get(batch.producer_id).is_some_and(|producer| {
            producer.recent.last().is_some_and(|last| last.base_offset == batch.base_offset)
                || producer.marker.as_ref().is_some_and(|marker| marker.offset == batch.base_offset)
        })
    }

    pub fn replay(&mut self, batch: &Header, marker: Option<Marker>, now_ms: i64) {
        // Markers cannot be refused, so one for a producer that wrote nothing here gets no room in a full table.
        let is_idle_marker =
            || batch.is_control() && self.len() >= MAX_PRODUCERS && self.get(batch.producer_id).is_none();
        if batch.producer_id < 0 || is_idle_marker() {
            return;
        }
        let producer = self.by_id.entry(batch.producer_id).or_default();
        if producer.epoch != batch.producer_epoch {
            producer.epoch = batch.producer_epoch;
            producer.recent.clear();
        }
        producer.last_write_ms = now_ms;
        if batch.is_control() {
            let coordinator_epoch = marker.map_or(-1, |marker| marker.coordinator_epoch);
            let marker = LastMarker { offset: batch.base_offset, timestamp: batch.max_timestamp, coordinator_epoch };
            producer.marker = Some(Box::new(marker));
            return;
        }
        match producer.recent.len() {
            REMEMBERED_BATCHES.. => _ = producer.recent.remove(0),
            len @ 1.. => producer.recent.reserve_exact(REMEMBERED_BATCHES - len),
            0 => {}
        }
        producer.recent.push(RecentBatch {
            first_sequence: batch.base_sequence,
            last_sequence: batch.last_sequence(),
            base_offset: batch.base_offset,
            max_timestamp: batch.max_timestamp,
        });
    }

    /// Forgets the batches that end past `to`. Those that they had pushed out of memory are not looked for: their
    /// producer had its answers before it sent so many more, and will not retry them.
    pub fn rewind(&mut self, to: Offset, Dropped(dropped): Dropped) {
        for (id, (epoch, sequence)) in dropped {
            let Some(producer) = self.by_id.get_mut(&id) else { continue };
            producer.recent.retain(|batch| {
                let last_offset_delta = batch.last_sequence.wrapping_sub(batch.first_sequence) & i32::MAX;
                batch.first_sequence >= 0 && batch.base_offset + last_offset_delta.into() < to
            });
            if producer.recent.is_empty() {
                producer.epoch = epoch;
                producer.recent.push(RecentBatch::ending_before(sequence));
            }
        }
    }

    pub fn restore(&mut self, id: i64, producer: Option<Producer>) {
        match producer {
            Some(producer) => self.by_id.insert(id, producer),
            None => self.by_id.remove(&id),
        };
    }

    /// What `restore` needs to make these of `old`.
    pub fn changes_since(&self, old: &Self) -> Vec<(i64, Option<Producer>)> {
        let change = |item: DiffItem<i64, Producer>| match item {
            DiffItem::Add(&id, new) | DiffItem::Update { new: (&id, new), .. } => (id, Some(new.clone())),
            DiffItem::Remove(&id, _) => (id, None),
        };
        old.by_id.diff(&self.by_id).map(change).collect()
    }

    fn retain(&mut self, mut stays: impl FnMut(i64, &Producer) -> bool) {
        let gone: Vec<_> = self.by_id.iter().filter(|&(&id, it)| !stays(id, it)).map(|(&id, _)| id).collect();
        if gone.len() == self.len() {
            self.by_id.clear();
        } else {
            gone.iter().for_each(|id| drop(self.by_id.remove(id)));
        }
    }

    pub fn expire(&mut self, now_ms: i64, expiry_ms: i64, open: &Open) {
        let is_due = now_ms.abs_diff(self.expired_ms) >= EXPIRY_INTERVAL_MS.min(expiry_ms / 10).unsigned_abs();
        if is_due || self.len() <= FEW {
            self.expired_ms = now_ms;
            self.forget_idle_since(now_ms.saturating_sub(expiry_ms), open);
        }
    }

    pub fn forget_idle_since(&mut self, time_ms: i64, open: &Open) {
        self.retain(|id, producer| producer.last_write_ms > time_ms || open.get(id).is_some());
    }

    pub fn backdate(&mut self, id: i64, written_ms: i64) {
        if let Some(producer) = self.by_id.get_mut(&id) {
            producer.last_write_ms = written_ms;
        }
    }

    /// If so, a batch from an unknown producer may be in the log already.
    pub fn may_have_forgotten_a_retry(&self, now_ms: i64) -> bool {
        self.get(FORGOTTEN).is_some_and(|forgotten| forgotten.last_write_ms > now_ms - RETRY_HORIZON_MS)
    }

    /// For when memory leaves no choice. Those go first that have no batch to retry, and then the oldest.
    pub fn forget_a_quarter(&mut self, open: &Open) {
        let rank = |producer: &Producer| (!producer.recent.is_empty(), producer.last_write());
        let mut ranks: Vec<_> = self.by_id.values().map(rank).collect();
        let last_to_go = *ranks.select_nth_unstable(self.len() / 4).1;
        let mut latest_ms = None;
        self.retain(|id, producer| {
            let stays = rank(producer) > last_to_go || open.get(id).is_some();
            if !stays && (id == FORGOTTEN || !producer.recent.is_empty()) {
                latest_ms = latest_ms.max(Some(producer.last_write_ms));
            }
            stays
        });
        self.by_id.extend(latest_ms.map(|latest_ms| (FORGOTTEN, Producer::new(0, latest_ms))));
    }

    /// A follower or a recovery cannot refuse, and its clock does not say when a batch was first written. But the
    /// leader never knew more than the limit at once, so it had forgotten all that wrote before so many others.
    pub fn shed_surplus(&mut self, open: &Open) {
        if self.len() < MAX_PRODUCERS + SURPLUS + open.len() {
            return;
        }
        let mut writes: Vec<_> = self.by_id.values().map(Producer::last_write).collect();
        let newest_shed = *writes.select_nth_unstable(self.len() - MAX_PRODUCERS - 1).1;
        self.retain(|id, producer| producer.last_write() > newest_shed || id == FORGOTTEN || open.get(id).is_some());
    }
}
