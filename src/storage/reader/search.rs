//! Searches by time. Records below the log's start do not count, though their segment may still be there.

use std::rc::Rc;

use tracing::warn;

use super::{Reader, on_read_fault};
use crate::env::Env;
use crate::protocol::batch::Header;
use crate::protocol::records::{first_at_or_after, max_time};
use crate::protocol::validate::Refusal;
use crate::storage::{Log, ReadLimit, Records, Unavailable};
use crate::types::Offset;

/// A search by time starts within an index interval of its answer, so it seldom needs a second read.
const SEARCH_BYTES: usize = 64 << 10;

impl<E: Env> Reader<E> {
    /// The first record, by offset, whose timestamp is at least `timestamp`, with that timestamp.
    pub async fn find_by_time(
        &self,
        log: &Rc<Log>,
        timestamp: i64,
        below: Offset,
    ) -> Result<Option<(Offset, i64)>, Unavailable> {
        let _turn = self.searchers.acquire().await;
        let _using = self.cx.using(log)?;
        let mut from = log.start_offset();
        while from < below {
            self.cx.progress.until(|| log.swaps.is_idle()).await;
            let holder = {
                let state = log.state();
                let mut later = state.segments.iter().filter(|segment| segment.next_offset > from);
                later.find(|segment| segment.max_timestamp >= timestamp).map(|segment| segment.id())
            };
            let Some(segment) = holder else { break };
            match self.indexes.search_start(log, segment, timestamp).await {
                Ok(start) => from = from.max(start),
                Err(fault) => {
                    on_read_fault(&self.cx, log, segment, fault)?;
                    continue;
                }
            }
            let records = self.read_on(log, &mut from, below).await?;
            if records.is_empty() {
                break;
            }
            for (position, header) in placed(&records) {
                if header.max_timestamp >= timestamp {
                    let batch = records.copy(position, header.len);
                    let found = self.cx.env.offload(move || first_at_or_after(&batch, from, timestamp)).await;
                    if let Some(found) = found.map_err(|refusal| cannot_search(log, from, &refusal))? {
                        return Ok(Some(found));
                    }
                }
                from = header.next_offset();
            }
        }
        Ok(None)
    }

    pub async fn max_timestamp(&self, log: &Rc<Log>) -> Result<Option<i64>, Unavailable> {
        let _using = self.cx.using(log)?;
        let (mut from, mut largest, mut cut) = (log.start_offset(), -1, None);
        for segment in log.state().segments.iter().filter(|segment| segment.next_offset > from) {
            if segment.base < from {
                cut = Some((segment.max_timestamp, segment.next_offset.min(log.held_offset())));
            } else {
                largest = largest.max(segment.max_timestamp);
            }
        }
        // The segment that the start lies in is read only if a hidden record might otherwise be the answer.
        if let Some((bound, below)) = cut.filter(|&(bound, _)| bound > largest)
            && self.find_by_time(log, bound, below).await?.is_some()
        {
            return Ok(Some(bound));
        }
        while let Some((_, below)) = cut.filter(|&(bound, below)| bound > largest && from < below) {
            let _turn = self.searchers.acquire().await;
            let records = self.read_on(log, &mut from, below).await?;
            if records.is_empty() {
                break;
            }
            for (position, header) in placed(&records) {
                if header.base_offset < from {
                    let batch = records.copy(position, header.len);
                    let time = self.cx.env.offload(move || max_time(&batch, from)).await;
                    largest = largest.max(time.map_err(|refusal| cannot_search(log, from, &refusal))?.unwrap_or(-1));
                } else if header.count > 0 {
                    largest = largest.max(header.max_timestamp);
                }
                from = header.next_offset();
            }
        }
        Ok(Some(largest).filter(|&time| time >= 0))
    }

    /// The end of the gap that compaction has left at `offset`, if any. An epoch is taken to start where such a gap does,
    /// but a consumer may have been anywhere in it.
    pub async fn resumes_at(&self, log: &Rc<Log>, offset: Offset) -> Offset {
        let limit = ReadLimit { below: log.committed_offset(), max_bytes: 1, at_least_one: true };
        let has_gaps = log.is_compacted() && (log.start_offset()..limit.below).contains(&offset);
        let next = if has_gaps { self.read(log, offset, limit).await.ok() } else { None };
        next.and_then(|next| next.headers().next()).map_or(offset, |batch| batch.base_offset.max(offset))
    }

    /// Reads a little, moving `from` up if the log's start overtakes it.
    async fn read_on(&self, log: &Rc<Log>, from: &mut Offset, below: Offset) -> Result<Records, Unavailable> {
        loop {
            match self.read(log, *from, ReadLimit { below, max_bytes: SEARCH_BYTES, at_least_one: true }).await {
                Err(Unavailable) if *from < log.start_offset() => *from = log.start_offset(),
                read => return read,
            }
        }
    }
}

fn placed(records: &Records) -> impl Iterator<Item = (usize, Header)> {
    records.headers().scan(0, |end, header| Some((std::mem::replace(end, *end + header.len), header)))
}

fn cannot_search(log: &Log, at: Offset, refusal: &Refusal) -> Unavailable {
    warn!("cannot search {} at offset {at}: {}", log.dir.display(), refusal.message);
    Unavailable
}
