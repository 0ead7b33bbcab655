//! Writes a log's batches to its segments, one synced write at a time.

use std::rc::Rc;

use bytes::Bytes;
use tracing::trace;

use super::Writer;
use crate::env::{BLOCK, Buffer, Env, File, Priority, align_down, align_up};
use crate::storage::layout::LOG;
use crate::storage::log::{Flush, Written};
use crate::storage::segment::Place;
use crate::storage::{At, Log, StorageError};
use crate::types::planted::{Fault, is_planted};

impl<E: Env> Writer<E> {
    /// Has all that the log holds now written to its segments, and gives its end.
    pub fn flush_all(self: &Rc<Self>, log: &Rc<Log>, priority: Priority) -> Option<Place> {
        let end = log.want_all_flushed();
        self.flush_if_due(log, priority);
        end
    }

    fn is_flush_due(&self, log: &Log) -> bool {
        let is_due = self.is_awaited(log)
            || log.tail().staged_bytes() >= self.cx.tuning.write_behind_bytes
            || !log.is_written_to(log.flush_target());
        is_due && !log.is_halted()
    }

    /// Its fresh batches are too many for the journal, so producers wait for the flush.
    fn is_awaited(&self, log: &Log) -> bool {
        log.tail().fresh_bytes() >= self.cx.tuning.bulk_bytes
    }

    pub(super) fn flush_if_due(self: &Rc<Self>, log: &Rc<Log>, priority: Priority) {
        if self.is_flush_due(log)
            && let Some(flush) = self.begin_flush(log)
        {
            self.cx.env.spawn(priority, self.clone().flush(flush));
        }
    }

    async fn flush(self: Rc<Self>, log: Flush) {
        while self.is_flush_due(&log) {
            // Producers wait for these batches, so they do not queue behind cold reads.
            if self.is_awaited(&log) {
                self.cx.env.change_priority(Priority::Data);
            }
            match self.flush_once(&log).await {
                Ok(()) => self.schedule(&log),
                Err(error) => self.cx.on_write_error(&log, &error),
            }
            self.cx.space.review_promise(&log);
            self.cx.progress.notify();
        }
    }

    async fn flush_once(&self, log: &Flush) -> Result<(), StorageError> {
        let next_run = || log.tail().unwritten_run(self.cx.tuning.write_bytes).expect("a flush has work");
        let Some(span) = log.tail().unwritten_run(0).map(|_| next_run().span) else {
            // The log has rolled without a batch. The empty file's name keeps the end offset.
            return self.begin_segment(log, log.flush_target().expect("a flush has work").segment).await;
        };
        let Place { segment, position } = span.place;
        // A long gap can leave an empty segment on the way.
        let first_without_file = || log.state().segments.get(log.segments_begun()).map(|segment| segment.base);
        while let Some(base) = first_without_file().filter(|&base| base <= segment) {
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
        let (file, head, file_len) = self.cx.stalls.watch(make_ready).await?;

        // More may have come while the file was made ready.
        let run = next_run();
        let data = head.len()..head.len() + run.span.len;
        let mut buffer = self.reader.tail.buffer(align_up(data.end as u64) as usize);
        buffer.put(&head);
        log.tail_mut().copy_out(&run, &mut buffer);
        let blocks = self.cx.env.freeze(buffer);
        let bytes = blocks.bytes().clone();
        log.tail_mut().restage(&run, bytes.slice(data.clone()));

        trace!(position, direct = run.has_fresh(), for_checkpoint = Some(span.place) < log.flush_target(), "flush");
        if run.has_fresh() && !is_planted(Fault::JournalPastDirectWrite) {
            log.bypass_journal();
        }
        self.cx.raise_staged(log, run.span.next);
        let write = async || {
            let written = self.cx.timed(run.span.len, file.write_synced(align_down(position), &blocks)).await;
            written.or_else(|cause| Err(cause).at(&path()))
        };
        self.cx.with_room(|| !log.is_halted(), write).await?;

        let end = run.span.end();
        let file_len = file_len.max(align_up(end.position));
        log.note_written(Written { end, next_offset: run.span.next, file_len });
        log.tail_mut().mark_written(bytes.slice(align_down(data.end as u64) as usize..data.end));
        self.reader.tail.keep_written(log, bytes.len());
        if run.span.next > log.durable_offset() {
            self.journal.note_direct_write(log);
            // A torn base offset can look like a gap, so recovery believes a gap only if the journal confirms it.
            if log.state().gaps_below > log.durable_offset() {
                self.journal.confirm_now();
            } else {
                self.raise_durable(log, run.span.next);
            }
        }
        // Last, since only a start without checkpoints needs it, and a gap may have joined the run at any await.
        if log.needs_gap_marker(run.span.first) {
            self.cx.change_files(|| !log.is_halted(), async || self.cx.mark_gaps(log).await).await?;
        }
        Ok(())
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
