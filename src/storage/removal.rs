//! Removes the files of segments that have left a log, without stalling the syncs of others.

use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use super::layout::{LOG, index_extensions};
use super::pace::Pace;
use super::segment::Segment;
use super::{At, Log, StorageError, Store, if_present, patiently};
use crate::env::{Env, File};
use crate::types::Offset;

/// The file system discards freed space later, when it commits, so the call's own time says little of the cost.
const PAUSE_PER_UNIT: Duration = Duration::from_micros(600);
/// A step has a unit for each millisecond that a synced write takes, since discarding one can hold up the disk for half
/// of that. So it is small beside quick writes, and still keeps up on a disk that is crowded anyway.
const MOST_UNITS: u64 = 8;
/// Long enough for the broker's own reads of a segment to end.
const WAITS_FOR_READERS: u32 = 10;
const WAIT_FOR_READERS: Duration = Duration::from_millis(10);

impl<E: Env> Store<E> {
    /// Notes that these segments have left the log.
    pub(super) fn doom(&self, log: &Rc<Log>, segments: &[Segment]) {
        segments.iter().for_each(|segment| self.caches.forget_file(log, segment.base));
        log.doomed.borrow_mut().extend(segments.iter().map(|segment| (segment.base, segment.size)));
        self.mark_dirty(log);
    }

    /// No sync is needed: recovery removes whatever comes back.
    pub(super) async fn remove_doomed(&self, log: &Log) -> Result<(), StorageError> {
        let mut pace = Pace::new(self, log);
        while self.may_change(log) {
            let Some((base, size)) = log.doomed.borrow_mut().pop_front() else { break };
            let removed = self.remove_segment(log, base, size).await;
            removed.inspect_err(|_| log.doomed.borrow_mut().push_front((base, size)))?;
            pace.step().await;
        }
        Ok(())
    }

    async fn remove_segment(&self, log: &Log, base: Offset, size: u64) -> Result<(), StorageError> {
        self.remove_gently(log, &log.file(base, LOG), size).await?;
        self.remove_indexes(log, base).await
    }

    pub(super) async fn remove_gently(&self, log: &Log, path: &Path, size: u64) -> Result<(), StorageError> {
        let file = self.hold_if_large(path, size).await.at(path)?;
        if_present(self.env.remove(path).await).at(path)?;
        self.free_in_steps(log, path, file, size).await;
        Ok(())
    }

    pub(super) async fn remove_indexes(&self, log: &Log, base: Offset) -> Result<(), StorageError> {
        for path in index_extensions().map(|extension| log.file(base, extension)) {
            if_present(self.env.remove(&path).await).at(&path)?;
        }
        Ok(())
    }

    /// Keeps a file's space from being freed all at once when it loses its name, which would stall every sync.
    pub(super) async fn hold_if_large(&self, path: &Path, size: u64) -> io::Result<Option<E::File>> {
        if size <= self.tuning.free_unit_bytes {
            return Ok(None);
        }
        if_present(patiently(&self.env, async || self.env.open(path).await).await)
    }

    /// A file that someone else has open, such as a backup, stays whole. Its space is freed when they close it.
    pub(super) async fn free_in_steps(&self, log: &Log, path: &Path, file: Option<E::File>, size: u64) {
        let Some(file) = file.filter(File::is_unlinked) else { return };
        if self.is_ours_alone(&file).await {
            self.shrink_to_nothing(log, &file, size).await;
        }
        self.env.close_unlinked(path, file).await;
    }

    async fn is_ours_alone(&self, file: &E::File) -> bool {
        for _ in 0..WAITS_FOR_READERS {
            match file.is_open_elsewhere() {
                Ok(true) => self.env.sleep(WAIT_FOR_READERS).await,
                answer => return answer.is_ok(),
            }
        }
        false
    }

    async fn shrink_to_nothing(&self, log: &Log, file: &E::File, mut size: u64) {
        let mut pace = Pace::new(self, log);
        while size > 0 {
            let units = self
                .precedence
                .write_time(&self.env)
                .map_or(MOST_UNITS, |time| time.as_millis() as u64)
                .clamp(1, MOST_UNITS);
            size = if self.may_change(log) { size.saturating_sub(units * self.tuning.free_unit_bytes) } else { 0 };
            if file.truncate(size).await.is_err() {
                return;
            }
            pace.step().await;
            pace.pause(PAUSE_PER_UNIT * units as u32).await;
        }
    }
}
