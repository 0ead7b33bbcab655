//! Tells which batches of a segment were aborted, as a consumer does.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::protocol::batch::Header;
use crate::storage::Aborted;
use crate::types::Offset;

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
