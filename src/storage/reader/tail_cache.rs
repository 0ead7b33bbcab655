//! Keeps the buffers that were written last, over all logs. Each log's `Tail` holds its own.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use super::tail_limit::TailLimit;
use crate::env::{Env, Priority};
use crate::storage::Log;
use crate::storage::context::Context;
use crate::types::Offset;

pub struct TailCache<E: Env> {
    env: E,
    /// Written pieces of all logs, oldest first, with the size of the buffer that each holds.
    order: RefCell<VecDeque<(Weak<Log>, usize)>>,
    bytes: Cell<usize>,
    limit: RefCell<TailLimit>,
    cursor: E::Cursor,
}

impl<E: Env> TailCache<E> {
    pub(super) fn new(cx: &Context<E>) -> Self {
        let limit = RefCell::new(TailLimit::new(cx.tuning.least_tail_cache_bytes, cx.tuning.tail_cache_bytes));
        let (order, bytes, cursor) = Default::default();
        Self { env: cx.env.clone(), order, bytes, limit, cursor }
    }

    /// For a segment write, after which it serves as the cache.
    pub fn buffer(&self, len: usize) -> E::Buffer {
        self.env.cache_buffer(&self.cursor, len)
    }

    /// Counts a log's newly written piece, and evicts the oldest of any log to make room.
    pub fn keep_written(&self, log: &Rc<Log>, buffer_len: usize) {
        log.tail_mut().note_period(self.limit.borrow().period());
        self.limit.borrow_mut().note_write(buffer_len);
        self.order.borrow_mut().push_back((Rc::downgrade(log), buffer_len));
        self.bytes.update(|total| total + buffer_len);
        self.evict();
    }

    pub(super) fn fit(&self, is_short_of_memory: bool) {
        self.limit.borrow_mut().fit(is_short_of_memory, self.bytes.get());
        self.evict();
    }

    /// For `len` bytes that were read from disk. They count if the cache at its largest would have held them.
    pub(super) fn note_miss(self: &Rc<Self>, log: &Log, from: Offset, len: usize) {
        let period = self.limit.borrow().period();
        if log.swaps.has_replaced(from) || !log.tail().recent_writes().include(from, period) {
            return;
        }
        let Some(step) = self.limit.borrow_mut().note_miss(len) else { return };
        let cache = self.clone();
        self.env.spawn(Priority::Background, async move {
            cache.env.prepare_cache(step).await;
            cache.limit.borrow_mut().grow(step);
        });
    }

    fn evict(&self) {
        let (mut order, mut total) = (self.order.borrow_mut(), self.bytes.get());
        while total > self.limit.borrow().bytes()
            && let Some((log, len)) = order.pop_front()
        {
            total -= len;
            if let Some(log) = log.upgrade() {
                log.tail_mut().evict_oldest();
            }
        }
        self.bytes.set(total);
    }
}
