//! Takes checkpoints: moves journaled batches to their segments, records each log's state and frees the journal.

mod queue;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::{StreamExt, stream};
use tokio::sync::Mutex;
use tracing::{debug, warn};

pub use self::queue::CheckpointQueue;
use super::checkpoint::{ShardHead, has_increments};
use super::index::Kind;
use super::journal::{Mark, Truncated};
use super::log::Checkpointed;
use super::saved::Saved;
use super::space::{Purpose, Room};
use super::state::LogState;
use super::{Log, StorageError, Store, Unavailable};
use crate::env::{Env, Priority, align_up};
use crate::types::PartitionId;

/// Few enough that commits still find the disk responsive.
const LOGS_AT_ONCE: usize = 8;
/// For a stop or a truncation.
const LOGS_AT_ONCE_IN_HASTE: usize = 64;

#[derive(Default)]
pub struct Checkpointer {
    saved: Saved,
    /// Removed logs that recovery would still find, until a checkpoint has ended. With whether the base has each.
    pub leaving: RefCell<BTreeMap<PartitionId, bool>>,
    /// Whoever writes a checkpoint holds this.
    replay: Mutex<Replay>,
    /// How many checkpoints are on disk, with the last and those of truncations.
    written: Cell<u64>,
}

/// Which of the journal's entries count, by the last checkpoint.
#[derive(Clone)]
struct Replay {
    from: Mark,
    truncated: Truncated,
}

impl Default for Replay {
    fn default() -> Self {
        Self { from: Mark::FIRST, truncated: Truncated::new() }
    }
}

impl Checkpointer {
    pub fn written(&self) -> u64 {
        self.written.get()
    }

    pub fn forget(&self, log: PartitionId) {
        self.saved.forget(log);
    }

    /// No commit may name the log from now on.
    pub fn strike(&self, log: &Log) {
        self.leaving.borrow_mut().insert(log.id, log.is_in_base);
    }
}

impl<E: Env> Store<E> {
    pub(super) async fn checkpoint_forever(self: Rc<Self>) {
        let checkpointer = &self.checkpointer;
        loop {
            self.checkpoints.until_due(&self.env, &self.tuning).await;
            let mut replay = checkpointer.replay.lock().await;
            if self.has_stopped() {
                return;
            }
            if let Err(error) = self.checkpoint(&mut replay, false).await {
                self.fail(&error);
            }
            self.checkpoints.finish();
            self.progress.notify();
        }
    }

    /// Makes the states of these logs durable, and their journal entries void. No commit may name them meanwhile.
    ///
    /// A failover waits for this, so the shard's other logs stay as the last checkpoint has them.
    pub(super) async fn checkpoint_truncated(self: &Rc<Self>, logs: &[Rc<Log>]) -> Result<(), Unavailable> {
        let checkpointer = &self.checkpointer;
        let mut replay = checkpointer.replay.lock().await;
        // A log that has left may have had the same id, and only a whole checkpoint drops that one.
        if !has_increments(self.level.get()) || !checkpointer.leaving.borrow().is_empty() {
            drop(replay);
            return self.checkpoint_now().await;
        }
        if self.has_stopped() {
            return Err(Unavailable);
        }
        self.checkpoints.dirty.remove(logs);
        let first = self.committer.head.get().sequence;
        replay.truncated.extend(logs.iter().map(|log| (log.id, first)));
        self.write_checkpoint(logs, replay.clone(), false).await.map_err(|error| {
            self.fail(&error);
            Unavailable
        })
    }

    /// Leaves exact segments, whole indexes and the clean-stop marker. Appends are refused from now on.
    pub async fn close(self: &Rc<Self>) -> Result<(), StorageError> {
        let checkpointer = &self.checkpointer;
        self.begin_stop();
        let mut replay = checkpointer.replay.lock().await;
        for log in self.logs().values() {
            let has_pending_index = log.state().segments.iter().any(|segment| segment.pending_index_bytes() > 0);
            let is_padded = log.written().is_some_and(|written| written.is_padded());
            if has_pending_index || is_padded || checkpointer.saved.has(log.id) {
                self.mark_dirty(log);
            }
        }
        self.checkpoint(&mut replay, true).await?;
        drop(replay);
        self.close_register().await
    }

    async fn checkpoint(self: &Rc<Self>, replay: &mut Replay, last: bool) -> Result<(), StorageError> {
        let checkpointer = &self.checkpointer;
        // Each log with an entry before this mark is in the dirty list, or was saved after that entry.
        *replay = Replay { from: self.committer.head.get(), ..Replay::default() };
        let (dirty, leaving) = (self.checkpoints.begin(), checkpointer.leaving.borrow().clone());
        // No sooner: a checkpoint that replays from further back must still say what those entries belong to.
        for (&id, &is_in_base) in &leaving {
            checkpointer.forget(id);
            if is_in_base {
                checkpointer.saved.remove_from_base(id);
            }
        }
        self.found_together(&dirty).await;
        self.write_checkpoint(&dirty, replay.clone(), last).await?;
        checkpointer.leaving.borrow_mut().retain(|id, _| !leaving.contains_key(id));
        Ok(())
    }

    async fn write_checkpoint(
        self: &Rc<Self>,
        dirty: &[Rc<Log>],
        replay: Replay,
        last: bool,
    ) -> Result<(), StorageError> {
        let (checkpointer, began) = (&self.checkpointer, self.env.now());
        let Replay { from: replay_from, truncated } = replay;
        let at_once = if last || self.truncations.are_running.get() { LOGS_AT_ONCE_IN_HASTE } else { LOGS_AT_ONCE };
        let saves = stream::iter(dirty).map(async |log| (log, self.save(log, last).await));
        let saved: Vec<_> = saves.buffer_unordered(at_once).collect().await;
        if self.has_failed() {
            return Err(StorageError::Halted { path: self.root.clone() });
        }

        let (number, removed) = (checkpointer.written() + 1, Vec::new());
        let head =
            ShardHead { run: self.run, replay_from, stopped_cleanly: last, removed, number: Some(number), truncated };
        Box::pin(self.write_saved(&checkpointer.saved, head)).await?;
        self.committer.release_before(replay_from);
        self.checkpoints.note_journal_use(self.committer.used_bytes(), &self.tuning);
        for (log, checkpointed) in saved {
            log.note_checkpointed(checkpointed);
        }
        checkpointer.written.set(number);
        self.note_latest().await;
        debug!(shard = self.shard.0, logs = dirty.len(), took = ?(self.env.now() - began), "checkpoint");
        Ok(())
    }

    /// Notes a log's state as of now, and waits until its segments hold all that the state describes.
    async fn save(self: &Rc<Self>, log: &Rc<Log>, last: bool) -> Checkpointed {
        let Ok(_using) = self.using(log) else { return log.checkpointed() };
        self.checkpoints.dirty.release(log);
        log.edit(|LogState { producers, transactions, .. }| {
            producers.expire(self.env.wall_ms(), self.producer_expiry_ms.get(), &transactions.open);
            transactions.settle_below(log.committed_offset());
        });
        let mut state = LogState { rank: log.rank.get(), ..log.state().clone() };
        log.want_all_flushed();
        if self.wants_flush(log) {
            self.start_flush(log, Priority::Background);
        }
        let is_flushed = || log.is_written_to(state.end()) && !(last && log.is_flushing());
        self.progress.until(|| log.is_halted() || is_flushed()).await;
        log.tail_mut().shrink();
        self.space.review_promise(log);

        if !log.is_halted() && !state.has_uncut_files {
            self.spill_indexes(log, &mut state, last).await;
            Box::pin(self.reader.digests.spill(log, &state, last)).await;
            if last && let Err(error) = self.trim(log).await {
                self.on_write_error(log, &error);
            }
        }
        // The flush may have found the files gone, and then this state describes more than they hold.
        state.lost.clone_from(&log.state().lost);
        state.committed = log.committed_after_restart().min(state.next_offset);
        let checkpointed = Checkpointed::of(&state);
        if !log.is_deleted() {
            self.checkpointer.saved.insert(log.id, state);
        }
        checkpointed
    }

    /// Appends the pending index entries of `state` to their files. One that fails, or finds no room, stays pending.
    async fn spill_indexes(&self, log: &Log, state: &mut LogState, last: bool) {
        let (active, (least, shared)) = (state.segments.len().saturating_sub(1), self.tuning.index_spill_bytes);
        for (number, segment) in state.segments.iter_mut().enumerate() {
            let enough = match (number == active, last) {
                (true, true) => 0,
                (true, false) => (shared / self.logs().len().max(1)).clamp(least, 4 * least),
                (false, _) => 1,
            };
            if segment.pending_index_bytes() < enough {
                continue;
            }
            for kind in Kind::ALL {
                let (id, index) = (segment.id(), segment.index_mut(kind));
                if log.segment(id).is_err() {
                    break;
                }
                let (path, len) = (log.file(id.base, kind.extension()), index.pending.len());
                if !kind.is_kept_at(len) {
                    continue;
                }
                let room = Room { bytes: align_up(len as u64), inodes: (index.stored_len == 0).into() };
                let Some(_room) = self.space.take_room(room, Purpose::Optional) else { continue };
                if let Err(error) =
                    self.env.write_small(&path, index.stored_len.into(), index.pending.clone().into()).await
                {
                    warn!("cannot write {}: {error}", path.display());
                    continue;
                }
                index.mark_stored(len);
                log.edit(|live| live.segment_mut(id).map(|live| live.index_mut(kind).mark_stored(len)));
            }
        }
    }
}
