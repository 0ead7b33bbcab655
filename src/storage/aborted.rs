//! The index of aborted transactions, in Kafka's format. An entry belongs to the segment that holds its marker, and
//! moves to that segment's file as the entries of the other indexes do.

use super::index::Index;
use super::transactions::{Begun, Open};
use crate::protocol::batch::Header;
use crate::protocol::marker::{Marker, Outcome};
use crate::types::Offset;
use crate::types::codec::{Codec, stored_fields};
use crate::types::planted::{Fault, is_planted};

pub const ENTRY_LEN: usize = 34;
const ENTRY_VERSION: i16 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aborted {
    pub producer_id: i64,
    pub first: Offset,
    pub marker: Offset,
    /// No transaction that ends later began below this, so a search can stop here.
    pub(super) stable: Offset,
}
stored_fields!(Aborted { producer_id, first, marker, stable });

impl Aborted {
    pub(super) fn read(entry: &[u8; ENTRY_LEN]) -> Self {
        <(i16, Self)>::from_bytes(entry).expect("any bytes make an entry's numbers").1
    }
}

/// Splits an index into the entries whose markers lie below `offset`, and the rest.
pub(super) fn split(entries: &[u8], offset: Offset) -> (&[u8], &[u8]) {
    let below = entries.as_chunks().0.partition_point(|entry| Aborted::read(entry).marker < offset);
    entries.split_at(below * ENTRY_LEN)
}

/// A segment's part in its log's transactions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Aborts {
    /// With this, the segment's own batches are enough to rebuild the index.
    pub open_at_base: Vec<(i64, Begun)>,
    /// Spares readers further on the loading of the index.
    last_marker: Option<Offset>,
    pub index: Index,
}
stored_fields!(Aborts { open_at_base, last_marker, index });

impl Aborts {
    pub fn new(open_at_base: Vec<(i64, Begun)>) -> Self {
        Self { open_at_base, ..Self::default() }
    }

    /// `batch` has ended a transaction, and left those in `open`. Only a marker that says so commits one.
    pub fn note_end(&mut self, batch: &Header, marker: Option<Marker>, ended: Begun, open: &Open) {
        if marker.is_none_or(|marker| marker.outcome == Outcome::Abort) && !is_planted(Fault::UnlistedAborts) {
            let stable = open.oldest().unwrap_or(batch.next_offset());
            let entry =
                Aborted { producer_id: batch.producer_id, first: ended.first, marker: batch.base_offset, stable };
            (ENTRY_VERSION, entry).put(&mut self.index.pending);
            self.last_marker = Some(entry.marker);
        }
    }

    pub fn has_marker_from(&self, offset: Offset) -> bool {
        self.last_marker >= Some(offset)
    }

    /// Forgets the markers from `end` on, given the whole of the index.
    pub fn cut(&mut self, end: Offset, entries: &[u8]) {
        let kept = split(entries, end).0;
        self.last_marker = kept.last_chunk().map(|entry| Aborted::read(entry).marker);
        self.index.cut_to(kept);
    }
}
