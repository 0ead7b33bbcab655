//! A store's bounded caches. Cold data has caches of its own, so that it never evicts the tail.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::rc::{Rc, Weak};

use bytes::Bytes;
use tokio::sync::Semaphore;

use super::cold::{Bookmarks, Windows};
use super::index::Kind;
use super::layout::LOG;
use super::lru::Lru;
use super::segment::SegmentId;
use super::tail_limit::TailLimit;
use super::{Log, Store, Tuning, patiently};
use crate::env::{Env, HeldBytes, MemoryUse, Priority, Signal};
use crate::types::{Offset, PartitionId};

const SEARCHES_AT_ONCE: usize = 4;

/// A swap closes the old file itself, whereas what was read from it ages out under its generation.
type FileKey = (PartitionId, Offset);
/// The number counts the log's truncations.
pub type SegmentKey = (PartitionId, u32, SegmentId);

pub struct Caches<E: Env> {
    files: RefCell<Lru<FileKey, Rc<E::File>>>,
    pub windows: RefCell<Windows>,
    pub bookmarks: Bookmarks,
    /// In these caches or not.
    pub held_windows: HeldBytes,
    pub readers: Semaphore,
    /// Each search by time holds a window and a batch.
    pub searchers: Semaphore,
    pub indexes: RefCell<Lru<(SegmentKey, Kind), Bytes>>,
    /// Segments whose index files recovery found missing or short.
    pub index_repairs: RefCell<VecDeque<(Rc<Log>, SegmentId)>>,
    /// Index files are read, and so rebuilt, by one task at a time.
    pub loading_index: Cell<bool>,
    pub index_work: Signal,
    /// Written pieces of all logs, oldest first, with the size of the buffer that each holds.
    tail_order: RefCell<VecDeque<(Weak<Log>, usize)>>,
    tail_bytes: Cell<usize>,
    tail_limit: RefCell<TailLimit>,
    pub tail_cursor: E::Cursor,
}

impl<E: Env> Caches<E> {
    pub fn new(tuning: &Tuning) -> Self {
        Self {
            held_windows: HeldBytes::default(),
            readers: Semaphore::new((tuning.cold_cache_bytes / (4 * tuning.window_bytes as usize)).clamp(4, 64)),
            searchers: Semaphore::new(SEARCHES_AT_ONCE),
            files: RefCell::new(Lru::new(tuning.open_files)),
            windows: RefCell::new(Windows::new(tuning)),
            bookmarks: Bookmarks::new(tuning),
            indexes: RefCell::new(Lru::new(tuning.index_cache_bytes)),
            index_repairs: RefCell::default(),
            loading_index: Cell::new(false),
            index_work: Signal::default(),
            tail_order: RefCell::default(),
            tail_bytes: Cell::new(0),
            tail_cursor: E::Cursor::default(),
            tail_limit: RefCell::new(TailLimit::new(tuning.least_tail_cache_bytes, tuning.tail_cache_bytes)),
        }
    }

    pub fn keep_file(&self, log: &Log, segment: Offset, file: Rc<E::File>) {
        self.files.borrow_mut().insert((log.id, segment), file, 1);
    }

    /// Counts a log's newly written piece, and evicts the oldest of any log to make room.
    pub fn keep_written(&self, log: &Rc<Log>, buffer_len: usize) {
        log.tail_mut().note_period(self.tail_limit.borrow().period());
        self.tail_limit.borrow_mut().note_write(buffer_len);
        self.tail_order.borrow_mut().push_back((Rc::downgrade(log), buffer_len));
        self.tail_bytes.update(|total| total + buffer_len);
        self.evict_written();
    }

    fn evict_written(&self) {
        let (mut order, mut total) = (self.tail_order.borrow_mut(), self.tail_bytes.get());
        while total > self.tail_limit.borrow().bytes()
            && let Some((log, len)) = order.pop_front()
        {
            total -= len;
            if let Some(log) = log.upgrade() {
                log.tail_mut().evict_oldest();
            }
        }
        self.tail_bytes.set(total);
    }

    pub fn queue_index_repairs(&self, log: &Rc<Log>, segments: Vec<SegmentId>) {
        self.index_repairs.borrow_mut().extend(segments.into_iter().map(|segment| (log.clone(), segment)));
        self.index_work.notify();
    }

    pub fn forget_file(&self, log: &Log, segment: Offset) {
        self.files.borrow_mut().remove((log.id, segment));
    }

    /// Closes a deleted or truncated log's files, which would keep their disk space. The other caches age out.
    pub fn forget(&self, log: &Log) {
        for segment in &log.state().segments {
            self.forget_file(log, segment.base);
        }
    }
}

impl Log {
    pub(super) fn cache_key(&self, segment: SegmentId) -> SegmentKey {
        (self.id, self.truncations(), segment)
    }

    /// The most that a read from there takes if it may take only one batch.
    pub fn largest_batch_near(&self, from: Offset) -> usize {
        self.state().segment_reaching(from).map_or(0, |segment| segment.largest_batch as usize)
    }
}

impl<E: Env> Store<E> {
    /// While memory is short, each call makes the tail cache smaller.
    pub fn fit_caches(&self, memory: MemoryUse) {
        let (caches, is_short) = (&self.caches, memory > MemoryUse::Normal);
        caches.windows.borrow_mut().fit(is_short);
        caches.tail_limit.borrow_mut().fit(is_short, caches.tail_bytes.get());
        caches.evict_written();
    }

    /// For `len` bytes that were read from disk. They count if the tail cache at its largest would have held them.
    pub(super) fn note_miss(self: &Rc<Self>, log: &Log, from: Offset, len: usize) {
        let period = self.caches.tail_limit.borrow().period();
        if from < log.rewritten_to.get() || !log.tail().recent_writes().include(from, period) {
            return;
        }
        let Some(step) = self.caches.tail_limit.borrow_mut().note_miss(len) else { return };
        let store = self.clone();
        self.env.spawn(Priority::Background, async move {
            store.env.prepare_cache(step).await;
            store.caches.tail_limit.borrow_mut().grow(step);
        });
    }

    pub(super) async fn segment_file(&self, log: &Log, segment: Offset) -> io::Result<Rc<E::File>> {
        if let Some(file) = self.caches.files.borrow_mut().get((log.id, segment)) {
            return Ok(file);
        }
        let (path, id) = (log.file(segment, LOG), log.state().segment_holding(segment).map(|s| s.id()));
        let file = Rc::new(patiently(&self.env, async || self.env.open(&path).await).await?);
        // The name may have passed to another file meanwhile. The reader finds that out for itself.
        if id.is_some_and(|id| id.base == segment && log.segment(id).is_ok()) {
            self.caches.keep_file(log, segment, file.clone());
        }
        Ok(file)
    }
}
