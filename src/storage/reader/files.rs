//! The open files of segments, for readers and the writer alike.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use super::lru::Lru;
use crate::env::Env;
use crate::storage::context::Context;
use crate::storage::layout::LOG;
use crate::storage::{Log, patiently};
use crate::types::{Offset, PartitionId};

/// A swap closes the old file itself, whereas what was read from it ages out under its generation.
type Key = (PartitionId, Offset);

pub struct SegmentFiles<E: Env> {
    env: E,
    open: RefCell<Lru<Key, Rc<E::File>>>,
}

impl<E: Env> SegmentFiles<E> {
    pub(super) fn new(cx: &Context<E>) -> Self {
        Self { env: cx.env.clone(), open: RefCell::new(Lru::new(cx.tuning.open_files)) }
    }

    pub async fn open(&self, log: &Log, segment: Offset) -> io::Result<Rc<E::File>> {
        if let Some(file) = self.open.borrow_mut().get((log.id, segment)) {
            return Ok(file);
        }
        let (path, id) = (log.file(segment, LOG), log.state().segment_holding(segment).map(|s| s.id()));
        let file = Rc::new(patiently(&self.env, async || self.env.open(&path).await).await?);
        // The name may have passed to another file meanwhile. The reader finds that out for itself.
        if id.is_some_and(|id| id.base == segment && log.segment(id).is_ok()) {
            self.open.borrow_mut().insert((log.id, segment), file.clone(), 1);
        }
        Ok(file)
    }

    pub fn close(&self, log: &Log, segment: Offset) {
        self.open.borrow_mut().remove((log.id, segment));
    }

    /// For a deleted or truncated log, whose files would keep their disk space. The other caches age out.
    pub fn close_all(&self, log: &Log) {
        log.state().segments.iter().for_each(|segment| self.close(log, segment.base));
    }
}
