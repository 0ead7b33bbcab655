//! Reads all of a store's segments and indexes now and then, slowly and past the caches, to find damage before a
//! consumer does.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use tracing::{debug, warn};

use crate::env::{Env, Priority, align_down, align_up};
use crate::metrics::{Sheet, families};
use crate::storage::context::Context;
use crate::storage::index::Kind;
use crate::storage::layout::{self, LOG};
use crate::storage::reader::on_read_fault;
use crate::storage::reader::walk::Walk;
use crate::storage::scan::{Direct, Fault, Source};
use crate::storage::sealed::Format;
use crate::storage::segment::{Segment, SegmentId};
use crate::storage::{Log, Reader, patiently};
use crate::types::codec::{Codec, stored_fields};
use crate::types::{Offset, PartitionId};

const PROGRESS: Format = Format { magic: b"BOBBINSC", version: 1 };
/// The most work that a restart repeats.
const SAVE_INTERVAL: Duration = Duration::from_secs(10);
/// Of the unit of reads, a small file is charged this part, so that many of them do not flood the disk.
const LEAST_CHARGE_DIVISOR: usize = 16;

/// Of one length, so that it can be written in place. It is never synced: losing it only repeats work.
#[derive(Clone, Copy, Default)]
struct Progress {
    began_ms: i64,
    /// Zero until a pass has ended.
    ended_ms: i64,
    is_running: bool,
    /// All before this offset of this partition has been read.
    partition: PartitionId,
    offset: Offset,
}
stored_fields!(Progress { began_ms, ended_ms, is_running, partition, offset });

pub struct Scrubber<E: Env> {
    cx: Rc<Context<E>>,
    reader: Rc<Reader<E>>,
    progress: Cell<Progress>,
    saved_at: Cell<Duration>,
    bytes: Cell<u64>,
    damaged_segments: Cell<u64>,
    damaged_indexes: Cell<u64>,
}

impl<E: Env> Scrubber<E> {
    pub fn start(cx: &Rc<Context<E>>, reader: &Rc<Reader<E>>) -> Rc<Self> {
        let (progress, saved_at, bytes, damaged_segments, damaged_indexes) = Default::default();
        let (cx, reader) = (cx.clone(), reader.clone());
        let scrubber = Rc::new(Self { cx, reader, progress, saved_at, bytes, damaged_segments, damaged_indexes });
        scrubber.cx.env.spawn(Priority::Background, scrubber.clone().scrub_forever());
        scrubber
    }

    pub fn report(&self, dir: &str, sheet: &mut Sheet) {
        sheet.add(&families::SCRUBBED_BYTES, [dir], self.bytes.get());
        sheet.add(&families::SCRUB_DAMAGE, [dir, "segment"], self.damaged_segments.get());
        sheet.add(&families::SCRUB_DAMAGE, [dir, "index"], self.damaged_indexes.get());
        sheet.set(&families::SCRUB_ENDED, [dir], self.progress.get().ended_ms.max(0) as u64 / 1000);
    }

    fn advance_to(&self, partition: PartitionId, offset: Offset) {
        self.progress.update(|progress| Progress { partition, offset, ..progress });
    }

    async fn scrub_forever(self: Rc<Self>) {
        let Some(interval) = self.cx.tuning.cleaner.scrub_interval else { return };
        let (progress, path) = (&self.progress, layout::scrub_progress(&self.cx.root, self.cx.shard));
        let stored = PROGRESS.read(&self.cx.env, &path, |_, body| Progress::from_bytes(body)).await;
        // A new directory has nothing old to read. One whose progress is damaged is read at once.
        let new = Progress { began_ms: self.cx.env.wall_ms(), ..Progress::default() };
        progress.set(stored.map_or_else(|_| Progress::default(), |stored| stored.unwrap_or(new)));
        self.cx.env.sleep(self.cx.tuning.cleaner.initial_delay).await;
        while !self.cx.has_failed() && !self.cx.is_stopping() {
            if !progress.get().is_running {
                self.save_progress().await;
                let since = self.cx.env.wall_ms().saturating_sub(progress.get().began_ms).max(0);
                self.cx.env.sleep(interval.saturating_sub(Duration::from_millis(since as u64))).await;
                let (began_ms, ended_ms) = (self.cx.env.wall_ms(), progress.get().ended_ms);
                progress.set(Progress { began_ms, ended_ms, is_running: true, ..Progress::default() });
            }
            let Progress { partition, offset, .. } = progress.get();
            let next = self.cx.logs().range(partition..).next().map(|(_, log)| log.clone());
            if let Some(log) = next {
                self.scrub_log(&log, if log.id == partition { offset } else { Offset(0) }).await;
                self.advance_to(PartitionId { index: log.id.index + 1, ..log.id }, Offset(0));
            } else {
                debug!(shard = self.cx.shard.0, "scrubbed {}", self.cx.root.display());
                progress.update(|progress| Progress { ended_ms: self.cx.env.wall_ms(), is_running: false, ..progress });
            }
            self.cx.env.yield_now().await;
        }
    }

    async fn scrub_log(&self, log: &Rc<Log>, mut from: Offset) {
        // Or a pass would never leave a log that grows faster than it reads.
        let end = log.next_offset();
        while from < end && self.cx.may_change(log) {
            let Some(segment) = log.state().segment_reaching(from).cloned() else { return };
            if let Err(fault) = self.scrub_segment(log, &segment, from.max(segment.base)).await
                && on_read_fault(&self.cx, log, segment.id(), fault).is_err()
            {
                self.damaged_segments.update(|count| count + 1);
            }
            from = segment.next_offset;
        }
    }

    async fn scrub_segment(&self, log: &Rc<Log>, known: &Segment, from: Offset) -> Result<(), Fault> {
        let segment = known.id();
        let source =
            SlowSource { scrubber: self, log, segment, truncations: log.truncations(), len: log.written_len(segment)? };
        source.check_indexes(known).await?;
        let start = {
            let _using = self.cx.using(log).or(Err(Fault::Gone))?;
            self.reader.start_of_walk(log, segment, from, None).await
        };
        source.check()?;
        let mut walk = Walk::new(log, segment, source, start?)?;
        while let Some(header) = walk.peek().await? {
            walk.verify(&header).await?;
            if walk.is_proven() {
                self.advance_to(log.id, header.next_offset());
            }
        }
        let _using = self.cx.using(log).or(Err(Fault::Gone))?;
        walk.finish(&self.reader.digests).await
    }

    /// Comes before a read of so many bytes.
    async fn rest_for(&self, bytes: usize) {
        if self.cx.env.now() - self.saved_at.get() >= SAVE_INTERVAL {
            self.save_progress().await;
        }
        let charge = bytes.max(self.cx.tuning.clean_io_bytes / LEAST_CHARGE_DIVISOR);
        self.cx.env.sleep(Duration::from_secs_f64(charge as f64 / self.cx.tuning.cleaner.scrub_bytes_per_second)).await;
        self.bytes.update(|total| total + bytes as u64);
    }

    async fn save_progress(&self) {
        self.saved_at.set(self.cx.env.now());
        let path = layout::scrub_progress(&self.cx.root, self.cx.shard);
        let contents = PROGRESS.seal(|out| self.progress.get().put(out));
        if let Err(error) = self.cx.env.write_small(&path, 0, contents).await {
            warn!("cannot write {}: {error}", path.display());
        }
    }
}

/// Holds nothing while it rests, so that no truncation or deletion waits for it.
struct SlowSource<'a, E: Env> {
    scrubber: &'a Scrubber<E>,
    log: &'a Rc<Log>,
    segment: SegmentId,
    truncations: u32,
    len: u64,
}

impl<E: Env> SlowSource<'_, E> {
    /// What was read says nothing about a segment that has been cut or replaced since.
    fn check(&self) -> Result<(), Fault> {
        let is_same = self.scrubber.cx.may_change(self.log) && self.log.truncations() == self.truncations;
        self.log.segment(self.segment).ok().filter(|_| is_same).map(drop).ok_or(Fault::Gone)
    }

    async fn check_indexes(&self, known: &Segment) -> Result<(), Fault> {
        let Self { scrubber, log, segment, .. } = *self;
        for kind in Kind::ALL.into_iter().filter(|&kind| known.index(kind).stored_len > 0) {
            scrubber.rest_for(known.index(kind).stored_len as usize).await;
            let path = log.file(segment.base, kind.extension());
            let file = patiently(&scrubber.cx.env, async || scrubber.cx.env.read_small(&path).await).await;
            self.check()?;
            if !file.is_ok_and(|file| known.index(kind).is_stored_in(&file)) {
                scrubber.damaged_indexes.update(|count| count + 1);
                scrubber.reader.indexes.repair(log, segment);
                break;
            }
        }
        Ok(())
    }
}

impl<E: Env> Source for SlowSource<'_, E> {
    async fn bytes_at(&mut self, position: u64) -> Result<Bytes, Fault> {
        let Self { scrubber, log, segment, .. } = *self;
        let left = align_up(self.len.max(position + 1)) - align_down(position);
        let len = scrubber.cx.tuning.clean_io_bytes.min(left as usize);
        scrubber.rest_for(len).await;
        self.check()?;
        let (_using, path) = (scrubber.cx.using(log).or(Err(Fault::Gone))?, log.file(segment.base, LOG));
        let read = patiently(&scrubber.cx.env, async || {
            Direct(&scrubber.cx.env.open(&path).await?, len).read_from(position).await
        });
        let bytes = read.await;
        self.check()?;
        Ok(bytes?)
    }
}
