//! Reads the batches that have left the cache from their segment's file.

use std::rc::Rc;

use super::bookmarks::Bookmark;
use super::source::SegmentSource;
use super::walk::{Start, Stop, Walk};
use super::{Reader, Requester, cache_key};
use crate::env::Env;
use crate::protocol::batch::HEADER_LEN;
use crate::storage::scan::Fault;
use crate::storage::segment::SegmentId;
use crate::storage::{Log, ReadLimit, Records};
use crate::types::Offset;

/// A limit that this many of a segment's largest batch fit in is read whole.
const BATCHES_TO_FILL_LIMIT: usize = 8;

/// How much a read will take and look at, from a batch of `next_len` on. Where little but whole batches fits in the
/// limit, the later ones are guessed to be as long as that.
fn expected_len(limit: ReadLimit, next_len: Option<usize>, largest_batch: usize) -> u64 {
    let taken = match next_len {
        Some(len) if len > limit.max_bytes => len * usize::from(limit.at_least_one),
        _ if largest_batch <= limit.max_bytes / BATCHES_TO_FILL_LIMIT => limit.max_bytes,
        Some(len) => limit.max_bytes / len * len,
        None => 0,
    };
    // No segment is longer.
    (taken as u64).min(u32::MAX.into()) + HEADER_LEN as u64
}

impl<E: Env> Reader<E> {
    /// Begins the disk's part of a `read_for_client` that is about to follow, if its place is known without an index.
    pub fn prefetch(&self, log: &Rc<Log>, from: Offset, limit: ReadLimit) {
        if log.is_cached(from) || from >= limit.below || !log.is_readable() || !log.serves(from) {
            return;
        }
        let Some(segment) = log.state().segment_reaching(from).map(|segment| segment.id()) else { return };
        let (position, next_len) = match self.bookmarks.get(log, from).filter(|it| it.segment == segment) {
            Some(bookmark) if !bookmark.has_read_ahead => (bookmark.stop.position, bookmark.next_len),
            None if from <= segment.base => (0, None),
            _ => return,
        };
        let Ok(written) = log.written_len(segment) else { return };
        if next_len.is_none_or(|len| len <= limit.max_bytes) {
            let mut source = SegmentSource::new(&self.windows, log, segment, Requester::Client);
            source.expect_until(position + expected_len(limit, next_len, log.largest_batch_near(from)));
            source.request(position, 1, written);
        }
    }

    /// A place at or before the batch that holds `from`, given where an earlier walk has stopped before it, if any has.
    pub(in crate::storage) async fn start_of_walk(
        &self,
        log: &Rc<Log>,
        segment: SegmentId,
        from: Offset,
        stop: Option<Stop>,
    ) -> Result<Start, Fault> {
        if log.has_gaps_in(segment)? {
            let digests = Box::pin(self.digests.load(log, segment)).await?;
            return Start::among_gaps(log, segment, digests, from, stop);
        }
        let len = log.written_len(segment)?;
        let (position, expected) = match stop {
            Some(stop) => (stop.position, stop.expected),
            None => self.indexes.position_before(log, segment, from).await?,
        };
        Ok(Start::at(position..len, expected))
    }

    /// Also gives the offset and the limit to go on with, if the file's end and not the limit stopped it.
    pub(super) async fn read_segment(
        &self,
        log: &Rc<Log>,
        segment: SegmentId,
        from: Offset,
        mut limit: ReadLimit,
        requester: Requester,
    ) -> Result<(Records, Option<(Offset, ReadLimit)>), Fault> {
        let (truncations, bookmark) = (log.truncations(), self.bookmarks.get(log, from));
        let resumed = bookmark.filter(|bookmark| bookmark.segment == segment);
        let mut next_len = resumed.and_then(|bookmark| bookmark.next_len);
        if next_len.is_some_and(|len| len > limit.max_bytes) && !limit.at_least_one {
            return Ok((Records::default(), None));
        }
        let start = self.start_of_walk(log, segment, from, resumed.map(|bookmark| bookmark.stop)).await?;
        // A reader whose bytes were evicted before it came for them must earn the next ones again.
        let is_evicted = || !self.windows.holds(cache_key(log, segment), start.bytes.start);
        let has_wasted = resumed.is_some_and(|bookmark| bookmark.has_read_ahead && is_evicted());
        let streak = bookmark.filter(|_| !has_wasted).map_or(0, |bookmark| bookmark.streak);

        let (indexed, largest_batch) = (start.expected.is_none(), log.segment(segment)?.largest_batch as usize);
        let indexed = indexed.then_some(start.bytes.start);
        let mut walk = Walk::new(log, segment, SegmentSource::new(&self.windows, log, segment, requester), start)?;
        let end = walk.scanner.position() + expected_len(limit, next_len, largest_batch);
        let end = end.max(walk.proving_end(end - HEADER_LEN as u64));
        walk.scanner.source().expect_until(end);
        let (mut taken, mut next) = (0, from);
        let reached_end = loop {
            next_len = None;
            let Some(header) = walk.peek().await? else { break true };
            let position = walk.scanner.position();
            if (header.base_offset > next && !walk.has_gaps())
                || (indexed == Some(position) && header.next_offset() > from)
            {
                return Err(walk.scanner.invalid("the batch there has the wrong offset"));
            }
            if header.next_offset() <= from {
                let rest = expected_len(limit, None, largest_batch);
                walk.scanner.source().expect_until(position + header.len as u64 + rest);
                walk.skip(&header).await?;
                continue;
            }
            next_len = Some(header.len);
            walk.scanner.source().expect_until(position + expected_len(limit, next_len, largest_batch));
            if taken == 0 && header.next_offset() > limit.below {
                // Limits fall between batches, so this header is suspect, and stopping would stall the reader.
                walk.scanner.source().expect_until(position + header.len as u64);
                walk.verify(&header).await?;
                next_len = None;
                break false;
            }
            if !limit.admits(0, &header) || (taken > 0 && !limit.at_least_one && self.must_read_little(requester)) {
                break false;
            }
            walk.scanner.keep();
            (taken, next, limit) = (taken + header.len, header.next_offset(), limit.after(&header));
            walk.verify(&header).await?;
        };
        if reached_end && taken == 0 {
            return Err(walk.scanner.invalid("the segment ends there, before its last offset"));
        }
        let (records, stop) = (walk.scanner.take_kept(), walk.stop());
        let end = walk.proving_end(stop.position);
        walk.scanner.source().expect_until(end);
        walk.finish(&self.digests).await?;
        // If it has been replaced meanwhile, these bytes may have come from both files.
        log.segment(segment)?;
        if taken > 0 || next_len.is_some() {
            let streak = streak + taken as u64;
            let has_read_ahead = walk.scanner.source().read_ahead(stop.position, taken as u64, streak);
            self.bookmarks.put(log, truncations, next, Bookmark { segment, stop, next_len, streak, has_read_ahead });
        }
        if taken > 0 {
            self.tail.note_miss(log, from, taken);
        }
        Ok((records, reached_end.then_some((next, limit))))
    }
}
