//! Group commit: the small batches of all of a store's logs share one synced write to the journal.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use smallvec::SmallVec;
use tracing::{debug, trace};

use super::journal::{self, DIGEST_LEN, ENTRY_LEN, Entry, Mark};
use super::log::{Awaited, LogQueue};
use super::segment::Place;
use super::tail::Run;
use super::{At, Log, StorageError, Store, frame, layout};
use crate::env::{BLOCK, Env, File, Frozen, Priority, Signal};
use crate::types::codec::Codec;
use crate::types::planted::{Fault, is_planted};
use crate::types::{Level, Offset};

/// How many prefill steps are kept ahead of the commits.
const PREFILL_STEPS_AHEAD: u64 = 4;

type Noted = Vec<(Rc<Log>, Offset)>;

pub struct Committer<E: Env> {
    file: E::File,
    /// Logs with fresh batches.
    ready: LogQueue,
    /// Logs whose direct writes the journal does not know of yet.
    notes: LogQueue,
    /// Where the next commit goes. All before it are synced.
    pub head: Cell<Mark>,
    /// The position from which recovery would replay.
    tail: Cell<u64>,
    /// The end of the commit in flight, or of the last one.
    claimed: Cell<u64>,
    prefilled: Cell<u64>,
    prefilling: RefCell<Option<Range<u64>>>,
    /// Something is synced that no later commit vouches for, so damage to it would pass for a torn tail.
    unvouched: Cell<bool>,
    vouch_due: Cell<bool>,
    /// The sequence number of the commit in flight, or of the last one.
    built: Cell<u64>,
    work: Signal,
    /// A commit or a prefill has ended, or a checkpoint has freed space.
    pub room: Signal,
    wrote: Signal,
}

impl<E: Env> Committer<E> {
    pub fn new(file: E::File) -> Self {
        Self {
            file,
            ready: LogQueue::new(Awaited::Commit),
            notes: LogQueue::new(Awaited::Note),
            head: Cell::new(Mark::FIRST),
            tail: Cell::new(0),
            claimed: Cell::new(0),
            prefilled: Cell::new(0),
            prefilling: RefCell::default(),
            unvouched: Cell::new(false),
            vouch_due: Cell::new(false),
            built: Cell::new(0),
            work: Signal::default(),
            room: Signal::default(),
            wrote: Signal::default(),
        }
    }

    pub fn queue(&self, log: &Rc<Log>) {
        if self.ready.push(log) {
            self.work.notify();
        }
    }

    pub fn note_direct_write(&self, log: &Rc<Log>) {
        if self.notes.push(log) {
            self.needs_vouching();
        }
    }

    pub fn vouch_now(&self) {
        self.vouch_due.set(true);
        self.work.notify();
    }

    fn needs_vouching(&self) {
        self.unvouched.set(true);
        self.wrote.notify();
    }

    pub fn used_bytes(&self) -> u64 {
        self.head.get().position - self.tail.get()
    }

    /// A durable checkpoint covers every commit before `mark`.
    pub fn release_before(&self, mark: Mark) {
        self.tail.set(mark.position);
        self.room.notify();
    }
}

impl<E: Env> Store<E> {
    pub(super) fn belongs_in_journal(&self, log: &Log) -> bool {
        (1..self.tuning.bulk_bytes).contains(&log.tail().fresh_bytes())
            && !log.is_bypassing_journal()
            && !log.is_halted()
    }

    pub(super) async fn commit_forever(self: Rc<Self>) {
        let journal = &self.committer;
        let mut runs = Vec::new();
        loop {
            // The last commit's events go first, so that whatever they append shares this one. `Events` then polls again.
            let has_work = || journal.vouch_due.get() || !journal.ready.is_empty();
            journal.work.until(|| has_work() && self.events.is_empty()).await;
            if self.has_failed() {
                return;
            }
            if let Err(error) = self.commit(&mut runs).await {
                return self.fail(&error);
            }
        }
    }

    /// Follows the last write of a burst with a commit, which lets recovery tell damage to it from a torn tail.
    pub(super) async fn vouch_forever(self: Rc<Self>) {
        let journal = &self.committer;
        loop {
            journal.wrote.until(|| journal.unvouched.get() && !journal.vouch_due.get()).await;
            let head = journal.head.get();
            self.env.sleep(self.tuning.vouch_delay).await;
            if journal.head.get() == head {
                journal.vouch_now();
            }
        }
    }

    /// Returns once every commit that names the log has ended. The log must have nothing more to write.
    pub(super) async fn withdraw_from_journal(&self, log: &Rc<Log>) {
        let journal = &self.committer;
        // Not dropped, since the durable offset may wait for it, and the truncation may yet fail.
        let withdrawn = async {
            if journal.notes.contains(log) {
                journal.vouch_now();
                journal.room.until(|| !journal.notes.contains(log)).await;
            }
            let built = journal.built.get();
            journal.room.until(|| journal.head.get().sequence > built).await;
        };
        futures_lite::future::or(withdrawn, self.until_health(|| self.has_failed())).await;
    }

    async fn commit(self: &Rc<Self>, runs: &mut Vec<(Rc<Log>, Run)>) -> Result<(), StorageError> {
        let journal = &self.committer;
        let batches_len = self.choose_runs(runs);
        if !journal.vouch_due.replace(false) && runs.is_empty() {
            return Ok(());
        }
        journal.unvouched.set(false);
        let sequence = journal.head.get().sequence;
        let (commit, noted) = self.build_commit(runs, batches_len, sequence);
        journal.built.set(sequence);
        runs.iter().for_each(|(log, run)| self.raise_staged(log, run.span.next));
        let len = commit.bytes().len() as u64;
        let position = self.claim(len).await;
        trace!(position, len, runs = runs.len(), "commit");
        let write = async || {
            let written =
                self.timed(batches_len, journal.file.write_synced(position % self.tuning.journal_bytes, &commit)).await;
            written.or_else(|cause| Err(cause).at(&layout::journal(&self.root, self.shard)))
        };
        self.with_room(|| true, write).await?;
        journal.head.set(Mark { position: position + len, sequence: sequence + 1 });
        journal.room.notify();

        if !runs.is_empty() || !journal.notes.is_empty() {
            journal.needs_vouching();
        }
        noted.into_iter().for_each(|(log, offset)| self.raise_durable(&log, offset));
        for (log, run) in runs.drain(..) {
            self.raise_durable(&log, run.span.next);
            if self.wants_flush(&log) {
                self.start_flush(&log, Priority::Background);
            }
        }
        self.checkpoints.note_journal_use(journal.used_bytes(), &self.tuning);
        // Large commits gain nothing from prefilled space, and would only write everything twice.
        if len < self.tuning.prefill_bytes / 4 {
            self.start_prefill();
        }
        Ok(())
    }

    fn choose_runs(&self, runs: &mut Vec<(Rc<Log>, Run)>) -> usize {
        let mut len = 0;
        while len < self.tuning.commit_bytes
            && let Some(log) = self.committer.ready.pop()
        {
            if self.belongs_in_journal(&log) {
                for run in log.tail().fresh_runs() {
                    // A checkpoint frees the journal up to its head, and flushes only the logs that were marked for it.
                    let is_covered = self.checkpoints.contains(&log) || log.flush_target() >= Some(run.span.end());
                    assert!(is_covered, "no checkpoint would flush what {} journals", log.dir.display());
                    len += ENTRY_LEN + run.span.len;
                    runs.push((log.clone(), run));
                }
            }
        }
        len
    }

    /// The commit's buffer also becomes the logs' copy of their batches, unless they are few.
    /// Also gives the logs whose durable offsets wait for their notes in it.
    fn build_commit(&self, runs: &[(Rc<Log>, Run)], batches_len: usize, sequence: u64) -> (E::Frozen, Noted) {
        let notes = &self.committer.notes;
        let note_count = notes.len().min(self.tuning.bulk_bytes / (ENTRY_LEN + DIGEST_LEN));
        // A journal has the version of the level at which its run began.
        let digest_of = |log: &Rc<Log>| log.written_digest().filter(|_| self.tuning.level >= Level::Four);
        // Before the runs leave their tails, since a digest is worked out from the batches that are there.
        let digests = SmallVec::<[_; 16]>::from_iter(notes.peek().range(..note_count).map(digest_of));
        let digest_count = digests.iter().flatten().count();
        let payload_len = batches_len + note_count * ENTRY_LEN + digest_count * DIGEST_LEN;
        let mut buffer = self.env.buffer(frame::padded_len(payload_len));
        let mut out = &mut buffer.as_mut()[frame::HEADER_LEN..];
        let mut scratch = Vec::with_capacity(ENTRY_LEN);
        let mut put = |entry: Entry| {
            scratch.clear();
            entry.put(&mut scratch);
            let room = out.split_off_mut(..ENTRY_LEN + entry.len as usize).expect("the buffer was sized for this");
            room[..ENTRY_LEN].copy_from_slice(&scratch);
            &mut room[ENTRY_LEN..]
        };
        for (log, run) in runs {
            let entry = entry_for(log, run.span.place, run.span.next, run.span.len);
            log.tail_mut().copy_out(run, put(entry));
        }
        let mut noted = Noted::new();
        for (digest, log) in digests.into_iter().zip(std::iter::from_fn(|| notes.pop())) {
            let written = log.written().expect("a note follows a segment write");
            let digest = digest.map(u64::to_be_bytes);
            let digest = digest.as_ref().map_or(&[][..], |digest| digest);
            put(entry_for(&log, written.end, written.next_offset, digest.len())).copy_from_slice(digest);
            if written.next_offset > log.durable_offset() {
                noted.push((log, written.next_offset));
            }
        }
        frame::finish(buffer.as_mut(), payload_len, journal::salt(self.run, self.shard), sequence);

        let commit = self.env.freeze(buffer);
        let mut rest = commit.bytes().slice(frame::HEADER_LEN..frame::HEADER_LEN + batches_len);
        // Kept until a checkpoint, a block that is mostly padding would make each commit touch new memory.
        if batches_len < BLOCK as usize / 2 {
            rest = Bytes::copy_from_slice(&rest);
        }
        for (log, run) in runs {
            log.tail_mut().restage(run, rest.slice(ENTRY_LEN..ENTRY_LEN + run.span.len));
            bytes::Buf::advance(&mut rest, ENTRY_LEN + run.span.len);
        }
        (commit, noted)
    }

    /// Waits until the ring has `len` free bytes in one piece, and gives their position.
    async fn claim(&self, len: u64) -> u64 {
        let (journal, ring) = (&self.committer, self.tuning.journal_bytes);
        assert!(len <= ring / 2, "a commit of {len} bytes might never fit a journal of {ring}");
        let head = journal.head.get().position;
        let start = if head % ring + len > ring { head.next_multiple_of(ring) } else { head };
        let end = start + len;
        journal.claimed.set(end);
        // Until a checkpoint, the journal holds the only durable copy of its batches.
        let is_free = || end - journal.tail.get() <= ring;
        // Zeros that landed after the commit would erase it. On a later lap any prefill may be in the way.
        let is_quiet = || journal.prefilling.borrow().as_ref().is_none_or(|zeros| end <= zeros.start);
        if !is_free() {
            debug!(shard = self.shard.0, "the journal is full: commits wait for a checkpoint");
            self.checkpoints.request();
        }
        journal.room.until(|| is_free() && (is_quiet() || is_planted(Fault::CommitDuringPrefill))).await;
        start
    }

    /// Writes zeros ahead of the first lap, because a sync of blocks that were written before changes no metadata.
    fn start_prefill(self: &Rc<Self>) {
        let (journal, step) = (&self.committer, self.tuning.prefill_bytes);
        let claimed = journal.claimed.get();
        let start = if journal.prefilled.get() >= claimed { journal.prefilled.get() } else { claimed + step };
        let end = (start + step).min(self.tuning.journal_bytes);
        if start >= end.min(claimed + PREFILL_STEPS_AHEAD * step) || journal.prefilling.borrow().is_some() {
            return;
        }
        journal.prefilling.replace(Some(start..end));
        let store = self.clone();
        // A commit may have to wait for it.
        self.env.spawn(Priority::Data, async move {
            let journal = &store.committer;
            let mut zeros = store.env.buffer((end - start) as usize);
            zeros.as_mut().fill(0);
            let written = store.stalls.watch(journal.file.write(start, &store.env.freeze(zeros))).await;
            if let Err(error) = written.at(&layout::journal(&store.root, store.shard))
                && !error.is_lack_of_room()
            {
                store.fail(&error);
            }
            journal.prefilled.set(end);
            journal.prefilling.take();
            journal.room.notify();
        });
    }
}

fn entry_for(log: &Log, place: Place, next_offset: Offset, len: usize) -> Entry {
    let epoch = log.state().epoch_before(next_offset).expect("an entry follows a batch");
    Entry { partition: log.id, place, next_offset, epoch, len: len as u32 }
}
