//! Makes appended batches durable. Few bytes go to the journal and later to their segment, and many go straight there.

mod creation;
mod flush;
mod preallocation;

use std::rc::Rc;

pub use self::preallocation::Growth;
use self::preallocation::Preallocations;
use super::Log;
use super::cleaner::Cleaner;
use super::context::Context;
use super::journal::{Commit, Journal};
use super::log::Flush;
use super::reader::Reader;
use super::unsynced::Unsynced;
use crate::env::{Env, Priority};
use crate::types::Offset;

pub struct Writer<E: Env> {
    cx: Rc<Context<E>>,
    journal: Rc<Journal<E>>,
    unsynced: Rc<Unsynced<E>>,
    reader: Rc<Reader<E>>,
    cleaner: Rc<Cleaner<E>>,
    preallocations: Preallocations,
}

impl<E: Env> Writer<E> {
    pub fn start(
        cx: Rc<Context<E>>,
        journal: Rc<Journal<E>>,
        unsynced: Rc<Unsynced<E>>,
        reader: Rc<Reader<E>>,
        cleaner: Rc<Cleaner<E>>,
    ) -> Rc<Self> {
        let writer = Rc::new(Self { cx, journal, unsynced, reader, cleaner, preallocations: Default::default() });
        writer.cx.env.spawn(Priority::Background, writer.clone().give_back_forever());
        writer
    }

    /// Sends a log's waiting batches on their way.
    pub fn schedule(self: &Rc<Self>, log: &Rc<Log>) {
        self.flush_if_due(log, Priority::Data);
        if self.journal.takes(log) {
            if log.held_offset() < log.next_offset() { self.journal.queue(log) } else { self.unsynced.linger(log) }
        }
    }

    fn begin_flush(&self, log: &Rc<Log>) -> Option<Flush> {
        if log.is_flushing() { None } else { self.cx.using(log).ok().map(Flush::begin) }
    }

    /// For one that was taken for other work than writing batches, which may have come meanwhile.
    fn end_flush(self: &Rc<Self>, flush: Flush) {
        let log = Rc::clone(&flush);
        drop(flush);
        self.schedule(&log);
    }

    /// `Events` runs this.
    pub async fn commit_forever(self: Rc<Self>) {
        let mut commit = Commit::default();
        loop {
            self.journal.until_work().await;
            if self.cx.has_failed() {
                return;
            }
            if let Err(error) = self.journal.commit(&mut commit).await {
                return self.cx.fail(&error);
            }
            for (log, offset) in commit.drain() {
                self.raise_durable(&log, offset);
                self.flush_if_due(&log, Priority::Background);
            }
        }
    }

    /// Only a synced write to the journal or to a segment leads here.
    fn raise_durable(&self, log: &Rc<Log>, offset: Offset) {
        if log.raise_durable(offset) {
            self.unsynced.after_sync(log);
            self.cleaner.on_watermarks(log);
            self.cx.events.offsets_moved(log);
        }
    }
}
