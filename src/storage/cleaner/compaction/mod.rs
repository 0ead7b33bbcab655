//! Compaction: keeps each key's last record. docs/internals/storage.md gives the steps on disk.
//!
//! A pass maps the keys of the dirty part of a log, as far as the map has room, and then rewrites the segments up to
//! there without the records that the map supersedes.

mod filter;
mod key_map;
mod pass;
mod plan;

use std::cell::Cell;
use std::rc::Rc;

use tracing::info;

use self::pass::Pass;
use self::plan::Bounds;
use super::schedule::Schedule;
use super::{CleanError, swap};
use crate::config::CleanerConfig;
use crate::env::Env;
use crate::metrics::{Sheet, families};
use crate::storage::context::Context;
use crate::storage::{Log, Reader};

pub struct Compactor<E: Env> {
    cx: Rc<Context<E>>,
    reader: Rc<Reader<E>>,
    /// It starts as in the tuning, and follows the dynamic settings.
    config: Cell<CleanerConfig>,
    /// Of ordinary and of internal topics.
    schedules: [Schedule; 2],
    running: Cell<u64>,
    finished: Cell<u64>,
}

impl<E: Env> Compactor<E> {
    pub fn new(cx: &Rc<Context<E>>, reader: &Rc<Reader<E>>) -> Self {
        let (config, schedules) = (Cell::new(cx.tuning.cleaner), ["compact"; 2].map(Schedule::new));
        let (running, finished) = Default::default();
        Self { cx: cx.clone(), reader: reader.clone(), config, schedules, running, finished }
    }

    pub fn config(&self) -> CleanerConfig {
        self.config.get()
    }

    pub fn retune(&self, config: CleanerConfig) {
        self.config.set(self.cx.tuning.within_memory(config));
    }

    pub fn schedule(&self, is_internal: bool) -> &Schedule {
        &self.schedules[usize::from(is_internal)]
    }

    pub fn report(&self, sheet: &mut Sheet) {
        self.schedules.iter().for_each(|schedule| schedule.report("compaction", self.cx.env.wall_ms(), sheet));
        sheet.add(&families::COMPACTIONS_RUNNING, [], self.running.get());
        sheet.add(&families::COMPACTIONS, [], self.finished.get());
    }

    pub fn plan(&self, log: &Log) {
        log.cleaning.awaited.set(plan::awaited(&log.state(), Bounds::of(log)));
        self.schedule(log.is_internal).set(log.id, self.due_ms(log));
    }

    fn due_ms(&self, log: &Log) -> Option<i64> {
        let config = log.config();
        let state = log.state();
        if !self.cx.may_change(log) {
            None
        } else if !state.swaps.is_empty() {
            Some(0)
        } else {
            (config.compacted && self.cx.tuning.cleaner.compacts)
                .then(|| plan::due_ms(&state, &config, Bounds::of(log)))
        }
    }

    pub fn is_due(&self, log: &Log) -> bool {
        self.due_ms(log).is_some_and(|due_ms| due_ms <= self.cx.env.wall_ms())
    }

    pub fn needs_roll(&self, log: &Log) -> bool {
        self.is_due(log) && plan::roll_ms(&log.state(), &log.config()) <= self.cx.env.wall_ms()
    }

    pub async fn compact(&self, log: &Rc<Log>) {
        let Ok(_using) = self.cx.using(log) else { return };
        log.cleaning.is_compacting.set(true);
        self.running.update(|count| count + 1);
        let outcome = self.run_passes(log).await;
        self.running.update(|count| count - 1);
        self.finished.update(|count| count + 1);
        log.cleaning.is_compacting.set(false);
        if !matches!(outcome, Err(CleanError::Interrupted)) {
            self.schedule(log.is_internal).record(log, outcome, self.cx.env.wall_ms());
        }
    }

    async fn run_passes(&self, log: &Rc<Log>) -> Result<(), CleanError> {
        if !log.state().swaps.is_empty() {
            return Ok(swap::finish(&self.cx, &self.reader, log, Vec::new()).await?);
        }
        let stable = log.stable_offset();
        let goal = plan::goal(&log.state(), &log.config(), stable, self.cx.env.wall_ms());
        let Some(goal) = goal else { return Ok(()) };
        // Made before any wait, so that it has the settings that the goal came from.
        let mut pass = Pass::new(self, log, stable);
        if log.checkpointed().active < goal {
            self.cx.checkpoint_for(log).await?;
        }
        let size = || log.state().segments.iter().filter(|s| s.base < goal).map(|s| s.size).sum::<u64>();
        let draft_bytes = size().min(self.cx.tuning.swap_bytes + u64::from(log.config().segment_bytes));
        if self.cx.space.would_be_filled_by(draft_bytes) {
            return Err(CleanError::Failed(format!("its drafts, of up to {draft_bytes} bytes, might fill the disk")));
        }
        let (began, bytes_before, dir, mut passes) = (self.cx.env.now(), size(), log.dir.display(), 0);
        info!(bytes = bytes_before, below = goal.0, "compacting {dir}");
        while passes == 0 || log.state().cleaned_to < goal {
            pass.run(goal).await?;
            passes += 1;
        }
        info!(bytes_before, bytes_after = size(), passes, took = ?(self.cx.env.now() - began), "compacted {dir}");
        Ok(())
    }
}
