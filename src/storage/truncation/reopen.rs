//! Undoes what the batches that a truncation drops did to producers and transactions. Without its marker, a
//! transaction is open again and its producer has its earlier epoch.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::Truncator;
use crate::env::Env;
use crate::protocol::batch::Header;
use crate::storage::index::Kind;
use crate::storage::producers::{Dropped, Producer, Producers};
use crate::storage::segment::Segment;
use crate::storage::state::LogState;
use crate::storage::transactions::Open;
use crate::storage::{Log, Unavailable};
use crate::types::Offset;

/// What is known of the dropped batches.
#[derive(Default)]
pub struct Undo {
    first: Option<Offset>,
    first_marker: Option<Offset>,
    marked: BTreeSet<i64>,
    /// Only the batches before their producer's first marker, since undoing that undoes all after it.
    data: Dropped,
}

impl Undo {
    pub fn note(&mut self, batch: &Header) {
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
    /// `segment` is the one that is cut at `to`. Gives the batches that are left to undo.
    pub(super) async fn undo_markers(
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
        self.reader
            .for_each_batch(log, segment.base..end, |batch| {
                open.replay(batch);
                if marked.contains(&batch.producer_id) {
                    seen.replay(batch, None, now_ms);
                }
            })
            .await?;
        for &id in marked {
            let known_by_epoch = || open.get(id).map(|begun| Producer::new(begun.epoch, now_ms));
            state.producers.restore(id, seen.get(id).cloned().or_else(known_by_epoch));
        }
        state.transactions.open = open;
        Ok(())
    }
}
