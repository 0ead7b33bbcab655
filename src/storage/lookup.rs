//! Finds offsets and times through the indexes, loading them on demand and rebuilding those that are lost.

use std::cell::Cell;
use std::rc::Rc;

use bytes::Bytes;
use tracing::{info, warn};

use super::cold::{Haste, SegmentSource};
use super::index::{Entry, Kind};
use super::scan::{Fault, Scanner};
use super::segment::{Segment, SegmentId};
use super::transactions::Open;
use super::{Log, Store};
use crate::env::{Env, Signal};
use crate::types::Offset;

/// Clears a flag when dropped, since a reader may be cancelled at any await.
struct Turn<'a>(&'a Cell<bool>, &'a Signal);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.set(false);
        self.1.notify();
    }
}

impl<E: Env> Store<E> {
    /// The position of a batch at or before the one that holds `offset`, with its base offset if that is known.
    pub(super) async fn position_before(
        self: &Rc<Self>,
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
        self: &Rc<Self>,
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
        self: &Rc<Self>,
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
        let stored = kind.around(&self.stored_index(log, segment, kind, stored_len).await?, key);
        Ok((stored.0, stored.1.or(pending.1)))
    }

    pub(super) fn cached_index(&self, log: &Log, segment: SegmentId, kind: Kind) -> Option<Bytes> {
        self.caches.indexes.borrow_mut().get((log.cache_key(segment), kind))
    }

    /// At least `len` bytes of an index file.
    pub(super) async fn stored_index(
        self: &Rc<Self>,
        log: &Rc<Log>,
        segment: SegmentId,
        kind: Kind,
        len: usize,
    ) -> Result<Bytes, Fault> {
        let (caches, key) = (&self.caches, (log.cache_key(segment), kind));
        let cached = || self.cached_index(log, segment, kind).filter(|bytes| bytes.len() >= len);
        caches.index_work.until(|| !caches.loading_index.get() || cached().is_some()).await;
        if let Some(bytes) = cached() {
            return Ok(bytes);
        }
        caches.loading_index.set(true);
        let _turn = Turn(&caches.loading_index, &caches.index_work);

        let known = log.segment(segment)?.index(kind).clone();
        let bytes = match self.env.read_small(&log.file(segment.base, kind.extension())).await {
            Ok(file) if known.is_stored_in(&file) => file.slice(..known.stored_len as usize),
            _ => self.rebuild_indexes(log, segment, kind).await?,
        };
        caches.indexes.borrow_mut().insert(key, bytes.clone(), bytes.len());
        Ok(bytes)
    }

    /// Writes the stored parts of all of a segment's indexes again, and gives the `wanted` one.
    async fn rebuild_indexes(self: &Rc<Self>, log: &Rc<Log>, segment: SegmentId, wanted: Kind) -> Result<Bytes, Fault> {
        let (base, known) = (segment.base, log.segment(segment)?.clone());
        info!("rebuilding the indexes of {}", log.file(base, super::layout::LOG).display());
        let mut rebuilt = Segment::new(base, known.index_interval, known.created_ms);
        let source = SegmentSource::new(self, log, segment, Haste::Prompt);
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
            return Err(scanner.invalid("a batch before it has the wrong offset"));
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
                && let Err(error) = self.env.write_small(&path, 0, stored.clone()).await
            {
                warn!("cannot write {}: {error}", path.display());
            }
            if kind == wanted {
                result = stored;
            }
        }
        Ok(result)
    }

    /// Rebuilds what recovery found missing before a consumer has to wait for it.
    pub(super) async fn repair_indexes_forever(self: Rc<Self>) {
        let caches = &self.caches;
        loop {
            caches.index_work.until(|| !caches.index_repairs.borrow().is_empty()).await;
            let (log, segment) = caches.index_repairs.borrow_mut().pop_front().expect("the queue is not empty");
            let Ok(_using) = self.using(&log) else { continue };
            for kind in Kind::ALL {
                let has_file = log.segment(segment).is_ok_and(|s| kind.is_kept_at(s.index(kind).stored_len as usize));
                if has_file && let Err(fault) = self.stored_index(&log, segment, kind, 0).await {
                    let _ = self.on_read_fault(&log, segment, fault);
                    break;
                }
            }
        }
    }
}
