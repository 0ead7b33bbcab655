//! What a log's readers must know of the segments that compaction or a repair has put in the place of others.

use std::cell::Cell;

use crate::types::Offset;

#[derive(Default)]
pub struct Swaps {
    /// The segment whose name is passing to another file.
    current: Cell<Option<Offset>>,
    count: Cell<u32>,
    replaced_to: Cell<Offset>,
}

impl Swaps {
    pub fn begin(&self, segment: Offset) {
        self.current.set(Some(segment));
    }

    /// With the end of the offsets that were replaced, unless the swap has failed.
    pub fn end(&self, replaced_to: Option<Offset>) {
        self.current.set(None);
        if let Some(end) = replaced_to {
            self.count.update(|count| count.wrapping_add(1));
            self.replaced_to.update(|offset| offset.max(end));
        }
    }

    pub fn is_idle(&self) -> bool {
        self.current.get().is_none()
    }

    pub fn count(&self) -> u32 {
        self.count.get()
    }

    /// Whether the tail's copy of this offset is from before a swap.
    pub fn has_replaced(&self, offset: Offset) -> bool {
        offset < self.replaced_to.get()
    }

    pub(super) fn is_swapping(&self, segment: Offset) -> bool {
        self.current.get() == Some(segment)
    }

    pub(super) fn forget_tail(&self) {
        self.replaced_to.take();
    }
}
