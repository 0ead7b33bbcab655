//! Decides which records stay. It does no I/O, and moves to another thread for a batch that takes long.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::key_map::KeyMap;
use crate::config::TopicConfig;
use crate::protocol::batch::Header;
use crate::protocol::compression::DecompressError;
use crate::protocol::records::{self, Record};
use crate::protocol::rewrite::{Filtered, Rewriter};
use crate::storage::Aborted;
use crate::types::Offset;

pub struct RecordFilter {
    pub map: KeyMap,
    /// The offsets whose keys are in the map. Earlier passes have dealt with those below.
    pub mapped: Range<Offset>,
    /// A replica that has yet to copy a tombstone would keep what it deletes, so those from here on stay.
    pub replicated: Offset,
    pub now_ms: i64,
    pub config: Arc<TopicConfig>,
    pub rewriter: Rewriter,
    /// Of the segment that is being read.
    pub aborted: AbortedBatches,
}

impl RecordFilter {
    /// Maps a batch's keys, and says whether there was room for all.
    pub fn note(&mut self, header: &Header, batch: &[u8], limit: usize) -> Result<bool, DecompressError> {
        if header.is_control() || self.aborted.includes(header) {
            self.mapped.end = self.mapped.end.max(header.next_offset());
            return Ok(true);
        }
        let refused = records::find_map(header, batch, limit, |record| {
            let offset = record.offset(header);
            let key = record.key.filter(|_| offset >= self.mapped.start)?;
            (!self.map.insert(key, offset)).then_some(offset)
        })?;
        self.mapped.end = self.mapped.end.max(refused.unwrap_or(header.next_offset()));
        Ok(refused.is_none())
    }

    /// A marker must come here only if nothing needs it any more. It then goes the way of a tombstone.
    pub fn apply(&mut self, header: &Header, batch: &[u8], limit: usize) -> Result<Filtered, DecompressError> {
        if header.base_offset >= self.mapped.end {
            return Ok(Filtered { header: *header, is_changed: false, has_tombstone: false });
        }
        // A horizon counts only once a whole pass has removed what the tombstones hide. A producer can set one too.
        let horizon = header.delete_horizon().filter(|_| header.next_offset() <= self.mapped.start);
        let has_expired =
            horizon.is_some_and(|horizon| horizon <= self.now_ms) && header.next_offset() <= self.replicated;
        let needs_horizon = horizon.is_none() && header.next_offset() <= self.mapped.end;
        let new_horizon = needs_horizon.then(|| self.now_ms.saturating_add(self.config.delete_retention_ms));
        let is_aborted = self.aborted.includes(header);
        let keeps = |record: &Record| {
            if header.is_control() || is_aborted {
                return !is_aborted && !has_expired;
            }
            let offset = record.offset(header);
            // Records without a key date from before the topic was compacted. Kafka drops them too.
            let is_last = || record.key.is_some_and(|key| self.map.get(key).is_none_or(|last| last <= offset));
            offset >= self.mapped.end || (is_last() && !(record.value.is_none() && has_expired))
        };
        self.rewriter.filter((header, batch), limit, &self.config, new_horizon, keeps)
    }
}

/// Tells which batches of a segment were aborted, as a consumer does.
#[derive(Default)]
pub struct AbortedBatches {
    upcoming: VecDeque<Aborted>,
    /// The marker of each producer's latest aborted transaction to have begun.
    markers: FxHashMap<i64, Offset>,
}

impl AbortedBatches {
    /// `aborted` is in the order of first offsets.
    pub fn new(aborted: Vec<Aborted>) -> Self {
        Self { upcoming: aborted.into(), markers: FxHashMap::default() }
    }

    /// Batches must come in order.
    pub fn includes(&mut self, batch: &Header) -> bool {
        while let Some(aborted) = self.upcoming.pop_front_if(|aborted| aborted.first <= batch.base_offset) {
            self.markers.insert(aborted.producer_id, aborted.marker);
        }
        batch.is_transactional() && self.markers.get(&batch.producer_id).is_some_and(|&end| batch.base_offset < end)
    }
}
