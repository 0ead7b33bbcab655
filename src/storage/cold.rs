//! Reads batches that have left the cache, in aligned windows and ahead of a consumer that reads on.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::future;
use tokio::sync::SemaphorePermit;
use tracing::error;

use super::cache::WindowKey;
use super::digests::{Start, Walk};
use super::layout::LOG;
use super::lru::Lru;
use super::scan::{Fault, Source};
use super::segment::{Place, SegmentId};
use super::{Log, ReadLimit, Records, Store, Unavailable};
use crate::env::{Env, File, Promise, Rank, align_up};
use crate::types::Offset;

const WINDOWS_AHEAD: u64 = 3;
/// For the spent windows and a few reads, however small the cache.
const SPARE_WINDOW_BYTES: usize = 12 << 20;
/// A window that nobody has asked for in this long has lost its reader.
const ABANDONED_AFTER: Duration = Duration::from_secs(1);

/// Whether a read gives way to synced writes. Only clients' do: the others hold up replication or a whole partition.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Haste {
    Patient,
    Prompt,
}

/// One read of a segment, in flight or done.
pub struct Window {
    /// How much of it the segment had written when it was asked for.
    len: usize,
    bytes: Promise<io::Result<Bytes>>,
    wanted: Cell<Duration>,
    /// Of the hastiest that has asked for it.
    haste: Cell<Haste>,
}

pub(super) struct SegmentSource<'a, E: Env> {
    pub store: &'a Rc<Store<E>>,
    pub log: &'a Rc<Log>,
    pub segment: SegmentId,
    pub read_ahead: bool,
    pub haste: Haste,
}

impl<E: Env> SegmentSource<'_, E> {
    fn key(&self, start: u64) -> WindowKey {
        ((self.log.id, self.log.cuts.get(), self.segment), start)
    }

    /// The window at `start`, read again if the one in the cache ends before `needed` bytes.
    fn window(&self, start: u64, needed: usize, written: u64) -> Rc<Window> {
        let (caches, key, now) = (&self.store.caches, self.key(start), self.store.env.now());
        let known = caches.windows.borrow_mut().get(key).or_else(|| caches.spent_windows.borrow_mut().get(key));
        if let Some(window) = known.filter(|window| window.len >= needed && !matches!(window.bytes.get(), Some(Err(_))))
        {
            window.wanted.set(now);
            if self.haste == Haste::Prompt && window.haste.replace(Haste::Prompt) == Haste::Patient {
                self.store.progress.notify();
            }
            return window;
        }
        let len = (written - start).min(self.store.tuning.window_bytes);
        let window = Rc::new(Window {
            len: len as usize,
            bytes: Promise::default(),
            wanted: Cell::new(now),
            haste: Cell::new(self.haste),
        });
        caches.windows.borrow_mut().insert(key, window.clone(), align_up(len) as usize);

        let (store, log, segment, filling) = (self.store.clone(), self.log.clone(), self.segment.base, window.clone());
        self.store.env.spawn(Rank::Background, async move {
            let read = async {
                let _using = store.using(&log).map_err(|_| io::ErrorKind::NotFound)?;
                // Opened only in its turn, so that a queue of reads holds no descriptors.
                let read = async { store.segment_file(&log, segment).await?.read(start, align_up(len) as usize).await };
                let mut bytes = store.in_turn(&log, &filling, store.stalls.watch(read)).await?;
                bytes.truncate(filling.len);
                Ok(store.caches.held_windows.count(bytes))
            };
            filling.bytes.keep(read.await);
        });
        window
    }
}

impl<E: Env> Source for SegmentSource<'_, E> {
    async fn bytes_at(&mut self, position: u64) -> Result<Bytes, Fault> {
        let (caches, size) = (&self.store.caches, self.store.tuning.window_bytes);
        let written = self.log.written_len(self.segment)?;
        if position >= written {
            return Ok(Bytes::new());
        }
        let (start, skip) = (position - position % size, (position % size) as usize);
        if let Some(passed) = start.checked_sub(size).map(|previous| self.key(previous))
            && let Some(window) = caches.windows.borrow_mut().remove(passed)
        {
            caches.spent_windows.borrow_mut().insert(passed, window, 1);
        }
        let window = self.window(start, skip + 1, written);
        if self.read_ahead && !self.store.is_short_of_memory() {
            for ahead in (1..=WINDOWS_AHEAD).map(|count| start + count * size).take_while(|&ahead| ahead < written) {
                // Many readers at once would push out each other's windows before using them.
                let is_abandoned = |window: &Rc<Window>| self.store.env.now() - window.wanted.get() > ABANDONED_AFTER;
                let has_room =
                    |windows: &Lru<_, _>| windows.room() >= size as usize || windows.oldest().is_some_and(is_abandoned);
                if !has_room(&caches.windows.borrow()) {
                    break;
                }
                self.window(ahead, 1, written);
            }
        }
        match window.bytes.wait().await {
            Ok(bytes) => Ok(bytes.slice(skip.min(bytes.len())..)),
            Err(error) => Err(io::Error::new(error.kind(), error.to_string()).into()),
        }
    }
}

impl<E: Env> Store<E> {
    async fn in_turn<T>(&self, log: &Log, window: &Window, read: impl Future<Output = T>) -> T {
        if window.haste.get() == Haste::Prompt {
            return read.await;
        }
        // A deletion or a truncation waits for the log's reads to end.
        let is_awaited = || window.haste.get() == Haste::Prompt || log.deleted.get() || log.cutting.get();
        future::or(self.progress.until(is_awaited), self.precedence.await_turn(&self.env, window.len)).await;
        self.precedence.read(&self.env, window.len, read).await
    }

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
            let reaching = log.state.borrow().segment_reaching(from).map(|segment| segment.id());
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
        let resumed = log.resume.get().filter(|&(offset, _)| offset == from);
        let start = match resumed {
            Some((_, place)) if place.segment == segment.base && !log.has_gaps_in(segment)? => {
                Start::at(place.position..log.written_len(segment)?, Some(from))
            }
            _ => self.start_of_walk(log, segment, from).await?,
        };
        let indexed = start.expected.is_none().then_some(start.bytes.start);
        let read_ahead = resumed.is_some() || limit.max_bytes as u64 > self.tuning.window_bytes;
        let source = SegmentSource { store: self, log, segment, read_ahead, haste };
        let mut walk = Walk::new(log, segment, source, start)?;
        let (mut taken, mut next) = (0, from);
        let reached_end = loop {
            let Some(header) = walk.peek().await? else { break true };
            let is_indexed = indexed == Some(walk.scanner.position());
            if (header.base_offset > next && !walk.has_gaps()) || (is_indexed && header.next_offset() > from) {
                return Err(walk.scanner.invalid("the batch there has the wrong offset"));
            }
            if header.next_offset() > from {
                if taken == 0 && header.next_offset() > limit.below {
                    // Limits fall between batches, so this header is suspect, and stopping would stall the reader.
                    walk.verify(&header).await?;
                    break false;
                }
                if !limit.admits(0, &header) || (taken > 0 && !limit.at_least_one && self.must_read_little(haste)) {
                    break false;
                }
                walk.scanner.keep();
                (taken, next, limit) = (taken + header.len, header.next_offset(), limit.after(&header));
            }
            walk.verify(&header).await?;
        };
        if reached_end && taken == 0 {
            return Err(walk.scanner.invalid("the segment ends there, before its last offset"));
        }
        let (records, end) =
            (walk.scanner.take_kept(), Place { segment: segment.base, position: walk.scanner.position() });
        walk.finish(self).await?;
        // If it has been replaced meanwhile, these bytes may have come from both files.
        log.segment(segment)?;
        if taken > 0 {
            log.resume.set(Some((next, end)));
            self.note_miss(log, from, end, taken);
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
