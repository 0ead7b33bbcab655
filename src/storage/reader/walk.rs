//! Walks a segment's batches with every check that the log allows.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use super::digests::{DigestCache, Digests, Point};
use crate::env::Env;
use crate::protocol::batch::Header;
use crate::storage::Log;
use crate::storage::scan::{Fault, Scanner, Source};
use crate::storage::segment::SegmentId;
use crate::types::Offset;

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
        let digests = self.digests.borrow();
        let points = digests.points();
        // Not the first after what is proven: another walk may have added points that this one has passed.
        let next = points.get(points.partition_point(|point| point.position <= self.reached.position));
        self.reached = self.reached.after(batch);
        let next = next.map_or(self.end, |&next| next.min(self.end));
        if self.reached == next {
            self.proven = next;
        } else if self.reached.position >= next.position {
            let Point { position, next_offset, .. } = self.proven;
            let why = "a batch from there on has the wrong offset";
            return Err(Fault::Invalid { position, offset: Some(next_offset), why });
        }
        Ok(())
    }
}

/// Where a walk has stopped, for another to go on from.
#[derive(Clone, Copy)]
pub struct Stop {
    pub position: u64,
    pub expected: Option<Offset>,
    /// Of the offsets before it, if the segment had gaps.
    digest: Option<u64>,
}

/// Where a walk through a segment starts.
pub struct Start {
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

    /// At `stop`, or else at the last point before the batch that holds `from`.
    pub(super) fn among_gaps(
        log: &Log,
        segment: SegmentId,
        digests: Rc<RefCell<Digests>>,
        from: Offset,
        stop: Option<Stop>,
    ) -> Result<Self, Fault> {
        let end = log.written_point(segment)?;
        let resumed =
            stop.and_then(|it| Some(Point { position: it.position, next_offset: it.expected?, digest: it.digest? }));
        let start = resumed.unwrap_or_else(|| {
            let (digests, first) = (digests.borrow(), Point { position: 0, next_offset: segment.base, digest: 0 });
            let before = digests.points().partition_point(|it| it.next_offset <= from && it.position <= end.position);
            digests.points()[..before].last().copied().unwrap_or(first)
        });
        let check = Check { digests, proven: start, reached: start, end, found: Vec::new() };
        Ok(Self { bytes: start.position..end.position, expected: Some(start.next_offset), check: Some(check) })
    }
}

pub struct Walk<'a, S> {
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

    /// As `verify`, for a batch that is not wanted. Without gaps the next one's offset confirms its header, so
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
            let digests = check.digests.borrow();
            let points = digests.points();
            let next = points.get(points.partition_point(|point| point.position < position));
            next.map_or(check.end.position, |point| point.position)
        })
    }

    /// Whether all batches so far are known to have their right offsets. Nothing may be served before that.
    pub fn is_proven(&self) -> bool {
        self.check.as_ref().is_none_or(|check| check.reached == check.proven)
    }

    /// Walks on until all is proven, and keeps the points that were missing.
    pub async fn finish<E: Env>(&mut self, cache: &DigestCache<E>) -> Result<(), Fault> {
        while !self.is_proven() {
            let header = self.peek().await?.ok_or_else(|| self.scanner.invalid("the segment ends there"))?;
            self.verify(&header).await?;
        }
        if let Some(Check { digests, found, end, .. }) = self.check.take().filter(|check| !check.found.is_empty()) {
            digests.borrow_mut().add(found);
            Box::pin(cache.save(self.log, self.segment, &digests, end)).await;
        }
        Ok(())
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
