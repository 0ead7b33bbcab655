//! Cuts the end off a log, or all of it. docs/storage.md gives the steps on disk.
//!
//! One task takes all the requests that are waiting through those steps together, so that they share two checkpoints.

pub(super) mod files;
mod reopen;
mod rewind;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use futures_util::{StreamExt, stream};
use tracing::{error, info};

use super::log::Using;
use super::state::LogState;
use super::{Log, Store, Unavailable};
use crate::env::{Env, Priority, Promise, Signal};
use crate::types::Offset;
use crate::types::planted::{Fault, is_planted};

const LOGS_AT_ONCE: usize = 64;

#[derive(Clone, Copy)]
enum Cut {
    To(Offset),
    RestartAt(Offset),
    /// Whatever the files of a lost log hold past its known end.
    Unknown,
}

struct Request {
    log: Rc<Log>,
    cut: Cut,
    outcome: Promise<Result<(), Unavailable>>,
}

#[derive(Default)]
pub struct Truncations {
    /// At most one for each log.
    waiting: RefCell<Vec<Rc<Request>>>,
    work: Signal,
    pub(super) are_running: Cell<bool>,
}

impl<E: Env> Store<E> {
    /// Drops every batch that ends past `to`, durably. Below the log's start, this is `restart_at`.
    ///
    /// Appends and reads from disk fail meanwhile. Dropping the future does not stop the truncation.
    pub async fn truncate(self: &Rc<Self>, log: &Rc<Log>, to: Offset) -> Result<(), Unavailable> {
        self.progress.until(|| !log.is_truncating()).await;
        let start = log.state().start_offset;
        if to < start || (to == start && log.is_lost()) {
            self.request(log, Cut::RestartAt(to)).await
        } else if !self.may_change(log) {
            Err(Unavailable)
        } else if to < log.next_offset() {
            self.request(log, Cut::To(to)).await
        } else {
            Ok(())
        }
    }

    /// Leaves an empty log that starts at `start`, durably. A lost log is whole again afterwards.
    pub async fn restart_at(self: &Rc<Self>, log: &Rc<Log>, start: Offset) -> Result<(), Unavailable> {
        self.progress.until(|| !log.is_truncating()).await;
        self.request(log, Cut::RestartAt(start)).await
    }

    /// Brings a lost log back into service, durably, once all of its segments are whole.
    pub async fn resume(self: &Rc<Self>, log: &Rc<Log>) -> Result<(), Unavailable> {
        self.progress.until(|| !log.is_truncating()).await;
        self.request(log, Cut::Unknown).await
    }

    async fn request(&self, log: &Rc<Log>, cut: Cut) -> Result<(), Unavailable> {
        if matches!(cut, Cut::RestartAt(start) if start < Offset(0)) {
            return Err(Unavailable);
        }
        // Retention, compaction and reads see this, and let go of the log.
        log.begin_truncation();
        self.progress.notify();
        let request = Rc::new(Request { log: log.clone(), cut, outcome: Promise::default() });
        self.truncations.waiting.borrow_mut().push(request.clone());
        self.truncations.work.notify();
        *request.outcome.wait().await
    }

    pub(super) async fn truncate_forever(self: Rc<Self>) {
        let truncations = &self.truncations;
        loop {
            truncations.work.until(|| !truncations.waiting.borrow().is_empty()).await;
            truncations.are_running.set(true);
            let mut round = Vec::new();
            // Those that come while the first are made ready still catch the same checkpoint.
            for _ in 0..2 {
                let prepared = stream::iter(truncations.waiting.take()).map(async |request| {
                    let using = self.prepare(&request.log, request.cut).await;
                    using.inspect_err(|_| self.answer(&request, Err(Unavailable))).ok().map(|using| (request, using))
                });
                round.extend(prepared.buffer_unordered(LOGS_AT_ONCE).collect::<Vec<_>>().await.into_iter().flatten());
            }
            if !round.is_empty() {
                let outcome =
                    self.carry_out(&Vec::from_iter(round.iter().map(|(request, _)| request.log.clone()))).await;
                for (request, _) in &round {
                    // A log whose files may be half cut must take no append.
                    let log = &request.log;
                    if outcome.is_err() {
                        log.halt();
                    }
                    self.answer(request, if log.is_writable() { Ok(()) } else { Err(Unavailable) });
                }
            }
            truncations.are_running.set(false);
        }
    }

    fn answer(&self, request: &Request, outcome: Result<(), Unavailable>) {
        request.log.end_truncation();
        self.cleaner.plan(&request.log);
        request.outcome.keep(outcome);
        self.progress.notify();
    }

    /// Waits for the log's I/O, and gives it its new state, in memory only.
    async fn prepare(self: &Rc<Self>, log: &Rc<Log>, cut: Cut) -> Result<Using, Unavailable> {
        let using = self.using(log)?;
        self.drain(log).await?;
        let state = match cut {
            Cut::To(to) => {
                crate::storage::cleaner::swap::finish(&self.cx, &self.reader, log, Vec::new()).await.map_err(
                    |cause| {
                        error!("cannot truncate {}: {cause}", log.dir.display());
                        Unavailable
                    },
                )?;
                self.rewound(log, to).await?
            }
            Cut::Unknown => LogState { lost: None, ..log.state().clone() },
            Cut::RestartAt(start) => {
                if log.written().is_none() && !log.is_lost() {
                    self.steadily(log, async || self.make_dir(log).await)
                        .await
                        .inspect_err(|error| self.on_write_error(log, error))
                        .or(Err(Unavailable))?;
                }
                self.empty_state(log, start)
            }
        };
        // A checkpoint or a read ahead may have taken hold of the log meanwhile.
        self.progress.until(|| log.users() == 1).await;
        if self.has_stopped_for(log) || (log.is_lost() && matches!(cut, Cut::To(_))) {
            return Err(Unavailable);
        }
        if !matches!(cut, Cut::Unknown) {
            info!(from = log.next_offset().0, to = state.next_offset.0, "truncating {}", log.dir.display());
        }
        self.reader.files.close_all(log);
        log.truncate_to(state);
        self.mark_dirty(log);
        Ok(using)
    }

    /// Returns once all batches are in their segments, no commit will name the log, and no other task uses it.
    async fn drain(self: &Rc<Self>, log: &Rc<Log>) -> Result<(), Unavailable> {
        if self.has_stopped_for(log) {
            return Err(Unavailable);
        }
        if log.is_lost() {
            log.halt();
        }
        let end = log.want_all_flushed();
        if self.wants_flush(log) {
            self.start_flush(log, Priority::Data);
        }
        self.progress.until(|| log.users() == 1 && (log.is_halted() || log.is_written_to(end))).await;
        self.withdraw_from_journal(log).await;
        if self.has_stopped_for(log) { Err(Unavailable) } else { Ok(()) }
    }

    fn empty_state(&self, log: &Log, start: Offset) -> LogState {
        let mut state = LogState { start_offset: start, next_offset: start, ..LogState::default() };
        state.roll(log.config().index_interval_bytes, self.env.wall_ms());
        state
    }

    async fn carry_out(self: &Rc<Self>, logs: &[Rc<Log>]) -> Result<(), Unavailable> {
        // This commits the truncation: from here on, recovery would finish it.
        self.checkpoint_truncated(logs).await?;
        let cut = async |log: &Rc<Log>| {
            if log.is_deleted() {
                return;
            }
            let state = log.state().clone();
            let cut = async || self.stalls.watch(files::cut(&self.env, &log.dir, log.id.topic, &state)).await;
            match self.with_room(|| !log.is_deleted(), cut).await {
                Ok(()) => log.edit(|state| state.has_uncut_files = false),
                Err(error) => self.on_write_error(log, &error),
            }
            self.mark_dirty(log);
        };
        stream::iter(logs).for_each_concurrent(LOGS_AT_ONCE, cut).await;
        if is_planted(Fault::AppendDuringTruncation) {
            return Ok(());
        }
        // Or recovery would cut new records too.
        self.checkpoint_truncated(logs).await
    }
}
