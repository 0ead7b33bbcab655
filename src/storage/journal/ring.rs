//! The journal's file: where each commit goes, and what it must wait for.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use tracing::debug;

use super::Mark;
use crate::env::{Buffer, Env, File, Frozen, Priority, Signal};
use crate::storage::context::Context;
use crate::storage::{At, StorageError, layout};
use crate::types::planted::{Fault, is_planted};

/// How many prefill steps are kept ahead of the commits.
const PREFILL_STEPS_AHEAD: u64 = 4;

/// Positions count on through the laps, and `tail <= head <= claimed`.
pub struct Ring<E: Env> {
    cx: Rc<Context<E>>,
    path: PathBuf,
    file: E::File,
    /// Recovery would replay from here.
    tail: Cell<u64>,
    head: Cell<Mark>,
    /// The end of the commit in flight, or of the last one.
    claimed: Cell<u64>,
    prefilled: Cell<u64>,
    prefilling: RefCell<Option<Range<u64>>>,
    changed: Signal,
}

impl<E: Env> Ring<E> {
    pub async fn open(cx: &Rc<Context<E>>) -> Result<Rc<Self>, StorageError> {
        let (path, head) = (layout::journal(&cx.root, cx.shard), Cell::new(Mark::FIRST));
        let file = cx.env.open(&path).await.at(&path)?;
        let (tail, claimed, prefilled, prefilling, changed) = Default::default();
        Ok(Rc::new(Self { cx: cx.clone(), path, file, tail, head, claimed, prefilled, prefilling, changed }))
    }

    pub fn head(&self) -> Mark {
        self.head.get()
    }

    pub fn used_bytes(&self) -> u64 {
        self.head().position - self.tail.get()
    }

    /// Looks again when a commit or a prefill has ended, or a checkpoint has freed space.
    pub async fn until(&self, holds: impl FnMut() -> bool) {
        self.changed.until(holds).await;
    }

    /// Returns once the commit, which holds `batches_len` bytes of batches, is synced.
    pub async fn write(self: &Rc<Self>, commit: &Frozen, batches_len: usize) -> Result<(), StorageError> {
        let (cx, len) = (&self.cx, commit.bytes().len() as u64);
        let position = self.claim(len).await;
        let write = async || {
            let synced = self.file.write_synced(position % cx.tuning.journal_bytes, commit);
            cx.timed(batches_len, synced).await.at(&self.path)
        };
        cx.with_room(|| true, write).await?;
        self.head.update(|head| Mark { position: position + len, sequence: head.sequence + 1 });
        self.note_change();
        // Large commits gain nothing from prefilled space, and would only write everything twice.
        if len < cx.tuning.prefill_bytes / 4 {
            self.start_prefill();
        }
        Ok(())
    }

    pub fn release_before(&self, Mark { position, .. }: Mark) {
        let used = self.tail.replace(position)..=self.head().position;
        assert!(used.contains(&position), "the journal is freed up to {position}, outside {used:?}");
        self.note_change();
    }

    fn note_change(&self) {
        self.changed.notify();
        self.cx.checkpoints.note_journal_use(self.used_bytes(), &self.cx.tuning);
    }

    /// Waits until the ring has `len` free bytes in one piece, and gives their position.
    async fn claim(&self, len: u64) -> u64 {
        let (head, ring) = (self.head().position, self.cx.tuning.journal_bytes);
        assert!(len <= ring / 2, "a commit of {len} bytes might never fit a journal of {ring}");
        let start = if head % ring + len > ring { head.next_multiple_of(ring) } else { head };
        let end = start + len;
        self.claimed.set(end);
        // Until a checkpoint, the journal holds the only durable copy of its batches.
        let is_free = || end - self.tail.get() <= ring;
        // Zeros that landed after the commit would erase it. On a later lap any prefill may be in the way.
        let is_quiet = || self.prefilling.borrow().as_ref().is_none_or(|zeros| end <= zeros.start);
        if !is_free() {
            debug!(shard = self.cx.shard.0, "the journal is full: commits wait for a checkpoint");
            self.cx.checkpoints.request();
        }
        self.until(|| is_free() && (is_quiet() || is_planted(Fault::CommitDuringPrefill))).await;
        start
    }

    /// Writes zeros ahead of the first lap, because a sync of blocks that were written before changes no metadata.
    fn start_prefill(self: &Rc<Self>) {
        let (claimed, step) = (self.claimed.get(), self.cx.tuning.prefill_bytes);
        let start = if self.prefilled.get() >= claimed { self.prefilled.get() } else { claimed + step };
        let end = (start + step).min(self.cx.tuning.journal_bytes);
        if start < end.min(claimed + PREFILL_STEPS_AHEAD * step) && self.prefilling.borrow().is_none() {
            self.prefilling.replace(Some(start..end));
            // A commit may have to wait for it.
            self.cx.env.spawn(Priority::Data, self.clone().prefill(start..end));
        }
    }

    async fn prefill(self: Rc<Self>, Range { start, end }: Range<u64>) {
        let cx = &self.cx;
        let mut zeros = cx.env.buffer((end - start) as usize);
        zeros.put_zeros((end - start) as usize);
        if let Err(error) = cx.stalls.watch(self.file.write(start, &cx.env.freeze(zeros))).await.at(&self.path)
            && !error.is_lack_of_room()
        {
            cx.fail(&error);
        }
        self.prefilled.set(end);
        self.prefilling.take();
        self.changed.notify();
    }
}
