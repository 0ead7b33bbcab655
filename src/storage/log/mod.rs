//! One partition's log, as its shard holds it.

mod files;
mod life;
mod queue;
mod swaps;
mod watermarks;

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use self::files::Files;
pub use self::files::{Flush, Written};
pub use self::life::Admission;
use self::life::Life;
pub use self::queue::{Awaited, LogQueue};
use self::swaps::Swaps;
use self::watermarks::Watermarks;
use super::cleaner::Cleaning;
use super::layout;
use super::producers::{ProducerSummary, Producers};
use super::records::{ReadLimit, Records};
use super::recovery::RecoveredLog;
use super::scan::{Fault, Scanner, Source};
use super::segment::{Place, Segment, SegmentId};
use super::space::Promised;
use super::state::{LONGEST_GAP, LocalStart, LogStart, LogState};
use super::tail::Tail;
use super::transactions::Begun;
use super::unsynced::Acks;
use super::writer::Growth;
use crate::config::TopicConfig;
use crate::env::Signal;
use crate::protocol::batch::Header;
use crate::protocol::marker::Marker;
use crate::types::{LeaderEpoch, Offset, PartitionId};

/// The log is damaged or deleted, or its disk has failed. The cause has been logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unavailable;

/// What a checkpoint says of a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Checkpointed {
    pub start: LogStart,
    /// Recovery neither reads nor writes the segments below this one.
    pub active: Offset,
}

impl Checkpointed {
    pub fn of(state: &LogState) -> Self {
        Self { start: state.log_start(), active: state.active_base() }
    }

    /// How far the local segments may be dropped, once this checkpoint is durable.
    pub fn local_start(self) -> LocalStart {
        self.start.needs_local().min(LocalStart(self.active))
    }
}

pub struct Log {
    pub id: PartitionId,
    pub(super) dir: PathBuf,
    /// Coordinators keep their state in it, so it is the last to be refused room.
    pub(super) is_internal: bool,
    /// The base checkpoint has it.
    pub(super) is_in_base: bool,
    config: RefCell<Arc<TopicConfig>>,
    state: RefCell<LogState>,
    tail: RefCell<Tail>,
    marks: Watermarks,
    files: Files,
    checkpointed: Cell<Checkpointed>,
    life: Cell<Life>,
    is_paused: Cell<bool>,
    admission: Cell<Admission>,
    truncations: Cell<u32>,
    /// Tasks that may touch the directory. See `Using`.
    users: Cell<u32>,
    /// A bit for each `LogQueue` that it is in.
    queues: Cell<u8>,
    /// Each of these keeps its own state private.
    pub(super) acks: Acks,
    pub(super) promised: Promised,
    pub(super) growth: Growth,
    pub(super) swaps: Swaps,
    pub(super) cleaning: Cleaning,
}

impl Log {
    /// It counts its truncations from `truncations`.
    pub(super) fn new(
        id: PartitionId,
        root: &Path,
        topic: &str,
        config: Arc<TopicConfig>,
        found: RecoveredLog,
        truncations: u32,
    ) -> Self {
        let RecoveredLog { state, is_in_base, padding, .. } = found;
        let (marks, files) = (Watermarks::new(state.committed), Files::default());
        marks.reset(state.next_offset);
        files.reset(&state, padding);
        Self {
            id,
            dir: root.join(layout::partition_dir_name(topic, id.index)),
            is_internal: topic.starts_with("__"),
            is_in_base,
            config: RefCell::new(config),
            checkpointed: Cell::new(Checkpointed::of(&state)),
            state: RefCell::new(state),
            tail: RefCell::default(),
            marks,
            files,
            life: Cell::new(Life::Open),
            is_paused: Cell::default(),
            admission: Cell::new(Admission::Open),
            truncations: Cell::new(truncations),
            users: Cell::default(),
            queues: Cell::default(),
            acks: Acks::default(),
            promised: Promised::default(),
            growth: Growth::default(),
            swaps: Swaps::default(),
            cleaning: Cleaning::default(),
        }
    }

    /// It moves only once a crash cannot move it back.
    pub fn start_offset(&self) -> Offset {
        self.checkpointed().start.0
    }

    pub fn next_offset(&self) -> Offset {
        self.state().next_offset
    }

    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.epochs().last().map(|&(epoch, _)| epoch)
    }

    /// Each epoch that wrote here, with its start. After a gap, an epoch starts where the gap does.
    pub fn epochs(&self) -> Ref<'_, [(LeaderEpoch, Offset)]> {
        Ref::map(self.state(), |state| &state.epochs[..])
    }

    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.state().epoch_at(offset)
    }

    /// No batch may get an earlier `LogAppendTime`, even if the clock says so, or another leader's was ahead.
    pub fn earliest_append_time(&self) -> i64 {
        self.state().segments.last().map_or(i64::MIN, |active| active.appended_ms)
    }

    pub fn producers(&self) -> Ref<'_, Producers> {
        Ref::map(self.state(), |state| &state.producers)
    }

    pub fn describe_producers(&self) -> Vec<ProducerSummary> {
        self.producers().summaries(&self.state().transactions.open)
    }

    pub fn open_transaction(&self, producer_id: i64) -> Option<Begun> {
        self.state().transactions.open.get(producer_id)
    }

    pub fn config(&self) -> Ref<'_, Arc<TopicConfig>> {
        self.config.borrow()
    }

    pub fn size(&self) -> u64 {
        self.state().segments.iter().map(|segment| segment.size).sum()
    }

    pub fn is_compacted(&self) -> bool {
        self.config().compacted
    }

    /// Reads without I/O, or gives `None` if the disk is needed. `from` must be in the log or at its end.
    pub fn read_cached(&self, from: Offset, limit: ReadLimit) -> Option<Records> {
        let limit = ReadLimit { below: limit.below.min(self.staged_offset()), ..limit };
        if from >= limit.below || (limit.max_bytes == 0 && !limit.at_least_one) {
            return Some(Records::default());
        }
        if self.is_cached(from) { self.tail_mut().read(from, limit) } else { None }
    }

    /// The most that a read from there takes if it may take only one batch.
    pub fn largest_batch_near(&self, from: Offset) -> usize {
        self.state().segment_reaching(from).map_or(0, |segment| segment.largest_batch as usize)
    }

    pub(super) fn is_cached(&self, offset: Offset) -> bool {
        !self.swaps.has_replaced(offset) && self.tail().holds(offset)
    }

    pub(super) fn serves(&self, from: Offset) -> bool {
        from >= self.start_offset() && !self.is_truncating()
    }

    /// Retention or compaction may take a segment away at any await.
    pub(super) fn segment(&self, id: SegmentId) -> Result<Ref<'_, Segment>, Fault> {
        let is_settled = !self.swaps.is_swapping(id.base);
        Ref::filter_map(self.state(), |state| state.segment_holding(id.base).filter(|s| s.id() == id && is_settled))
            .map_err(|_| Fault::Gone)
    }

    /// The end of a segment's offsets, if they may have gaps.
    pub(super) fn gaps_until(&self, segment: &Segment) -> Option<Offset> {
        (segment.is_compacted() || segment.base < self.state().gaps_below).then_some(segment.next_offset)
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

    /// Nothing that was cached or read under one count is true under another.
    pub fn truncations(&self) -> u32 {
        self.truncations.get()
    }

    pub(super) fn state(&self) -> Ref<'_, LogState> {
        self.state.borrow()
    }

    /// For any change but of the log's end, which only `push` and `replace_state` move.
    pub(super) fn edit<T>(&self, change: impl FnOnce(&mut LogState) -> T) -> T {
        let mut state = self.state.borrow_mut();
        let (end, outcome) = (state.next_offset, change(&mut state));
        assert_eq!(state.next_offset, end, "the end of {} moved without an append", self.dir.display());
        outcome
    }

    pub(super) fn tail(&self) -> Ref<'_, Tail> {
        self.tail.borrow()
    }

    pub(super) fn tail_mut(&self) -> RefMut<'_, Tail> {
        self.tail.borrow_mut()
    }

    pub(super) fn checkpointed(&self) -> Checkpointed {
        self.checkpointed.get()
    }

    pub(super) fn note_checkpointed(&self, checkpointed: Checkpointed) {
        self.checkpointed.set(checkpointed);
    }

    pub(super) fn reconfigure(&self, config: Arc<TopicConfig>) {
        self.config.replace(config);
    }

    pub(super) fn users(&self) -> u32 {
        self.users.get()
    }

    /// Begins a new segment if the batch needs one, and gives the batch's place.
    pub(super) fn make_room_for(&self, batch: &Header, now_ms: i64) -> Place {
        let (mut state, config) = (self.state.borrow_mut(), self.config());
        let has_room = |active: &Segment| !active.is_full_for(batch, &config, self.roll_jitter_ms(active.base), now_ms);
        if batch.base_offset - state.next_offset > LONGEST_GAP {
            state.roll_at(batch.base_offset, config.index_interval_bytes, now_ms);
        } else if !state.segments.last().is_some_and(has_room) {
            state.roll(config.index_interval_bytes, now_ms);
        }
        state.end().expect("the log has a segment")
    }

    /// Differs between segments and between partitions, yet needs no storing.
    fn roll_jitter_ms(&self, segment: Offset) -> i64 {
        let config = self.config();
        match config.segment_jitter_ms.min(config.segment_ms) {
            ..=0 => 0,
            most => {
                let seed = self.id.topic.0.as_u64_pair().0 ^ (self.id.index as u64) << 40 ^ segment.0 as u64;
                fastrand::Rng::with_seed(seed).i64(0..most)
            }
        }
    }

    /// Adds a batch in memory, at the place that `make_room_for` gave.
    pub(super) fn push(&self, place: Place, header: &Header, batch: Bytes, now_ms: i64) {
        let marker = header.is_control().then(|| Marker::read(&batch)).flatten();
        let mut state = self.state.borrow_mut();
        assert_eq!(self.life.get(), Life::Open, "{} takes a batch while it is out of service", self.dir.display());
        assert!(header.base_offset >= state.next_offset, "the offsets of {} go back", self.dir.display());
        self.tail_mut().push(place, state.next_offset, header, batch);
        state.replay(header, marker, now_ms);
        if marker.is_some() {
            state.transactions.settle_below(self.committed_offset());
        }
    }

    /// After a repair has put other bytes under the same name.
    pub(super) fn invalidate_caches(&self) {
        self.truncations.update(|count| count + 1);
    }

    /// Moves the end of a log that takes no batches. All of `state` must be in the segment files.
    pub(super) fn replace_state(&self, state: LogState) {
        assert_ne!(self.life.get(), Life::Open, "{} gets a new end while it takes batches", self.dir.display());
        self.invalidate_caches();
        self.files.reset(&state, 0);
        self.marks.reset(state.next_offset);
        self.state.replace_with(|old| LogState { generation: old.generation, ..state });
    }

    /// As `replace_state`, and forgets all that was derived from the old one. A halted log may be written again.
    pub(super) fn truncate_to(&self, state: LogState) {
        assert!(self.is_truncating() && self.users() == 1, "{} is truncated while in use", self.dir.display());
        self.life.set(Life::Truncating);
        self.tail_mut().clear();
        self.files.forget_truncated();
        self.swaps.forget_tail();
        self.cleaning.forget_retired();
        self.acks.cut_to(state.next_offset);
        self.replace_state(LogState { has_uncut_files: true, ..state });
    }
}

/// Counts a task as a user of a log's directory. Deletion and truncation wait for those.
pub struct Using {
    log: Rc<Log>,
    released: Rc<Signal>,
}

impl Using {
    pub fn new(log: &Rc<Log>, released: &Rc<Signal>) -> Result<Self, Unavailable> {
        if log.is_deleted() {
            return Err(Unavailable);
        }
        log.users.update(|count| count + 1);
        Ok(Self { log: log.clone(), released: released.clone() })
    }
}

impl Drop for Using {
    fn drop(&mut self) {
        self.log.users.update(|count| count - 1);
        self.released.notify();
    }
}
