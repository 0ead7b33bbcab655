//! The digests by which the base offsets of a segment with gaps are checked as it is read.
//!
//! No checksum covers a batch's base offset, and after a gap a wrong one may fit between its neighbours. The checkpoint
//! has a digest of all of a segment's base offsets. Here its value is kept for places along the way, so that a read
//! need only walk from the place before its batches to the place after them.
//!
//! Any of those places may be missing, since a read then walks further and notes what it has passed. So their file is
//! never synced, and a segment that has none gets it from its first read.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;
use tracing::warn;

use super::lru::Lru;
use super::{SegmentKey, cache_key};
use crate::env::Env;
use crate::protocol::batch::Header;
use crate::storage::context::Context;
use crate::storage::layout::DIGESTS;
use crate::storage::scan::Fault;
use crate::storage::sealed::Format;
use crate::storage::segment::{Segment, SegmentId, digest_with, digest_without};
use crate::storage::state::LogState;
use crate::storage::{Log, ReadLimit, if_present};
use crate::types::Offset;
use crate::types::codec::{Codec, stored_fields};

const FORMAT: Format = Format { magic: b"BOBBINDG", version: 1 };
/// The most that lies between two points, unless it is a single batch.
const WIDEST_SPACING: u64 = 32 << 10;
/// They are closer in a small segment, so that damage to one batch leaves most of it provable for a repair.
const SPACING_DIVISOR: u64 = 32;
/// What a cached segment costs beside its points.
const ENTRY_BYTES: usize = 256;

/// A place between two batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Point {
    pub position: u64,
    /// Of the batch before it.
    pub next_offset: Offset,
    pub digest: u64,
}
stored_fields!(Point { position, next_offset, digest });

impl Point {
    fn end_of(segment: &Segment) -> Self {
        Self { position: segment.size, next_offset: segment.next_offset, digest: segment.offsets_digest }
    }

    pub fn after(self, batch: &Header) -> Self {
        let position = self.position + batch.len as u64;
        Self { position, next_offset: batch.next_offset(), digest: digest_with(self.digest, batch) }
    }

    /// Whether it is kept, given the position of the last that was and the batch that follows.
    pub fn is_due(self, last: u64, batch: &Header) -> bool {
        let spacing = (self.position / SPACING_DIVISOR).min(WIDEST_SPACING);
        self.position > last && self.position + batch.len as u64 - last > spacing
    }
}

/// Points of one segment that are known to be right, in order.
#[derive(Default)]
pub struct Digests {
    points: Vec<Point>,
    is_loaded: bool,
    is_changed: bool,
}

impl Digests {
    /// Comes before `segment` takes `batch`. Says whether it has made a point.
    pub fn note(&mut self, segment: &Segment, batch: &Header) -> bool {
        let end = Point::end_of(segment);
        let is_due = end.is_due(self.points.last().map_or(0, |last| last.position), batch);
        self.points.extend(is_due.then_some(end));
        self.is_changed = true;
        is_due
    }

    /// The contents of the file of a whole segment, if it needs one.
    pub fn file_for(&self, segment: &Segment) -> Option<Bytes> {
        self.file(segment.id(), Point::end_of(segment))
    }

    fn file(&self, segment: SegmentId, end: Point) -> Option<Bytes> {
        let before = self.points.iter().copied().take_while(|point| point.position < end.position);
        let points = Vec::from_iter(before.chain([end]));
        (points.len() > 1).then(|| FORMAT.seal(|out| (segment.generation, points).put(out)))
    }

    pub(super) fn points(&self) -> &[Point] {
        &self.points
    }

    pub(super) fn add(&mut self, points: Vec<Point>) {
        self.points.extend(points);
        self.points.sort();
        self.points.dedup();
    }

    fn weight(&self) -> usize {
        ENTRY_BYTES + self.points.capacity() * size_of::<Point>()
    }
}

impl Log {
    /// Of the offsets in the file that was written last, if it has gaps.
    pub(in crate::storage) fn written_digest(&self) -> Option<u64> {
        let (base, state) = (self.written()?.end.segment, self.state());
        let segment = state.segment_holding(base).filter(|it| base < state.gaps_below && !it.is_compacted())?;
        self.written_point(segment.id()).ok().map(|point| point.digest)
    }

    /// The point at the end of a segment's file.
    pub(super) fn written_point(&self, id: SegmentId) -> Result<Point, Fault> {
        let (position, mut segment) = (self.written_len(id)?, Point::end_of(&*self.segment(id)?));
        if position < segment.position {
            let written = self.written().filter(|written| written.end.segment == id.base);
            let from = written.map_or(id.base, |written| written.next_offset);
            let all = ReadLimit { below: segment.next_offset, max_bytes: usize::MAX, at_least_one: true };
            let unwritten = Vec::from_iter(self.tail_mut().read(from, all).unwrap_or_default().headers());
            let undo = |digest, batch: &Header| digest_without(digest, batch.base_offset);
            segment = Point { position, next_offset: from, digest: unwritten.iter().rfold(segment.digest, undo) };
        }
        Ok(segment)
    }
}

/// Of the segments that were read or written last.
pub struct DigestCache<E> {
    env: E,
    cache: RefCell<Lru<SegmentKey, Rc<RefCell<Digests>>>>,
}

impl<E: Env> DigestCache<E> {
    pub(super) fn new(cx: &Context<E>) -> Self {
        Self { env: cx.env.clone(), cache: RefCell::new(Lru::new(cx.tuning.index_cache_bytes / 2)) }
    }

    /// Comes before the active segment takes `batch`, if that has gaps or is about to.
    pub fn note(&self, log: &Log, active: &Segment, batch: &Header) {
        let key = cache_key(log, active.id());
        let digests = self.cached(key);
        if digests.borrow_mut().note(active, batch) {
            self.keep(key, &digests);
        }
    }

    /// For a checkpoint of `state`. The points of the active segment are written only by the last.
    pub async fn spill(&self, log: &Log, state: &LogState, last: bool) {
        let segments = state.segments.iter().take_while(|segment| segment.base < state.gaps_below);
        for segment in segments.filter(|it| !it.is_compacted() && (last || it.base < state.active_base())) {
            let cached = self.cache.borrow_mut().get(cache_key(log, segment.id()));
            if cached.is_some_and(|digests| digests.borrow().is_changed)
                && let Ok(digests) = self.load(log, segment.id()).await
            {
                self.save(log, segment.id(), &digests, Point::end_of(segment)).await;
            }
        }
    }

    fn cached(&self, key: SegmentKey) -> Rc<RefCell<Digests>> {
        self.cache.borrow_mut().get(key).unwrap_or_default()
    }

    fn keep(&self, key: SegmentKey, digests: &Rc<RefCell<Digests>>) {
        self.cache.borrow_mut().insert(key, digests.clone(), digests.borrow().weight());
    }

    pub(super) async fn load(&self, log: &Log, segment: SegmentId) -> Result<Rc<RefCell<Digests>>, Fault> {
        let key = cache_key(log, segment);
        let digests = self.cached(key);
        if digests.borrow().is_loaded {
            return Ok(digests);
        }
        self.keep(key, &digests);
        let path = log.file(segment.base, DIGESTS);
        let stored = FORMAT.read(&self.env, &path, |_, body| <(u64, Vec<Point>)>::from_bytes(body)).await;
        let (generation, points) = stored.ok().flatten().unwrap_or_default();
        // The file may be from before a truncation. If its last digest is right, so are those that lead up to it.
        let end = Point::end_of(&*log.segment(segment)?);
        let is_right = |last: &Point| *last == end || digests.borrow().points.binary_search(last).is_ok();
        if generation == segment.generation && points.last().is_some_and(is_right) {
            digests.borrow_mut().add(points);
        }
        digests.borrow_mut().is_loaded = true;
        self.keep(key, &digests);
        Ok(digests)
    }

    pub(super) async fn save(&self, log: &Log, segment: SegmentId, digests: &Rc<RefCell<Digests>>, end: Point) {
        let Ok(size) = log.segment(segment).map(|segment| segment.size) else { return };
        digests.borrow_mut().is_changed = size > end.position;
        let Some(contents) = digests.borrow().file(segment, end) else { return };
        if self.cache.borrow_mut().get(cache_key(log, segment)).is_some_and(|it| Rc::ptr_eq(&it, digests)) {
            self.keep(cache_key(log, segment), digests);
        }
        if log.is_halted() || log.is_truncating() {
            return;
        }
        let path = log.file(segment.base, DIGESTS);
        let replace = async {
            if_present(self.env.remove(&path).await)?;
            self.env.write_small(&path, 0, contents).await
        };
        if let Err(error) = replace.await {
            warn!("cannot write {}: {error}", path.display());
        }
    }
}
