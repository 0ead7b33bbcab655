//! Grows a busy log's last file ahead of its writes, because a write that extends a file is slower. The room is given
//! back when the log goes idle or the disk gets tight.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::convert::identity;
use std::rc::{Rc, Weak};
use std::time::Duration;

use super::Writer;
use crate::env::{Env, File, Signal, align_up};
use crate::storage::layout::LOG;
use crate::storage::log::{Flush, Written};
use crate::storage::segment::Place;
use crate::storage::space::{Purpose, Room};
use crate::storage::tail::Span;
use crate::storage::{At, Log, StorageError};
use crate::types::PartitionId;

/// Another shard may fill the disk, and cannot wake this one.
const CHECKS_PER_GROWTH_TIME: u32 = 40;
/// A step is at most a segment, so the share of this many already allows the largest, however long the log is.
const SEGMENTS_COUNTED: usize = 10;

/// When a write to a log last passed the end of its file, and how much has been written since.
#[derive(Default)]
pub struct Growth {
    at: Cell<Option<Duration>>,
    bytes_since: Cell<u64>,
}

/// A log that may hold room, and where it ended when it was last looked at.
type Holder = (Weak<Log>, Option<Place>);

#[derive(Default)]
pub struct Preallocations {
    logs: RefCell<BTreeMap<PartitionId, Holder>>,
    added: Signal,
}

impl<E: Env> Writer<E> {
    /// Before `span` is written. Gives the file's length.
    pub(super) async fn grow(&self, log: &Rc<Log>, file: &E::File, span: Span) -> u64 {
        let (len, needed) = (log.written().map_or(0, |written| written.file_len), span.end().position);
        log.growth.bytes_since.update(|bytes| bytes + span.len as u64);
        if needed <= len {
            return len;
        }
        let target = align_up(needed + self.next_step(log, needed));
        // A step that the next write would pass costs a call and spares none.
        if target < align_up(needed) + span.len as u64 {
            return len;
        }
        let Some(_room) = self.cx.space.take_room(Room::bytes(target - needed), Purpose::Optional) else { return len };
        self.preallocations.logs.borrow_mut().insert(log.id, (Rc::downgrade(log), None));
        self.preallocations.added.notify();
        // The write may fit where the step does not, and if it does not it fails with the right error. The length
        // counts either way, since a failed call may have grown the file in part.
        let _ = file.allocate(target).await;
        target
    }

    fn next_step(&self, log: &Log, needed: u64) -> u64 {
        let (tuning, now) = (&self.cx.tuning, self.cx.env.now());
        let (at, bytes_since) = (log.growth.at.replace(Some(now)), log.growth.bytes_since.take());
        let Some(at) = at.filter(|_| !self.cx.space.is_tight()) else { return 0 };
        let at_its_rate = bytes_since as f64 * tuning.growth_time.div_duration_f64(now - at);
        let recent_size: u64 = log.state().segments.iter().rev().take(SEGMENTS_COUNTED).map(|it| it.size).sum();
        (at_its_rate as u64)
            .min(tuning.growth_bytes)
            .min(recent_size * tuning.growth_percent / 100)
            .min(self.cx.space.above_reserve().bytes / (16 * tuning.shards))
            .min(u64::from(log.config().segment_bytes).saturating_sub(needed))
    }

    pub(super) async fn give_back_forever(self: Rc<Self>) {
        let Preallocations { logs, added } = &self.preallocations;
        loop {
            added.until(|| !logs.borrow().is_empty()).await;
            for _ in 0..CHECKS_PER_GROWTH_TIME {
                self.cx.env.sleep(self.cx.tuning.growth_time / CHECKS_PER_GROWTH_TIME).await;
                if self.cx.space.is_tight() {
                    break;
                }
            }
            let is_tight = self.cx.space.is_tight();
            for (id, (known, last_end)) in logs.take() {
                let Some(log) = known.upgrade().filter(|log| log.is_writable()) else { continue };
                let end = log.written().map(|written| written.end);
                if !((is_tight || end == last_end) && self.give_back(&log).await) {
                    logs.borrow_mut().entry(id).or_insert((known, end));
                }
            }
            if is_tight {
                self.cx.space.look_now();
            }
        }
    }

    /// Says whether it has, which it cannot while another task changes the file.
    async fn give_back(self: &Rc<Self>, log: &Rc<Log>) -> bool {
        let Some(flush) = self.begin_flush(log).filter(|_| self.cx.may_change(log)) else { return false };
        // Cutting within a block would cost a write.
        if let Err(error) = self.cx.stalls.watch(self.trim(&flush, align_up)).await
            && !error.is_lack_of_room()
        {
            self.cx.on_write_error(log, &error);
        }
        self.end_flush(flush);
        true
    }

    /// A clean stop leaves the last file as long as its data.
    pub async fn trim_for_stop(&self, log: &Rc<Log>) {
        if let Some(flush) = self.begin_flush(log)
            && let Err(error) = self.trim(&flush, identity).await
        {
            self.cx.on_write_error(log, &error);
        }
    }

    /// Cuts the last file to `len_for` its data's length. No sync is needed: recovery cuts any padding that comes back.
    pub(super) async fn trim(&self, log: &Flush, len_for: fn(u64) -> u64) -> Result<(), StorageError> {
        let Some(written) = log.written().filter(|it| it.file_len > len_for(it.end.position)) else {
            return Ok(());
        };
        let (segment, file_len) = (written.end.segment, len_for(written.end.position));
        let path = log.file(segment, LOG);
        self.reader.files.open(log, segment).await.at(&path)?.truncate(file_len).await.at(&path)?;
        log.note_written(Written { file_len, ..written });
        Ok(())
    }
}
