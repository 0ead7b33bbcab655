//! Removes the files of segments that have left a log, without stalling the syncs of others.

use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use super::rate_limiter::RateLimiter;
use crate::env::{Env, File};
use crate::storage::context::Context;
use crate::storage::layout::{LOG, index_extensions};
use crate::storage::segment::Segment;
use crate::storage::{At, Log, Reader, StorageError, if_present, patiently};
use crate::types::Offset;

/// The file system discards freed space later, when it commits, so the call's own time says little of the cost.
const PAUSE_PER_UNIT: Duration = Duration::from_micros(600);
/// A step has a unit for each millisecond that a synced write takes, since discarding one can hold up the disk for half
/// of that. So it is small beside quick writes, and still keeps up on a disk that is crowded anyway.
const MOST_UNITS: u64 = 8;
/// Long enough for the broker's own reads of a segment to end.
const WAITS_FOR_READERS: u32 = 10;
const WAIT_FOR_READERS: Duration = Duration::from_millis(10);

pub struct Remover<'a, E: Env> {
    cx: &'a Context<E>,
    log: &'a Rc<Log>,
}

impl<'a, E: Env> Remover<'a, E> {
    pub fn new(cx: &'a Context<E>, log: &'a Rc<Log>) -> Self {
        Self { cx, log }
    }

    /// Notes that these segments have left the log.
    pub fn retire(&self, reader: &Reader<E>, segments: &[Segment]) {
        segments.iter().for_each(|segment| reader.files.close(self.log, segment.base));
        self.log.cleaning.retired.borrow_mut().extend(segments.iter().map(|segment| (segment.base, segment.size)));
        self.cx.mark_dirty(self.log);
    }

    /// No sync is needed: recovery removes whatever comes back.
    pub async fn remove_retired(&self) -> Result<(), StorageError> {
        let mut limiter = RateLimiter::new(self.cx, self.log);
        while self.cx.may_change(self.log) {
            let Some((base, size)) = self.log.cleaning.retired.borrow_mut().pop_front() else { break };
            let removed = self.remove_segment(base, size).await;
            removed.inspect_err(|_| self.log.cleaning.retired.borrow_mut().push_front((base, size)))?;
            limiter.step().await;
        }
        Ok(())
    }

    async fn remove_segment(&self, base: Offset, size: u64) -> Result<(), StorageError> {
        self.remove_in_steps(&self.log.file(base, LOG), size).await?;
        self.remove_indexes(base).await
    }

    pub async fn remove_in_steps(&self, path: &Path, size: u64) -> Result<(), StorageError> {
        let file = self.hold_if_large(path, size).await.at(path)?;
        if_present(self.cx.env.remove(path).await).at(path)?;
        self.free_in_steps(path, file, size).await;
        Ok(())
    }

    pub async fn remove_indexes(&self, base: Offset) -> Result<(), StorageError> {
        for path in index_extensions().map(|extension| self.log.file(base, extension)) {
            if_present(self.cx.env.remove(&path).await).at(&path)?;
        }
        Ok(())
    }

    /// Keeps a file's space from being freed all at once when it loses its name, which would stall every sync.
    pub async fn hold_if_large(&self, path: &Path, size: u64) -> io::Result<Option<E::File>> {
        if size <= self.cx.tuning.free_unit_bytes {
            return Ok(None);
        }
        if_present(patiently(&self.cx.env, async || self.cx.env.open(path).await).await)
    }

    /// A file that someone else has open, such as a backup, stays whole. Its space is freed when they close it.
    pub async fn free_in_steps(&self, path: &Path, file: Option<E::File>, size: u64) {
        let Some(file) = file.filter(File::is_unlinked) else { return };
        if self.is_ours_alone(&file).await {
            self.shrink_to_nothing(&file, size).await;
        }
        self.cx.env.close_unlinked(path, file).await;
    }

    async fn is_ours_alone(&self, file: &E::File) -> bool {
        for _ in 0..WAITS_FOR_READERS {
            match file.is_open_elsewhere() {
                Ok(true) => self.cx.env.sleep(WAIT_FOR_READERS).await,
                answer => return answer.is_ok(),
            }
        }
        false
    }

    async fn shrink_to_nothing(&self, file: &E::File, mut size: u64) {
        let Self { cx, log } = *self;
        let mut limiter = RateLimiter::new(cx, log);
        while size > 0 {
            let write_time = cx.precedence.write_time(&cx.env);
            let units = write_time.map_or(MOST_UNITS, |time| time.as_millis() as u64).clamp(1, MOST_UNITS);
            size = if cx.may_change(log) { size.saturating_sub(units * cx.tuning.free_unit_bytes) } else { 0 };
            if file.truncate(size).await.is_err() {
                return;
            }
            limiter.step().await;
            limiter.pause(PAUSE_PER_UNIT * units as u32).await;
        }
    }
}
