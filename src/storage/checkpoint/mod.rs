//! Takes checkpoints: moves journaled batches to their segments, records each log's state and frees the journal.

pub mod changes;
mod format;
mod queue;
mod saved;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::{StreamExt, stream};
use tokio::sync::Mutex;
use tracing::{debug, warn};

pub use self::format::*;
pub use self::queue::CheckpointQueue;
use self::saved::Saved;
use super::context::Context;
use super::index::Kind;
use super::journal::{Journal, Mark, Truncated};
use super::log::Checkpointed;
use super::reader::Reader;
use super::space::{Purpose, Room};
use super::state::LogState;
use super::writer::Writer;
use super::{Log, StorageError, Unavailable};
use crate::env::{Env, Priority, align_up};
use crate::types::PartitionId;

/// Few enough that commits still find the disk responsive.
const LOGS_AT_ONCE: usize = 8;
/// For a stop or a truncation.
const LOGS_AT_ONCE_IN_HASTE: usize = 64;

pub struct Checkpointer<E: Env> {
    cx: Rc<Context<E>>,
    journal: Rc<Journal<E>>,
    writer: Rc<Writer<E>>,
    reader: Rc<Reader<E>>,
    saved: Saved,
    /// Removed logs that recovery would still find, until a checkpoint has ended. With whether the base has each.
    leaving: RefCell<BTreeMap<PartitionId, bool>>,
    /// Whoever writes a checkpoint holds this.
    replay: Mutex<Replay>,
    is_hurried: Cell<bool>,
    producer_expiry_ms: Cell<i64>,
}

/// Which of the journal's entries count, by the last checkpoint.
#[derive(Clone)]
struct Replay {
    from: Mark,
    truncated: Truncated,
}

impl<E: Env> Checkpointer<E> {
    pub fn start(
        cx: Rc<Context<E>>,
        journal: Rc<Journal<E>>,
        writer: Rc<Writer<E>>,
        reader: Rc<Reader<E>>,
    ) -> Rc<Self> {
        let (saved, leaving, is_hurried) = Default::default();
        let replay = Mutex::new(Replay { from: Mark::FIRST, truncated: Truncated::new() });
        let producer_expiry_ms = Cell::new(cx.tuning.producer_expiry_ms);
        let this =
            Rc::new(Self { cx, journal, writer, reader, saved, leaving, replay, is_hurried, producer_expiry_ms });
        this.cx.env.spawn(Priority::Background, this.clone().checkpoint_forever());
        this
    }

    pub fn set_producer_expiry(&self, expiry_ms: i64) {
        self.producer_expiry_ms.set(expiry_ms);
    }

    /// While truncations wait for checkpoints, those take more of the disk.
    pub fn hurry(&self, is_hurried: bool) {
        self.is_hurried.set(is_hurried);
    }

    /// For a log whose topic is deleted.
    pub fn forget(&self, log: PartitionId) {
        self.saved.forget(log);
    }

    /// Has the next checkpoint say that the log has left. No commit may name it from now on.
    pub fn record_removal(&self, log: &Log) {
        self.leaving.borrow_mut().insert(log.id, log.is_in_base);
        self.cx.checkpoints.request();
    }

    pub fn is_leaving(&self, log: PartitionId) -> bool {
        self.leaving.borrow().contains_key(&log)
    }

    async fn checkpoint_forever(self: Rc<Self>) {
        loop {
            self.cx.checkpoints.until_due(&self.cx.env, &self.cx.tuning).await;
            let mut replay = self.replay.lock().await;
            if self.cx.has_stopped() {
                return;
            }
            if let Err(error) = self.checkpoint(&mut replay, false).await {
                self.cx.fail(&error);
            }
            self.cx.checkpoints.finish();
            self.cx.progress.notify();
        }
    }

    /// Makes the states of these logs durable, and their journal entries void. No commit may name them meanwhile.
    ///
    /// A failover waits for this, so the shard's other logs stay as the last checkpoint has them.
    pub async fn checkpoint_truncated(&self, logs: &[Rc<Log>]) -> Result<(), Unavailable> {
        let mut replay = self.replay.lock().await;
        // A log that has left may have had the same id, and only a whole checkpoint drops that one.
        if !has_increments(self.cx.level.get()) || !self.leaving.borrow().is_empty() {
            drop(replay);
            return self.cx.checkpoint_now().await;
        }
        if self.cx.has_stopped() {
            return Err(Unavailable);
        }
        self.cx.checkpoints.dirty.remove(logs);
        let first = self.journal.head().sequence;
        replay.truncated.extend(logs.iter().map(|log| (log.id, first)));
        self.write_checkpoint(logs, replay.clone(), false).await.map_err(|error| {
            self.cx.fail(&error);
            Unavailable
        })
    }

    /// For a store that is stopping. It also saves each log whose files are not yet as a clean stop leaves them.
    pub async fn write_last(&self) -> Result<(), StorageError> {
        let mut replay = self.replay.lock().await;
        for log in self.cx.logs().values() {
            let has_pending_index = log.state().segments.iter().any(|segment| segment.pending_index_bytes() > 0);
            let is_padded = log.written().is_some_and(|written| written.is_padded());
            if has_pending_index || is_padded || self.saved.has(log.id) {
                self.cx.mark_dirty(log);
            }
        }
        self.checkpoint(&mut replay, true).await
    }

    async fn checkpoint(&self, replay: &mut Replay, last: bool) -> Result<(), StorageError> {
        // Each log with an entry before this mark is in the dirty list, or was saved after that entry.
        *replay = Replay { from: self.journal.head(), truncated: Truncated::new() };
        let (dirty, leaving) = (self.cx.checkpoints.begin(), self.leaving.borrow().clone());
        // No sooner: a checkpoint that replays from further back must still say what those entries belong to.
        for (&id, &is_in_base) in &leaving {
            self.forget(id);
            if is_in_base {
                self.saved.remove_from_base(id);
            }
        }
        self.writer.create_in_bulk(&dirty).await;
        self.write_checkpoint(&dirty, replay.clone(), last).await?;
        self.leaving.borrow_mut().retain(|id, _| !leaving.contains_key(id));
        Ok(())
    }

    async fn write_checkpoint(&self, dirty: &[Rc<Log>], replay: Replay, last: bool) -> Result<(), StorageError> {
        let began = self.cx.env.now();
        let Replay { from: replay_from, truncated } = replay;
        let at_once = if last || self.is_hurried.get() { LOGS_AT_ONCE_IN_HASTE } else { LOGS_AT_ONCE };
        let saves = stream::iter(dirty).map(async |log| (log, self.save(log, last).await));
        let saved: Vec<_> = saves.buffer_unordered(at_once).collect().await;
        if self.cx.has_failed() {
            return Err(StorageError::Halted { path: self.cx.root.clone() });
        }

        let (run, number, removed) = (self.cx.run, self.journal.checkpoints() + 1, Vec::new());
        let head = ShardHead { run, replay_from, stopped_cleanly: last, removed, number: Some(number), truncated };
        Box::pin(self.saved.write(&self.cx, head)).await?;
        self.journal.release_before(replay_from, number);
        for (log, checkpointed) in saved {
            log.note_checkpointed(checkpointed);
        }
        self.journal.note_latest().await;
        debug!(shard = self.cx.shard.0, logs = dirty.len(), took = ?(self.cx.env.now() - began), "checkpoint");
        Ok(())
    }

    /// Notes a log's state as of now, and waits until its segments hold all that the state describes.
    async fn save(&self, log: &Rc<Log>, last: bool) -> Checkpointed {
        let Ok(_using) = self.cx.using(log) else { return log.checkpointed() };
        self.cx.checkpoints.dirty.release(log);
        log.edit(|LogState { producers, transactions, .. }| {
            producers.expire(self.cx.env.wall_ms(), self.producer_expiry_ms.get(), &transactions.open);
            transactions.settle_below(log.committed_offset());
        });
        let mut state = log.state().clone();
        let end = self.writer.flush_all(log, Priority::Background);
        let is_flushed = || log.is_written_to(end) && !(last && log.is_flushing());
        self.cx.progress.until(|| log.is_halted() || is_flushed()).await;
        log.tail_mut().shrink();
        self.cx.space.review_promise(log);

        if !log.is_halted() && !state.has_uncut_files {
            self.spill_indexes(log, &mut state, last).await;
            Box::pin(self.reader.digests.spill(log, &state, last)).await;
            if last {
                self.writer.trim_for_stop(log).await;
            }
        }
        // The flush may have found the files gone, and then this state describes more than they hold.
        state.lost.clone_from(&log.state().lost);
        state.committed = log.committed_after_restart().min(state.next_offset);
        let checkpointed = Checkpointed::of(&state);
        // The journal is freed on the strength of this state. A halted log's is lost, or its checkpoint is not written.
        assert!(log.is_halted() || log.is_written_to(state.end()), "{} is saved ahead of its files", log.dir.display());
        if !log.is_deleted() {
            self.saved.insert(log.id, state);
        }
        checkpointed
    }

    /// Appends the pending index entries of `state` to their files. One that fails, or finds no room, stays pending.
    async fn spill_indexes(&self, log: &Log, state: &mut LogState, last: bool) {
        let (active, (least, shared)) = (state.segments.len().saturating_sub(1), self.cx.tuning.index_spill_bytes);
        for (number, segment) in state.segments.iter_mut().enumerate() {
            let enough = match (number == active, last) {
                (true, true) => 0,
                (true, false) => (shared / self.cx.logs().len().max(1)).clamp(least, 4 * least),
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
                let Some(_room) = self.cx.space.take_room(room, Purpose::Optional) else { continue };
                if let Err(error) =
                    self.cx.env.write_small(&path, index.stored_len.into(), index.pending.clone().into()).await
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
