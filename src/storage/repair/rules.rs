//! Which of another replica's batches may take the place of damaged ones.
//!
//! Each replica compacts by itself. A range from one that has compacted more may lack a tombstone whose key this log
//! still has. One from a replica that has compacted less may hold a key whose tombstone this log has dropped. Either
//! would bring a deleted key back, and the same goes for a transaction and its marker.

use std::ops::Range;

use bytes::Bytes;

use super::excerpt::Excerpt;
use crate::protocol::batch::Header;
use crate::storage::Log;
use crate::storage::segment::Segment;
use crate::storage::state::LogState;
use crate::storage::transactions::Open;
use crate::types::Offset;

/// The batches of an excerpt, if they are whole, lie in order from `next` on, and are of this log's history.
pub fn batches_of(log: &Log, excerpt: &Excerpt, mut next: Offset) -> Option<Vec<(Header, Bytes)>> {
    let (mut rest, mut batches) = (excerpt.batches.clone(), Vec::new());
    while !rest.is_empty() {
        let header = Header::parse(&rest).filter(|header| header.len <= rest.len())?;
        let batch = rest.split_to(header.len);
        let is_placed = (next..excerpt.end).contains(&header.base_offset) && header.next_offset() <= excerpt.end;
        // One leader writes all of an epoch, so two logs agree up to any offset that both have in the same epoch.
        if !is_placed || log.epoch_at(header.base_offset) != Some(header.leader_epoch) || !header.crc_matches([&*batch])
        {
            return None;
        }
        next = header.next_offset();
        batches.push((header, batch));
    }
    let has_same_history = next == excerpt.end
        || excerpt.epoch == log.epoch_at(excerpt.end + -1)
        || excerpt.committed.min(log.committed_offset()) >= excerpt.end;
    has_same_history.then_some(batches)
}

/// How far a log has been compacted.
#[derive(Clone, Copy)]
pub struct Compacted {
    /// Below this no key has two records.
    cleaned_to: Offset,
    /// From this on no record has been removed, here or by a leader that it was copied from.
    pub complete_from: Offset,
    /// No replica has yet dropped a tombstone or a marker that was written after this time.
    horizon_ms: i64,
}

impl Compacted {
    pub fn of(state: &LogState, horizon_ms: i64) -> Self {
        let rewritten = state.spans().filter(|(segment, _)| segment.is_compacted()).map(|(_, end)| end);
        let complete_from = rewritten.fold(state.cleaned_to.max(state.gaps_below), Ord::max);
        Self { cleaned_to: state.cleaned_to, complete_from, horizon_ms }
    }

    /// Whether an excerpt that starts at `from` can stand among the other batches of `segment`.
    pub fn admits(self, segment: &Segment, from: Offset, excerpt: &Excerpt, batches: &[(Header, Bytes)]) -> bool {
        let is_recent = segment.created_ms.min(segment.oldest_ms()) > self.horizon_ms;
        let records: i64 = batches.iter().map(|(header, _)| i64::from(header.count)).sum();
        let lacks_no_tombstone = is_recent || records == excerpt.end - from || excerpt.end <= self.cleaned_to;
        // Aborted records leave at once, and their entries in the index of aborts with them.
        let revives_nothing = from >= self.complete_from
            || excerpt.cleaned_to >= self.complete_from
            || (is_recent && !batches.iter().any(|(header, _)| header.is_transactional()));
        lacks_no_tombstone && revives_nothing
    }
}

/// Whether the log after `offsets` knows of each transaction that new batches among them leave open.
pub fn ends_transactions(state: &LogState, Range { start, end }: Range<Offset>, open: &Open) -> bool {
    let known = match state.segment_holding(end).filter(|next| next.base == end) {
        Some(next) => &Open::from_list(&next.aborts.open_at_base),
        None => &state.transactions.open,
    };
    open.to_list()
        .into_iter()
        .filter(|(_, begun)| begun.first >= start)
        .all(|(id, begun)| known.get(id).is_some_and(|known| known.first <= begun.first))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::testing::BatchBuilder;

    /// For the offsets 10 and 11, of which the other replica has `count`.
    fn admits(own_cleaned_to: i64, cleaned_to: i64, count: i32, created_ms: i64) -> bool {
        let own = Compacted::of(&LogState { cleaned_to: Offset(own_cleaned_to), ..LogState::default() }, 1000);
        let batch = BatchBuilder::new().record(None, b"value", 1).build();
        let header = Header { count, ..Header::parse(&batch).unwrap() };
        let excerpt = Excerpt {
            batches: batch.clone(),
            end: Offset(12),
            epoch: None,
            log: Offset(0)..Offset(99),
            committed: Offset(99),
            cleaned_to: Offset(cleaned_to),
            is_lost: false,
        };
        own.admits(&Segment::new(Offset(0), 4096, created_ms), Offset(10), &excerpt, &[(header, batch)])
    }

    #[test]
    fn a_range_that_may_lack_a_tombstone_is_taken_only_where_no_key_has_two_records() {
        assert_eq!([admits(0, 50, 1, 0), admits(0, 50, 2, 0), admits(20, 50, 1, 0)], [false, true, true]);
    }

    #[test]
    fn a_range_that_may_hold_a_deleted_key_is_not_taken() {
        assert_eq!([admits(50, 20, 1, 0), admits(50, 0, 2, 0), admits(50, 50, 1, 0)], [false, false, true]);
    }

    #[test]
    fn any_range_is_taken_while_no_tombstone_can_have_gone() {
        assert!(admits(0, 50, 1, 2000) && admits(50, 0, 2, 2000));
    }
}
