//! The logs that one shard keeps in one log directory, with the journal and the caches that they share.

use std::cell::Cell;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::checkpointer::Checkpointer;
use super::cleaner::Cleaner;
use super::commit::Committer;
use super::context::{Context, Events};
use super::log::Admission;
use super::producer_budget::ProducerBudget;
use super::recovery::{Handover, RecoveredLog};
use super::truncation::Truncations;
use super::unsynced::Unsynced;
use super::{At, Log, Reader, StorageError, Tuning, layout};
use crate::config::{CleanerConfig, TopicConfig};
use crate::env::{Env, Priority};
use crate::types::{Id, PartitionId};

pub struct Store<E: Env> {
    pub(super) cx: Rc<Context<E>>,
    /// It starts as in `tuning`, and follows the dynamic setting.
    pub(super) producer_expiry_ms: Cell<i64>,
    pub(super) committer: Committer<E>,
    pub(super) checkpointer: Checkpointer,
    pub(super) unsynced: Unsynced,
    pub(super) truncations: Truncations,
    pub(super) producer_budget: ProducerBudget,
    /// Where a new log starts to count its truncations, so that it finds nothing cached of an earlier one.
    pub(super) first_cut: Cell<u32>,
    pub reader: Rc<Reader<E>>,
    pub cleaner: Rc<Cleaner<E>>,
}

impl<E: Env> Deref for Store<E> {
    type Target = Context<E>;

    fn deref(&self) -> &Context<E> {
        &self.cx
    }
}

impl<E: Env> Store<E> {
    pub async fn start(env: E, mut handover: Handover, tuning: Tuning) -> Result<(Rc<Self>, Events), StorageError> {
        let (path, deleted) = (layout::journal(&handover.root, handover.shard), std::mem::take(&mut handover.deleted));
        let journal = env.open(&path).await.at(&path)?;
        let cx = Context::start(env, handover, tuning).await;
        let (tuning, reader) = (&cx.tuning, Reader::start(&cx));
        let store = Rc::new(Self {
            cx: cx.clone(),
            producer_expiry_ms: Cell::new(tuning.producer_expiry_ms),
            committer: Committer::new(journal),
            checkpointer: Checkpointer::default(),
            unsynced: Unsynced::new(),
            truncations: Truncations::default(),
            producer_budget: ProducerBudget::default(),
            first_cut: Cell::new(0),
            cleaner: Cleaner::start(&cx, &reader),
            reader,
        });
        store.env.spawn(Priority::Data, store.clone().gather_forever());
        store.env.spawn(Priority::Data, store.clone().keep_register_forever());
        store.env.spawn(Priority::Data, store.clone().truncate_forever());
        store.env.spawn(Priority::Background, store.clone().give_back_forever());
        store.env.spawn(Priority::Background, store.clone().vouch_forever());
        store.env.spawn(Priority::Background, store.clone().checkpoint_forever());
        store.env.spawn(Priority::Background, store.clone().note_latest_forever());
        store.env.spawn(Priority::Background, store.clone().sweep_producers_forever());
        store.cleaner.sweep(deleted);
        let events = Events::new(cx.events.clone(), store.clone().commit_forever());
        Ok((store, events))
    }

    pub fn log_count(&self) -> usize {
        self.logs().len()
    }

    pub fn is_refusing(&self) -> bool {
        self.admission(false) != Admission::Open
    }

    pub async fn until_stuck(&self) {
        self.until_health(|| self.admission(false) == Admission::Stuck).await;
    }

    /// Gives up on a client's read once the disk has stalled and `grace` is spent, since the read holds memory that
    /// readers of other disks need. The grace is for a disk on which only writes hang.
    pub async fn unless_stalled<T>(&self, grace: &mut Duration, read: impl Future<Output = T>) -> Option<T> {
        let give_up = async {
            self.until_health(|| self.stalls.is_stalled()).await;
            self.env.sleep(*grace).await;
            *grace = Duration::ZERO;
            None
        };
        futures_lite::future::or(async { Some(read.await) }, give_up).await
    }

    /// `cleaner` is this store's share.
    pub fn retune(&self, cleaner: CleanerConfig, producer_expiry_ms: i64) {
        self.cleaner.retune(cleaner);
        self.producer_expiry_ms.set(producer_expiry_ms);
    }

    /// Touches no file. A log that recovery did not find starts empty.
    pub fn open(&self, id: PartitionId, topic: &str, config: Arc<TopicConfig>, mut found: RecoveredLog) -> Rc<Log> {
        let stale_indexes = std::mem::take(&mut found.stale_indexes);
        let log = Rc::new(Log::new(id, &self.root, topic, config, found, self.first_cut.get()));
        self.add_log(&log);
        self.count_producers(&log, log.producers().len());
        stale_indexes.into_iter().for_each(|segment| self.reader.indexes.repair(&log, segment));
        self.cleaner.plan(&log);
        log
    }

    pub fn reconfigure(&self, log: &Rc<Log>, config: Arc<TopicConfig>) {
        log.reconfigure(config);
        self.cleaner.plan(log);
    }

    /// Sends a log's waiting batches on their way: much goes straight to the segment, little to the journal.
    pub(super) fn schedule(self: &Rc<Self>, log: &Rc<Log>) {
        if self.wants_flush(log) {
            self.start_flush(log, Priority::Data);
        }
        if self.belongs_in_journal(log) {
            if log.held_offset() < log.next_offset() { self.committer.queue(log) } else { self.gather(log) }
        }
    }

    /// For a deleted topic. Returns once the partition's directory name is free. The files go in the background.
    pub async fn delete(self: &Rc<Self>, log: &Rc<Log>) {
        self.checkpointer.forget(log.id);
        self.remove_log(log.id);
        self.set_aside(log, log.id.topic).await;
    }

    pub(super) async fn set_aside(self: &Rc<Self>, log: &Rc<Log>, unique: Id) {
        log.mark_deleted();
        self.ack_from_memory(log, false);
        self.space.review_promise(log);
        self.cleaner.forget(log);
        self.progress.notify();
        self.progress.until(|| log.users() == 0).await;
        self.reader.files.close_all(log);
        if log.written().is_none() && !log.is_lost() {
            return;
        }
        let doomed = layout::set_aside(&log.dir, unique, layout::DELETED);
        let rename = async || super::if_present(self.env.rename(&log.dir, &doomed).await).at(&log.dir);
        match self.with_room(|| true, rename).await {
            Ok(renamed) => self.cleaner.sweep(renamed.map(|()| doomed)),
            Err(error) => self.fail(&error),
        }
    }
}
