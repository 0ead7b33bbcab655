//! A store's work in the background: retention, compaction, the removal of files, and the search for damage.

mod compaction;
pub(super) mod draft;
mod rate_limiter;
mod removal;
mod retention;
mod schedule;
mod scrub;
pub(super) mod swap;
pub(super) mod sweeper;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::path::PathBuf;
use std::rc::Rc;

use self::compaction::Compactor;
use self::retention::Retention;
use self::scrub::Scrubber;
use self::sweeper::Sweeper;
use super::context::Context;
use super::segment::Place;
use super::{Log, Reader, StorageError, Unavailable};
use crate::config::CleanerConfig;
use crate::env::{Env, Priority};
use crate::metrics::Sheet;
use crate::types::Offset;

const LOGS_PER_TURN: usize = 256;

/// Why a compaction or a repair ended early.
#[derive(Debug, thiserror::Error)]
pub enum CleanError {
    /// The log is lost or deleted, its settings have changed, or the store is stopping.
    #[error("it is no longer in service")]
    Interrupted,
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("{0}")]
    Failed(String),
}

impl From<Unavailable> for CleanError {
    fn from(_: Unavailable) -> Self {
        Self::Interrupted
    }
}

/// What the cleaner keeps with each log.
#[derive(Default)]
pub struct Cleaning {
    is_compacting: Cell<bool>,
    /// The bases and sizes of segments that have left the log, and whose files are still there.
    retired: RefCell<VecDeque<(Offset, u64)>>,
    /// How much can be appended before `retention.bytes` lets a segment go.
    room_bytes: Cell<u64>,
    /// Compaction is planned again when the stable offset reaches the first, or the replicated one the second.
    awaited: Cell<(Offset, Offset)>,
}

impl Cleaning {
    pub fn is_compacting(&self) -> bool {
        self.is_compacting.get()
    }

    /// A truncation removes their files itself.
    pub fn forget_retired(&self) {
        self.retired.take();
    }
}

pub struct Cleaner<E: Env> {
    cx: Rc<Context<E>>,
    retention: Retention<E>,
    compactor: Compactor<E>,
    scrubber: Rc<Scrubber<E>>,
    sweeper: Rc<Sweeper>,
}

impl<E: Env> Cleaner<E> {
    pub(super) fn start(cx: &Rc<Context<E>>, reader: &Rc<Reader<E>>) -> Rc<Self> {
        let cleaner = Rc::new(Self {
            cx: cx.clone(),
            retention: Retention::new(cx, reader),
            compactor: Compactor::new(cx, reader),
            scrubber: Scrubber::start(cx, reader),
            sweeper: Sweeper::start(cx),
        });
        cx.env.spawn(Priority::Background, cleaner.clone().expire_forever());
        cx.env.spawn(Priority::Background, cleaner.clone().retry_when_full_forever());
        for is_internal in [false, true] {
            cx.env.spawn(Priority::Background, cleaner.clone().compact_forever(is_internal));
        }
        cleaner
    }

    /// `config` is this store's part of the broker's.
    pub fn retune(&self, config: CleanerConfig) {
        self.compactor.retune(config);
    }

    /// Gives the start that the log will have after the next checkpoint, which is at least `start` if all
    /// below that is committed.
    pub fn raise_start(&self, log: &Rc<Log>, start: Offset) -> Result<Offset, Unavailable> {
        self.retention.raise_start(log, start)
    }

    /// Works out anew when the log is due.
    pub(super) fn plan(&self, log: &Log) {
        self.retention.plan(log);
        self.compactor.plan(log);
    }

    pub(super) fn on_append(&self, log: &Log, place: Place, len: usize) {
        log.cleaning.room_bytes.update(|room| room.saturating_sub(len as u64));
        if place.position == 0 || log.cleaning.room_bytes.get() == 0 {
            self.plan(log);
        }
    }

    /// For a log whose committed or replicated offset may have risen.
    pub(super) fn on_watermarks(&self, log: &Log) {
        let (stable, replicated) = log.cleaning.awaited.get();
        if (log.committed_offset() >= stable && log.stable_offset() >= stable) || log.replicated_offset() >= replicated
        {
            self.compactor.plan(log);
        }
    }

    pub(super) fn forget(&self, log: &Log) {
        self.retention.schedule.forget(log.id);
        self.compactor.schedule(log.is_internal).forget(log.id);
    }

    /// Removes directories that were renamed for deletion.
    pub(super) fn sweep(&self, dirs: impl IntoIterator<Item = PathBuf>) {
        self.sweeper.add(dirs);
    }

    pub(super) fn report(&self, dir: &str, sheet: &mut Sheet) {
        self.scrubber.report(dir, sheet);
        self.compactor.report(sheet);
        self.retention.schedule.report("retention", self.cx.env.wall_ms(), sheet);
    }

    async fn expire_forever(self: Rc<Self>) {
        let Self { cx, retention, .. } = &*self;
        cx.rest_unless_full(cx.tuning.cleaner.initial_delay).await;
        loop {
            let (logs, mut needs_checkpoint) = (cx.logs_among(retention.schedule.next(&cx.env).await), false);
            for some in logs.chunks(LOGS_PER_TURN) {
                some.iter().for_each(|log| needs_checkpoint |= retention.expire(log));
                cx.env.yield_now().await;
            }
            if needs_checkpoint && cx.checkpoint_now().await.is_err() {
                return;
            }
            for some in logs.chunks(LOGS_PER_TURN) {
                some.iter().for_each(|log| cx.events.offsets_moved(log));
                cx.env.yield_now().await;
            }
            for (count, log) in (1..).zip(&logs) {
                retention.drop_expired(log).await;
                self.plan(log);
                if count % LOGS_PER_TURN == 0 {
                    cx.env.yield_now().await;
                }
            }
            cx.rest_unless_full(cx.tuning.cleaner.retention_interval).await;
        }
    }

    /// One log at a time. Coordinators load from internal topics, so those have a task of their own.
    async fn compact_forever(self: Rc<Self>, is_internal: bool) {
        let Self { cx, compactor, .. } = &*self;
        cx.rest_unless_full(cx.tuning.cleaner.initial_delay).await;
        loop {
            let logs = cx.logs_among(compactor.schedule(is_internal).next(&cx.env).await);
            for log in logs.iter().filter(|log| compactor.needs_roll(log)) {
                roll(cx, log);
                self.plan(log);
            }
            for log in &logs {
                if compactor.is_due(log) {
                    compactor.compact(log).await;
                    // Retention passes over a log that is being compacted, and might find it so in every round.
                    self.retention.drop_expired(log).await;
                }
                self.plan(log);
                cx.env.yield_now().await;
            }
            cx.rest_unless_full(compactor.config().backoff).await;
        }
    }

    /// Cleaning makes room, so a log that was put off after a failure gets another try.
    async fn retry_when_full_forever(self: Rc<Self>) {
        loop {
            self.cx.space.next_filling().await;
            let schedules = [self.compactor.schedule(false), self.compactor.schedule(true), &self.retention.schedule];
            schedules.into_iter().for_each(|schedule| schedule.retry_now());
        }
    }
}

/// Closes the active segment, which must hold something. The next checkpoint makes the new one's file.
fn roll<E: Env>(cx: &Context<E>, log: &Rc<Log>) {
    log.edit(|state| state.roll(log.config().index_interval_bytes, cx.env.wall_ms()));
    cx.space.review_promise(log);
    cx.mark_dirty(log);
}
