//! Gives thousands of new logs their directories and first segments together. Alone, each would cost three syncs.

use std::path::PathBuf;
use std::rc::Rc;

use super::layout::{self, LOG};
use super::log::Written;
use super::{At, Log, StorageError, Store, patiently};
use crate::env::{Disk, Env};
use crate::types::{Id, Offset};

/// Their direct writes wait meanwhile, and commits queue behind what the two syncs write.
const LOGS_AT_ONCE: usize = 1024;
const THREADS: usize = 2;

impl<E: Env> Store<E> {
    /// A log that this passes over gets its files when it is first flushed.
    pub(super) async fn found_together(self: &Rc<Self>, logs: &[Rc<Log>]) {
        let new: Vec<_> = logs.iter().filter(|log| lacks_files(log)).collect();
        if new.len() < self.tuning.crowd_partitions {
            return;
        }
        for some in new.chunks(LOGS_AT_ONCE) {
            let still_new = some.iter().filter(|log| lacks_files(log));
            let (logs, _using): (Vec<_>, Vec<_>) =
                still_new.filter_map(|&log| Some((log, self.using(log).ok()?))).unzip();
            logs.iter().for_each(|log| log.begin_flush());
            if let Err(error) = self.found(&logs).await {
                self.fail(&error);
            }
            for log in logs {
                log.end_flush();
                self.space.review_promise(log);
                self.schedule(log);
            }
        }
    }

    async fn found(&self, logs: &[&Rc<Log>]) -> Result<(), StorageError> {
        let dirs = logs.iter().map(|log| (log.dir.clone(), log.id.topic)).collect();
        let made = self.env.in_bulk(&self.root, THREADS, dirs, async |disk, (dir, topic): (PathBuf, Id)| {
            if patiently(disk, async || layout::has_segments(disk, &dir).await).await.at(&dir)? {
                return Ok(false);
            }
            patiently(disk, async || layout::create_partition_dir(disk, &dir, topic).await).await.at(&dir)?;
            Ok(true)
        });
        let made = self.stalls.watch(made).await.at(&self.root)?;
        let with_dirs = logs.iter().zip(made).filter_map(|(&log, made)| self.unless_failed(log, made)?.then_some(log));
        // If this store stalled meanwhile, the name of a deleted log may have passed to another shard's.
        let with_dirs = with_dirs.filter(|log| !log.is_deleted());
        let firsts: Vec<(_, Offset)> = with_dirs.map(|log| (log, log.state().segments[0].base)).collect();

        let files = firsts.iter().map(|&(log, base)| (log.dir.clone(), log.file(base, LOG))).collect();
        let begun = self.env.in_bulk(&self.root, THREADS, files, async |disk, (dir, path): (PathBuf, PathBuf)| {
            drop(patiently(disk, async || disk.create(&path).await).await.at(&path)?);
            patiently(disk, async || disk.sync_dir(&dir).await).await.at(&dir)
        });
        for ((log, base), begun) in firsts.into_iter().zip(self.stalls.watch(begun).await.at(&self.root)?) {
            if self.unless_failed(log, begun).is_some() {
                log.note_written(Written::nothing_of(base));
            }
        }
        Ok(())
    }

    /// A lack of room is left to the flush, which waits it out.
    fn unless_failed<T>(&self, log: &Rc<Log>, outcome: Result<T, StorageError>) -> Option<T> {
        outcome.inspect_err(|error| _ = (!error.is_lack_of_room()).then(|| self.on_write_error(log, error))).ok()
    }
}

fn lacks_files(log: &Log) -> bool {
    log.written().is_none()
        && log.state().end().is_some()
        && log.is_writable()
        && !log.is_flushing()
        && !log.is_truncating()
}
