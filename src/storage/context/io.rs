//! How a store's writes are made: watched for stalls, made again while the disk is full, and judged when they fail.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::Context;
use crate::env::{Env, timeout};
use crate::storage::{At, Log, StorageError, layout, patiently};

const RETRY_WRITE: Duration = Duration::from_millis(100);
const LONGEST_REST_WHILE_FULL: Duration = Duration::from_secs(1);

impl<E: Env> Context<E> {
    /// For a synced write of `len` bytes of batches.
    pub async fn timed<T>(&self, len: usize, synced_write: impl Future<Output = T>) -> T {
        let began = self.env.now();
        let outcome = self.precedence.write(&self.env, len, self.stalls.watch(synced_write)).await;
        self.sync_times.record(self.env.now() - began);
        outcome
    }

    /// Makes a write again while it fails for lack of room. That is no retry of a sync: `write` brings all its bytes
    /// anew, and only its success counts. A stop waits only for as long as giving up the reserve file may take.
    pub async fn with_room<T>(
        &self,
        is_wanted: impl Fn() -> bool,
        write: impl AsyncFn() -> Result<T, StorageError>,
    ) -> Result<T, StorageError> {
        let mut waiting = self.space.waiting_write();
        loop {
            let error = match write().await {
                Err(error) if error.is_lack_of_room() => error,
                outcome => return outcome,
            };
            if !is_wanted() || self.has_failed() || (self.is_stopping() && waiting.is_stuck()) {
                return Err(error);
            }
            waiting.count_retry(&error);
            self.env.sleep(RETRY_WRITE).await;
        }
    }

    /// As `with_room`, for a change of files that can be made again from its start. Boxed, since it is rare and large.
    pub async fn change_files(
        &self,
        is_wanted: impl Fn() -> bool,
        change: impl AsyncFn() -> Result<(), StorageError>,
    ) -> Result<(), StorageError> {
        Box::pin(self.with_room(is_wanted, async || self.stalls.watch(change()).await)).await
    }

    /// Files that someone removed or cut concern one log. Any other error concerns the disk.
    pub fn on_write_error(&self, log: &Rc<Log>, error: &StorageError) {
        match error {
            _ if error.is_lack_of_room() && log.is_halted() => {}
            StorageError::Io { cause, .. } if cause.kind() != io::ErrorKind::NotFound => self.fail(error),
            _ => {
                log.halt();
                self.mark_lost(log, error.to_string());
            }
        }
    }

    /// Leaves the file that allows for gaps. Syncing its name also makes the names of drafts durable.
    pub async fn mark_gaps(&self, log: &Log) -> Result<(), StorageError> {
        let marker = log.dir.join(layout::COMPACTED);
        self.env.write_small(&marker, 0, Bytes::new()).await.at(&marker)?;
        patiently(&self.env, async || self.env.sync_dir(&log.dir).await).await.at(&log.dir)
    }

    /// A pause of retention or compaction. A full disk cuts it short, since they make room.
    pub async fn rest_unless_full(&self, time: Duration) {
        self.env.sleep(time.min(LONGEST_REST_WHILE_FULL)).await;
        if time > LONGEST_REST_WHILE_FULL {
            timeout(&self.env, time - LONGEST_REST_WHILE_FULL, self.until_health(|| self.space.is_full())).await;
        }
    }
}
