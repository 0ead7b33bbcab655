//! Reads a store's logs: from the cache of recent batches, or else from their segments, through caches of their own so
//! that a reader far behind never evicts the tail.

mod aborted;
mod bookmarks;
pub(super) mod digests;
mod files;
mod indexes;
mod local;
mod lru;
mod search;
mod source;
mod tail_cache;
pub(super) mod tail_limit;
pub(super) mod walk;
mod windows;

use std::io;
use std::ops::Range;
use std::rc::Rc;

use tokio::sync::{Semaphore, SemaphorePermit};
use tracing::error;

use self::bookmarks::Bookmarks;
use self::digests::DigestCache;
use self::files::SegmentFiles;
use self::indexes::Indexes;
use self::source::WindowCache;
use self::tail_cache::TailCache;
use super::context::Context;
use super::layout::LOG;
use super::scan::Fault;
use super::segment::SegmentId;
use super::{Log, ReadLimit, Records, Unavailable};
use crate::env::{Env, MemoryUse};
use crate::protocol::batch::Header;
use crate::types::{Offset, PartitionId};

const SEARCHES_AT_ONCE: usize = 4;

/// The number counts the log's truncations.
type SegmentKey = (PartitionId, u32, SegmentId);

fn cache_key(log: &Log, segment: SegmentId) -> SegmentKey {
    (log.id, log.truncations(), segment)
}

/// Only clients' reads give way to synced writes. The broker's own hold up replication or a whole partition.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Requester {
    Client,
    Broker,
}

/// Where the next batches of a read come from.
enum ReadPlan {
    /// All that the read gets.
    Cached(Records),
    /// From this offset of a segment's file.
    Local(SegmentId, Offset),
}

impl ReadPlan {
    fn of(log: &Log, from: Offset, limit: ReadLimit) -> Self {
        // Only a gap lies between a log's start and its local start. With tiered storage, remote segments would.
        let from = from.max(log.state().local_start().0);
        let reaching = log.state().segment_reaching(from).map(|segment| segment.id());
        let Some(segment) = reaching else { return Self::Cached(Records::default()) };
        let from = from.max(segment.base);
        log.read_cached(from, limit).map_or(Self::Local(segment, from), Self::Cached)
    }
}

pub struct Reader<E: Env> {
    pub(super) tail: Rc<TailCache<E>>,
    pub(super) files: Rc<SegmentFiles<E>>,
    pub(super) indexes: Rc<Indexes<E>>,
    pub(super) digests: DigestCache<E>,
    cx: Rc<Context<E>>,
    windows: Rc<WindowCache<E>>,
    bookmarks: Bookmarks,
    readers: Semaphore,
    /// Each search by time holds a window and a batch.
    searchers: Semaphore,
}

impl<E: Env> Reader<E> {
    pub(super) fn start(cx: &Rc<Context<E>>) -> Rc<Self> {
        let (tuning, files) = (&cx.tuning, Rc::new(SegmentFiles::new(cx)));
        let windows = Rc::new(WindowCache::new(cx, &files));
        Rc::new(Self {
            tail: Rc::new(TailCache::new(cx)),
            indexes: Indexes::start(cx, &windows),
            digests: DigestCache::new(cx),
            bookmarks: Bookmarks::new(tuning),
            readers: Semaphore::new((tuning.cold_cache_bytes / (4 * tuning.window_bytes as usize)).clamp(4, 64)),
            searchers: Semaphore::new(SEARCHES_AT_ONCE),
            cx: cx.clone(),
            files,
            windows,
        })
    }

    /// While memory is short, each call makes the tail cache smaller.
    pub fn fit_caches(&self, memory: MemoryUse) {
        self.windows.fit(memory > MemoryUse::Normal);
        self.tail.fit(memory > MemoryUse::Normal);
    }

    /// Each read holds windows of its own, so clients take turns.
    pub async fn turn_to_read(&self) -> SemaphorePermit<'_> {
        self.readers.acquire().await.expect("the semaphore is never closed")
    }

    /// The batches from the one that holds `from`, or from the first after it if compaction has left a gap there.
    /// It stops at the staged offset. It also fails if the log's start has passed `from`, and during a truncation.
    pub async fn read(&self, log: &Rc<Log>, from: Offset, limit: ReadLimit) -> Result<Records, Unavailable> {
        self.read_while(log, from, limit, Requester::Broker, |from| log.serves(from)).await
    }

    /// As `read`, but it gives way to writes.
    pub async fn read_for_client(&self, log: &Rc<Log>, from: Offset, limit: ReadLimit) -> Result<Records, Unavailable> {
        self.read_while(log, from, limit, Requester::Client, |from| log.serves(from)).await
    }

    /// For a truncation. Unlike `read` it works during one, and below the log's start.
    pub(super) async fn for_each_batch(
        &self,
        log: &Rc<Log>,
        Range { start: mut from, end: below }: Range<Offset>,
        mut visit: impl FnMut(&Header),
    ) -> Result<(), Unavailable> {
        let limit = ReadLimit { below, max_bytes: self.cx.tuning.clean_io_bytes, at_least_one: true };
        loop {
            let records = self.read_while(log, from, limit, Requester::Broker, |_| true).await?;
            for batch in records.headers() {
                visit(&batch);
                from = batch.next_offset();
            }
            if records.is_empty() || from >= below {
                return Ok(());
            }
            self.cx.env.yield_now().await;
        }
    }

    async fn read_while(
        &self,
        log: &Rc<Log>,
        mut from: Offset,
        mut limit: ReadLimit,
        requester: Requester,
        may_read: impl Fn(Offset) -> bool,
    ) -> Result<Records, Unavailable> {
        let _using = self.cx.using(log)?;
        let mut records = Records::default();
        loop {
            self.cx.progress.until(|| log.swaps.is_idle()).await;
            if !log.is_readable() || !may_read(from) {
                return Err(Unavailable);
            }
            let (more, rest) = match ReadPlan::of(log, from, limit) {
                ReadPlan::Cached(cached) => {
                    records.append(cached);
                    return Ok(records);
                }
                ReadPlan::Local(segment, start) => {
                    from = start;
                    match self.read_segment(log, segment, from, limit, requester).await {
                        Ok(read) => read,
                        Err(fault) => {
                            on_read_fault(&self.cx, log, segment, fault)?;
                            continue;
                        }
                    }
                }
            };
            // A slice keeps its whole window.
            records.append(if self.windows.is_short_of_memory() { more.copied() } else { more });
            match rest {
                Some(rest) if rest.1.at_least_one || !self.must_read_little(requester) => (from, limit) = rest,
                _ => return Ok(records),
            }
        }
    }

    /// The memory for a client's read is reserved before it starts.
    fn must_read_little(&self, requester: Requester) -> bool {
        requester == Requester::Broker && self.windows.is_short_of_memory()
    }
}

/// Wrong or missing bytes take the log offline. An error from the device may pass, so it fails only this read.
/// Neither means anything if the segment has left the log, and then the caller starts again.
pub(super) fn on_read_fault<E: Env>(
    cx: &Context<E>,
    log: &Rc<Log>,
    segment: SegmentId,
    fault: Fault,
) -> Result<(), Unavailable> {
    let path = log.file(segment.base, LOG);
    let Ok(offsets) = log.segment(segment).map(|segment| segment.offsets()) else { return Ok(()) };
    match fault {
        Fault::Gone => return Ok(()),
        Fault::Invalid { position, offset, why } => {
            let (path, at) = (path.display(), offset.map_or_else(String::new, |offset| format!(", offset {offset}")));
            cx.mark_lost(log, format!("{path} is damaged at position {position}{at}: {why} ({offsets})"));
        }
        Fault::Io(cause) if cause.kind() == io::ErrorKind::NotFound => {
            cx.mark_lost(log, format!("{} is missing ({offsets})", path.display()));
        }
        Fault::Io(cause) => error!("cannot read {}: {cause}", path.display()),
    }
    Err(Unavailable)
}
