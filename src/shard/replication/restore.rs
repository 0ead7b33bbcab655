//! What the node and its shards share so that a log directory which was put back from a copy is noticed.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::replica::LastRun;

#[derive(Default)]
pub struct RestoreState {
    last_run: LastRun,
    has_written: AtomicBool,
}

impl RestoreState {
    pub fn new(stopped_cleanly: bool, is_restored: bool) -> Self {
        Self { last_run: LastRun { stopped_cleanly, is_restored }, has_written: AtomicBool::new(false) }
    }

    pub fn last_run(&self) -> LastRun {
        self.last_run
    }

    /// Whether a replicated log has been written since the last call.
    pub fn take_writes(&self) -> bool {
        self.has_written.swap(false, Ordering::Relaxed)
    }

    /// It looks first, so that the shards do not fight over a cache line.
    pub(super) fn note_write(&self) {
        if !self.has_written.load(Ordering::Relaxed) {
            self.has_written.store(true, Ordering::Relaxed);
        }
    }
}
