//! `ack.durability=memory`: acknowledges batches ahead of their sync, within a window, and gathers their writes.

pub mod register;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use self::register::Register;
use super::log::{Awaited, LogQueue};
use super::{Log, Store};
use crate::env::{Env, Signal};
use crate::protocol::batch::Header;
use crate::types::Offset;
use crate::types::planted::{Fault, is_planted};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Mode {
    #[default]
    Disk,
    /// As `Disk`, until the register lists its topic.
    Asked,
    Memory,
    /// As `Disk`, but the register must list its topic until what was acknowledged is synced.
    Leaving,
}

/// One log's part.
#[derive(Default)]
pub struct Ahead {
    mode: Cell<Mode>,
    /// Nothing more is acknowledged from memory until the log is durable up to here.
    barrier: Cell<Offset>,
    /// At least the size of the batches that are not acknowledged.
    waiting_bytes: Cell<usize>,
}

impl Ahead {
    pub fn cut_to(&self, end: Offset) {
        self.barrier.update(|barrier| barrier.min(end));
    }
}

/// Batches that were acknowledged together.
struct Debt {
    log: Rc<Log>,
    end: Offset,
    bytes: usize,
    since: Duration,
}

/// A store's part.
pub struct Unsynced {
    /// Oldest first. The window bounds their bytes, and so their number.
    debts: RefCell<VecDeque<Debt>>,
    owed_bytes: Cell<usize>,
    /// Logs with fresh batches that nobody waits for.
    gathered: LogQueue,
    gathered_bytes: Cell<usize>,
    began_gathering: Signal,
    register: Register,
}

impl Unsynced {
    pub fn new() -> Self {
        let (debts, owed_bytes, gathered_bytes, began_gathering, register) = Default::default();
        let gathered = LogQueue::new(Awaited::DelayedCommit);
        Self { debts, owed_bytes, gathered, gathered_bytes, began_gathering, register }
    }

    fn settle(&self) {
        // A truncation may have dropped the batches.
        let is_settled =
            |Debt { log, end, .. }: &mut Debt| log.durable_offset() >= log.next_offset().min(*end) || log.is_halted();
        while let Some(debt) = self.debts.borrow_mut().pop_front_if(is_settled) {
            self.owed_bytes.update(|owed| owed - debt.bytes);
        }
    }
}

impl Log {
    /// As set, though its own batches may still wait for the disk.
    pub fn acks_from_memory(&self) -> bool {
        matches!(self.ahead.mode.get(), Mode::Asked | Mode::Memory)
    }

    fn owes_a_sync(&self) -> bool {
        self.held_offset() > self.durable_offset()
    }
}

impl<E: Env> Store<E> {
    /// Going back to the disk takes effect at once. The other way does once the register is durable.
    pub fn ack_from_memory(&self, log: &Log, is_wanted: bool) {
        if is_wanted != log.acks_from_memory() {
            let otherwise = if log.owes_a_sync() { Mode::Leaving } else { Mode::Disk };
            log.ahead.mode.set(if is_wanted { Mode::Asked } else { otherwise });
            self.unsynced.register.review();
        }
    }

    /// For the batch that has just been appended. It tells nobody, so the caller must look at `Log::held_offset`.
    pub(super) fn hold_appended(&self, log: &Rc<Log>, batch: &Header) {
        if log.ahead.mode.get() != Mode::Memory {
            return;
        }
        // A coordinator decides on the strength of these, so losing one would leave a transaction half done.
        if (batch.is_transactional() || batch.is_control()) && !is_planted(Fault::TransactionsFromMemory) {
            log.ahead.barrier.set(batch.next_offset());
        }
        log.ahead.waiting_bytes.update(|bytes| bytes.saturating_add(batch.len));
        // A small batch would keep its request's whole buffer until the write.
        if self.hold(log) && batch.len < self.tuning.bulk_bytes {
            log.tail_mut().detach_last();
        }
    }

    /// The durable offset has risen, which may let the batches after it be acknowledged.
    pub(super) fn hold_after_sync(&self, log: &Rc<Log>) {
        match log.ahead.mode.get() {
            Mode::Memory => _ = self.hold(log),
            Mode::Leaving if !log.owes_a_sync() => {
                log.ahead.mode.set(Mode::Disk);
                self.unsynced.register.review();
            }
            _ => {}
        }
    }

    /// Acknowledges the log up to its end if the window has room, and says whether it has.
    fn hold(&self, log: &Rc<Log>) -> bool {
        let (unsynced, end) = (&self.unsynced, log.next_offset());
        unsynced.settle();
        if log.held_offset() >= end {
            log.ahead.waiting_bytes.set(0);
            return false;
        }
        let (bytes, now) = (log.ahead.waiting_bytes.get().min(log.tail().unwritten_bytes()), self.env.now());
        let is_overdue = |oldest: &Debt| now.saturating_sub(oldest.since) > self.tuning.unsynced_time;
        let is_full = unsynced.owed_bytes.get() + bytes > self.tuning.unsynced_bytes
            || unsynced.debts.borrow().front().is_some_and(is_overdue);
        if is_full || log.durable_offset() < log.ahead.barrier.get() || log.is_halted() {
            return false;
        }
        unsynced.debts.borrow_mut().push_back(Debt { log: log.clone(), end, bytes, since: now });
        unsynced.owed_bytes.update(|owed| owed + bytes);
        unsynced.gathered_bytes.update(|gathered| gathered + bytes);
        log.ahead.waiting_bytes.set(0);
        log.hold_unsynced();
        true
    }

    /// Puts off a log's commit, so that many acknowledgements share one write and one wake-up.
    pub(super) fn gather(&self, log: &Rc<Log>) {
        let unsynced = &self.unsynced;
        if unsynced.gathered.push(log) {
            unsynced.began_gathering.notify();
        }
        if unsynced.gathered_bytes.get() >= self.tuning.commit_bytes / 4 {
            self.commit_gathered();
        }
    }

    fn commit_gathered(&self) {
        self.unsynced.gathered_bytes.set(0);
        while let Some(log) = self.unsynced.gathered.pop() {
            self.committer.queue(&log);
        }
    }

    pub(super) async fn gather_forever(self: Rc<Self>) {
        loop {
            self.unsynced.began_gathering.until(|| !self.unsynced.gathered.is_empty()).await;
            self.env.sleep(self.tuning.gather_time).await;
            self.commit_gathered();
        }
    }
}
