//! A queue of logs that wait for one kind of work. A log is in it once at most, which bounds it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use super::Log;

/// A store has one queue for each of these, and a log one bit.
#[derive(Clone, Copy)]
pub enum Awaited {
    Commit,
    DelayedCommit,
    Note,
    Checkpoint,
    OffsetsEvent,
    AvailabilityEvent,
}

pub struct LogQueue {
    bit: u8,
    logs: RefCell<VecDeque<Rc<Log>>>,
}

impl LogQueue {
    pub fn new(awaited: Awaited) -> Self {
        Self { bit: 1 << awaited as u8, logs: RefCell::default() }
    }

    pub fn len(&self) -> usize {
        self.logs.borrow().len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn contains(&self, log: &Log) -> bool {
        log.queues.get() & self.bit != 0
    }

    /// Says whether the log is new here.
    pub fn push(&self, log: &Rc<Log>) -> bool {
        let is_new = !self.contains(log);
        if is_new {
            log.queues.update(|bits| bits | self.bit);
            self.logs.borrow_mut().push_back(log.clone());
        }
        is_new
    }

    pub fn pop(&self) -> Option<Rc<Log>> {
        self.logs.borrow_mut().pop_front().inspect(|log| self.release(log))
    }

    /// Each of these still counts as queued, and so cannot join again, until it is released.
    pub fn take_all(&self) -> Vec<Rc<Log>> {
        self.logs.take().into()
    }

    pub fn release(&self, log: &Log) {
        log.queues.update(|bits| bits & !self.bit);
    }

    pub fn remove(&self, logs: &[Rc<Log>]) {
        logs.iter().for_each(|log| self.release(log));
        self.logs.borrow_mut().retain(|log| self.contains(log));
    }
}
