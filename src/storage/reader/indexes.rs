//! Finds offsets and times through the indexes, loading them on demand and rebuilding those that are lost.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;
use tracing::{info, warn};

use super::lru::Lru;
use super::source::{SegmentSource, WindowCache};
use super::{Requester, SegmentKey, cache_key, on_read_fault};
use crate::env::{Env, Priority, Signal};
use crate::storage::context::Context;
use crate::storage::index::{Entry, Kind};
use crate::storage::layout::LOG;
use crate::storage::scan::{Fault, Scanner, WRONG_DIGEST};
use crate::storage::segment::{Segment, SegmentId};
use crate::storage::transactions::Open;
use crate::storage::{Log, Unavailable};
use crate::types::Offset;

/// Clears a flag when dropped, since a reader may be cancelled at any await.
struct Turn<'a>(&'a Cell<bool>, &'a Signal);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.set(false);
        self.1.notify();
    }
}

pub struct Indexes<E: Env> {
    cx: Rc<Context<E>>,
    windows: Rc<WindowCache<E>>,
    cache: RefCell<Lru<(SegmentKey, Kind), Bytes>>,
    /// Segments whose index files were found missing, short or damaged.
    repairs: RefCell<VecDeque<(Rc<Log>, SegmentId)>>,
    /// Index files are read, and so rebuilt, by one task at a time.
    is_loading: Cell<bool>,
    changed: Signal,
}

impl<E: Env> Indexes<E> {
    pub(super) fn start(cx: &Rc<Context<E>>, windows: &Rc<WindowCache<E>>) -> Rc<Self> {
        let cache = RefCell::new(Lru::new(cx.tuning.index_cache_bytes));
        let (repairs, is_loading, changed) = Default::default();
        let indexes = Rc::new(Self { cx: cx.clone(), windows: windows.clone(), cache, repairs, is_loading, changed });
        cx.env.spawn(Priority::Background, indexes.clone().repair_forever());
        indexes
    }

    /// Has a segment's index files checked, and rebuilt before a consumer has to wait for that.
    pub fn repair(&self, log: &Rc<Log>, segment: SegmentId) {
        Kind::ALL.into_iter().for_each(|kind| _ = self.cache.borrow_mut().remove((cache_key(log, segment), kind)));
        self.repairs.borrow_mut().push_back((log.clone(), segment));
        self.changed.notify();
    }

    /// What is stored and what is pending.
    pub async fn whole(&self, log: &Rc<Log>, segment: SegmentId, kind: Kind) -> Result<Vec<u8>, Unavailable> {
        let fail = |fault| on_read_fault(&self.cx, log, segment, fault).err().unwrap_or(Unavailable);
        let index = log.segment(segment).map_err(fail)?.index(kind).clone();
        let (len, mut entries) = (index.stored_len as usize, Vec::new());
        if len > 0 {
            entries.extend_from_slice(&self.stored(log, segment, kind, len).await.map_err(fail)?[..len]);
        }
        entries.extend(index.pending);
        Ok(entries)
    }

    /// The position of a batch at or before the one that holds `offset`, with its base offset if that is known.
    pub(super) async fn position_before(
        &self,
        log: &Rc<Log>,
        segment: SegmentId,
        offset: Offset,
    ) -> Result<(u64, Option<Offset>), Fault> {
        let key = offset - segment.base;
        let entry = if key == 0 { None } else { self.around(log, segment, Kind::Offsets, key).await?.0 };
        Ok(entry.map_or((0, Some(segment.base)), |entry| (entry.value.into(), None)))
    }

    /// The time index gets an entry at the first index point after the largest timestamp rises. So the answer lies
    /// in the same index interval as the first entry that reaches `timestamp`, or after the last index point.
    pub(super) async fn search_start(
        &self,
        log: &Rc<Log>,
        segment: SegmentId,
        timestamp: i64,
    ) -> Result<Offset, Fault> {
        // Taken first: appends during the look-ups may add index points past the answer.
        let end = log.next_offset() - segment.base;
        let reached = self.around(log, segment, Kind::Times, timestamp).await?.1;
        let before =
            self.around(log, segment, Kind::Offsets, reached.map_or(end - 1, |entry| entry.value.into())).await?.0;
        Ok(segment.base + before.map_or(0, |entry| entry.key + 1))
    }

    /// The last index entry whose key is below `key`, and the first whose key is not.
    async fn around(
        &self,
        log: &Rc<Log>,
        segment: SegmentId,
        kind: Kind,
        key: i64,
    ) -> Result<(Option<Entry>, Option<Entry>), Fault> {
        let (stored_len, pending) = {
            let segment = log.segment(segment)?;
            (segment.index(kind).stored_len as usize, kind.around(&segment.index(kind).pending, key))
        };
        if pending.0.is_some() || stored_len == 0 {
            return Ok(pending);
        }
        let stored = kind.around(&self.stored(log, segment, kind, stored_len).await?, key);
        Ok((stored.0, stored.1.or(pending.1)))
    }

    pub(super) fn cached(&self, log: &Log, segment: SegmentId, kind: Kind) -> Option<Bytes> {
        self.cache.borrow_mut().get((cache_key(log, segment), kind))
    }

    /// At least `len` bytes of an index file.
    pub(super) async fn stored(
        &self,
        log: &Rc<Log>,
        segment: SegmentId,
        kind: Kind,
        len: usize,
    ) -> Result<Bytes, Fault> {
        let key = (cache_key(log, segment), kind);
        let cached = || self.cached(log, segment, kind).filter(|bytes| bytes.len() >= len);
        self.changed.until(|| !self.is_loading.get() || cached().is_some()).await;
        if let Some(bytes) = cached() {
            return Ok(bytes);
        }
        self.is_loading.set(true);
        let _turn = Turn(&self.is_loading, &self.changed);

        let known = log.segment(segment)?.index(kind).clone();
        let bytes = match self.cx.env.read_small(&log.file(segment.base, kind.extension())).await {
            Ok(file) if known.is_stored_in(&file) => file.slice(..known.stored_len as usize),
            _ => self.rebuild(log, segment, kind).await?,
        };
        self.cache.borrow_mut().insert(key, bytes.clone(), bytes.len());
        Ok(bytes)
    }

    /// Writes the stored parts of all of a segment's indexes again, and gives the `wanted` one.
    async fn rebuild(&self, log: &Rc<Log>, segment: SegmentId, wanted: Kind) -> Result<Bytes, Fault> {
        let (base, known) = (segment.base, log.segment(segment)?.clone());
        info!("rebuilding the indexes of {}", log.file(base, LOG).display());
        let mut rebuilt = Segment::new(base, known.index_interval, known.created_ms);
        let source = SegmentSource::new(&self.windows, log, segment, Requester::Broker);
        let mut scanner =
            Scanner::new(source, 0..log.written_len(segment)?, Some(base)).with_gaps_until(log.gaps_until(&known));
        let mut open = Open::from_list(&known.aborts.open_at_base);
        while let Some(header) = scanner.peek().await? {
            let marker = scanner.verify_for_replay(&header).await?;
            rebuilt.push(&header);
            if let Some(ended) = open.replay(&header) {
                rebuilt.aborts.note_end(&header, marker, ended, &open);
            }
        }
        if known.is_compacted() && rebuilt.offsets_digest != known.offsets_digest {
            return Err(scanner.invalid(WRONG_DIGEST));
        }
        // Right for a closed segment. For the active one the entry lies past the stored part, and is cut off below.
        rebuilt.index_max_timestamp();
        let mut result = Bytes::new();
        for kind in Kind::ALL {
            let (known, entries) = (known.index(kind), std::mem::take(&mut rebuilt.index_mut(kind).pending));
            if !known.is_stored_in(&entries) {
                return Err(scanner.invalid("the batches before it are not those that were indexed"));
            }
            let stored = Bytes::from(entries).slice(..known.stored_len as usize);
            let path = log.file(log.segment(segment)?.base, kind.extension());
            if kind.is_kept_at(stored.len())
                && let Err(error) = self.cx.env.write_small(&path, 0, stored.clone()).await
            {
                warn!("cannot write {}: {error}", path.display());
            }
            if kind == wanted {
                result = stored;
            }
        }
        Ok(result)
    }

    async fn repair_forever(self: Rc<Self>) {
        loop {
            self.changed.until(|| !self.repairs.borrow().is_empty()).await;
            let (log, segment) = self.repairs.borrow_mut().pop_front().expect("the queue is not empty");
            let Ok(_using) = self.cx.using(&log) else { continue };
            for kind in Kind::ALL {
                let has_file = log.segment(segment).is_ok_and(|s| kind.is_kept_at(s.index(kind).stored_len as usize));
                if has_file && let Err(fault) = self.stored(&log, segment, kind, 0).await {
                    let _ = on_read_fault(&self.cx, &log, segment, fault);
                    break;
                }
            }
        }
    }
}
