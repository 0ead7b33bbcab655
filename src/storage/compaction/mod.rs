//! Compaction: keeps each key's last record. docs/retention.md gives the steps on disk.
//!
//! A pass maps the keys of the dirty part of a log, as far as the map has room, and then rewrites the segments up to
//! there without the records that the map supersedes.

mod aborted;
pub(super) mod draft;
mod key_map;
mod pass;
mod plan;
mod sieve;
mod swap;

use std::rc::Rc;

use tracing::info;

use self::pass::Pass;
use self::plan::Bounds;
use super::{Log, StorageError, Store, Unavailable};
use crate::env::Env;

/// Each lane compacts one log at a time. Coordinators load from internal topics, so those wait for no other.
#[derive(Clone, Copy)]
pub(super) enum Lane {
    Ordinary,
    Internal,
}

impl Lane {
    pub const BOTH: [Self; 2] = [Self::Ordinary, Self::Internal];

    pub fn of(topic: &str) -> Self {
        if topic.starts_with("__") { Self::Internal } else { Self::Ordinary }
    }

    /// An internal topic's keys are spread over many partitions.
    fn map_bytes(self, share: usize) -> usize {
        match self {
            Self::Ordinary => share,
            Self::Internal => share / 4,
        }
    }
}

/// Why a cleaning ended early.
#[derive(Debug, thiserror::Error)]
pub(super) enum Halt {
    /// The log is lost or deleted, its settings have changed, or the store is stopping.
    #[error("it is no longer in service")]
    Interrupted,
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("{0}")]
    Failed(String),
}

impl From<Unavailable> for Halt {
    fn from(_: Unavailable) -> Self {
        Self::Interrupted
    }
}

impl<E: Env> Store<E> {
    pub(super) fn plan_compaction(&self, log: &Log) {
        log.awaited.set(plan::awaited(&log.state(), Bounds::of(log)));
        self.compactions[log.lane as usize].set(log.id, self.compaction_due_ms(log));
    }

    fn compaction_due_ms(&self, log: &Log) -> Option<i64> {
        let config = log.config();
        let state = log.state();
        if !self.may_change(log) {
            None
        } else if !state.swaps.is_empty() {
            Some(0)
        } else {
            (config.compacted && self.tuning.cleaner.compacts).then(|| plan::due_ms(&state, &config, Bounds::of(log)))
        }
    }

    pub(super) async fn compact_forever(self: Rc<Self>, lane: Lane) {
        let agenda = &self.compactions[lane as usize];
        self.rest_unless_full(self.tuning.cleaner.initial_delay).await;
        loop {
            let logs = self.logs_among(agenda.next(&self.env).await);
            let is_due =
                |log: &&Rc<Log>| self.compaction_due_ms(log).is_some_and(|due_ms| due_ms <= self.env.wall_ms());
            for log in logs.iter().filter(is_due) {
                if plan::roll_ms(&log.state(), &log.config()) <= self.env.wall_ms() {
                    self.roll(log);
                }
            }
            for log in &logs {
                if is_due(&log) {
                    match self.compact(log).await {
                        Err(Halt::Interrupted) => {}
                        outcome => agenda.record(log, outcome, self.env.wall_ms()),
                    }
                    // Retention passes over a log that is being compacted, and might find it so in every round.
                    self.drop_expired(log).await;
                }
                self.plan_cleaning(log);
                self.env.yield_now().await;
            }
            self.rest_unless_full(self.cleaner.get().backoff).await;
        }
    }

    async fn compact(self: &Rc<Self>, log: &Rc<Log>) -> Result<(), Halt> {
        let _using = self.using(log)?;
        log.compacting.set(true);
        self.compactions_run.update(|(begun, ended)| (begun + 1, ended));
        let outcome = self.run_passes(log).await;
        self.compactions_run.update(|(begun, ended)| (begun, ended + 1));
        log.compacting.set(false);
        outcome
    }

    async fn run_passes(self: &Rc<Self>, log: &Rc<Log>) -> Result<(), Halt> {
        if !log.state().swaps.is_empty() {
            return Ok(self.finish_swaps(log, Vec::new()).await?);
        }
        let stable = log.stable_offset();
        let goal = plan::goal(&log.state(), &log.config(), stable, self.env.wall_ms());
        let Some(goal) = goal else { return Ok(()) };
        // Made before any wait, so that it has the settings that the goal came from.
        let mut pass = Pass::new(self, log, stable);
        if log.checkpointed().active < goal {
            self.checkpoint_for(log).await?;
        }
        let size = || log.state().segments.iter().filter(|s| s.base < goal).map(|s| s.size).sum::<u64>();
        let draft_bytes = size().min(self.tuning.swap_bytes + u64::from(log.config().segment_bytes));
        if self.space.would_be_filled_by(draft_bytes) {
            return Err(Halt::Failed(format!("its drafts, of up to {draft_bytes} bytes, might fill the disk")));
        }
        let (began, bytes_before, dir, mut passes) = (self.env.now(), size(), log.dir.display(), 0);
        info!(bytes = bytes_before, below = goal.0, "compacting {dir}");
        while passes == 0 || log.state().cleaned_to < goal {
            pass.run(goal).await?;
            passes += 1;
        }
        info!(bytes_before, bytes_after = size(), passes, took = ?(self.env.now() - began), "compacted {dir}");
        Ok(())
    }
}
