//! The logs that one shard keeps in one log directory. This wires the parts together, and is what the shard sees.
//!
//! Each part holds only those before it: `Context`, `Reader`, `Cleaner`, `Journal`, `Unsynced`, `Writer`,
//! `Checkpointer`, `Truncator`.

mod append;
mod handoff;

use std::cell::Cell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::checkpoint::Checkpointer;
use super::cleaner::Cleaner;
use super::context::{Context, Events};
use super::journal::Journal;
use super::log::Admission;
use super::producers::ProducerBudget;
use super::reader::Reader;
use super::recovery::{Handover, RecoveredLog};
use super::truncation::Truncator;
use super::unsynced::Unsynced;
use super::writer::Writer;
use super::{At, Log, StorageError, Tuning, Unavailable, if_present, layout};
use crate::config::{CleanerConfig, TopicConfig};
use crate::env::Env;
use crate::metrics::{Sheet, families};
use crate::types::{Id, Level, Offset, PartitionId};

pub struct Store<E: Env> {
    pub root: PathBuf,
    pub reader: Rc<Reader<E>>,
    pub cleaner: Rc<Cleaner<E>>,
    pub truncator: Rc<Truncator<E>>,
    pub producers: Rc<ProducerBudget<E>>,
    /// A repair works with this and the reader.
    pub(super) cx: Rc<Context<E>>,
    journal: Rc<Journal<E>>,
    unsynced: Rc<Unsynced<E>>,
    writer: Rc<Writer<E>>,
    checkpointer: Rc<Checkpointer<E>>,
    /// Where a new log starts to count its truncations, so that it finds nothing cached of an earlier one.
    first_truncation: Cell<u32>,
}

impl<E: Env> Store<E> {
    pub async fn start(env: E, mut handover: Handover, tuning: Tuning) -> Result<(Rc<Self>, Events), StorageError> {
        let (root, deleted) = (handover.root.clone(), std::mem::take(&mut handover.deleted));
        let cx = Context::start(env, handover, tuning).await;
        let journal = Journal::start(&cx).await?;
        let reader = Reader::start(&cx);
        let cleaner = Cleaner::start(&cx, &reader);
        cleaner.sweep(deleted);
        let unsynced = Unsynced::start(cx.clone(), journal.clone());
        let writer = Writer::start(cx.clone(), journal.clone(), unsynced.clone(), reader.clone(), cleaner.clone());
        let checkpointer = Checkpointer::start(cx.clone(), journal.clone(), writer.clone(), reader.clone());
        let events = Events::new(cx.events.clone(), writer.clone().commit_forever());
        let store = Self {
            truncator: Truncator::start(&cx, &journal, &writer, &checkpointer, &reader, &cleaner),
            producers: ProducerBudget::start(cx.clone()),
            first_truncation: Cell::new(0),
            root,
            reader,
            cleaner,
            cx,
            journal,
            unsynced,
            writer,
            checkpointer,
        };
        Ok((Rc::new(store), events))
    }

    /// Leaves exact segments, whole indexes and the clean-stop marker. Appends are refused from now on.
    pub async fn close(self: &Rc<Self>) -> Result<(), StorageError> {
        self.cx.begin_stop();
        self.checkpointer.write_last().await?;
        self.unsynced.close_register().await
    }

    /// Returns once the state of every log, as it is now, is durable.
    pub async fn checkpoint_now(&self) -> Result<(), Unavailable> {
        self.cx.checkpoint_now().await
    }

    pub fn log_count(&self) -> usize {
        self.cx.logs().len()
    }

    pub fn has_failed(&self) -> bool {
        self.cx.has_failed()
    }

    pub fn has_failed_on_any_shard(&self) -> bool {
        self.cx.has_failed_on_any_shard()
    }

    /// Waits until a write has failed, and gives the cause.
    pub async fn failure(&self) -> String {
        self.cx.failure().await
    }

    pub fn is_refusing(&self) -> bool {
        self.cx.admission(false) != Admission::Open
    }

    pub async fn until_stuck(&self) {
        self.cx.until_health(|| self.cx.admission(false) == Admission::Stuck).await;
    }

    /// Gives up on a client's read once the disk has stalled and `grace` is spent, since the read holds memory that
    /// readers of other disks need. The grace is for a disk on which only writes hang.
    pub async fn unless_stalled<T>(&self, grace: &mut Duration, read: impl Future<Output = T>) -> Option<T> {
        let give_up = async {
            self.cx.until_health(|| self.cx.stalls.is_stalled()).await;
            self.cx.env.sleep(*grace).await;
            *grace = Duration::ZERO;
            None
        };
        futures_lite::future::or(async { Some(read.await) }, give_up).await
    }

    pub fn set_level(&self, level: Level) {
        self.cx.level.set(level);
    }

    /// `cleaner` is this store's share.
    pub fn retune(&self, cleaner: CleanerConfig, producer_expiry_ms: i64) {
        self.cleaner.retune(cleaner);
        self.checkpointer.set_producer_expiry(producer_expiry_ms);
    }

    pub fn report(&self, sheet: &mut Sheet) {
        let dir = self.root.to_string_lossy();
        self.cx.report_health(&dir, sheet);
        sheet.add(&families::JOURNAL_BYTES, [&dir], self.journal.used_bytes());
        sheet.add(&families::CHECKPOINTS, [&dir], self.cx.checkpoints.finished());
        self.cleaner.report(&dir, sheet);
    }

    /// Touches no file. A log that recovery did not find starts empty.
    pub fn open(&self, id: PartitionId, topic: &str, config: Arc<TopicConfig>, mut found: RecoveredLog) -> Rc<Log> {
        let stale_indexes = std::mem::take(&mut found.stale_indexes);
        let log = Rc::new(Log::new(id, &self.root, topic, config, found, self.first_truncation.get()));
        self.cx.add_log(&log);
        self.producers.add(&log, log.producers().len());
        stale_indexes.into_iter().for_each(|segment| self.reader.indexes.repair(&log, segment));
        self.cleaner.plan(&log);
        log
    }

    pub fn reconfigure(&self, log: &Rc<Log>, config: Arc<TopicConfig>) {
        log.reconfigure(config);
        self.cleaner.plan(log);
    }

    /// Going back to the disk takes effect at once. The other way does once the register is durable.
    pub fn ack_from_memory(&self, log: &Log, is_wanted: bool) {
        self.unsynced.set_mode(log, is_wanted);
    }

    /// A replicated log's committed and replicated offsets move only as told. Any other's follow its own.
    pub fn set_replicated(&self, log: &Rc<Log>, is_replicated: bool) {
        if log.set_replicated(is_replicated) {
            self.cleaner.plan(log);
        }
    }

    /// Only raises. The next checkpoint stores it.
    pub fn commit_to(&self, log: &Rc<Log>, high_watermark: Offset) {
        if log.raise_committed(high_watermark) {
            self.cx.mark_dirty(log);
            self.cleaner.on_watermarks(log);
        }
    }

    /// Every replica, in sync or not, has synced up to `offset`.
    pub fn note_replicated(&self, log: &Rc<Log>, offset: Offset) {
        log.note_replicated(offset);
        self.cleaner.on_watermarks(log);
    }

    /// For a deleted topic. Returns once the partition's directory name is free. The files go in the background.
    pub async fn delete(&self, log: &Rc<Log>) {
        self.checkpointer.forget(log.id);
        self.cx.remove_log(log.id);
        self.set_aside(log, log.id.topic).await;
    }

    async fn set_aside(&self, log: &Rc<Log>, unique: Id) {
        let cx = &self.cx;
        log.mark_deleted();
        self.unsynced.set_mode(log, false);
        cx.space.review_promise(log);
        self.cleaner.forget(log);
        cx.progress.notify();
        cx.progress.until(|| log.users() == 0).await;
        self.reader.files.close_all(log);
        if log.written().is_none() && !log.is_lost() {
            return;
        }
        let doomed = layout::set_aside(&log.dir, unique, layout::DELETED);
        let rename = async || if_present(cx.env.rename(&log.dir, &doomed).await).at(&log.dir);
        match cx.with_room(|| true, rename).await {
            Ok(renamed) => self.cleaner.sweep(renamed.map(|()| doomed)),
            Err(error) => cx.fail(&error),
        }
    }
}
