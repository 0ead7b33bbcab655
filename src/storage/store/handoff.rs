//! A log that comes to a store, or leaves it, while its partition lives on. It may return, or be in another directory
//! too, so recovery must be able to tell which copy is the replica.

use std::rc::Rc;

use futures_lite::future::zip;

use super::Store;
use crate::env::Env;
use crate::storage::{At, Log, StorageError, Unavailable, patiently};
use crate::types::{Id, Offset, PartitionId};

const UNFINISHED: i64 = -1;

impl<E: Env> Store<E> {
    /// Has the next checkpoint say that a new log is here, though it be empty.
    /// Its generation is above that of any copy from an earlier partition epoch.
    pub fn announce(&self, log: &Rc<Log>, partition_epoch: i32) {
        self.set_generation(log, i64::from(partition_epoch) << 32);
        self.cx.checkpoints.request();
    }

    /// Returns once recovery would discard the log.
    pub async fn announce_copy(&self, copy: &Rc<Log>) -> Result<(), Unavailable> {
        self.set_replicated(copy, true);
        self.set_generation(copy, UNFINISHED);
        self.cx.checkpoint_now().await
    }

    /// Compaction keeps the tombstones that a copy has yet to reach, as it does for a follower.
    pub fn note_copied(&self, log: &Log, end: Option<Offset>) {
        log.note_copied(end);
        if end.is_none() {
            self.cleaner.plan(log);
        }
    }

    fn set_generation(&self, log: &Rc<Log>, generation: i64) {
        log.edit(|state| state.generation = generation);
        self.cx.mark_dirty(log);
    }

    /// Makes `copy`, which has all of the paused `log`, the one that recovery takes. Says whether it has. After an
    /// error recovery may take either, so neither may change.
    pub async fn pass_to(&self, log: &Rc<Log>, target: &Self, copy: &Rc<Log>) -> Result<bool, Unavailable> {
        target.commit_to(copy, log.committed_offset());
        let start = log.state().start_offset.max(copy.start_offset());
        copy.edit(|state| state.start_offset = start);
        let generation = log.state().generation;
        target.set_generation(copy, generation + 1);
        // Both are then whole, so a start that finds only one of the directories is right to serve it.
        let (_, stored) = zip(self.cx.checkpoint_now(), target.cx.checkpoint_now()).await;
        if stored.is_ok() && copy.is_writable() {
            return Ok(true);
        }
        self.set_generation(log, generation + 2);
        let outcome = self.cx.checkpoint_now().await.map(|()| false);
        if outcome.is_err() && !target.cx.is_stopping() {
            target.cx.fail(&StorageError::Halted { path: self.cx.root.clone() });
        }
        outcome
    }

    /// As `delete`, for a partition that may come back. `until_free` says when it can.
    pub async fn remove(&self, log: &Rc<Log>) {
        let cx = &self.cx;
        self.set_aside(log, Id::generate(|| cx.env.random())).await;
        // Were the old directory to come back after a power cut, a later log's journal would be replayed into it.
        if let Err(error) = patiently(&cx.env, async || cx.env.sync_dir(&cx.root).await).await.at(&cx.root) {
            cx.fail(&error);
        }
        self.journal.withdraw(log).await;
        cx.remove_log(log.id);
        self.first_truncation.update(|first| first.max(log.truncations() + 1));
        self.checkpointer.record_removal(log);
    }

    /// Returns once recovery would find nothing of the partition here, or the store writes no more. Says which.
    pub async fn until_free(&self, id: PartitionId) -> bool {
        let is_free = || !self.cx.logs().contains_key(&id) && !self.checkpointer.is_leaving(id);
        self.cx.progress.until(|| is_free() || self.cx.has_stopped()).await;
        is_free() && !self.cx.has_failed()
    }
}
