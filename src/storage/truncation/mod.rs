//! Cuts the end off a log, or all of it. docs/internals/storage.md gives the steps on disk.
//!
//! One task takes all the requests that are waiting through those steps together, so that they share two checkpoints.

pub(super) mod files;
mod rewind;

use std::cell::RefCell;
use std::rc::Rc;

use futures_util::{StreamExt, stream};
use tracing::{error, info};

use super::checkpoint::Checkpointer;
use super::cleaner::{Cleaner, swap};
use super::context::Context;
use super::journal::Journal;
use super::log::Using;
use super::reader::Reader;
use super::state::LogState;
use super::writer::Writer;
use super::{Log, Unavailable};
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

pub struct Truncator<E: Env> {
    cx: Rc<Context<E>>,
    journal: Rc<Journal<E>>,
    writer: Rc<Writer<E>>,
    checkpointer: Rc<Checkpointer<E>>,
    reader: Rc<Reader<E>>,
    cleaner: Rc<Cleaner<E>>,
    /// At most one for each log.
    waiting: RefCell<Vec<Rc<Request>>>,
    work: Signal,
}

impl<E: Env> Truncator<E> {
    pub(super) fn start(
        cx: &Rc<Context<E>>,
        journal: &Rc<Journal<E>>,
        writer: &Rc<Writer<E>>,
        checkpointer: &Rc<Checkpointer<E>>,
        reader: &Rc<Reader<E>>,
        cleaner: &Rc<Cleaner<E>>,
    ) -> Rc<Self> {
        let (cx, journal, writer, checkpointer) = (cx.clone(), journal.clone(), writer.clone(), checkpointer.clone());
        let (reader, cleaner, (waiting, work)) = (reader.clone(), cleaner.clone(), Default::default());
        let truncator = Rc::new(Self { cx, journal, writer, checkpointer, reader, cleaner, waiting, work });
        truncator.cx.env.spawn(Priority::Data, truncator.clone().truncate_forever());
        truncator
    }

    /// Drops every batch that ends past `to`, durably. Below the log's start, this is `restart_at`.
    ///
    /// Appends and reads from disk fail meanwhile. Dropping the future does not stop the truncation.
    pub async fn truncate(&self, log: &Rc<Log>, to: Offset) -> Result<(), Unavailable> {
        self.cx.progress.until(|| !log.is_truncating()).await;
        let start = log.state().start_offset;
        if to < start || (to == start && log.is_lost()) {
            self.request(log, Cut::RestartAt(to)).await
        } else if !self.cx.may_change(log) {
            Err(Unavailable)
        } else if to < log.next_offset() {
            self.request(log, Cut::To(to)).await
        } else {
            Ok(())
        }
    }

    /// Leaves an empty log that starts at `start`, durably. A lost log is whole again afterwards.
    pub async fn restart_at(&self, log: &Rc<Log>, start: Offset) -> Result<(), Unavailable> {
        self.cx.progress.until(|| !log.is_truncating()).await;
        self.request(log, Cut::RestartAt(start)).await
    }

    /// Brings a lost log back into service, durably, once all of its segments are whole.
    pub async fn resume(&self, log: &Rc<Log>) -> Result<(), Unavailable> {
        self.cx.progress.until(|| !log.is_truncating()).await;
        self.request(log, Cut::Unknown).await
    }

    async fn request(&self, log: &Rc<Log>, cut: Cut) -> Result<(), Unavailable> {
        if matches!(cut, Cut::RestartAt(start) if start < Offset(0)) {
            return Err(Unavailable);
        }
        // Retention, compaction and reads see this, and let go of the log.
        log.begin_truncation();
        self.cx.progress.notify();
        let request = Rc::new(Request { log: log.clone(), cut, outcome: Promise::default() });
        self.waiting.borrow_mut().push(request.clone());
        self.work.notify();
        *request.outcome.wait().await
    }

    async fn truncate_forever(self: Rc<Self>) {
        loop {
            self.work.until(|| !self.waiting.borrow().is_empty()).await;
            self.checkpointer.hurry(true);
            let mut round = Vec::new();
            // Those that come while the first are made ready still catch the same checkpoint.
            for _ in 0..2 {
                let prepared = stream::iter(self.waiting.take()).map(async |request| {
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
            self.checkpointer.hurry(false);
        }
    }

    fn answer(&self, request: &Request, outcome: Result<(), Unavailable>) {
        request.log.end_truncation();
        self.cleaner.plan(&request.log);
        request.outcome.keep(outcome);
        self.cx.progress.notify();
    }

    /// Waits for the log's I/O, and gives it its new state, in memory only.
    async fn prepare(&self, log: &Rc<Log>, cut: Cut) -> Result<Using, Unavailable> {
        let using = self.cx.using(log)?;
        self.drain(log).await?;
        let state = match cut {
            Cut::To(to) => {
                swap::finish(&self.cx, &self.reader, log, Vec::new()).await.map_err(|cause| {
                    error!("cannot truncate {}: {cause}", log.dir.display());
                    Unavailable
                })?;
                self.rewound(log, to).await?
            }
            Cut::Unknown => LogState { lost: None, ..log.state().clone() },
            Cut::RestartAt(start) => {
                if log.written().is_none() && !log.is_lost() {
                    let made = self.writer.make_dir(log).await;
                    made.inspect_err(|error| self.cx.on_write_error(log, error)).or(Err(Unavailable))?;
                }
                self.empty_at(log, start, LogState::default())
            }
        };
        // A checkpoint or a read ahead may have taken hold of the log meanwhile.
        self.cx.progress.until(|| log.users() == 1).await;
        if self.cx.has_stopped_for(log) || (log.is_lost() && matches!(cut, Cut::To(_))) {
            return Err(Unavailable);
        }
        if !matches!(cut, Cut::Unknown) {
            info!(from = log.next_offset().0, to = state.next_offset.0, "truncating {}", log.dir.display());
        }
        self.reader.files.close_all(log);
        log.truncate_to(state);
        self.cx.mark_dirty(log);
        Ok(using)
    }

    /// Returns once all batches are in their segments, no commit will name the log, and no other task uses it.
    async fn drain(&self, log: &Rc<Log>) -> Result<(), Unavailable> {
        if self.cx.has_stopped_for(log) {
            return Err(Unavailable);
        }
        if log.is_lost() {
            log.halt();
        }
        let end = self.writer.flush_all(log, Priority::Data);
        self.cx.progress.until(|| log.users() == 1 && (log.is_halted() || log.is_written_to(end))).await;
        self.journal.withdraw(log).await;
        if self.cx.has_stopped_for(log) { Err(Unavailable) } else { Ok(()) }
    }

    fn empty_at(&self, log: &Log, start: Offset, kept: LogState) -> LogState {
        let mut state = LogState { start_offset: start, next_offset: start, ..kept };
        state.roll(log.config().index_interval_bytes, self.cx.env.wall_ms());
        state
    }

    async fn carry_out(&self, logs: &[Rc<Log>]) -> Result<(), Unavailable> {
        // This commits the truncation: from here on, recovery would finish it.
        self.checkpointer.checkpoint_truncated(logs).await?;
        let cut = async |log: &Rc<Log>| {
            if log.is_deleted() {
                return;
            }
            let state = log.state().clone();
            let cut = async || files::cut(&self.cx.env, &log.dir, log.id.topic, &state).await;
            match self.cx.change_files(|| !log.is_deleted(), cut).await {
                Ok(()) => log.edit(|state| state.has_uncut_files = false),
                Err(error) => self.cx.on_write_error(log, &error),
            }
            self.cx.mark_dirty(log);
        };
        stream::iter(logs).for_each_concurrent(LOGS_AT_ONCE, cut).await;
        if is_planted(Fault::AppendDuringTruncation) {
            return Ok(());
        }
        // Or recovery would cut new records too.
        self.checkpointer.checkpoint_truncated(logs).await
    }
}
