//! All that follows from a log's batches. Appends and recovery change it through the same `replay`, and a
//! checkpoint stores it as it is.

use super::aborted::Aborts;
use super::loss::Loss;
use super::producers::Producers;
use super::segment::{Place, Segment, SegmentId};
use super::transactions::Transactions;
use crate::protocol::batch::Header;
use crate::protocol::marker::Marker;
use crate::types::codec::stored_fields;
use crate::types::{LeaderEpoch, Offset};

/// A batch after a longer gap than this starts a segment at its own offset, since relative offsets have 32 bits.
/// Any other segment starts where the one before it ended when it was closed.
pub const LONGEST_GAP: i64 = 1 << 30;

/// The first offset that clients may read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogStart(pub Offset);

impl LogStart {
    /// Every record from the log's start on is kept in a local segment.
    pub fn needs_local(self) -> LocalStart {
        LocalStart(self.0)
    }
}

/// Where the segments on this disk begin. They go whole, so the first may hold records from before the log's start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LocalStart(pub Offset);

/// A compacted segment, whole and synced under its draft name, that takes the place of all from its base to `end`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Swap {
    pub segment: Segment,
    pub end: Offset,
}
stored_fields!(Swap { segment, end });

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LogState {
    pub start_offset: Offset,
    pub next_offset: Offset,
    pub segments: Vec<Segment>,
    /// Below this, no key has two records.
    pub cleaned_to: Offset,
    /// Oldest first. The checkpoint that holds one commits it.
    pub swaps: Vec<Swap>,
    /// Each leader epoch that wrote here, with its first offset.
    pub epochs: Vec<(LeaderEpoch, Offset)>,
    pub producers: Producers,
    pub lost: Option<Loss>,
    /// As of the checkpoint that holds this state.
    pub committed: Offset,
    /// The last batch that was appended after a gap starts here. Segments from here on have none, unless compacted.
    pub gaps_below: Offset,
    /// A truncation has left this state. What the files and the journal hold beyond it is void.
    pub has_uncut_files: bool,
    pub transactions: Transactions,
    /// Of a partition's copies in several log directories, the highest is the replica. Below zero it is unfinished.
    pub generation: i64,
}
stored_fields!(LogState {
    start_offset,
    next_offset,
    segments,
    cleaned_to,
    swaps,
    epochs,
    producers,
    lost,
    committed,
    gaps_below,
    has_uncut_files,
    transactions,
} later { generation });

impl LogState {
    pub fn end(&self) -> Option<Place> {
        self.segments.last().map(Segment::end)
    }

    pub fn roll(&mut self, index_interval: u32, now_ms: i64) {
        self.roll_at(self.next_offset, index_interval, now_ms);
    }

    pub fn roll_at(&mut self, base: Offset, index_interval: u32, now_ms: i64) {
        if let Some(closed) = self.segments.last_mut() {
            closed.index_max_timestamp();
        }
        // Most logs have one segment, and the default growth would make room for four.
        self.segments.reserve_exact(usize::from(self.segments.is_empty()));
        let mut segment = Segment::new(base, index_interval, now_ms);
        segment.appended_ms = self.segments.last().map_or(now_ms, |closed| closed.appended_ms.max(now_ms));
        segment.aborts = Aborts::new(self.transactions.open.to_list());
        self.segments.push(segment);
    }

    /// `marker` is what a control batch says. `truncation::rewind` undoes this.
    pub fn replay(&mut self, batch: &Header, marker: Option<Marker>, now_ms: i64) {
        let active = self.segments.last_mut().expect("a log rolls before its first batch");
        if active.size == 0 {
            active.created_ms = now_ms;
        }
        active.appended_ms = match batch {
            _ if batch.is_log_append_time() => now_ms.max(batch.max_timestamp),
            _ if batch.is_control() => now_ms.max(active.appended_ms),
            _ => now_ms,
        };
        active.push(batch);
        if self.epochs.last().is_none_or(|&(epoch, _)| epoch != batch.leader_epoch) {
            // The epoch may have begun anywhere in a gap before this batch.
            self.epochs.push((batch.leader_epoch, self.next_offset));
        }
        if batch.base_offset > self.next_offset {
            self.gaps_below = batch.base_offset;
        }
        if (batch.is_transactional() || batch.is_control())
            && let Some(ended) = self.transactions.replay(batch, self.producers.get(batch.producer_id))
        {
            active.aborts.note_end(batch, marker, ended, &self.transactions.open);
        }
        self.producers.replay(batch, marker, now_ms);
        self.producers.shed_surplus(&self.transactions.open);
        self.next_offset = batch.next_offset();
    }

    pub fn log_start(&self) -> LogStart {
        LogStart(self.start_offset)
    }

    pub fn local_start(&self) -> LocalStart {
        LocalStart(self.segments.first().map_or(self.next_offset, |first| first.base))
    }

    pub fn active_base(&self) -> Offset {
        self.segments.last().map_or(self.next_offset, |active| active.base)
    }

    /// Each segment, with the offset at which the next one starts or would start.
    pub fn spans(&self) -> impl Iterator<Item = (&Segment, Offset)> {
        self.segments.iter().zip(self.segments.iter().skip(1).map(|next| next.base).chain([self.next_offset]))
    }

    /// Takes out the closed segments that lie wholly below `offset`, and the epochs that only they needed.
    pub fn drop_below(&mut self, LocalStart(offset): LocalStart) -> Vec<Segment> {
        let dropped = self.segments.drain(..self.position_of_segment(offset).unwrap_or(0)).collect();
        let first = self.segments.first().map_or(offset, |first| first.base.min(offset));
        self.epochs.drain(..self.epochs.partition_point(|&(_, start)| start < first).saturating_sub(1));
        dropped
    }

    /// Gives the segments that the first swap has replaced.
    pub fn apply_swap(&mut self) -> Vec<Segment> {
        let Swap { segment, end } = self.swaps.remove(0);
        let [from, to] = [segment.base, end].map(|offset| self.segments.partition_point(|old| old.base < offset));
        self.segments.splice(from..to, [segment]).collect()
    }

    /// Applies the swaps and the start that a checkpoint of this state has committed.
    pub fn finish_cleaning(&mut self) {
        while !self.swaps.is_empty() {
            self.apply_swap();
        }
        self.drop_below(self.log_start().needs_local());
    }

    /// The first segment that has a batch at or past `offset`.
    pub fn segment_reaching(&self, offset: Offset) -> Option<&Segment> {
        self.segments_from(offset).iter().find(|s| s.size > 0 && s.next_offset > offset)
    }

    /// The segment that holds `offset`, and all later ones.
    pub fn segments_from(&self, offset: Offset) -> &[Segment] {
        &self.segments[self.position_of_segment(offset).unwrap_or(0)..]
    }

    fn position_of_segment(&self, offset: Offset) -> Option<usize> {
        self.segments.partition_point(|segment| segment.base <= offset).checked_sub(1)
    }

    pub fn segment_holding(&self, offset: Offset) -> Option<&Segment> {
        self.position_of_segment(offset).map(|at| &self.segments[at])
    }

    pub fn segment_mut(&mut self, id: SegmentId) -> Option<&mut Segment> {
        self.position_of_segment(id.base).map(|at| &mut self.segments[at]).filter(|segment| segment.id() == id)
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
