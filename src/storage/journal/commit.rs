//! Makes one commit of the batches and notes that wait.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use bytes::Bytes;
use smallvec::SmallVec;
use tracing::trace;

use super::format::{DIGEST_LEN, ENTRY_LEN};
use super::{Confirmation, Entry, Journal, salt};
use crate::env::{BLOCK, Buffer, Env, Frozen};
use crate::storage::segment::Place;
use crate::storage::tail::Run;
use crate::storage::{Log, StorageError, frame};
use crate::types::codec::Codec;
use crate::types::{Level, Offset};

/// What a commit holds. Each uses the lists of the last, to spare their allocation.
#[derive(Default)]
pub struct Commit {
    runs: Vec<(Rc<Log>, Run)>,
    /// Logs whose durable offsets wait for their notes.
    noted: Vec<(Rc<Log>, Offset)>,
}

impl Commit {
    /// Each log, with the offset up to which the commit has made it durable.
    pub fn drain(&mut self) -> impl Iterator<Item = (Rc<Log>, Offset)> {
        self.noted.drain(..).chain(self.runs.drain(..).map(|(log, run)| (log, run.span.next)))
    }
}

impl<E: Env> Journal<E> {
    pub async fn until_work(&self) {
        // The last commit's events go first, so that whatever they append shares this one. `Events` polls again once
        // they are taken, so this needs no waker. One left with `work` would wake the task during the next write.
        poll_fn(|_| if self.cx.events.is_empty() { Poll::Ready(()) } else { Poll::Pending }).await;
        self.work.until(|| self.confirmation.get() == Confirmation::Due || !self.ready.is_empty()).await;
    }

    /// Returns once all that it has put in `commit` is synced. One task calls this.
    pub async fn commit(&self, commit: &mut Commit) -> Result<(), StorageError> {
        let batches_len = self.choose_runs(&mut commit.runs);
        if self.confirmation.get() != Confirmation::Due && commit.runs.is_empty() {
            return Ok(());
        }
        self.confirmation.set(Confirmation::Done);
        self.built.set(self.head().sequence);
        let blocks = self.build(commit, batches_len);
        commit.runs.iter().for_each(|(log, run)| self.cx.raise_staged(log, run.span.next));
        trace!(position = self.head().position, len = blocks.bytes().len(), runs = commit.runs.len(), "commit");
        self.ring.write(&blocks, batches_len).await?;
        if !commit.runs.is_empty() || !self.notes.is_empty() {
            self.needs_confirmation();
        }
        Ok(())
    }

    fn choose_runs(&self, runs: &mut Vec<(Rc<Log>, Run)>) -> usize {
        let mut len = 0;
        while len < self.cx.tuning.commit_bytes
            && let Some(log) = self.ready.pop()
        {
            if self.takes(&log) {
                for run in log.tail().fresh_runs() {
                    // A checkpoint frees the journal up to its head, and flushes only the logs that were marked for it.
                    let is_covered = self.cx.checkpoints.contains(&log) || log.flush_target() >= Some(run.span.end());
                    assert!(is_covered, "no checkpoint would flush what {} journals", log.dir.display());
                    len += ENTRY_LEN + run.span.len;
                    runs.push((log.clone(), run));
                }
            }
        }
        len
    }

    /// The commit's buffer also becomes the logs' copy of their batches, unless they are few.
    fn build(&self, Commit { runs, noted }: &mut Commit, batches_len: usize) -> Frozen {
        let cx = &self.cx;
        let note_count = self.notes.len().min(cx.tuning.bulk_bytes / (ENTRY_LEN + DIGEST_LEN));
        // A journal has the version of the level at which its run began.
        let digest_of = |log: &Log| log.written_digest().filter(|_| cx.tuning.level >= Level::Four);
        // Before the runs leave their tails, since a digest is worked out from the batches that are there.
        let notes = std::iter::from_fn(|| self.notes.pop()).take(note_count);
        let notes = SmallVec::<[_; 16]>::from_iter(notes.map(|log| (digest_of(&log).map(u64::to_be_bytes), log)));
        let digest_count = notes.iter().filter(|(digest, _)| digest.is_some()).count();
        let payload_len = batches_len + note_count * ENTRY_LEN + digest_count * DIGEST_LEN;
        let mut buffer = cx.env.buffer(frame::padded_len(payload_len));
        buffer.put_zeros(frame::HEADER_LEN);
        let mut scratch = Vec::with_capacity(ENTRY_LEN);
        let mut put_entry = |buffer: &mut E::Buffer, log: &Log, place: Place, next_offset: Offset, len: usize| {
            let epoch = log.state().epoch_before(next_offset).expect("an entry follows a batch");
            scratch.clear();
            Entry { partition: log.id, place, next_offset, epoch, len: len as u32 }.put(&mut scratch);
            buffer.put(&scratch);
        };
        for (log, run) in &*runs {
            put_entry(&mut buffer, log, run.span.place, run.span.next, run.span.len);
            log.tail_mut().copy_out(run, &mut buffer);
        }
        for (digest, log) in notes {
            let written = log.written().expect("a note follows a segment write");
            let digest = digest.as_ref().map_or(&[][..], |digest| digest);
            put_entry(&mut buffer, &log, written.end, written.next_offset, digest.len());
            buffer.put(digest);
            if written.next_offset > log.durable_offset() {
                // After a long gap this is the base of a segment that no write has reached yet.
                cx.raise_staged(&log, written.next_offset);
                noted.push((log, written.next_offset));
            }
        }
        frame::finish(buffer.as_mut(), payload_len, salt(cx.run, cx.shard), self.built.get());

        let blocks = cx.env.freeze(buffer);
        let mut rest = blocks.bytes().slice(frame::HEADER_LEN..frame::HEADER_LEN + batches_len);
        // Kept until a checkpoint, a block that is mostly padding would make each commit touch new memory.
        if batches_len < BLOCK as usize / 2 {
            rest = Bytes::copy_from_slice(&rest);
        }
        for (log, run) in runs {
            log.tail_mut().restage(run, rest.slice(ENTRY_LEN..ENTRY_LEN + run.span.len));
            bytes::Buf::advance(&mut rest, ENTRY_LEN + run.span.len);
        }
        blocks
    }
}
