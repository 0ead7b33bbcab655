//! One thread's consuming connections, and what they are reading for.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::args::Volume;
use super::check::Checker;
use super::consumer::{Arrival, Consumer};
use super::ledger::Ledger;
use super::tally::{Counts, Tally};

pub enum Goal {
    /// Read what was there at the start, or as much of it as the limit allows.
    Backlog(Arc<Limit>),
    /// Read back what this thread sends.
    ReadBack(Ledger),
}

/// Shared by all threads, since their partitions may hold unequal amounts.
pub struct Limit {
    duration: Option<Duration>,
    records: Option<(u64, AtomicU64)>,
    bytes: Option<(u64, AtomicU64)>,
}

impl Limit {
    pub fn new(args: &Volume, duration: Option<Duration>) -> Self {
        let counter = |limit| (limit, AtomicU64::new(0));
        Self { duration, records: args.records.map(counter), bytes: args.bytes.map(counter) }
    }

    /// Whether a batch that arrives `elapsed` into the measurement is still wanted.
    fn admits(&self, batch: Counts, elapsed: Duration) -> bool {
        let within = |counter: &Option<(u64, AtomicU64)>, more| {
            counter.as_ref().is_none_or(|(limit, used)| used.fetch_add(more, Relaxed) < *limit)
        };
        self.duration.is_none_or(|duration| elapsed < duration)
            && within(&self.records, batch.records)
            && within(&self.bytes, batch.bytes)
    }
}

pub struct Readers {
    pub consumers: Vec<Consumer>,
    goal: Goal,
    checker: Checker,
    reached_limit: bool,
}

impl Readers {
    pub fn new(consumers: Vec<Consumer>, goal: Goal, checker: Checker) -> Self {
        Self { consumers, goal, checker, reached_limit: false }
    }

    pub fn ledger(&mut self) -> Option<&mut Ledger> {
        match &mut self.goal {
            Goal::Backlog(_) => None,
            Goal::ReadBack(ledger) => Some(ledger),
        }
    }

    /// Gives each connection a turn.
    pub fn turn(&mut self, tally: &mut Tally) -> Result<()> {
        for consumer in &mut self.consumers {
            let flow = consumer.turn(&mut self.checker, |arrival| self.goal.accept(arrival, tally));
            if flow.with_context(|| consuming_from(consumer))?.is_break() {
                self.reached_limit = true;
                break;
            }
        }
        Ok(())
    }

    pub fn has_unread_bytes(&self) -> bool {
        self.consumers.iter().any(|consumer| consumer.link.inbox.readable())
    }

    /// What has been sent is still read back.
    pub fn drain(&mut self) {
        self.reached_limit = true;
    }

    pub fn is_finished(&self) -> bool {
        match &self.goal {
            Goal::Backlog(_) => self.reached_limit || self.consumers.iter().all(Consumer::is_finished),
            Goal::ReadBack(ledger) => ledger.is_settled(),
        }
    }

    pub fn watch(&mut self, now: Instant, timeout: Duration) -> Result<()> {
        self.consumers.iter_mut().try_for_each(|consumer| {
            let waiting = match &self.goal {
                Goal::Backlog(_) => !consumer.is_finished(),
                Goal::ReadBack(ledger) => consumer.partitions().any(|partition| ledger.awaits(partition)),
            };
            consumer.link.stall.check(waiting, now, timeout).with_context(|| consuming_from(consumer))
        })
    }
}

impl Goal {
    fn accept(&mut self, arrival: Arrival, tally: &mut Tally) -> Result<ControlFlow<()>> {
        let now = Instant::now();
        match (self, arrival) {
            (Self::Backlog(limit), Arrival::Batch { batch, .. }) => {
                let elapsed = now.checked_duration_since(tally.measure_from);
                if elapsed.is_some_and(|elapsed| !limit.admits(batch.counts, elapsed)) {
                    return Ok(ControlFlow::Break(()));
                }
                tally.count(now, batch.counts);
            }
            (Self::Backlog(_), Arrival::Response { sent }) => tally.answered(sent, now, None),
            (Self::ReadBack(ledger), Arrival::Batch { partition, batch }) => {
                let due = ledger.received(partition, batch.variant)?;
                tally.count(due, batch.counts);
                tally.delivered(due, now);
            }
            // How long a long poll waited says nothing about the broker.
            (Self::ReadBack(_), Arrival::Response { .. }) => {}
        }
        Ok(ControlFlow::Continue(()))
    }
}

fn consuming_from(consumer: &Consumer) -> String {
    format!("consuming from {}", consumer.link.address)
}
