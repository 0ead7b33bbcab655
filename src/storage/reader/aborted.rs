//! Finds the aborted transactions that overlap a range of offsets, wherever they began or ended.

use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;

use super::{Reader, on_read_fault};
use crate::env::Env;
use crate::storage::aborted::{Aborted, split};
use crate::storage::index::Kind;
use crate::storage::segment::SegmentId;
use crate::storage::state::LogState;
use crate::storage::{Log, ReadLimit, Records, Unavailable};
use crate::types::Offset;

struct Search {
    offsets: Range<Offset>,
    /// An offset in the segment to look at next.
    next: Offset,
    found: Vec<Aborted>,
}

impl Search {
    fn new(offsets: Range<Offset>) -> Self {
        Self { next: offsets.start, offsets, found: Vec::new() }
    }

    /// Stops early at a segment of whose index file `stored` has too little, and says how much it needs.
    fn advance(&mut self, state: &LogState, stored: impl Fn(SegmentId) -> Option<Bytes>) -> Option<(SegmentId, usize)> {
        let Range { start, end } = self.offsets;
        for segment in state.segments_from(self.next).iter().take_while(|_| start < end) {
            let aborts = &segment.aborts;
            if segment.base >= end && aborts.open_at_base.iter().all(|(_, begun)| begun.first >= end) {
                break;
            }
            if !aborts.has_marker_from(start) {
                continue;
            }
            let (len, (earlier, pending)) = (aborts.index.stored_len as usize, split(&aborts.index.pending, start));
            let file = match len > 0 && earlier.is_empty() {
                true => stored(segment.id()).filter(|file| file.len() >= len).map(|file| file.slice(..len)),
                false => Some(Bytes::new()),
            };
            let Some(file) = file else {
                self.next = segment.base;
                return Some((segment.id(), len));
            };
            for entry in [split(&file, start).1, pending].into_iter().flat_map(|part| part.as_chunks().0) {
                let aborted = Aborted::read(entry);
                self.found.extend((aborted.first < end).then_some(aborted));
                if aborted.stable >= end {
                    return None;
                }
            }
        }
        None
    }

    /// Some clients count on this order.
    fn by_first_offset(mut self) -> Vec<Aborted> {
        self.found.sort_by_key(|aborted| aborted.first);
        self.found
    }
}

fn span(from: Offset, records: &Records) -> Range<Offset> {
    from..records.headers().last().map_or(from, |last| last.next_offset())
}

impl<E: Env> Reader<E> {
    /// The aborted transactions among `records`, which were just read from `from`. `None` if the disk is needed.
    pub fn aborted_cached(&self, log: &Log, from: Offset, records: &Records) -> Option<Vec<Aborted>> {
        let mut search = Search::new(span(from, records));
        let missing = search.advance(&log.state(), |segment| self.indexes.cached(log, segment, Kind::Aborted));
        missing.is_none().then(|| search.by_first_offset())
    }

    /// As `read`, with the aborted transactions among the batches. The limit must be within the stable offset.
    pub async fn read_with_aborted(
        &self,
        log: &Rc<Log>,
        from: Offset,
        limit: ReadLimit,
    ) -> Result<(Records, Vec<Aborted>), Unavailable> {
        loop {
            let changes = || (log.swaps.count(), log.truncations());
            let before = changes();
            let records = self.read_for_client(log, from, limit).await?;
            let aborted = self.aborted(log, span(from, &records)).await?;
            // Compaction drops a transaction's entry with its batches, which would then pass for committed.
            if changes() == before {
                return if from < log.start_offset() { Err(Unavailable) } else { Ok((records, aborted)) };
            }
        }
    }

    pub(in crate::storage) async fn aborted(
        &self,
        log: &Rc<Log>,
        offsets: Range<Offset>,
    ) -> Result<Vec<Aborted>, Unavailable> {
        let _using = self.cx.using(log)?;
        let (mut search, mut loaded) = (Search::new(offsets), None::<(SegmentId, Bytes)>);
        loop {
            self.cx.progress.until(|| log.swaps.is_idle()).await;
            if !log.is_readable() || log.is_truncating() {
                return Err(Unavailable);
            }
            let stored = |segment| loaded.clone().filter(|(id, _)| *id == segment).map(|(_, file)| file);
            let Some((segment, len)) = search.advance(&log.state(), stored) else {
                return Ok(search.by_first_offset());
            };
            match self.indexes.stored(log, segment, Kind::Aborted, len).await {
                Ok(file) => loaded = Some((segment, file)),
                Err(fault) => on_read_fault(&self.cx, log, segment, fault)?,
            }
        }
    }
}
