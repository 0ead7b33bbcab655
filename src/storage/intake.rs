//! Tells each log whether it takes batches, while its disk is full or hangs. Unlike a failed write, these pass.

use std::rc::Rc;

use super::compaction::Lane;
use super::space::Level;
use super::{Log, Store};
use crate::env::Env;

const LOGS_PER_TURN: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Intake {
    Open,
    /// Batches that it has taken are still written.
    Refusing,
    /// Those may wait for any time, so nobody should wait for them.
    Stuck,
}

impl Log {
    pub fn takes_batches(&self) -> bool {
        self.is_writable() && self.intake.get() == Intake::Open
    }

    /// Whether the batches that it has taken will soon be synced.
    pub fn makes_progress(&self) -> bool {
        self.is_writable() && self.intake.get() != Intake::Stuck
    }

    /// Whether `takes_batches` may have changed since the last call, for a reason that passes.
    pub fn take_intake_change(&self) -> bool {
        self.has_new_intake.take()
    }
}

impl<E: Env> Store<E> {
    pub fn is_refusing(&self) -> bool {
        self.intake_of(Lane::Ordinary) != Intake::Open
    }

    /// Knows of a full disk at once, before the log has been told.
    pub(super) fn takes_batches(&self, log: &Log) -> bool {
        log.takes_batches() && self.intake_of(log.lane) == Intake::Open
    }

    pub async fn until_stuck(&self) {
        self.intake_changed.until(|| self.intake_of(Lane::Ordinary) == Intake::Stuck).await;
    }

    fn intake_of(&self, lane: Lane) -> Intake {
        match (self.space.level(), lane) {
            _ if self.stalls.is_stalled() || self.space.has_stuck_writes() => Intake::Stuck,
            (Level::Enough, _) | (Level::Low, Lane::Internal) => Intake::Open,
            _ => Intake::Refusing,
        }
    }

    pub(super) async fn spread_intake_forever(self: Rc<Self>) {
        let intakes = || Lane::BOTH.map(|lane| self.intake_of(lane));
        loop {
            self.intake_changed.until(|| intakes() != self.spread_intake.get()).await;
            let spread = intakes();
            self.spread_intake.set(spread);
            let logs: Vec<_> = self.logs.borrow().values().cloned().collect();
            for some in logs.chunks(LOGS_PER_TURN) {
                for log in some {
                    if log.intake.replace(spread[log.lane as usize]) != log.intake.get() && !log.deleted.get() {
                        log.has_new_intake.set(true);
                        (self.on_change)(log);
                    }
                }
                self.env.yield_now().await;
            }
        }
    }
}
