//! Reads batches that have left the cache.

mod bookmarks;
mod source;
mod windows;

use std::io;
use std::rc::Rc;

use tokio::sync::SemaphorePermit;
use tracing::error;

use self::bookmarks::Bookmark;
pub(super) use self::bookmarks::Bookmarks;
pub(super) use self::source::SegmentSource;
pub(super) use self::windows::Windows;
use super::digests::Walk;
use super::layout::LOG;
use super::scan::Fault;
use super::segment::SegmentId;
use super::{Log, ReadLimit, Records, Store, Unavailable};
use crate::env::Env;
use crate::protocol::batch::HEADER_LEN;
use crate::types::Offset;

/// For the served windows and a few reads, however small the cache.
const SPARE_WINDOW_BYTES: usize = 12 << 20;
/// A limit that this many of a segment's largest batch fit in is read whole.
const BATCHES_TO_FILL_LIMIT: usize = 8;

/// Whether a read gives way to synced writes. Only clients' do: the others hold up replication or a whole partition.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Haste {
    Patient,
    Prompt,
}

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

impl<E: Env> Store<E> {
    /// Responses that clients leave unread hold buffers that the caches have let go of.
    fn is_short_of_memory(&self) -> bool {
        self.env.buffered_bytes() > self.tuning.buffer_limit_bytes
            || self.caches.held_windows.get() > self.tuning.cold_cache_bytes * 5 / 4 + SPARE_WINDOW_BYTES
    }

    /// The memory for a client's read is reserved before it starts.
    fn must_read_little(&self, haste: Haste) -> bool {
        haste == Haste::Prompt && self.is_short_of_memory()
    }

    /// Each of a crowd's reads would hold windows of its own, so clients take turns.
    pub async fn turn_to_read(&self) -> SemaphorePermit<'_> {
        self.caches.readers.acquire().await.expect("the semaphore is never closed")
    }

    /// The batches from the one that holds `from`, or from the first after it if compaction has left a gap there.
    /// It stops at the staged offset. It also fails if the log's start has passed `from`, and during a truncation.
    pub async fn read(self: &Rc<Self>, log: &Rc<Log>, from: Offset, limit: ReadLimit) -> Result<Records, Unavailable> {
        self.read_while(log, from, limit, Haste::Prompt, |from| log.serves(from)).await
    }

    /// As `read`, but it gives way to writes.
    pub async fn read_for_client(
        self: &Rc<Self>,
        log: &Rc<Log>,
        from: Offset,
        limit: ReadLimit,
    ) -> Result<Records, Unavailable> {
        self.read_while(log, from, limit, Haste::Patient, |from| log.serves(from)).await
    }

    /// Begins the disk's part of a `read_for_client` that is about to follow, if its place is known without an index.
    pub fn prefetch(self: &Rc<Self>, log: &Rc<Log>, from: Offset, limit: ReadLimit) {
        if log.is_cached(from) || from >= limit.below || !log.is_readable() || !log.serves(from) {
            return;
        }
        let Some(segment) = log.state().segment_reaching(from).map(|segment| segment.id()) else { return };
        let (position, next_len) = match self.caches.bookmarks.get(log, from).filter(|it| it.segment == segment) {
            Some(bookmark) if !bookmark.has_read_ahead => (bookmark.stop.position, bookmark.next_len),
            None if from <= segment.base => (0, None),
            _ => return,
        };
        let Ok(written) = log.written_len(segment) else { return };
        if next_len.is_none_or(|len| len <= limit.max_bytes) {
            let mut source = SegmentSource::new(self, log, segment, Haste::Patient);
            source.expect_until(position + expected_len(limit, next_len, log.largest_batch_near(from)));
            source.request(position, 1, written);
        }
    }

    pub(super) async fn read_while(
        self: &Rc<Self>,
        log: &Rc<Log>,
        mut from: Offset,
        mut limit: ReadLimit,
        haste: Haste,
        may_read: impl Fn(Offset) -> bool,
    ) -> Result<Records, Unavailable> {
        let _using = self.using(log)?;
        let mut records = Records::default();
        loop {
            self.progress.until(|| log.swapping.get().is_none()).await;
            if !log.is_readable() || !may_read(from) {
                return Err(Unavailable);
            }
            let reaching = log.state().segment_reaching(from).map(|segment| segment.id());
            let Some(segment) = reaching else { return Ok(records) };
            from = from.max(segment.base);
            if let Some(cached) = log.read_cached(from, limit) {
                records.append(cached);
                return Ok(records);
            }
            let (more, rest) = match self.read_segment(log, segment, from, limit, haste).await {
                Ok(read) => read,
                Err(fault) => {
                    self.on_read_fault(log, segment, fault)?;
                    continue;
                }
            };
            // A slice keeps its whole window.
            records.append(if self.is_short_of_memory() { more.copied() } else { more });
            match rest {
                Some((next, rest)) if rest.at_least_one || !self.must_read_little(haste) => {
                    (from, limit) = (next, rest)
                }
                _ => return Ok(records),
            }
        }
    }

    /// Also gives the offset and the limit to go on with, if the file's end and not the limit stopped it.
    async fn read_segment(
        self: &Rc<Self>,
        log: &Rc<Log>,
        segment: SegmentId,
        from: Offset,
        mut limit: ReadLimit,
        haste: Haste,
    ) -> Result<(Records, Option<(Offset, ReadLimit)>), Fault> {
        let (cuts, bookmark) = (log.truncations(), self.caches.bookmarks.get(log, from));
        let resumed = bookmark.filter(|bookmark| bookmark.segment == segment);
        let mut next_len = resumed.and_then(|bookmark| bookmark.next_len);
        if next_len.is_some_and(|len| len > limit.max_bytes) && !limit.at_least_one {
            return Ok((Records::default(), None));
        }
        let start = self.resumed_walk(log, segment, from, resumed.map(|bookmark| bookmark.stop)).await?;
        // A reader whose bytes were evicted before it came for them must earn the next ones again.
        let is_evicted = || self.caches.windows.borrow().holding(log.cache_key(segment), start.bytes.start).is_none();
        let has_wasted = resumed.is_some_and(|bookmark| bookmark.has_read_ahead && is_evicted());
        let streak = bookmark.filter(|_| !has_wasted).map_or(0, |bookmark| bookmark.streak);

        let (indexed, largest_batch) = (start.expected.is_none(), log.segment(segment)?.largest_batch as usize);
        let indexed = indexed.then_some(start.bytes.start);
        let mut walk = Walk::new(log, segment, SegmentSource::new(self, log, segment, haste), start)?;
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
            if !limit.admits(0, &header) || (taken > 0 && !limit.at_least_one && self.must_read_little(haste)) {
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
        walk.finish(self).await?;
        // If it has been replaced meanwhile, these bytes may have come from both files.
        log.segment(segment)?;
        if taken > 0 || next_len.is_some() {
            let streak = streak + taken as u64;
            let has_read_ahead = walk.scanner.source().read_ahead(stop.position, taken as u64, streak);
            self.caches.bookmarks.put(log, cuts, next, Bookmark { segment, stop, next_len, streak, has_read_ahead });
        }
        if taken > 0 {
            self.note_miss(log, from, taken);
        }
        Ok((records, reached_end.then_some((next, limit))))
    }

    /// Wrong or missing bytes take the log offline. An error from the device may pass, so it fails only this read.
    /// Neither means anything if the segment has left the log, and then the caller starts again.
    pub(super) fn on_read_fault(&self, log: &Rc<Log>, segment: SegmentId, fault: Fault) -> Result<(), Unavailable> {
        let path = log.file(segment.base, LOG);
        let Ok(offsets) = log.segment(segment).map(|segment| segment.offsets()) else { return Ok(()) };
        match fault {
            Fault::Gone => return Ok(()),
            Fault::Invalid { position, offset, why } => {
                let (path, at) =
                    (path.display(), offset.map_or_else(String::new, |offset| format!(", offset {offset}")));
                self.mark_lost(log, format!("{path} is damaged at position {position}{at}: {why} ({offsets})"));
            }
            Fault::Io(cause) if cause.kind() == io::ErrorKind::NotFound => {
                self.mark_lost(log, format!("{} is missing ({offsets})", path.display()));
            }
            Fault::Io(cause) => error!("cannot read {}: {cause}", path.display()),
        }
        Err(Unavailable)
    }
}
