//! How far a log is staged, held, durable, committed and replicated, and what follows when one of these moves.

use std::cell::Cell;
use std::rc::Rc;

use super::{Log, Store};
use crate::env::Env;
use crate::types::Offset;

#[derive(Default)]
pub struct Watermarks {
    pub staged: Cell<Offset>,
    pub durable: Cell<Offset>,
    /// Never below the durable offset.
    held: Cell<Offset>,
    /// As told, and so perhaps past the held offset.
    pub committed: Cell<Offset>,
    pub replicated: Cell<Offset>,
    /// The end of a copy that is being made in another directory.
    pub copied: Cell<Option<Offset>>,
    /// The log has other replicas, so being durable here does not commit a record.
    pub is_shared: Cell<bool>,
    /// Compaction is planned again when the stable offset reaches the first, or the replicated one the second.
    pub awaited: Cell<(Offset, Offset)>,
}

impl Watermarks {
    /// For a log that is wholly in its segments, and ends at `end`.
    pub fn reset(&self, end: Offset, committed: Offset) {
        self.staged.set(end);
        self.durable.set(end);
        self.held.set(end);
        self.committed.set(committed.min(end));
        self.replicated.update(|offset| offset.min(end));
    }

    pub fn hold_to(&self, offset: Offset) {
        self.staged.update(|staged| staged.max(offset));
        self.held.update(|held| held.max(offset));
        if !self.is_shared.get() {
            self.committed.set(self.held.get());
        }
    }
}

impl Log {
    /// Reads are served up to here. It includes writes in flight, so that followers overlap the leader's disk.
    pub fn staged_offset(&self) -> Offset {
        self.marks.staged.get()
    }

    /// Every record below this is on stable storage.
    pub fn durable_offset(&self) -> Offset {
        self.marks.durable.get()
    }

    /// Every record below this is as safe here as its topic asks: durable, or else within the window of unsynced ones.
    pub fn held_offset(&self) -> Offset {
        self.marks.held.get()
    }

    /// The high watermark. Retention stays below it.
    pub fn committed_offset(&self) -> Offset {
        self.if_shared(self.marks.committed.get().max(self.start_offset()), self.held_offset())
    }

    /// Below this, every transaction's marker is committed. Compaction and `read_committed` stay below it.
    pub fn stable_offset(&self) -> Offset {
        let committed = self.committed_offset();
        let unstable = self.state.borrow().transactions.unstable_from(committed);
        unstable.map_or(committed, |first| first.max(self.start_offset()).min(committed))
    }

    /// Every replica has the tombstones and markers below this.
    pub(super) fn replicated_offset(&self) -> Offset {
        let synced = self.if_shared(self.marks.replicated.get(), self.durable_offset());
        self.marks.copied.get().into_iter().fold(synced, Ord::min)
    }

    fn if_shared(&self, told: Offset, own: Offset) -> Offset {
        if self.marks.is_shared.get() { told.min(own) } else { own }
    }
}

impl<E: Env> Store<E> {
    /// A replicated log's committed and replicated offsets move only as told. Any other's follow its own.
    pub fn share(&self, log: &Rc<Log>, is_replicated: bool) {
        if !is_replicated {
            log.marks.committed.set(log.held_offset());
        }
        if log.marks.is_shared.replace(is_replicated) != is_replicated {
            self.plan_cleaning(log);
        }
    }

    /// Only raises. The next checkpoint stores it.
    pub fn commit_to(&self, log: &Rc<Log>, high_watermark: Offset) {
        let committed = high_watermark.min(log.next_offset());
        if committed > log.marks.committed.get() {
            log.marks.committed.set(committed);
            self.mark_dirty(log, 0);
            self.plan_if_awaited(log);
        }
    }

    /// Every replica, in sync or not, has synced up to `offset`.
    pub fn note_replicated(&self, log: &Rc<Log>, offset: Offset) {
        log.marks.replicated.set(offset);
        self.plan_if_awaited(log);
    }

    pub(super) fn raise_staged(&self, log: &Log, offset: Offset) {
        if offset > log.staged_offset() {
            log.marks.staged.set(offset);
            if log.marks.is_shared.get() {
                (self.on_change)(log);
            }
        }
    }

    pub(super) fn raise_durable(&self, log: &Rc<Log>, offset: Offset) {
        if offset > log.durable_offset() {
            log.marks.durable.set(offset);
            log.marks.hold_to(offset);
            self.hold_after_sync(log);
            self.plan_if_awaited(log);
            (self.on_change)(log);
        }
    }

    fn plan_if_awaited(&self, log: &Log) {
        let (stable, replicated) = log.marks.awaited.get();
        if (log.committed_offset() >= stable && log.stable_offset() >= stable) || log.replicated_offset() >= replicated
        {
            self.plan_compaction(log);
        }
    }
}
