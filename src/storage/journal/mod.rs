//! Group commit: the small batches of all of a store's logs share one synced write to a ring on disk.

mod commit;
mod format;
mod latest;
mod ring;

use std::cell::Cell;
use std::rc::Rc;

pub use self::commit::Commit;
pub use self::format::{Entry, Mark, Truncated, replay, salt};
pub use self::latest::Latest;
use self::ring::Ring;
use super::context::Context;
use super::log::{Awaited, LogQueue};
use super::{Log, StorageError};
use crate::env::{Env, Priority, Signal};

/// Until a later commit confirms a synced write, damage to that write would pass for a torn tail.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Confirmation {
    Done,
    /// The next commit gives it, and an empty one is made if none comes soon.
    Needed,
    Due,
}

pub struct Journal<E: Env> {
    cx: Rc<Context<E>>,
    ring: Rc<Ring<E>>,
    /// Logs with fresh batches.
    ready: LogQueue,
    /// Logs whose direct writes the journal does not know of yet.
    notes: LogQueue,
    confirmation: Cell<Confirmation>,
    /// The sequence number of the commit in flight, or of the last one.
    built: Cell<u64>,
    /// These two are for `journal.latest`.
    checkpoints: Cell<u64>,
    has_register: Cell<bool>,
    work: Signal,
    wrote: Signal,
}

impl<E: Env> Journal<E> {
    pub async fn start(cx: &Rc<Context<E>>) -> Result<Rc<Self>, StorageError> {
        let (built, checkpoints, has_register, work, wrote) = Default::default();
        let (ring, confirmation) = (Ring::open(cx).await?, Cell::new(Confirmation::Done));
        let [ready, notes] = [Awaited::Commit, Awaited::Note].map(LogQueue::new);
        let cx = cx.clone();
        let journal =
            Rc::new(Self { cx, ring, ready, notes, confirmation, built, checkpoints, has_register, work, wrote });
        journal.cx.env.spawn(Priority::Background, journal.clone().confirm_forever());
        journal.cx.env.spawn(Priority::Background, journal.clone().note_latest_forever());
        Ok(journal)
    }

    /// Where the next commit goes. All before it are synced.
    pub fn head(&self) -> Mark {
        self.ring.head()
    }

    pub fn used_bytes(&self) -> u64 {
        self.ring.used_bytes()
    }

    /// How many checkpoints of this run are on disk.
    pub fn checkpoints(&self) -> u64 {
        self.checkpoints.get()
    }

    /// Whether the log's fresh batches are for the journal. Many go straight to their segment.
    pub fn takes(&self, log: &Log) -> bool {
        (1..self.cx.tuning.bulk_bytes).contains(&log.tail().fresh_bytes())
            && !log.is_bypassing_journal()
            && !log.is_halted()
    }

    pub fn queue(&self, log: &Rc<Log>) {
        if self.ready.push(log) {
            self.work.notify();
        }
    }

    pub fn note_direct_write(&self, log: &Rc<Log>) {
        if self.notes.push(log) {
            self.needs_confirmation();
        }
    }

    /// Has a commit made at once, even without batches.
    pub fn confirm_now(&self) {
        self.confirmation.set(Confirmation::Due);
        self.work.notify();
    }

    fn needs_confirmation(&self) {
        self.confirmation.update(|before| before.max(Confirmation::Needed));
        self.wrote.notify();
    }

    async fn confirm_forever(self: Rc<Self>) {
        loop {
            self.wrote.until(|| self.confirmation.get() == Confirmation::Needed).await;
            let head = self.head();
            self.cx.env.sleep(self.cx.tuning.confirm_delay).await;
            if self.head() == head {
                self.confirm_now();
            }
        }
    }

    /// Returns once every commit that names the log has ended. The log must have nothing more to write.
    pub async fn withdraw(&self, log: &Log) {
        let withdrawn = async {
            // Not dropped, since the durable offset may wait for it, and the truncation may yet fail.
            if self.notes.contains(log) {
                self.confirm_now();
                self.ring.until(|| !self.notes.contains(log)).await;
            }
            let built = self.built.get();
            self.ring.until(|| self.head().sequence > built).await;
        };
        futures_lite::future::or(withdrawn, self.cx.until_health(|| self.cx.has_failed())).await;
    }

    /// Frees the ring before `mark`, since the checkpoint with this number is durable and covers all of that.
    pub fn release_before(&self, mark: Mark, checkpoint: u64) {
        assert_eq!(self.checkpoints.replace(checkpoint) + 1, checkpoint, "the journal is freed without a checkpoint");
        self.ring.release_before(mark);
    }
}
