//! Timers, and how the ring's wait ends for the next of them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use io_uring::opcode;
use io_uring::types::Timespec;

use super::{Kernel, NEVER, Reactor, Wait};

/// A wait with a timeout sets a timer in the kernel and takes it back, each time. For a time further off than this,
/// one alarm serves all the waits until then. It cannot be taken back, so it may wake the shard for nothing.
const NEAR: Duration = Duration::from_millis(20);

/// A timer that is this late shows that the shard has stalled.
const LATE: Duration = Duration::from_millis(10);
/// The longest that timers then wait for the tasks to take what arrived meanwhile.
const CATCHING_UP: Duration = Duration::from_millis(30);

type Key = (Instant, u64);

#[derive(Default)]
pub struct Timers {
    pending: RefCell<BTreeMap<Key, Waker>>,
    serial: Cell<u64>,
    held_until: Cell<Option<Instant>>,
    /// When the timeouts that are on the ring end.
    alarms: RefCell<BTreeSet<Instant>>,
}

struct Timer<'a> {
    timers: &'a Timers,
    key: Key,
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        self.timers.pending.borrow_mut().remove(&self.key);
    }
}

impl Timers {
    /// After a stall, what has arrived must be seen before a timeout decides that nothing did.
    pub fn fire(&self, now: Instant, is_idle: bool) {
        let mut pending = self.pending.borrow_mut();
        match self.held_until.get() {
            None if pending.keys().next().is_some_and(|&(due, _)| due + LATE < now) => {
                return self.held_until.set(Some(now + CATCHING_UP));
            }
            Some(end) if !is_idle && now < end => return,
            _ => self.held_until.set(None),
        }
        while let Some(timer) = pending.first_entry().filter(|timer| timer.key().0 <= now) {
            timer.remove().wake();
        }
    }
}

impl Reactor {
    /// Gives the time that it was due at.
    pub async fn sleep(&self, time: Duration) -> Instant {
        let (timers, due) = (&self.timers, Instant::now() + time.min(NEVER));
        if time.is_zero() {
            return due;
        }
        timers.serial.update(|serial| serial + 1);
        let timer = Timer { timers, key: (due, timers.serial.get()) };
        timers.pending.borrow_mut().insert(timer.key, Waker::noop().clone());
        poll_fn(|cx| match timers.pending.borrow_mut().get_mut(&timer.key) {
            None => Poll::Ready(due),
            Some(waker) => {
                waker.clone_from(cx.waker());
                Poll::Pending
            }
        })
        .await
    }

    pub(super) fn wait_for_next_timer(&'static self) -> Wait {
        let Some(due) = self.timers.pending.borrow().keys().next().map(|key| key.0) else { return Wait::ForCompletion };
        if self.timers.alarms.borrow().first().is_some_and(|&alarm| alarm <= due) {
            return Wait::ForCompletion;
        }
        let left = due.saturating_duration_since(Instant::now());
        if left.is_zero() {
            return Wait::No;
        }
        if left < NEAR && self.kernel() == Kernel::Recent {
            return Wait::AtMost(left);
        }
        self.timers.alarms.borrow_mut().insert(due);
        let time = Box::new(Timespec::from(left));
        let entry = opcode::Timeout::new(&raw const *time).build();
        // SAFETY: the listener owns the time, which is on the heap.
        unsafe { self.listen(entry, move |_| _ = (&time, self.timers.alarms.borrow_mut().remove(&due))) };
        Wait::ForCompletion
    }
}
