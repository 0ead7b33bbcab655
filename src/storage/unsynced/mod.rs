//! `ack.durability=memory`: acknowledges batches ahead of their sync, within a window, and lets their writes linger.

pub mod register;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use self::register::Register;
use super::Log;
use super::context::Context;
use super::journal::Journal;
use super::log::{Awaited, LogQueue};
use crate::env::{Env, Priority, Signal};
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

/// When a log acknowledges its batches.
#[derive(Default)]
pub struct Acks {
    mode: Cell<Mode>,
    /// Nothing more is acknowledged from memory until the log is durable up to here.
    barrier: Cell<Offset>,
    /// At least the size of the batches that are not acknowledged.
    waiting_bytes: Cell<usize>,
}

impl Acks {
    pub fn cut_to(&self, end: Offset) {
        self.barrier.update(|barrier| barrier.min(end));
    }
}

/// Batches that were acknowledged together, ahead of their sync.
struct Acked {
    log: Rc<Log>,
    end: Offset,
    bytes: usize,
    since: Duration,
}

pub struct Unsynced<E: Env> {
    cx: Rc<Context<E>>,
    journal: Rc<Journal<E>>,
    /// Oldest first. The limit on their bytes bounds their number.
    window: RefCell<VecDeque<Acked>>,
    window_bytes: Cell<usize>,
    /// Logs with fresh batches that nobody waits for.
    lingering: LogQueue,
    lingering_bytes: Cell<usize>,
    began_lingering: Signal,
    register: Register,
}

impl Log {
    /// As set, though its own batches may still wait for the disk.
    pub fn acks_from_memory(&self) -> bool {
        matches!(self.acks.mode.get(), Mode::Asked | Mode::Memory)
    }

    fn owes_a_sync(&self) -> bool {
        self.held_offset() > self.durable_offset()
    }
}

impl<E: Env> Unsynced<E> {
    pub fn start(cx: Rc<Context<E>>, journal: Rc<Journal<E>>) -> Rc<Self> {
        let (window, window_bytes, lingering_bytes, began_lingering, register) = Default::default();
        let lingering = LogQueue::new(Awaited::DelayedCommit);
        let unsynced =
            Rc::new(Self { cx, journal, window, window_bytes, lingering, lingering_bytes, began_lingering, register });
        unsynced.cx.env.spawn(Priority::Data, unsynced.clone().linger_forever());
        unsynced.cx.env.spawn(Priority::Data, unsynced.clone().keep_register_forever());
        unsynced
    }

    pub fn set_mode(&self, log: &Log, from_memory: bool) {
        if from_memory != log.acks_from_memory() {
            let otherwise = if log.owes_a_sync() { Mode::Leaving } else { Mode::Disk };
            log.acks.mode.set(if from_memory { Mode::Asked } else { otherwise });
            self.register.review();
        }
    }

    /// For the batch that has just been appended. It tells nobody, so the caller must look at `Log::held_offset`.
    pub fn after_append(&self, log: &Rc<Log>, batch: &Header) {
        if log.acks.mode.get() != Mode::Memory {
            return;
        }
        // A coordinator decides on the strength of these, so losing one would leave a transaction half done.
        if (batch.is_transactional() || batch.is_control()) && !is_planted(Fault::TransactionsFromMemory) {
            log.acks.barrier.set(batch.next_offset());
        }
        log.acks.waiting_bytes.update(|bytes| bytes.saturating_add(batch.len));
        // A small batch would keep its request's whole buffer until the write.
        if self.hold(log) && batch.len < self.cx.tuning.bulk_bytes {
            log.tail_mut().detach_last();
        }
    }

    /// The durable offset has risen, which may let the batches after it be acknowledged.
    pub fn after_sync(&self, log: &Rc<Log>) {
        match log.acks.mode.get() {
            Mode::Memory => _ = self.hold(log),
            Mode::Leaving if !log.owes_a_sync() => {
                log.acks.mode.set(Mode::Disk);
                self.register.review();
            }
            _ => {}
        }
    }

    /// Acknowledges the log up to its end if the window has room, and says whether it has.
    fn hold(&self, log: &Rc<Log>) -> bool {
        let end = log.next_offset();
        self.drop_synced();
        if log.held_offset() >= end {
            log.acks.waiting_bytes.set(0);
            return false;
        }
        let (bytes, now) = (log.acks.waiting_bytes.get().min(log.tail().unwritten_bytes()), self.cx.env.now());
        let is_overdue = |oldest: &Acked| now.saturating_sub(oldest.since) > self.cx.tuning.unsynced_time;
        let is_full = self.window_bytes.get() + bytes > self.cx.tuning.unsynced_bytes
            || self.window.borrow().front().is_some_and(is_overdue);
        if is_full || log.durable_offset() < log.acks.barrier.get() || log.is_halted() {
            return false;
        }
        self.window.borrow_mut().push_back(Acked { log: log.clone(), end, bytes, since: now });
        self.window_bytes.update(|sum| sum + bytes);
        self.lingering_bytes.update(|sum| sum + bytes);
        log.acks.waiting_bytes.set(0);
        log.hold_unsynced();
        true
    }

    fn drop_synced(&self) {
        // A truncation may have dropped the batches.
        let is_synced =
            |Acked { log, end, .. }: &mut Acked| log.durable_offset() >= log.next_offset().min(*end) || log.is_halted();
        while let Some(acked) = self.window.borrow_mut().pop_front_if(is_synced) {
            self.window_bytes.update(|bytes| bytes - acked.bytes);
        }
    }

    /// Puts off a log's commit, so that many acknowledgements share one write and one wake-up.
    pub fn linger(&self, log: &Rc<Log>) {
        if self.lingering.push(log) {
            self.began_lingering.notify();
        }
        if self.lingering_bytes.get() >= self.cx.tuning.commit_bytes / 4 {
            self.commit_lingering();
        }
    }

    fn commit_lingering(&self) {
        self.lingering_bytes.set(0);
        while let Some(log) = self.lingering.pop() {
            self.journal.queue(&log);
        }
    }

    async fn linger_forever(self: Rc<Self>) {
        loop {
            self.began_lingering.until(|| !self.lingering.is_empty()).await;
            self.cx.env.sleep(self.cx.tuning.linger_time).await;
            self.commit_lingering();
        }
    }
}
