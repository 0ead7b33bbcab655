//! Works out the state that a log had before its last batches. It reads those and one index interval, so that the
//! cost follows what is cut and not what is kept. All that `LogState::replay` does is undone here.

use std::rc::Rc;

use super::Truncator;
use super::reopen::Undo;
use crate::env::Env;
use crate::storage::index::Kind;
use crate::storage::segment::Segment;
use crate::storage::state::LogState;
use crate::storage::{Log, Unavailable};
use crate::types::Offset;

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
        self.reader
            .for_each_batch(log, from..log.next_offset(), |batch| {
                if batch.base_offset < old.next_offset {
                    bases.push(batch.base_offset);
                }
                if batch.next_offset() <= to { kept.push(*batch) } else { dropped.note(batch) }
            })
            .await?;
        bases.into_iter().rev().for_each(|base| segment.take_from_digest(base));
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
}
