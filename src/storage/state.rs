//! All that follows from a log's batches. Appends and recovery change it through the same `replay`, and a
//! checkpoint stores it as it is.

use super::producers::Producers;
use super::segment::{Place, Segment};
use crate::protocol::batch::Header;
use crate::types::codec::stored_fields;
use crate::types::{LeaderEpoch, Offset};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LogState {
    pub start_offset: Offset,
    pub next_offset: Offset,
    pub segments: Vec<Segment>,
    /// Each leader epoch that wrote here, with its first offset.
    pub epochs: Vec<(LeaderEpoch, Offset)>,
    pub producers: Producers,
    /// Why the log is known not to be whole.
    pub lost: Option<String>,
}
stored_fields!(LogState { start_offset, next_offset, segments, epochs, producers, lost });

impl LogState {
    pub fn end(&self) -> Option<Place> {
        self.segments.last().map(Segment::end)
    }

    pub fn roll(&mut self, index_interval: u32, now_ms: i64) {
        if let Some(closed) = self.segments.last_mut() {
            closed.index_max_timestamp();
        }
        // Most logs have one segment, and the default growth would make room for four.
        self.segments.reserve_exact(usize::from(self.segments.is_empty()));
        self.segments.push(Segment::new(self.next_offset, index_interval, now_ms));
    }

    pub fn replay(&mut self, batch: &Header, now_ms: i64) {
        self.segments.last_mut().expect("a log rolls before its first batch").push(batch);
        if self.epochs.last().is_none_or(|&(epoch, _)| epoch != batch.leader_epoch) {
            self.epochs.push((batch.leader_epoch, batch.base_offset));
        }
        self.producers.replay(batch, now_ms);
        self.next_offset = batch.next_offset();
    }

    fn position_of_segment(&self, offset: Offset) -> Option<usize> {
        self.segments.partition_point(|segment| segment.base <= offset).checked_sub(1)
    }

    pub fn segment_holding(&self, offset: Offset) -> Option<&Segment> {
        self.position_of_segment(offset).map(|at| &self.segments[at])
    }

    pub fn segment_holding_mut(&mut self, offset: Offset) -> Option<&mut Segment> {
        self.position_of_segment(offset).map(|at| &mut self.segments[at])
    }

    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.epoch_before(offset + 1).map(|(epoch, _)| epoch)
    }

    /// The epoch of the record before `offset`, with that epoch's first offset.
    pub fn epoch_before(&self, offset: Offset) -> Option<(LeaderEpoch, Offset)> {
        let later = self.epochs.partition_point(|&(_, start)| start < offset);
        later.checked_sub(1).map(|at| self.epochs[at])
    }
}
