//! How far a log is staged, held, durable, committed and replicated. Only a truncation moves these back.

use std::cell::Cell;

use super::Log;
use crate::types::Offset;

/// `durable <= held <= staged <= next_offset`.
#[derive(Default)]
pub(super) struct Watermarks {
    staged: Cell<Offset>,
    held: Cell<Offset>,
    durable: Cell<Offset>,
    /// As told, and so perhaps past the held offset.
    committed: Cell<Offset>,
    replicated: Cell<Offset>,
    /// The end of a copy that is being made in another directory.
    copied: Cell<Option<Offset>>,
    is_replicated: Cell<bool>,
}

impl Watermarks {
    pub fn new(committed: Offset) -> Self {
        Self { committed: Cell::new(committed), ..Self::default() }
    }

    /// For a log that is wholly in its segments, and ends at `end`.
    pub fn reset(&self, end: Offset) {
        self.staged.set(end);
        self.durable.set(end);
        self.held.set(end);
        self.committed.update(|offset| offset.min(end));
        self.replicated.update(|offset| offset.min(end));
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
        self.if_replicated(self.marks.committed.get().max(self.start_offset()), self.held_offset())
    }

    /// Below this, every transaction's marker is committed. Compaction and `read_committed` stay below it.
    pub fn stable_offset(&self) -> Offset {
        let committed = self.committed_offset();
        let unstable = self.state().transactions.unstable_from(committed);
        unstable.map_or(committed, |first| first.max(self.start_offset()).min(committed))
    }

    /// Every replica has the tombstones and markers below this.
    pub(in crate::storage) fn replicated_offset(&self) -> Offset {
        let synced = self.if_replicated(self.marks.replicated.get(), self.durable_offset());
        self.marks.copied.get().into_iter().fold(synced, Ord::min)
    }

    /// The high watermark that a checkpoint stores.
    pub(in crate::storage) fn committed_after_restart(&self) -> Offset {
        if self.is_replicated() { self.marks.committed.get() } else { self.durable_offset() }
    }

    /// The log has other replicas, so being durable here does not commit a record.
    pub(in crate::storage) fn is_replicated(&self) -> bool {
        self.marks.is_replicated.get()
    }

    fn if_replicated(&self, told: Offset, own: Offset) -> Offset {
        if self.is_replicated() { told.min(own) } else { own }
    }

    /// Says whether that is news.
    pub(in crate::storage) fn set_replicated(&self, is_replicated: bool) -> bool {
        if !is_replicated {
            self.marks.committed.set(self.held_offset());
        }
        self.marks.is_replicated.replace(is_replicated) != is_replicated
    }

    pub(in crate::storage) fn note_replicated(&self, offset: Offset) {
        self.marks.replicated.set(offset);
    }

    pub(in crate::storage) fn note_copied(&self, end: Option<Offset>) {
        self.marks.copied.set(end);
    }

    /// Says whether it has risen, as do the next two.
    pub(in crate::storage) fn raise_committed(&self, offset: Offset) -> bool {
        raise(&self.marks.committed, offset.min(self.next_offset()))
    }

    pub(in crate::storage) fn raise_staged(&self, offset: Offset) -> bool {
        assert!(offset <= self.next_offset(), "{} is staged to {offset}, past its end", self.dir.display());
        raise(&self.marks.staged, offset)
    }

    pub(in crate::storage) fn raise_durable(&self, offset: Offset) -> bool {
        // Acknowledgements follow this offset, so it must not pass what a write has carried.
        assert!(offset <= self.staged_offset(), "{} is synced to {offset}, past its writes", self.dir.display());
        let has_risen = raise(&self.marks.durable, offset);
        if has_risen {
            self.raise_held(offset);
        }
        has_risen
    }

    /// Lets all that the log holds be acknowledged before its sync.
    pub(in crate::storage) fn hold_unsynced(&self) {
        assert!(self.acks_from_memory(), "{} is acknowledged before its sync", self.dir.display());
        raise(&self.marks.staged, self.next_offset());
        self.raise_held(self.next_offset());
    }

    fn raise_held(&self, offset: Offset) {
        raise(&self.marks.held, offset);
        if !self.is_replicated() {
            self.marks.committed.set(self.held_offset());
        }
    }
}

fn raise(mark: &Cell<Offset>, to: Offset) -> bool {
    mark.replace(mark.get().max(to)) < to
}
