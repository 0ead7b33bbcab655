//! What follows when one of a log's offsets moves.

use std::rc::Rc;

use super::{Log, Store};
use crate::env::Env;
use crate::types::Offset;

impl<E: Env> Store<E> {
    /// A replicated log's committed and replicated offsets move only as told. Any other's follow its own.
    pub fn share(&self, log: &Rc<Log>, is_replicated: bool) {
        if log.set_replicated(is_replicated) {
            self.cleaner.plan(log);
        }
    }

    /// Only raises. The next checkpoint stores it.
    pub fn commit_to(&self, log: &Rc<Log>, high_watermark: Offset) {
        if log.raise_committed(high_watermark) {
            self.mark_dirty(log);
            self.cleaner.on_watermarks(log);
        }
    }

    /// Every replica, in sync or not, has synced up to `offset`.
    pub fn note_replicated(&self, log: &Rc<Log>, offset: Offset) {
        log.note_replicated(offset);
        self.cleaner.on_watermarks(log);
    }

    pub(super) fn raise_staged(&self, log: &Rc<Log>, offset: Offset) {
        if log.raise_staged(offset) && log.is_replicated() {
            self.events.offsets_moved(log);
        }
    }

    pub(super) fn raise_durable(&self, log: &Rc<Log>, offset: Offset) {
        if log.raise_durable(offset) {
            self.hold_after_sync(log);
            self.cleaner.on_watermarks(log);
            self.events.offsets_moved(log);
        }
    }
}
