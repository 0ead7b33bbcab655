//! Makes a log's directory and its segments' files.

use std::convert::identity;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use super::Writer;
use crate::env::{Disk, Env};
use crate::storage::layout::{self, LOG};
use crate::storage::log::{Flush, Written};
use crate::storage::{At, Log, StorageError, patiently};
use crate::types::{Id, Offset};

/// Their direct writes wait meanwhile, and commits queue behind what the two syncs write.
const LOGS_AT_ONCE: usize = 1024;
const THREADS: usize = 2;
const NAME_TIME: Duration = Duration::from_millis(500);

impl<E: Env> Writer<E> {
    /// Makes the file's name durable before it holds anything, so that recovery never finds data without context.
    pub(super) async fn begin_segment(&self, log: &Flush, base: Offset) -> Result<(), StorageError> {
        let (cx, env, path) = (&self.cx, &self.cx.env, log.file(base, LOG));
        match log.written() {
            Some(_) => cx.change_files(|| !log.is_halted(), async || self.trim(log, identity).await).await?,
            None => self.make_dir(log).await?,
        }
        // Closed again: tasks that each held a descriptor while waiting for another could wait for ever.
        let create = async || patiently(env, async || env.create(&path).await).await.at(&path).map(drop);
        cx.change_files(|| !log.is_halted(), create).await?;
        cx.stalls.watch(patiently(env, async || env.sync_dir(&log.dir).await)).await.at(&log.dir)?;
        log.note_written(Written::nothing_of(base));
        Ok(())
    }

    pub async fn make_dir(&self, log: &Log) -> Result<(), StorageError> {
        let (env, dir) = (&self.cx.env, &log.dir);
        let make = async || {
            // A deleted topic of this name is moved away late if its disk was stuck, or else by the next start.
            let give_up_at = env.now() + NAME_TIME;
            while patiently(env, async || layout::has_segments(env, dir).await).await? {
                if env.now() >= give_up_at {
                    let why = "it still holds the segments of an earlier topic";
                    return Err(io::Error::new(io::ErrorKind::AlreadyExists, why));
                }
                env.sleep(NAME_TIME / 10).await;
            }
            patiently(env, async || layout::create_partition_dir(env, dir, log.id.topic).await).await
        };
        self.cx.change_files(|| !log.is_halted(), async || make().await.at(dir)).await
    }

    /// Gives thousands of new logs their directories and first segments together. Alone, each would cost three syncs.
    /// A log that this passes over gets its files when it is first flushed.
    pub async fn create_in_bulk(self: &Rc<Self>, logs: &[Rc<Log>]) {
        let new: Vec<_> = logs.iter().filter(|log| lacks_files(log)).collect();
        if new.len() < self.cx.tuning.bulk_partitions {
            return;
        }
        for some in new.chunks(LOGS_AT_ONCE) {
            let logs =
                Vec::from_iter(some.iter().filter(|log| lacks_files(log)).filter_map(|log| self.begin_flush(log)));
            if let Err(error) = self.create_all(&logs).await {
                self.cx.fail(&error);
            }
            for log in logs {
                self.cx.space.review_promise(&log);
                self.end_flush(log);
            }
        }
    }

    async fn create_all(&self, logs: &[Flush]) -> Result<(), StorageError> {
        let dirs = logs.iter().map(|log| (log.dir.clone(), log.id.topic)).collect();
        let made = self.cx.env.in_bulk(&self.cx.root, THREADS, dirs, async |disk, (dir, topic): (PathBuf, Id)| {
            if patiently(disk, async || layout::has_segments(disk, &dir).await).await.at(&dir)? {
                return Ok(false);
            }
            patiently(disk, async || layout::create_partition_dir(disk, &dir, topic).await).await.at(&dir)?;
            Ok(true)
        });
        let made = self.cx.stalls.watch(made).await.at(&self.cx.root)?;
        let with_dirs = logs.iter().zip(made).filter_map(|(log, made)| self.unless_failed(log, made)?.then_some(log));
        // If this store stalled meanwhile, the name of a deleted log may have passed to another shard's.
        let with_dirs = with_dirs.filter(|log| !log.is_deleted());
        let firsts: Vec<(_, Offset)> = with_dirs.map(|log| (log, log.state().segments[0].base)).collect();

        let files = firsts.iter().map(|&(log, base)| (log.dir.clone(), log.file(base, LOG))).collect();
        let begun =
            self.cx.env.in_bulk(&self.cx.root, THREADS, files, async |disk, (dir, path): (PathBuf, PathBuf)| {
                drop(patiently(disk, async || disk.create(&path).await).await.at(&path)?);
                patiently(disk, async || disk.sync_dir(&dir).await).await.at(&dir)
            });
        for ((log, base), begun) in firsts.into_iter().zip(self.cx.stalls.watch(begun).await.at(&self.cx.root)?) {
            if self.unless_failed(log, begun).is_some() {
                log.note_written(Written::nothing_of(base));
            }
        }
        Ok(())
    }

    /// A lack of room is left to the flush, which waits it out.
    fn unless_failed<T>(&self, log: &Rc<Log>, outcome: Result<T, StorageError>) -> Option<T> {
        outcome.inspect_err(|error| _ = (!error.is_lack_of_room()).then(|| self.cx.on_write_error(log, error))).ok()
    }
}

fn lacks_files(log: &Log) -> bool {
    log.written().is_none()
        && log.state().end().is_some()
        && log.is_writable()
        && !log.is_flushing()
        && !log.is_truncating()
}
