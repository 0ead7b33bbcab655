//! Reads all of a store's segments and indexes now and then, slowly and past the caches, to find damage before a
//! consumer does.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use tracing::{debug, warn};

use super::digests::Walk;
use super::index::Kind;
use super::layout::{self, LOG};
use super::scan::{Direct, Fault, Source};
use super::sealed::Format;
use super::segment::{Segment, SegmentId};
use super::{Log, Store, patiently};
use crate::env::{Env, align_down, align_up};
use crate::metrics::{Sheet, families};
use crate::types::codec::{Codec, stored_fields};
use crate::types::{Id, Offset, PartitionId};

const PROGRESS: Format = Format { magic: b"BOBBINSC", version: 1 };
/// The most work that a restart repeats.
const SAVE_INTERVAL: Duration = Duration::from_secs(10);
/// Of the unit of reads, a small file is charged this part, so that many of them do not flood the disk.
const LEAST_CHARGE_DIVISOR: usize = 16;
const FIRST_PARTITION: PartitionId = PartitionId { topic: Id(uuid::Uuid::nil()), index: 0 };

/// Of one length, so that it can be written in place. It is never synced: losing it only repeats work.
#[derive(Clone, Copy)]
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

impl Default for Progress {
    fn default() -> Self {
        Self { began_ms: 0, ended_ms: 0, is_running: false, partition: FIRST_PARTITION, offset: Offset(0) }
    }
}

#[derive(Default)]
pub struct Scrubber {
    progress: Cell<Progress>,
    saved_at: Cell<Duration>,
    bytes: Cell<u64>,
    damaged_segments: Cell<u64>,
    damaged_indexes: Cell<u64>,
}

impl Scrubber {
    pub fn report(&self, dir: &str, sheet: &mut Sheet) {
        sheet.add(&families::SCRUBBED_BYTES, [dir], self.bytes.get());
        sheet.add(&families::SCRUB_DAMAGE, [dir, "segment"], self.damaged_segments.get());
        sheet.add(&families::SCRUB_DAMAGE, [dir, "index"], self.damaged_indexes.get());
        sheet.set(&families::SCRUB_ENDED, [dir], self.progress.get().ended_ms.max(0) as u64 / 1000);
    }

    fn advance_to(&self, partition: PartitionId, offset: Offset) {
        self.progress.update(|progress| Progress { partition, offset, ..progress });
    }
}

/// Holds nothing while it rests, so that no truncation or deletion waits for it.
struct Paced<'a, E: Env> {
    store: &'a Rc<Store<E>>,
    log: &'a Rc<Log>,
    segment: SegmentId,
    cuts: u32,
    len: u64,
}

impl<E: Env> Paced<'_, E> {
    /// What was read says nothing about a segment that has been cut or replaced since.
    fn check(&self) -> Result<(), Fault> {
        let is_same = self.store.may_change(self.log) && self.log.truncations() == self.cuts;
        self.log.segment(self.segment).ok().filter(|_| is_same).map(drop).ok_or(Fault::Gone)
    }

    async fn check_indexes(&self, known: &Segment) -> Result<(), Fault> {
        let Self { store, log, segment, .. } = *self;
        for kind in Kind::ALL.into_iter().filter(|&kind| known.index(kind).stored_len > 0) {
            store.rest_for(known.index(kind).stored_len as usize).await;
            let path = log.file(segment.base, kind.extension());
            let file = patiently(&store.env, async || store.env.read_small(&path).await).await;
            self.check()?;
            if !file.is_ok_and(|file| known.index(kind).is_stored_in(&file)) {
                store.scrubber.damaged_indexes.update(|count| count + 1);
                store.caches.indexes.borrow_mut().remove(((log.id, self.cuts, segment), kind));
                store.caches.queue_index_repairs(log, vec![segment]);
                break;
            }
        }
        Ok(())
    }
}

impl<E: Env> Source for Paced<'_, E> {
    async fn bytes_at(&mut self, position: u64) -> Result<Bytes, Fault> {
        let Self { store, log, segment, .. } = *self;
        let left = align_up(self.len.max(position + 1)) - align_down(position);
        let len = store.tuning.clean_io_bytes.min(left as usize);
        store.rest_for(len).await;
        self.check()?;
        let (_using, path) = (store.using(log).or(Err(Fault::Gone))?, log.file(segment.base, LOG));
        let read = patiently(&store.env, async || Direct(&store.env.open(&path).await?, len).read_from(position).await);
        let bytes = read.await;
        self.check()?;
        Ok(bytes?)
    }
}

impl<E: Env> Store<E> {
    pub(super) async fn scrub_forever(self: Rc<Self>) {
        let Some(interval) = self.tuning.cleaner.scrub_interval else { return };
        let (progress, path) = (&self.scrubber.progress, layout::scrub_progress(&self.root, self.shard));
        let stored = PROGRESS.read(&self.env, &path, |_, body| Progress::from_bytes(body)).await;
        // A new directory has nothing old to read. One whose progress is damaged is read at once.
        let new = Progress { began_ms: self.env.wall_ms(), ..Progress::default() };
        progress.set(stored.map_or_else(|_| Progress::default(), |stored| stored.unwrap_or(new)));
        self.env.sleep(self.tuning.cleaner.initial_delay).await;
        while !self.has_failed() && !self.is_stopping() {
            if !progress.get().is_running {
                self.save_scrub_progress().await;
                let since = self.env.wall_ms().saturating_sub(progress.get().began_ms).max(0);
                self.env.sleep(interval.saturating_sub(Duration::from_millis(since as u64))).await;
                let (began_ms, ended_ms) = (self.env.wall_ms(), progress.get().ended_ms);
                progress.set(Progress { began_ms, ended_ms, is_running: true, ..Progress::default() });
            }
            let Progress { partition, offset, .. } = progress.get();
            let next = self.logs().range(partition..).next().map(|(_, log)| log.clone());
            if let Some(log) = next {
                self.scrub_log(&log, if log.id == partition { offset } else { Offset(0) }).await;
                self.scrubber.advance_to(PartitionId { index: log.id.index + 1, ..log.id }, Offset(0));
            } else {
                debug!(shard = self.shard.0, "scrubbed {}", self.root.display());
                progress.update(|progress| Progress { ended_ms: self.env.wall_ms(), is_running: false, ..progress });
            }
            self.env.yield_now().await;
        }
    }

    async fn scrub_log(self: &Rc<Self>, log: &Rc<Log>, mut from: Offset) {
        // Or a pass would never leave a log that grows faster than it reads.
        let end = log.next_offset();
        while from < end && self.may_change(log) {
            let Some(segment) = log.state().segment_reaching(from).cloned() else { return };
            if let Err(fault) = self.scrub_segment(log, &segment, from.max(segment.base)).await
                && self.on_read_fault(log, segment.id(), fault).is_err()
            {
                self.scrubber.damaged_segments.update(|count| count + 1);
            }
            from = segment.next_offset;
        }
    }

    async fn scrub_segment(self: &Rc<Self>, log: &Rc<Log>, known: &Segment, from: Offset) -> Result<(), Fault> {
        let segment = known.id();
        let source = Paced { store: self, log, segment, cuts: log.truncations(), len: log.written_len(segment)? };
        source.check_indexes(known).await?;
        let start = {
            let _using = self.using(log).or(Err(Fault::Gone))?;
            self.start_of_walk(log, segment, from).await
        };
        source.check()?;
        let mut walk = Walk::new(log, segment, source, start?)?;
        while let Some(header) = walk.peek().await? {
            walk.verify(&header).await?;
            if walk.is_proven() {
                self.scrubber.advance_to(log.id, header.next_offset());
            }
        }
        let _using = self.using(log).or(Err(Fault::Gone))?;
        walk.finish(self).await
    }

    /// Comes before a read of so many bytes.
    async fn rest_for(&self, bytes: usize) {
        if self.env.now() - self.scrubber.saved_at.get() >= SAVE_INTERVAL {
            self.save_scrub_progress().await;
        }
        let charge = bytes.max(self.tuning.clean_io_bytes / LEAST_CHARGE_DIVISOR);
        self.env.sleep(Duration::from_secs_f64(charge as f64 / self.tuning.cleaner.scrub_bytes_per_second)).await;
        self.scrubber.bytes.update(|total| total + bytes as u64);
    }

    async fn save_scrub_progress(&self) {
        self.scrubber.saved_at.set(self.env.now());
        let path = layout::scrub_progress(&self.root, self.shard);
        let contents = PROGRESS.seal(|out| self.scrubber.progress.get().put(out));
        if let Err(error) = self.env.write_small(&path, 0, contents).await {
            warn!("cannot write {}: {error}", path.display());
        }
    }
}
