//! What waits for the next checkpoint. Any part of a store adds to it, and only the checkpointer takes from it.

use std::cell::Cell;
use std::rc::Rc;

use crate::env::{Clock, Signal, timeout};
use crate::storage::log::{Awaited, LogQueue};
use crate::storage::{Log, Tuning};

pub struct CheckpointQueue {
    pub(super) dirty: LogQueue,
    appended_bytes: Cell<u64>,
    journal_bytes: Cell<u64>,
    is_requested: Cell<bool>,
    begun: Cell<u64>,
    finished: Cell<u64>,
    changed: Signal,
}

impl CheckpointQueue {
    pub fn new() -> Self {
        let (appended_bytes, journal_bytes, is_requested, begun, finished, changed) = Default::default();
        let dirty = LogQueue::new(Awaited::Checkpoint);
        Self { dirty, appended_bytes, journal_bytes, is_requested, begun, finished, changed }
    }

    pub fn add(&self, log: &Rc<Log>, appended_bytes: usize) {
        self.appended_bytes.update(|bytes| bytes + appended_bytes as u64);
        if self.dirty.push(log) {
            self.changed.notify();
        }
    }

    /// Whether a checkpoint has yet to look at the log.
    pub fn contains(&self, log: &Log) -> bool {
        self.dirty.contains(log)
    }

    /// Gives the number of the next checkpoint to begin. One that is under way may have passed a log already.
    pub fn request(&self) -> u64 {
        self.is_requested.set(true);
        self.changed.notify();
        self.begun.get() + 1
    }

    pub fn finished(&self) -> u64 {
        self.finished.get()
    }

    /// Follows each commit, and so each direct write too.
    pub fn note_journal_use(&self, bytes: u64, tuning: &Tuning) {
        self.journal_bytes.set(bytes);
        if self.is_due(tuning) {
            self.changed.notify();
        }
    }

    fn is_due(&self, tuning: &Tuning) -> bool {
        self.is_requested.get()
            || self.journal_bytes.get() >= tuning.journal_bytes / 2
            || self.appended_bytes.get() >= tuning.checkpoint_bytes
            || self.dirty.len() >= tuning.checkpoint_partitions
    }

    pub(super) async fn until_due(&self, clock: &impl Clock, tuning: &Tuning) {
        self.changed.until(|| self.is_due(tuning) || !self.dirty.is_empty()).await;
        timeout(clock, tuning.checkpoint_interval, self.changed.until(|| self.is_due(tuning))).await;
    }

    pub(super) fn begin(&self) -> Vec<Rc<Log>> {
        self.begun.update(|count| count + 1);
        self.is_requested.set(false);
        self.appended_bytes.set(0);
        self.dirty.take_all()
    }

    pub(super) fn finish(&self) {
        self.finished.set(self.begun.get());
    }
}
