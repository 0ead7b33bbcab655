//! The logs that one shard keeps in one log directory, with the journal and the caches that they share.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tracing::error;

use super::agenda::Agenda;
use super::cache::Caches;
use super::checkpointer::Checkpointer;
use super::commit::Committer;
use super::compaction::Lane;
use super::digests::DigestCache;
use super::intake::Intake;
use super::log::Written;
use super::precedence::Precedence;
use super::producer_budget::ProducerBudget;
use super::recovery::{Handover, RecoveredLog};
use super::scrub::Scrubber;
use super::space::Space;
use super::stalls::Stalls;
use super::sweeper::Sweeper;
use super::truncation::Truncations;
use super::unsynced::Unsynced;
use super::{At, Log, StorageError, Tuning, Unavailable, layout};
use crate::config::{CleanerConfig, TopicConfig};
use crate::env::{Env, Priority, Signal};
use crate::metrics::Timings;
use crate::types::{Id, Level, Offset, PartitionId, ShardId};

pub struct Store<E: Env> {
    pub(super) env: E,
    pub root: PathBuf,
    pub(super) shard: ShardId,
    pub(super) run: u64,
    pub(super) tuning: Tuning,
    /// It starts as in `tuning`, and follows the cluster's.
    pub level: Cell<Level>,
    /// These two start as in `tuning`, and follow the dynamic settings.
    pub(super) cleaner: Cell<CleanerConfig>,
    pub(super) producer_expiry_ms: Cell<i64>,
    pub(super) sync_times: Timings,
    /// How many have begun, and how many have ended.
    pub(super) compactions_run: Cell<(u64, u64)>,
    pub(super) logs: RefCell<BTreeMap<PartitionId, Rc<Log>>>,
    pub(super) committer: Committer<E>,
    pub(super) checkpointer: Checkpointer,
    pub(super) unsynced: Unsynced,
    pub(super) caches: Caches<E>,
    pub(super) digests: DigestCache,
    pub(super) truncations: Truncations,
    pub(super) producer_budget: ProducerBudget,
    pub(super) scrubber: Scrubber,
    pub(super) sweeper: Sweeper,
    pub(super) expiries: Agenda,
    pub(super) compactions: [Agenda; Lane::BOTH.len()],
    /// Where a new log starts to count its truncations, so that it finds nothing cached of an earlier one.
    pub(super) first_cut: Cell<u32>,
    /// Background work gives way while this is recent.
    pub(super) appended_ms: Cell<i64>,
    /// A segment write or a swap has ended, or a task has let go of a log.
    pub(super) progress: Signal,
    /// A write has failed. What the disk holds is then unknown, so nothing more is written in this run.
    pub(super) failed: Cell<bool>,
    cause_of_failure: RefCell<String>,
    has_failed_on_any_shard: Arc<AtomicBool>,
    pub(super) space: Space,
    pub(super) stalls: Stalls,
    pub(super) precedence: Precedence,
    pub(super) intake_changed: Signal,
    /// What the logs of each lane have been told.
    pub(super) spread_intake: Cell<[Intake; Lane::BOTH.len()]>,
    pub(super) on_change: Box<dyn Fn(&Log)>,
}

impl<E: Env> Store<E> {
    /// `on_change` is called when a log's durable offset rises, when a replicated log's staged offset does, when
    /// retention may have moved its start, and when a log stops or starts to take batches.
    pub async fn start(
        env: E,
        handover: Handover,
        tuning: Tuning,
        on_change: impl Fn(&Log) + 'static,
    ) -> Result<Rc<Self>, StorageError> {
        let Handover { root, shard, run, deleted, space, has_failed, writes } = handover;
        let path = layout::journal(&root, shard);
        let journal = env.open(&path).await.at(&path)?;
        let store = Rc::new(Self {
            committer: Committer::new(journal),
            checkpointer: Checkpointer::default(),
            unsynced: Unsynced::default(),
            caches: Caches::new(&tuning),
            digests: DigestCache::new(&tuning),
            level: Cell::new(tuning.level),
            cleaner: Cell::new(tuning.cleaner),
            producer_expiry_ms: Cell::new(tuning.producer_expiry_ms),
            sync_times: Timings::default(),
            compactions_run: Cell::default(),
            expiries: Agenda::new("delete segments of"),
            compactions: Lane::BOTH.map(|_| Agenda::new("compact")),
            truncations: Truncations::default(),
            producer_budget: ProducerBudget::default(),
            scrubber: Scrubber::default(),
            sweeper: Sweeper::default(),
            first_cut: Cell::new(0),
            appended_ms: Cell::new(0),
            logs: RefCell::default(),
            progress: Signal::default(),
            failed: Cell::new(false),
            cause_of_failure: RefCell::default(),
            has_failed_on_any_shard: has_failed,
            space: Space::new(space),
            stalls: Stalls::default(),
            precedence: Precedence::new(writes),
            intake_changed: Signal::default(),
            spread_intake: Cell::new([Intake::Open; _]),
            on_change: Box::new(on_change),
            env,
            root,
            shard,
            run,
            tuning,
        });
        store.env.spawn(Priority::Data, store.clone().commit_forever());
        store.env.spawn(Priority::Data, store.clone().gather_forever());
        store.env.spawn(Priority::Data, store.clone().keep_register_forever());
        store.env.spawn(Priority::Data, store.clone().truncate_forever());
        if store.measure_space().await {
            store.env.spawn(Priority::Data, store.clone().watch_space_forever());
        }
        store.env.spawn(Priority::Background, store.clone().give_back_forever());
        store.env.spawn(Priority::Data, store.clone().spread_intake_forever());
        store.env.spawn(Priority::Background, store.clone().watch_stalls_forever());
        store.env.spawn(Priority::Background, store.clone().vouch_forever());
        store.env.spawn(Priority::Background, store.clone().checkpoint_forever());
        store.env.spawn(Priority::Background, store.clone().note_latest_forever());
        store.env.spawn(Priority::Background, store.clone().repair_indexes_forever());
        store.env.spawn(Priority::Background, store.clone().expire_forever());
        store.env.spawn(Priority::Background, store.clone().scrub_forever());
        store.env.spawn(Priority::Background, store.clone().sweep_forever());
        store.env.spawn(Priority::Background, store.clone().sweep_producers_forever());
        store.sweeper.add(deleted);
        for lane in Lane::BOTH {
            store.env.spawn(Priority::Background, store.clone().compact_forever(lane));
        }
        Ok(store)
    }

    pub fn log_count(&self) -> usize {
        self.logs.borrow().len()
    }

    pub fn has_failed(&self) -> bool {
        self.failed.get()
    }

    pub fn has_failed_on_any_shard(&self) -> bool {
        self.has_failed_on_any_shard.load(Ordering::SeqCst)
    }

    /// Waits until a write has failed, and gives the cause.
    pub async fn failure(&self) -> String {
        self.intake_changed.until(|| self.failed.get()).await;
        self.cause_of_failure.borrow().clone()
    }

    /// `cleaner` is this store's share.
    pub fn retune(&self, cleaner: CleanerConfig, producer_expiry_ms: i64) {
        self.cleaner.set(self.tuning.within_memory(cleaner));
        self.producer_expiry_ms.set(producer_expiry_ms);
    }

    /// Touches no file. A log that recovery did not find starts empty.
    pub fn open(&self, id: PartitionId, topic: &str, config: Arc<TopicConfig>, found: RecoveredLog) -> Rc<Log> {
        let dir = self.root.join(layout::partition_dir_name(topic, id.index));
        let log = Rc::new(Log::new(id, dir, Lane::of(topic), config, found.state));
        log.cuts.set(self.first_cut.get());
        log.written.update(|exact| exact.map(|exact| Written { file_len: exact.file_len + found.padding, ..exact }));
        log.is_in_base.set(found.is_in_base);
        log.halted.set(self.failed.get() || log.is_lost());
        log.intake.set(self.spread_intake.get()[log.lane as usize]);
        self.logs.borrow_mut().insert(id, log.clone());
        self.count_producers(&log, log.producers().len());
        self.caches.queue_index_repairs(&log, found.stale_indexes);
        self.plan_cleaning(&log);
        log
    }

    pub fn reconfigure(&self, log: &Rc<Log>, config: Arc<TopicConfig>) {
        log.config.replace(config);
        self.plan_cleaning(log);
    }

    /// Gives the start that the log will have after the next checkpoint, which is at least `start` if all
    /// below that is committed.
    pub fn raise_start(&self, log: &Rc<Log>, start: Offset) -> Result<Offset, Unavailable> {
        if !self.may_change(log) || log.is_paused() {
            return Err(Unavailable);
        }
        let start = start.min(log.committed_offset());
        if start > log.state.borrow().start_offset {
            log.state.borrow_mut().start_offset = start;
            self.mark_dirty(log, 0);
            self.plan_expiry(log);
        }
        Ok(log.state.borrow().start_offset)
    }

    pub(super) fn may_change(&self, log: &Log) -> bool {
        self.is_in_service(log) && !log.cutting.get()
    }

    pub(super) fn is_in_service(&self, log: &Log) -> bool {
        log.is_writable() && !self.checkpointer.is_stopping()
    }

    /// Closes the active segment, which must hold something. The next checkpoint makes the new one's file.
    pub(super) fn roll(&self, log: &Rc<Log>) {
        log.state.borrow_mut().roll(log.config.borrow().index_interval_bytes, self.env.wall_ms());
        self.review_promise(log);
        self.mark_dirty(log, 0);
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
        self.logs.borrow_mut().remove(&log.id);
        self.set_aside(log, log.id.topic).await;
    }

    pub(super) async fn set_aside(self: &Rc<Self>, log: &Rc<Log>, unique: Id) {
        log.deleted.set(true);
        self.ack_from_memory(log, false);
        log.halted.set(true);
        self.review_promise(log);
        self.expiries.forget(log.id);
        self.compactions[log.lane as usize].forget(log.id);
        self.progress.notify();
        self.progress.until(|| log.users.get() == 0).await;
        self.caches.forget(log);
        if log.written.get().is_none() && !log.is_lost() {
            return;
        }
        let doomed = layout::set_aside(&log.dir, unique, layout::DELETED);
        let rename = async || super::if_present(self.env.rename(&log.dir, &doomed).await).at(&log.dir);
        match self.with_room(|| true, rename).await {
            Ok(renamed) => self.sweeper.add(renamed.map(|()| doomed)),
            Err(error) => self.fail(&error),
        }
    }

    /// Takes a log offline until it is repaired or salvaged, since serving it would hide that records are missing.
    pub(super) fn mark_lost(&self, log: &Rc<Log>, why: String) {
        if log.is_readable() {
            error!("partition {} is offline: {why}; {}", log.dir.display(), super::salvage::advice(&log.dir));
            log.state.borrow_mut().lost = Some(super::repair::reason::with_known_end(&why));
            self.mark_dirty(log, 0);
            self.checkpointer.request();
            (self.on_change)(log);
        }
    }

    pub(super) fn fail(&self, cause: &StorageError) {
        if self.failed.replace(true) {
            return;
        }
        error!("shard {} takes no more writes in {} until a restart: {cause}", self.shard.0, self.root.display());
        self.cause_of_failure.replace(cause.to_string());
        self.has_failed_on_any_shard.store(true, Ordering::SeqCst);
        self.intake_changed.notify();
        let logs: Vec<_> = self.logs.borrow().values().cloned().collect();
        for log in logs {
            log.halted.set(true);
            (self.on_change)(&log);
        }
        self.committer.room.notify();
        self.progress.notify();
    }

    /// Keeps deletion away from a log's directory while the guard lives.
    pub(super) fn using(self: &Rc<Self>, log: &Rc<Log>) -> Result<Using<E>, Unavailable> {
        if log.deleted.get() {
            return Err(Unavailable);
        }
        log.users.set(log.users.get() + 1);
        Ok(Using { store: self.clone(), log: log.clone() })
    }
}

pub(super) struct Using<E: Env> {
    store: Rc<Store<E>>,
    log: Rc<Log>,
}

impl<E: Env> Drop for Using<E> {
    fn drop(&mut self) {
        self.log.users.set(self.log.users.get() - 1);
        self.store.progress.notify();
    }
}
