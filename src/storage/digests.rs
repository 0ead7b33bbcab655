//! Checks the base offsets of a segment with gaps as it is read.
//!
//! No checksum covers a batch's base offset, and after a gap a wrong one may fit between its neighbours. The checkpoint
//! has a digest of all of a segment's base offsets. Here its value is kept for places along the way, so that a read
//! need only walk from the place before its batches to the place after them.
//!
//! Any of those places may be missing, since a read then walks further and notes what it has passed. So their file is
//! never synced, and a segment that has none gets it from its first read.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use tracing::warn;

use super::cache::SegmentKey;
use super::layout::DIGESTS;
use super::lru::Lru;
use super::scan::{Fault, Scanner, Source};
use super::sealed::Format;
use super::segment::{Segment, SegmentId, digest_with, digest_without};
use super::state::LogState;
use super::{Log, ReadLimit, Store, Tuning, if_present};
use crate::env::Env;
use crate::protocol::batch::Header;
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
struct Point {
    position: u64,
    /// Of the batch before it.
    next_offset: Offset,
    digest: u64,
}
stored_fields!(Point { position, next_offset, digest });

impl Point {
    fn end_of(segment: &Segment) -> Self {
        Self { position: segment.size, next_offset: segment.next_offset, digest: segment.offsets_digest }
    }

    fn after(self, batch: &Header) -> Self {
        let position = self.position + batch.len as u64;
        Self { position, next_offset: batch.next_offset(), digest: digest_with(self.digest, batch) }
    }

    /// Whether it is kept, given the position of the last that was and the batch that follows.
    fn is_due(self, last: u64, batch: &Header) -> bool {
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

    fn add(&mut self, points: Vec<Point>) {
        self.points.extend(points);
        self.points.sort();
        self.points.dedup();
    }

    fn weight(&self) -> usize {
        ENTRY_BYTES + self.points.capacity() * size_of::<Point>()
    }
}

/// Of the segments that were read or written last.
pub struct DigestCache(RefCell<Lru<SegmentKey, Rc<RefCell<Digests>>>>);

impl DigestCache {
    pub fn new(tuning: &Tuning) -> Self {
        Self(RefCell::new(Lru::new(tuning.index_cache_bytes / 2)))
    }
}

/// Follows a walk through a segment with gaps.
struct Check {
    digests: Rc<RefCell<Digests>>,
    /// All batches before this are known to have their right offsets.
    proven: Point,
    reached: Point,
    /// Where the file ended when the walk began.
    end: Point,
    /// Points that were missing. They count as far as they are proven.
    found: Vec<Point>,
}

impl Check {
    fn pass(&mut self, batch: &Header) -> Result<(), Fault> {
        let last = self.found.last().map_or(0, |last| last.position).max(self.proven.position);
        if self.reached.is_due(last, batch) {
            self.found.push(self.reached);
        }
        let points = &self.digests.borrow().points;
        // Not the first after what is proven: another walk may have added points that this one has passed.
        let next = points.get(points.partition_point(|point| point.position <= self.reached.position));
        self.reached = self.reached.after(batch);
        let next = next.map_or(self.end, |&next| next.min(self.end));
        if self.reached == next {
            self.proven = next;
        } else if self.reached.position >= next.position {
            let Point { position, next_offset, .. } = self.proven;
            return Err(Fault::Invalid {
                position,
                offset: Some(next_offset),
                why: "a batch from there on has the wrong offset",
            });
        }
        Ok(())
    }
}

/// Where a walk has stopped, for another to go on from.
#[derive(Clone, Copy)]
pub struct Stop {
    pub position: u64,
    expected: Option<Offset>,
    /// Of the offsets before it, if the segment had gaps.
    digest: Option<u64>,
}

/// Where a walk through a segment starts.
pub(super) struct Start {
    /// It ends with what was written when the segment was looked at for gaps.
    pub bytes: Range<u64>,
    /// Where the batch before it ends, if that is known.
    pub expected: Option<Offset>,
    check: Option<Check>,
}

impl Start {
    /// Only for a segment without gaps.
    pub fn at(bytes: Range<u64>, expected: Option<Offset>) -> Self {
        Self { bytes, expected, check: None }
    }
}

/// Walks a segment's batches with every check that the log allows.
pub(super) struct Walk<'a, S> {
    log: &'a Log,
    segment: SegmentId,
    largest_batch: u32,
    pub scanner: Scanner<S>,
    check: Option<Check>,
}

impl<'a, S: Source> Walk<'a, S> {
    pub fn new(log: &'a Log, segment: SegmentId, source: S, start: Start) -> Result<Self, Fault> {
        let Start { bytes, expected, check } = start;
        let (largest_batch, gaps_until) = log.segment(segment).map(|it| (it.largest_batch, log.gaps_until(&it)))?;
        let scanner = Scanner::new(source, bytes, expected).with_gaps_until(check.as_ref().and(gaps_until));
        Ok(Self { log, segment, largest_batch, scanner, check })
    }

    pub fn has_gaps(&self) -> bool {
        self.check.is_some()
    }

    pub async fn peek(&mut self) -> Result<Option<Header>, Fault> {
        self.log.peek_checked(&mut self.scanner, self.largest_batch).await
    }

    /// Moves past the batch that `peek` gave.
    pub async fn verify(&mut self, header: &Header) -> Result<(), Fault> {
        self.scanner.verify(header).await?;
        self.check.as_mut().map_or(Ok(()), |check| check.pass(header))
    }

    /// As `verify`, for a batch that is not wanted. Without gaps the next one's offset vouches for its header, so
    /// the rest of it need not be read.
    pub async fn skip(&mut self, header: &Header) -> Result<(), Fault> {
        if self.has_gaps() || !self.scanner.skip_unread(header) { self.verify(header).await } else { Ok(()) }
    }

    /// It counts only once `finish` has passed.
    pub fn stop(&self) -> Stop {
        let digest = self.check.as_ref().map(|check| check.reached.digest);
        Stop { position: self.scanner.position(), expected: self.scanner.expected(), digest }
    }

    /// How far the walk must go to prove the batches before `position`.
    pub fn proving_end(&self, position: u64) -> u64 {
        self.check.as_ref().map_or(position, |check| {
            let points = &check.digests.borrow().points;
            let next = points.get(points.partition_point(|point| point.position < position));
            next.map_or(check.end.position, |point| point.position)
        })
    }

    /// Whether all batches so far are known to have their right offsets. Nothing may be served before that.
    pub fn is_proven(&self) -> bool {
        self.check.as_ref().is_none_or(|check| check.reached == check.proven)
    }

    /// Walks on until all is proven, and keeps the points that were missing.
    pub async fn finish<E: Env>(&mut self, store: &Store<E>) -> Result<(), Fault> {
        while !self.is_proven() {
            let header = self.peek().await?.ok_or_else(|| self.scanner.invalid("the segment ends there"))?;
            self.verify(&header).await?;
        }
        if let Some(Check { digests, found, end, .. }) = self.check.take().filter(|check| !check.found.is_empty()) {
            digests.borrow_mut().add(found);
            Box::pin(store.save_digests(self.log, self.segment, &digests, end)).await;
        }
        Ok(())
    }
}

impl Log {
    /// Of the offsets in the file that was written last, if it has gaps.
    pub(super) fn written_digest(&self) -> Option<u64> {
        let (base, state) = (self.written()?.end.segment, self.state());
        let segment = state.segment_holding(base).filter(|it| base < state.gaps_below && !it.is_compacted())?;
        self.written_point(segment.id()).ok().map(|point| point.digest)
    }

    /// The point at the end of a segment's file.
    fn written_point(&self, id: SegmentId) -> Result<Point, Fault> {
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

impl<E: Env> Store<E> {
    /// A place at or before the batch that holds `from`.
    pub(super) async fn start_of_walk(
        self: &Rc<Self>,
        log: &Rc<Log>,
        segment: SegmentId,
        from: Offset,
    ) -> Result<Start, Fault> {
        self.resumed_walk(log, segment, from, None).await
    }

    /// As `start_of_walk`, given where an earlier walk has stopped before that batch.
    pub(super) async fn resumed_walk(
        self: &Rc<Self>,
        log: &Rc<Log>,
        segment: SegmentId,
        from: Offset,
        stop: Option<Stop>,
    ) -> Result<Start, Fault> {
        if !log.has_gaps_in(segment)? {
            let len = log.written_len(segment)?;
            let (position, expected) = match stop {
                Some(stop) => (stop.position, stop.expected),
                None => self.position_before(log, segment, from).await?,
            };
            return Ok(Start::at(position..len, expected));
        }
        let digests = Box::pin(self.loaded_digests(log, segment)).await?;
        let end = log.written_point(segment)?;
        let first = Point { position: 0, next_offset: segment.base, digest: 0 };
        let resumed = stop.and_then(|stop| {
            Some(Point { position: stop.position, next_offset: stop.expected?, digest: stop.digest? })
        });
        let start = resumed.unwrap_or_else(|| {
            let points = &digests.borrow().points;
            let before = points.partition_point(|point| point.next_offset <= from && point.position <= end.position);
            points[..before].last().copied().unwrap_or(first)
        });
        let check = Check { digests, proven: start, reached: start, end, found: Vec::new() };
        Ok(Start { bytes: start.position..end.position, expected: Some(start.next_offset), check: Some(check) })
    }

    /// Comes before the active segment takes `batch`, if that has gaps or is about to.
    pub(super) fn note_digest(&self, log: &Log, active: &Segment, batch: &Header) {
        let key = log.cache_key(active.id());
        let digests = self.cached_digests(key);
        if digests.borrow_mut().note(active, batch) {
            self.cache_digests(key, &digests);
        }
    }

    /// For a checkpoint of `state`. The points of the active segment are written only by the last.
    pub(super) async fn spill_digests(&self, log: &Log, state: &LogState, last: bool) {
        let segments = state.segments.iter().take_while(|segment| segment.base < state.gaps_below);
        for segment in segments.filter(|it| !it.is_compacted() && (last || it.base < state.active_base())) {
            let cached = self.digests.0.borrow_mut().get(log.cache_key(segment.id()));
            if cached.is_some_and(|digests| digests.borrow().is_changed)
                && let Ok(digests) = self.loaded_digests(log, segment.id()).await
            {
                self.save_digests(log, segment.id(), &digests, Point::end_of(segment)).await;
            }
        }
    }

    fn cached_digests(&self, key: SegmentKey) -> Rc<RefCell<Digests>> {
        self.digests.0.borrow_mut().get(key).unwrap_or_default()
    }

    fn cache_digests(&self, key: SegmentKey, digests: &Rc<RefCell<Digests>>) {
        self.digests.0.borrow_mut().insert(key, digests.clone(), digests.borrow().weight());
    }

    async fn loaded_digests(&self, log: &Log, segment: SegmentId) -> Result<Rc<RefCell<Digests>>, Fault> {
        let key = log.cache_key(segment);
        let digests = self.cached_digests(key);
        if digests.borrow().is_loaded {
            return Ok(digests);
        }
        self.cache_digests(key, &digests);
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
        self.cache_digests(key, &digests);
        Ok(digests)
    }

    async fn save_digests(&self, log: &Log, segment: SegmentId, digests: &Rc<RefCell<Digests>>, end: Point) {
        let Ok(size) = log.segment(segment).map(|segment| segment.size) else { return };
        digests.borrow_mut().is_changed = size > end.position;
        let Some(contents) = digests.borrow().file(segment, end) else { return };
        if self.digests.0.borrow_mut().get(log.cache_key(segment)).is_some_and(|it| Rc::ptr_eq(&it, digests)) {
            self.cache_digests(log.cache_key(segment), digests);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::testing::BatchBuilder;

    #[test]
    fn points_that_another_walk_adds_behind_this_one_are_no_damage() {
        let header = Header::parse(&BatchBuilder::new().record(None, b"x", 0).build()).unwrap();
        let batches = [0, 5, 9].map(|base| Header { base_offset: Offset(base), ..header });
        let first = Point { position: 0, next_offset: Offset(0), digest: 0 };
        let end = batches.iter().fold(first, Point::after);
        let walk = |middle: Header| {
            let mut check = Check { digests: Rc::default(), proven: first, reached: first, end, found: Vec::new() };
            [batches[0], middle].iter().try_for_each(|batch| check.pass(batch)).ok()?;
            check.digests.borrow_mut().add(vec![first.after(&batches[0])]);
            check.pass(&batches[2]).ok().map(|()| check.proven)
        };
        assert_eq!(walk(batches[1]), Some(end));
        assert_eq!(walk(Header { base_offset: Offset(6), ..header }), None);
    }
}
