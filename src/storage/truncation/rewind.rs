//! Works out the state that a log had before its last batches. It reads those and one index interval, so that the
//! cost follows what is cut and not what is kept. All that `LogState::replay` does is undone here.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::Truncator;
use crate::env::Env;
use crate::protocol::batch::Header;
use crate::storage::index::Kind;
use crate::storage::producers::{Dropped, Producer, Producers};
use crate::storage::segment::{Segment, digest_without};
use crate::storage::state::LogState;
use crate::storage::transactions::Open;
use crate::storage::{Log, Unavailable};
use crate::types::Offset;

/// What is known of the dropped batches.
#[derive(Default)]
struct Undo {
    first: Option<Offset>,
    first_marker: Option<Offset>,
    marked: BTreeSet<i64>,
    /// Only the batches before their producer's first marker, since undoing that undoes all after it.
    data: Dropped,
}

impl Undo {
    fn note(&mut self, batch: &Header) {
        self.first.get_or_insert(batch.base_offset);
        if batch.is_control() {
            self.first_marker.get_or_insert(batch.base_offset);
            self.marked.insert(batch.producer_id);
        } else if !self.marked.contains(&batch.producer_id) {
            self.data.note(batch);
        }
    }
}

impl<E: Env> Truncator<E> {
    /// The log's state without the batches that end past `to`, which must be within the log.
    pub(super) async fn rewound(&self, log: &Rc<Log>, to: Offset) -> Result<LogState, Unavailable> {
        let mut state = log.state().clone();
        state.segments.truncate(state.segments.partition_point(|segment| segment.base <= to).max(1));
        let old = state.segments.pop().ok_or(Unavailable)?;
        let offsets = self.reader.indexes.whole(log, old.id(), Kind::Offsets).await?;
        let indexes = [offsets, self.reader.indexes.whole(log, old.id(), Kind::Times).await?];

        let (mut segment, from) = old.at_index_point_before(to, &indexes);
        let (mut kept, mut bases, mut dropped) = (Vec::new(), Vec::new(), Undo::default());
        let sort = |batch: &Header| {
            if batch.base_offset < old.next_offset {
                bases.push(batch.base_offset);
            }
            if batch.next_offset() <= to { kept.push(*batch) } else { dropped.note(batch) }
        };
        self.reader.for_each_batch(log, from..log.next_offset(), sort).await?;
        segment.offsets_digest = bases.into_iter().rfold(segment.offsets_digest, digest_without);
        kept.iter().for_each(|batch| segment.push(batch));
        let dropped = self.undo_markers(log, &mut state, &mut segment, to, dropped).await?;
        let mut state = self.ending_with(log, state, segment);
        // The log may now end before `to`, and before remembered batches that compaction has removed.
        state.producers.rewind(state.next_offset, dropped);
        Ok(state)
    }

    /// Ends a log at the last batch of `segment` or, if that is empty, at the last batch before it.
    fn ending_with(&self, log: &Log, mut state: LogState, segment: Segment) -> LogState {
        let stays_active = segment.size > 0 && !segment.is_compacted();
        state.segments.push(segment);
        while state.segments.pop_if(|last| last.size == 0).is_some() {}
        let start = state.start_offset;
        let Some(end) = state.segments.last().map(|last| last.next_offset).filter(|&end| end >= start) else {
            let LogState { producers, transactions, .. } = state;
            return self.empty_at(log, start, LogState { producers, transactions, ..LogState::default() });
        };
        state.next_offset = end;
        if !stays_active {
            state.roll(log.config().index_interval_bytes, self.cx.env.wall_ms());
        }
        state.epochs.retain(|&(_, first)| first < end);
        state.cleaned_to = state.cleaned_to.min(state.active_base());
        state.gaps_below = state.gaps_below.min(end + -1);
        state
    }

    /// Undoes what the batches that a truncation drops did to producers and transactions. Without its marker, a
    /// transaction is open again and its producer has its earlier epoch.
    /// `segment` is the one that is cut at `to`. Gives the batches that are left to undo.
    async fn undo_markers(
        &self,
        log: &Rc<Log>,
        state: &mut LogState,
        segment: &mut Segment,
        to: Offset,
        undo: Undo,
    ) -> Result<Dropped, Unavailable> {
        let end = undo.first.unwrap_or(to);
        if segment.aborts.has_marker_from(end) {
            let entries = self.reader.indexes.whole(log, segment.id(), Kind::Aborted).await?;
            segment.aborts.cut(end, &entries);
        }
        let is_remembered = undo.first_marker.is_none_or(|marker| state.transactions.can_undo(marker));
        for marker in state.transactions.rewind(end) {
            state.producers.restore(marker.producer_id, marker.producer);
        }
        if !is_remembered {
            self.replay_up_to(log, state, segment, end, &undo.marked).await?;
        }
        Ok(undo.data)
    }

    /// For a cut below the high watermark, as after an unclean election. It reads the segment from its start.
    async fn replay_up_to(
        &self,
        log: &Rc<Log>,
        state: &mut LogState,
        segment: &Segment,
        end: Offset,
        marked: &BTreeSet<i64>,
    ) -> Result<(), Unavailable> {
        let (mut open, mut seen) = (Open::from_list(&segment.aborts.open_at_base), Producers::default());
        let now_ms = self.cx.env.wall_ms();
        let replay = |batch: &Header| {
            open.replay(batch);
            if marked.contains(&batch.producer_id) {
                seen.replay(batch, None, now_ms);
            }
        };
        self.reader.for_each_batch(log, segment.base..end, replay).await?;
        for &id in marked {
            let known_by_epoch = || open.get(id).map(|begun| Producer::new(begun.epoch, now_ms));
            state.producers.restore(id, seen.get(id).cloned().or_else(known_by_epoch));
        }
        state.transactions.open = open;
        Ok(())
    }
}
