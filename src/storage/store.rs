//! The logs that one shard keeps in one log directory, with the journal and the caches that they share.

use std::cell::Cell;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::agenda::Agenda;
use super::cache::Caches;
use super::checkpointer::Checkpointer;
use super::commit::Committer;
use super::compaction::Lane;
use super::context::{Context, Events};
use super::digests::DigestCache;
use super::log::Admission;
use super::producer_budget::ProducerBudget;
use super::recovery::{Handover, RecoveredLog};
use super::scrub::Scrubber;
use super::sweeper::Sweeper;
use super::truncation::Truncations;
use super::unsynced::Unsynced;
use super::{At, Log, StorageError, Tuning, Unavailable, layout};
use crate::config::{CleanerConfig, TopicConfig};
use crate::env::{Env, Priority};
use crate::types::{Id, Offset, PartitionId};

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

    pub(super) caches: Caches<E>,
    pub(super) digests: DigestCache,
    /// It starts as in `tuning`, and follows the dynamic settings.
    pub(super) cleaner: Cell<CleanerConfig>,
    /// How many have begun, and how many have ended.
    pub(super) compactions_run: Cell<(u64, u64)>,
    pub(super) scrubber: Scrubber,
    pub(super) sweeper: Sweeper,
    pub(super) expiries: Agenda,
    pub(super) compactions: [Agenda; Lane::BOTH.len()],
    /// Background work gives way while this is recent.
    pub(super) appended_ms: Cell<i64>,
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
        let tuning = &cx.tuning;
        let store = Rc::new(Self {
            cx: cx.clone(),
            producer_expiry_ms: Cell::new(tuning.producer_expiry_ms),
            committer: Committer::new(journal),
            checkpointer: Checkpointer::default(),
            unsynced: Unsynced::new(),
            truncations: Truncations::default(),
            producer_budget: ProducerBudget::default(),
            first_cut: Cell::new(0),

            caches: Caches::new(tuning),
            digests: DigestCache::new(tuning),
            cleaner: Cell::new(tuning.cleaner),
            compactions_run: Cell::default(),
            scrubber: Scrubber::default(),
            sweeper: Sweeper::default(),
            expiries: Agenda::new("delete segments of"),
            compactions: Lane::BOTH.map(|_| Agenda::new("compact")),
            appended_ms: Cell::new(0),
        });
        store.env.spawn(Priority::Data, store.clone().gather_forever());
        store.env.spawn(Priority::Data, store.clone().keep_register_forever());
        store.env.spawn(Priority::Data, store.clone().truncate_forever());
        store.env.spawn(Priority::Background, store.clone().give_back_forever());
        store.env.spawn(Priority::Background, store.clone().vouch_forever());
        store.env.spawn(Priority::Background, store.clone().checkpoint_forever());
        store.env.spawn(Priority::Background, store.clone().note_latest_forever());
        store.env.spawn(Priority::Background, store.clone().sweep_producers_forever());

        store.env.spawn(Priority::Background, store.clone().repair_indexes_forever());
        store.env.spawn(Priority::Background, store.clone().expire_forever());
        store.env.spawn(Priority::Background, store.clone().scrub_forever());
        store.env.spawn(Priority::Background, store.clone().sweep_forever());
        store.env.spawn(Priority::Background, store.clone().retry_when_full_forever());
        store.sweeper.add(deleted);
        for lane in Lane::BOTH {
            store.env.spawn(Priority::Background, store.clone().compact_forever(lane));
        }
        let events = Events::new(cx.events.clone(), store.clone().commit_forever());
        Ok((store, events))
    }

    /// Cleaning makes room, so a log that was put off after a failure gets another try.
    async fn retry_when_full_forever(self: Rc<Self>) {
        loop {
            self.space.next_filling().await;
            self.compactions.iter().chain([&self.expiries]).for_each(|agenda| agenda.retry_now());
        }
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
        self.cleaner.set(self.tuning.within_memory(cleaner));
        self.producer_expiry_ms.set(producer_expiry_ms);
    }

    /// Touches no file. A log that recovery did not find starts empty.
    pub fn open(&self, id: PartitionId, topic: &str, config: Arc<TopicConfig>, mut found: RecoveredLog) -> Rc<Log> {
        let stale_indexes = std::mem::take(&mut found.stale_indexes);
        let log = Rc::new(Log::new(id, &self.root, topic, config, found, self.first_cut.get()));
        self.add_log(&log);
        self.count_producers(&log, log.producers().len());
        self.caches.queue_index_repairs(&log, stale_indexes);
        self.plan_cleaning(&log);
        log
    }

    pub fn reconfigure(&self, log: &Rc<Log>, config: Arc<TopicConfig>) {
        log.reconfigure(config);
        self.plan_cleaning(log);
    }

    /// Gives the start that the log will have after the next checkpoint, which is at least `start` if all
    /// below that is committed.
    pub fn raise_start(&self, log: &Rc<Log>, start: Offset) -> Result<Offset, Unavailable> {
        if !self.may_change(log) || log.is_paused() {
            return Err(Unavailable);
        }
        let start = start.min(log.committed_offset());
        if start > log.state().start_offset {
            log.edit(|state| state.start_offset = start);
            self.mark_dirty(log);
            self.plan_expiry(log);
        }
        Ok(log.state().start_offset)
    }

    /// Closes the active segment, which must hold something. The next checkpoint makes the new one's file.
    pub(super) fn roll(&self, log: &Rc<Log>) {
        log.edit(|state| state.roll(log.config().index_interval_bytes, self.env.wall_ms()));
        self.space.review_promise(log);
        self.mark_dirty(log);
        self.plan_cleaning(log);
    }

    pub(super) fn plan_cleaning(&self, log: &Log) {
        self.plan_expiry(log);
        self.plan_compaction(log);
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
        self.expiries.forget(log.id);
        self.compactions[log.lane as usize].forget(log.id);
        self.progress.notify();
        self.progress.until(|| log.users() == 0).await;
        self.caches.forget(log);
        if log.written().is_none() && !log.is_lost() {
            return;
        }
        let doomed = layout::set_aside(&log.dir, unique, layout::DELETED);
        let rename = async || super::if_present(self.env.rename(&log.dir, &doomed).await).at(&log.dir);
        match self.with_room(|| true, rename).await {
            Ok(renamed) => self.sweeper.add(renamed.map(|()| doomed)),
            Err(error) => self.fail(&error),
        }
    }
}
