//! One partition's log, as its shard holds it.

use std::cell::{Cell, Ref, RefCell};
use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;

use super::compaction::Lane;
use super::intake::Intake;
use super::layout;
use super::producers::{ProducerSummary, Producers};
use super::records::{ReadLimit, Records};
use super::scan::{Fault, Scanner, Source};
use super::segment::{Place, Segment, SegmentId};
use super::space::{Growth, Room};
use super::state::LogState;
use super::tail::Tail;
use super::transactions::Begun;
use super::unsynced::Ahead;
use super::watermarks::Watermarks;
use crate::config::TopicConfig;
use crate::protocol::batch::Header;
use crate::types::{LeaderEpoch, Offset, PartitionId};

/// The log is damaged or deleted, or its disk has failed. The cause has been logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unavailable;

/// How far the segment files have come.
#[derive(Clone, Copy, Debug)]
pub(super) struct Written {
    pub end: Place,
    pub next_offset: Offset,
    /// The last file's length, with padding and room reserved ahead.
    pub file_len: u64,
}

impl Written {
    /// For a log that is wholly in its segment files, cut to their exact lengths.
    pub fn all_of(state: &LogState) -> Option<Self> {
        state.end().map(|end| Self { end, next_offset: state.next_offset, file_len: end.position })
    }

    /// For a log whose last file is new.
    pub fn nothing_of(segment: Offset) -> Self {
        Self { end: Place { segment, position: 0 }, next_offset: segment, file_len: 0 }
    }

    pub fn is_padded(&self) -> bool {
        self.file_len > self.end.position
    }
}

/// What a checkpoint says of a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Checkpointed {
    pub start: Offset,
    /// Recovery neither reads nor writes the segments below this one.
    pub active: Offset,
}

impl Checkpointed {
    pub fn of(state: &LogState) -> Self {
        Self { start: state.start_offset, active: state.active_base() }
    }
}

pub struct Log {
    pub id: PartitionId,
    pub(super) config: RefCell<Arc<TopicConfig>>,
    pub(super) dir: PathBuf,
    pub(super) lane: Lane,
    pub(super) state: RefCell<LogState>,
    pub(super) tail: RefCell<Tail>,
    pub(super) marks: Watermarks,
    pub(super) ahead: Ahead,
    pub(super) checkpointed: Cell<Checkpointed>,
    /// `None` until the first segment file exists. Every segment write is synced.
    pub(super) written: Cell<Option<Written>>,
    /// What the disk's ledger counts for its batches and files that are not written yet.
    pub(super) promised: Cell<Room>,
    pub(super) growth: Cell<Growth>,
    /// The bytes of the last block, if it is partly filled and still cached.
    pub(super) partial_block: RefCell<Option<Bytes>>,
    /// A checkpoint waits for the segments to reach this place.
    pub(super) flush_target: Cell<Option<Place>>,
    /// The tail's copies of batches below this offset are from before a compaction.
    pub(super) rewritten_to: Cell<Offset>,
    /// Counts the segments that compaction has put in place.
    pub(super) rewrites: Cell<u32>,
    /// The segment whose name is passing to another file.
    pub(super) swapping: Cell<Option<Offset>>,
    pub(super) compacting: Cell<bool>,
    /// A truncation is asked for or under way.
    pub(super) cutting: Cell<bool>,
    /// Counts truncations, so that nothing cached before one is found after it.
    pub(super) cuts: Cell<u32>,
    /// The directory is known to have the file that allows for gaps.
    pub(super) has_gap_marker: Cell<bool>,
    /// The bases and sizes of segments that have left the log, and whose files are still there.
    pub(super) doomed: RefCell<VecDeque<(Offset, u64)>>,
    /// How much can be appended before `retention.bytes` lets a segment go.
    pub(super) room_bytes: Cell<u64>,
    /// Tasks that may touch the directory. Deletion waits for them.
    pub(super) users: Cell<u32>,
    pub(super) flushing: Cell<bool>,
    /// A segment write in flight holds batches that the journal lacks. Journaling later ones would leave a hole.
    pub(super) bypassing: Cell<bool>,
    pub(super) awaits_commit: Cell<bool>,
    pub(super) awaits_note: Cell<bool>,
    pub(super) awaits_checkpoint: Cell<bool>,
    /// Nothing more is written: the log is deleted, or its files or disk have failed.
    pub(super) halted: Cell<bool>,
    pub(super) intake: Cell<Intake>,
    pub(super) has_new_intake: Cell<bool>,
    pub(super) deleted: Cell<bool>,
    /// As in `LogState`, whose own is only read at the start.
    pub(super) rank: Cell<i64>,
    pub(super) is_in_base: Cell<bool>,
    /// It takes no batches for the moment, since it is passing to another directory.
    pub(super) is_paused: Cell<bool>,
}

impl Log {
    /// `state` must be wholly in its segment files, cut to their exact lengths.
    pub(super) fn new(id: PartitionId, dir: PathBuf, lane: Lane, config: Arc<TopicConfig>, state: LogState) -> Self {
        let marks = Watermarks::default();
        marks.reset(state.next_offset, state.committed);
        Self {
            id,
            config: RefCell::new(config),
            dir,
            lane,
            rank: Cell::new(state.rank),
            is_in_base: Cell::default(),
            is_paused: Cell::default(),
            marks,
            ahead: Ahead::default(),
            checkpointed: Cell::new(Checkpointed::of(&state)),
            written: Cell::new(Written::all_of(&state)),
            state: RefCell::new(state),
            tail: RefCell::default(),
            promised: Cell::default(),
            growth: Cell::default(),
            partial_block: RefCell::default(),
            flush_target: Cell::default(),
            rewritten_to: Cell::default(),
            rewrites: Cell::default(),
            swapping: Cell::default(),
            compacting: Cell::default(),
            cutting: Cell::default(),
            cuts: Cell::default(),
            has_gap_marker: Cell::default(),
            doomed: RefCell::default(),
            room_bytes: Cell::default(),
            users: Cell::default(),
            flushing: Cell::default(),
            bypassing: Cell::default(),
            awaits_commit: Cell::default(),
            awaits_note: Cell::default(),
            awaits_checkpoint: Cell::default(),
            halted: Cell::default(),
            intake: Cell::new(Intake::Open),
            has_new_intake: Cell::default(),
            deleted: Cell::default(),
        }
    }

    /// It moves only once a crash cannot move it back.
    pub fn start_offset(&self) -> Offset {
        self.checkpointed.get().start
    }

    pub fn next_offset(&self) -> Offset {
        self.state.borrow().next_offset
    }

    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.epochs().last().map(|&(epoch, _)| epoch)
    }

    /// Each epoch that wrote here, with its start. After a gap, an epoch starts where the gap does.
    pub fn epochs(&self) -> Ref<'_, [(LeaderEpoch, Offset)]> {
        Ref::map(self.state.borrow(), |state| &state.epochs[..])
    }

    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.state.borrow().epoch_at(offset)
    }

    pub fn producers(&self) -> Ref<'_, Producers> {
        Ref::map(self.state.borrow(), |state| &state.producers)
    }

    pub(super) fn expire_producers(&self, now_ms: i64, expiry_ms: i64) {
        let LogState { producers, transactions, .. } = &mut *self.state.borrow_mut();
        producers.expire(now_ms, expiry_ms, &transactions.open);
    }

    pub fn describe_producers(&self) -> Vec<ProducerSummary> {
        self.producers().summaries(&self.state.borrow().transactions.open)
    }

    pub fn open_transaction(&self, producer_id: i64) -> Option<Begun> {
        self.state.borrow().transactions.open.get(producer_id)
    }

    pub fn is_lost(&self) -> bool {
        self.state.borrow().lost.is_some()
    }

    pub fn config(&self) -> Ref<'_, Arc<TopicConfig>> {
        self.config.borrow()
    }

    pub fn size(&self) -> u64 {
        self.state.borrow().segments.iter().map(|segment| segment.size).sum()
    }

    pub fn is_compacted(&self) -> bool {
        self.config.borrow().compacted
    }

    pub fn is_readable(&self) -> bool {
        !self.deleted.get() && !self.is_lost()
    }

    pub fn is_writable(&self) -> bool {
        !self.halted.get() && !self.is_lost()
    }

    /// Reads without I/O, or gives `None` if the disk is needed. `from` must be in the log or at its end.
    pub fn read_cached(&self, from: Offset, limit: ReadLimit) -> Option<Records> {
        let limit = ReadLimit { below: limit.below.min(self.staged_offset()), ..limit };
        if from >= limit.below || (limit.max_bytes == 0 && !limit.at_least_one) {
            return Some(Records::default());
        }
        if self.is_cached(from) { self.tail.borrow_mut().read(from, limit) } else { None }
    }

    pub(super) fn is_cached(&self, offset: Offset) -> bool {
        offset >= self.rewritten_to.get() && self.tail.borrow().holds(offset)
    }

    pub(super) fn serves(&self, from: Offset) -> bool {
        from >= self.start_offset() && !self.cutting.get()
    }

    pub(super) fn file(&self, segment: Offset, extension: &str) -> PathBuf {
        self.dir.join(layout::segment_file_name(segment, extension))
    }

    /// Retention or compaction may take a segment away at any await.
    pub(super) fn segment(&self, id: SegmentId) -> Result<Ref<'_, Segment>, Fault> {
        let is_settled = self.swapping.get() != Some(id.base);
        Ref::filter_map(self.state.borrow(), |state| {
            state.segment_holding(id.base).filter(|s| s.id() == id && is_settled)
        })
        .map_err(|_| Fault::Gone)
    }

    /// The end of a segment's offsets, if they may have gaps.
    pub(super) fn gaps_until(&self, segment: &Segment) -> Option<Offset> {
        (segment.is_compacted() || segment.base < self.state.borrow().gaps_below).then_some(segment.next_offset)
    }

    pub(super) fn has_gaps_in(&self, segment: SegmentId) -> Result<bool, Fault> {
        Ok(self.gaps_until(&*self.segment(segment)?).is_some())
    }

    /// As `Scanner::peek`. Neither a batch's length nor its epoch is under its checksum, so both are checked against
    /// what the log knows.
    pub(super) async fn peek_checked(
        &self,
        scanner: &mut Scanner<impl Source>,
        largest_batch: u32,
    ) -> Result<Option<Header>, Fault> {
        let Some(batch) = scanner.peek().await? else { return Ok(None) };
        if batch.len > largest_batch as usize || self.epoch_at(batch.base_offset) != Some(batch.leader_epoch) {
            return Err(scanner.invalid("the batch there has the wrong length or leader epoch"));
        }
        Ok(Some(batch))
    }

    pub(super) fn is_written_to(&self, place: Option<Place>) -> bool {
        self.written.get().map(|written| written.end) >= place
    }

    /// How much of a segment is in its file.
    pub(super) fn written_len(&self, segment: SegmentId) -> Result<u64, Fault> {
        let size = self.segment(segment)?.size;
        Ok(match self.written.get() {
            Some(Written { end, .. }) if end.segment == segment.base => end.position,
            Some(Written { end, .. }) if end.segment > segment.base => size,
            _ => 0,
        })
    }
}
