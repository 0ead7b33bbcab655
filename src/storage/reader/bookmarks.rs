//! Where cold reads have stopped. A consumer that carries on from there needs no index.

use std::cell::RefCell;

use super::lru::Lru;
use super::walk::Stop;
use crate::storage::segment::SegmentId;
use crate::storage::{Log, Tuning};
use crate::types::{Offset, PartitionId};

/// With its share of the map.
const BOOKMARK_BYTES: usize = 320;
const FEWEST_BOOKMARKS: usize = 8;
const MOST_BOOKMARKS: usize = 16_384;

#[derive(Clone, Copy)]
pub struct Bookmark {
    pub segment: SegmentId,
    pub stop: Stop,
    /// Of the batch there, as its header has it.
    pub next_len: Option<usize>,
    /// How much has been read up to there without a jump.
    pub streak: u64,
    pub has_read_ahead: bool,
}

/// The number counts the log's truncations.
type Key = (PartitionId, u32, Offset);

pub struct Bookmarks(RefCell<Lru<Key, Bookmark>>);

impl Bookmarks {
    pub fn new(tuning: &Tuning) -> Self {
        let count = (tuning.index_cache_bytes / 2 / BOOKMARK_BYTES).clamp(FEWEST_BOOKMARKS, MOST_BOOKMARKS);
        Self(RefCell::new(Lru::new(count)))
    }

    /// It stays, for other consumers that pass there.
    pub fn get(&self, log: &Log, offset: Offset) -> Option<Bookmark> {
        self.0.borrow_mut().get((log.id, log.truncations(), offset))
    }

    /// `truncations` is the log's count from before the read.
    pub fn put(&self, log: &Log, truncations: u32, offset: Offset, bookmark: Bookmark) {
        self.0.borrow_mut().insert((log.id, truncations, offset), bookmark, 1);
    }
}
