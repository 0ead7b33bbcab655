//! When each log next needs one kind of work. A log that needs none is not in here, and costs nothing.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::Duration;

use rustc_hash::FxHashMap;
use tracing::error;

use crate::env::{Backoff, Clock, Signal, timeout};
use crate::metrics::{Sheet, families};
use crate::storage::Log;
use crate::types::PartitionId;

/// Deadlines follow records' timestamps and so the wall clock, which may jump.
const LONGEST_SLEEP_MS: i64 = 60_000;
const RETRY: Backoff = Backoff::from_millis(1000, 600_000);

#[derive(Clone, Copy, Default)]
struct Failing {
    in_a_row: u32,
    retry_ms: i64,
}

#[derive(Default)]
pub struct Schedule {
    /// Completes "cannot", before a partition's name.
    work: &'static str,
    by_time: RefCell<BTreeSet<(i64, PartitionId)>>,
    by_log: RefCell<FxHashMap<PartitionId, i64>>,
    failing: RefCell<FxHashMap<PartitionId, Failing>>,
    failures: Cell<u64>,
    changed: Signal,
}

impl Schedule {
    pub fn new(work: &'static str) -> Self {
        Self { work, ..Self::default() }
    }

    pub fn set(&self, log: PartitionId, due_ms: Option<i64>) {
        let (mut by_time, mut by_log) = (self.by_time.borrow_mut(), self.by_log.borrow_mut());
        if let Some(old) = by_log.remove(&log) {
            by_time.remove(&(old, log));
        }
        if let Some(due_ms) = due_ms.filter(|&due_ms| due_ms < i64::MAX) {
            let due_ms = self.failing.borrow().get(&log).map_or(due_ms, |failing| due_ms.max(failing.retry_ms));
            by_log.insert(log, due_ms);
            by_time.insert((due_ms, log));
            if by_time.first() == Some(&(due_ms, log)) {
                self.changed.notify();
            }
        }
    }

    pub fn forget(&self, log: PartitionId) {
        self.set(log, None);
        self.failing.borrow_mut().remove(&log);
    }

    /// Ends the wait of the logs that are put off after a failure.
    pub fn retry_now(&self) {
        self.failing.borrow_mut().values_mut().for_each(|failing| failing.retry_ms = 0);
        let is_waiting = |log: &PartitionId| self.by_log.borrow().contains_key(log);
        let put_off = Vec::from_iter(self.failing.borrow().keys().copied().filter(is_waiting));
        put_off.into_iter().for_each(|log| self.set(log, Some(0)));
    }

    pub fn report(&self, work: &str, now_ms: i64, sheet: &mut Sheet) {
        let due = self.by_time.borrow().iter().take_while(|(due_ms, _)| *due_ms <= now_ms).count();
        sheet.add(&families::CLEANER_DUE, [work], due);
        sheet.add(&families::CLEANER_FAILING, [work], self.failing.borrow().len());
    }

    /// Waits until some logs are due, and takes them off the schedule.
    pub async fn next(&self, clock: &impl Clock) -> Vec<PartitionId> {
        let first = || self.by_time.borrow().first().map_or(i64::MAX, |&(due_ms, _)| due_ms);
        loop {
            let (due_ms, now_ms) = (first(), clock.wall_ms());
            let sooner = self.changed.until(|| first() < due_ms);
            if due_ms == i64::MAX {
                sooner.await;
            } else if due_ms > now_ms {
                timeout(clock, Duration::from_millis((due_ms - now_ms).min(LONGEST_SLEEP_MS) as u64), sooner).await;
            } else {
                let due: Vec<_> =
                    self.by_time.borrow().iter().take_while(|(due_ms, _)| *due_ms <= now_ms).map(|due| due.1).collect();
                due.iter().for_each(|&log| self.set(log, None));
                return due;
            }
        }
    }

    /// A failure puts off that log's next turn, for longer each time, and concerns no other log.
    pub fn record(&self, log: &Log, outcome: Result<(), impl Display>, now_ms: i64) {
        let mut failing = self.failing.borrow_mut();
        let before = failing.remove(&log.id).unwrap_or_default().in_a_row;
        if let (Err(why), false) = (outcome, log.is_deleted()) {
            let (in_a_row, wait_ms) = (before + 1, RETRY.after(before).as_millis() as i64);
            failing.insert(log.id, Failing { in_a_row, retry_ms: now_ms + wait_ms });
            self.failures.update(|count| count + 1);
            let (failures, dir) = (self.failures.get(), log.dir.display());
            error!(in_a_row, failures, retry_in_ms = wait_ms, "cannot {} {dir}: {why}", self.work);
        }
    }
}
