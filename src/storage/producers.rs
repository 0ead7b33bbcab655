//! What a log remembers of its idempotent producers. `replica` decides with it; only replay and
//! its undoing change it.

use std::collections::{BTreeMap, VecDeque};

use crate::protocol::batch::Header;
use crate::types::Offset;
use crate::types::codec::stored_fields;

/// Clients keep at most this many batches in flight to a partition, so a retry is always among them.
const REMEMBERED_BATCHES: usize = 5;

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

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Producer {
    pub epoch: i16,
    /// By the broker's clock, so that a producer of old timestamps is not forgotten early.
    pub last_write_ms: i64,
    pub recent: VecDeque<RecentBatch>,
}
stored_fields!(Producer { epoch, last_write_ms, recent });

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Producers(BTreeMap<i64, Producer>);
stored_fields!(Producers { 0 });

impl Producers {
    pub fn get(&self, id: i64) -> Option<&Producer> {
        self.0.get(&id)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether this is the last batch of a producer that is still known. A replica builds its state from that one.
    pub fn ends_with(&self, batch: &Header) -> bool {
        let last = self.get(batch.producer_id).and_then(|producer| producer.recent.back());
        last.is_some_and(|last| last.base_offset == batch.base_offset)
    }

    pub fn replay(&mut self, batch: &Header, now_ms: i64) {
        if batch.producer_id < 0 {
            return;
        }
        let producer = self.0.entry(batch.producer_id).or_default();
        if producer.epoch != batch.producer_epoch {
            producer.epoch = batch.producer_epoch;
            producer.recent.clear();
        }
        if producer.recent.len() >= REMEMBERED_BATCHES {
            producer.recent.pop_front();
        }
        producer.last_write_ms = now_ms;
        producer.recent.push_back(RecentBatch {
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
            let Some(producer) = self.0.get_mut(&id) else { continue };
            producer.recent.retain(|batch| {
                let last_offset_delta = batch.last_sequence.wrapping_sub(batch.first_sequence) & i32::MAX;
                batch.first_sequence >= 0 && batch.base_offset + last_offset_delta.into() < to
            });
            if producer.recent.is_empty() {
                producer.epoch = epoch;
                producer.recent.push_back(RecentBatch::ending_before(sequence));
            }
        }
    }

    pub fn forget_idle_since(&mut self, time_ms: i64) {
        self.0.retain(|_, producer| producer.last_write_ms > time_ms);
    }
}
