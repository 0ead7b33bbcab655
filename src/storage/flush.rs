//! Writes a log's batches to its segments, one synced write at a time.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use tracing::trace;

use super::layout::{self, LOG};
use super::log::Written;
use super::segment::Place;
use super::{At, Log, StorageError, Store, patiently};
use crate::env::{BLOCK, Env, File, Frozen, Priority, align_down, align_up};
use crate::types::Offset;
use crate::types::planted::{Fault, is_planted};

const NAME_TIME: Duration = Duration::from_millis(500);

impl<E: Env> Store<E> {
    pub(super) fn wants_flush(&self, log: &Log) -> bool {
        let tail = log.tail();
        let is_due = tail.fresh_bytes() >= self.tuning.bulk_bytes
            || tail.staged_bytes() >= self.tuning.write_behind_bytes
            || !log.is_written_to(log.flush_target());
        is_due && !log.is_halted()
    }

    pub(super) fn start_flush(self: &Rc<Self>, log: &Rc<Log>, priority: Priority) {
        if log.is_flushing() {
            return;
        }
        let Ok(using) = self.using(log) else { return };
        log.begin_flush();
        let (store, log) = (self.clone(), log.clone());
        self.env.spawn(priority, async move {
            let is_awaited = || log.tail().fresh_bytes() >= store.tuning.bulk_bytes;
            while store.wants_flush(&log) && !(priority == Priority::Background && is_awaited()) {
                match store.flush_once(&log).await {
                    Ok(()) => store.schedule(&log),
                    Err(error) => store.on_write_error(&log, &error),
                }
                store.space.review_promise(&log);
                store.progress.notify();
            }
            log.end_flush();
            // Producers wait for these batches, so they do not queue behind cold reads.
            if store.wants_flush(&log) {
                store.start_flush(&log, Priority::Data);
            }
            drop(using);
        });
    }

    async fn flush_once(self: &Rc<Self>, log: &Rc<Log>) -> Result<(), StorageError> {
        let next_run = || log.tail().unwritten_run(self.tuning.write_bytes).expect("a flush has work");
        let Some(span) = log.tail().unwritten_run(0).map(|_| next_run().span) else {
            // The log has rolled without a batch. The empty file's name keeps the end offset.
            return self.begin_segment(log, log.flush_target().expect("a flush has work").segment).await;
        };
        let Place { segment, position } = span.place;
        while let Some(base) = segment_to_begin(log, segment) {
            self.begin_segment(log, base).await?;
        }
        let path = || log.file(segment, LOG);
        let make_ready = async {
            let file = self.reader.files.open(log, segment).await.or_else(|cause| Err(cause).at(&path()))?;
            // In this order, or growth would hide with zeros that someone has cut the file.
            let head = self.partial_block(log, &file, span.place).await?;
            let file_len = self.grow(log, &file, span).await;
            Ok::<_, StorageError>((file, head, file_len))
        };
        let (file, head, file_len) = self.stalls.watch(make_ready).await?;

        // More may have come while the file was made ready.
        let run = next_run();
        let data = head.len()..head.len() + run.span.len;
        let mut buffer = self.reader.tail.buffer(align_up(data.end as u64) as usize);
        buffer.as_mut()[..data.start].copy_from_slice(&head);
        log.tail_mut().copy_out(&run, &mut buffer.as_mut()[data.clone()]);
        buffer.as_mut()[data.end..].fill(0);
        let blocks = self.env.freeze(buffer);
        let bytes = blocks.bytes();
        log.tail_mut().restage(&run, bytes.slice(data.clone()));

        trace!(position, direct = run.has_fresh(), for_checkpoint = Some(span.place) < log.flush_target(), "flush");
        log.bypass_journal(run.has_fresh() && !is_planted(Fault::JournalPastDirectWrite));
        self.raise_staged(log, run.span.next);
        let write = async || {
            let written = self.timed(run.span.len, file.write_synced(align_down(position), &blocks)).await;
            written.or_else(|cause| Err(cause).at(&path()))
        };
        self.with_room(|| !log.is_halted(), write).await?;
        log.bypass_journal(false);

        let end = run.span.end();
        let file_len = file_len.max(align_up(end.position));
        log.note_written(Written { end, next_offset: run.span.next, file_len });
        log.tail_mut().mark_written(bytes.slice(align_down(data.end as u64) as usize..data.end));
        self.reader.tail.keep_written(log, bytes.len());
        if run.span.next > log.durable_offset() {
            self.committer.note_direct_write(log);
            // A torn base offset can look like a gap, so recovery believes a gap only if the journal vouches for it.
            if log.state().gaps_below > log.durable_offset() {
                self.committer.vouch_now();
            } else {
                self.raise_durable(log, run.span.next);
            }
        }
        // Last, since only a start without checkpoints needs it, and a gap may have joined the run at any await.
        if log.needs_gap_marker(run.span.first) {
            self.steadily(log, async || self.mark_gaps(log).await).await?;
        }
        Ok(())
    }

    /// Makes the file's name durable before it holds anything, so that recovery never finds data without context.
    async fn begin_segment(&self, log: &Log, base: Offset) -> Result<(), StorageError> {
        match log.written() {
            Some(_) => self.steadily(log, async || self.trim(log).await).await?,
            None => self.steadily(log, async || self.make_dir(log).await).await?,
        }
        let path = log.file(base, LOG);
        // Closed again: tasks that each held a descriptor while waiting for another could wait for ever.
        let create = async || patiently(&self.env, async || self.env.create(&path).await).await.at(&path).map(drop);
        self.steadily(log, create).await?;
        self.stalls.watch(patiently(&self.env, async || self.env.sync_dir(&log.dir).await)).await.at(&log.dir)?;
        log.note_written(Written::nothing_of(base));
        Ok(())
    }

    pub(super) async fn steadily(
        &self,
        log: &Log,
        change: impl AsyncFn() -> Result<(), StorageError>,
    ) -> Result<(), StorageError> {
        self.change_files(|| !log.is_halted(), change).await
    }

    pub(super) async fn make_dir(&self, log: &Log) -> Result<(), StorageError> {
        // A deleted topic of this name is moved away late if its disk was stuck. Failing that, the next start does it.
        let (is_taken, give_up_at) =
            (async || layout::has_segments(&self.env, &log.dir).await, self.env.now() + NAME_TIME);
        while patiently(&self.env, is_taken).await.at(&log.dir)? {
            if self.env.now() >= give_up_at {
                let why = "it still holds the segments of an earlier topic";
                return Err(io::Error::new(io::ErrorKind::AlreadyExists, why)).at(&log.dir);
            }
            self.env.sleep(NAME_TIME / 10).await;
        }
        let create = async || layout::create_partition_dir(&self.env, &log.dir, log.id.topic).await;
        patiently(&self.env, create).await.at(&log.dir)
    }

    /// The bytes of the block that `place` lies in, up to `place`. The next write repeats them unchanged.
    async fn partial_block(&self, log: &Log, file: &E::File, place: Place) -> Result<Bytes, StorageError> {
        let len = (place.position % BLOCK) as usize;
        let cached = log.tail_mut().take_partial_block();
        if len == 0 {
            return Ok(Bytes::new());
        }
        if let Some(cached) = cached.or_else(|| is_planted(Fault::PartialBlockForgotten).then(|| vec![0; len].into())) {
            return Ok(cached);
        }
        let path = log.file(place.segment, LOG);
        let block = file.read(align_down(place.position), BLOCK as usize).await.at(&path)?;
        if block.len() < len {
            return Err(StorageError::Damaged { path, what: format!("it ends before position {}", place.position) });
        }
        Ok(block.slice(..len))
    }
}

/// The next segment up to `wanted` that has no file. A long gap can leave an empty one on the way.
fn segment_to_begin(log: &Log, wanted: Offset) -> Option<Offset> {
    log.state().segments.get(log.segments_begun()).map(|segment| segment.base).filter(|&base| base <= wanted)
}
