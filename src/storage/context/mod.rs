//! What all the parts of a store share: its directory and settings, its logs, and the health of its disk.

mod admission;
mod events;
mod io;
mod stalls;

use std::cell::{Cell, OnceCell, Ref, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tracing::error;

use self::events::EventQueue;
pub use self::events::{Event, Events};
use self::stalls::Stalls;
use super::checkpoint::CheckpointQueue;
use super::log::{Admission, Using};
use super::loss::{End, Loss};
use super::precedence::Precedence;
use super::recovery::Handover;
use super::space::Space;
use super::{Log, StorageError, Tuning, Unavailable};
use crate::env::{Env, Priority, Signal};
use crate::metrics::{Sheet, Timings, families};
use crate::types::{Level, Offset, PartitionId, ShardId};

pub struct Context<E: Env> {
    pub env: E,
    pub root: PathBuf,
    pub shard: ShardId,
    pub run: u64,
    pub tuning: Tuning,
    /// It starts as in `tuning`, and follows the cluster's.
    pub level: Cell<Level>,
    /// A segment write, a swap or a checkpoint has ended, a task has let go of a log, or the store is ending.
    pub progress: Rc<Signal>,
    /// Background work gives way while this is recent.
    pub appended_ms: Cell<i64>,
    pub space: Space,
    pub stalls: Stalls,
    pub precedence: Precedence,
    pub checkpoints: CheckpointQueue,
    pub events: Rc<EventQueue>,
    logs: RefCell<BTreeMap<PartitionId, Rc<Log>>>,
    is_stopping: Cell<bool>,
    /// Why a write has failed. What the disk holds is then unknown, so nothing more is written in this run.
    failure: OnceCell<String>,
    has_failed_on_any_shard: Arc<AtomicBool>,
    /// The disk has failed, filled or stalled, or has recovered.
    health_changed: Rc<Signal>,
    /// What the logs of ordinary and of internal topics have been told.
    published: Cell<[Admission; 2]>,
    sync_times: Timings,
}

impl<E: Env> Context<E> {
    pub async fn start(env: E, handover: Handover, tuning: Tuning) -> Rc<Self> {
        let (Handover { root, shard, run, space, has_failed, writes, .. }, health_changed) = (handover, Rc::default());
        let cx = Rc::new(Self {
            level: Cell::new(tuning.level),
            progress: Rc::default(),
            appended_ms: Cell::new(0),
            space: Space::new(space, root.clone(), shard, tuning.shards, Rc::clone(&health_changed)),
            stalls: Stalls::default(),
            precedence: Precedence::new(writes),
            checkpoints: CheckpointQueue::new(),
            events: Rc::new(EventQueue::new()),
            logs: RefCell::default(),
            is_stopping: Cell::new(false),
            failure: OnceCell::new(),
            has_failed_on_any_shard: has_failed,
            health_changed,
            published: Cell::new([Admission::Open; _]),
            sync_times: Timings::default(),
            env,
            root,
            shard,
            run,
            tuning,
        });
        if cx.space.measure(&cx.env).await {
            cx.env.spawn(Priority::Data, Space::watch_forever(cx.clone()));
        }
        cx.env.spawn(Priority::Data, cx.clone().publish_admission_forever());
        cx.env.spawn(Priority::Background, Stalls::watch_forever(cx.clone()));
        cx
    }

    pub fn logs(&self) -> Ref<'_, BTreeMap<PartitionId, Rc<Log>>> {
        self.logs.borrow()
    }

    /// For a walk that awaits on its way.
    pub fn all_logs(&self) -> Vec<Rc<Log>> {
        self.logs().values().cloned().collect()
    }

    pub fn logs_among(&self, ids: Vec<PartitionId>) -> Vec<Rc<Log>> {
        ids.iter().filter_map(|id| self.logs().get(id).cloned()).collect()
    }

    pub fn add_log(&self, log: &Rc<Log>) {
        if self.has_failed() || log.is_lost() {
            log.halt();
        }
        log.set_admission(self.published.get()[usize::from(log.is_internal)]);
        self.logs.borrow_mut().insert(log.id, log.clone());
    }

    pub fn remove_log(&self, id: PartitionId) {
        self.logs.borrow_mut().remove(&id);
    }

    /// Keeps deletion and truncation away from a log's directory while the guard lives.
    pub fn using(&self, log: &Rc<Log>) -> Result<Using, Unavailable> {
        Using::new(log, &self.progress)
    }

    pub fn may_change(&self, log: &Log) -> bool {
        self.is_in_service(log) && !log.is_truncating()
    }

    pub fn is_in_service(&self, log: &Log) -> bool {
        log.is_writable() && !self.is_stopping()
    }

    pub fn has_stopped_for(&self, log: &Log) -> bool {
        self.has_stopped() || log.is_deleted()
    }

    pub fn has_stopped(&self) -> bool {
        self.has_failed() || self.is_stopping()
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.get()
    }

    pub fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    pub fn has_failed_on_any_shard(&self) -> bool {
        self.has_failed_on_any_shard.load(Ordering::SeqCst)
    }

    /// Waits until a write has failed, and gives the cause.
    pub async fn failure(&self) -> String {
        self.until_health(|| self.has_failed()).await;
        self.failure.get().cloned().unwrap_or_default()
    }

    /// For a condition on the disk's failure, room or stalls.
    pub async fn until_health(&self, holds: impl FnMut() -> bool) {
        self.health_changed.until(holds).await;
    }

    pub fn begin_stop(&self) {
        self.is_stopping.set(true);
        self.progress.notify();
    }

    pub fn fail(&self, cause: &StorageError) {
        if self.failure.set(cause.to_string()).is_err() {
            return;
        }
        error!("shard {} takes no more writes in {} until a restart: {cause}", self.shard.0, self.root.display());
        self.has_failed_on_any_shard.store(true, Ordering::SeqCst);
        self.health_changed.notify();
        for log in self.logs().values() {
            log.halt();
            self.events.availability_changed(log);
        }
        self.progress.notify();
    }

    /// Takes a log offline until it is repaired or salvaged, since serving it would hide that records are missing.
    pub fn mark_lost(&self, log: &Rc<Log>, why: String) {
        if log.is_readable() {
            error!("partition {} is offline: {why}; {}", log.dir.display(), super::salvage::advice(&log.dir));
            log.edit(|state| state.lost = Some(Loss { why, end: End::Known }));
            self.mark_dirty(log);
            self.checkpoints.request();
            self.events.availability_changed(log);
        }
    }

    /// Followers are sent a write while it is in flight.
    pub fn raise_staged(&self, log: &Rc<Log>, offset: Offset) {
        if log.raise_staged(offset) && log.is_replicated() {
            self.events.offsets_moved(log);
        }
    }

    /// Has the next checkpoint store the log's state.
    pub fn mark_dirty(&self, log: &Rc<Log>) {
        self.checkpoints.add(log, 0);
    }

    /// Returns once the state of every log, as it is now, is durable.
    pub async fn checkpoint_now(&self) -> Result<(), Unavailable> {
        let number = self.checkpoints.request();
        self.progress.until(|| self.checkpoints.finished() >= number || self.has_stopped()).await;
        if self.has_stopped() { Err(Unavailable) } else { Ok(()) }
    }

    /// Gives up once the log is deleted, since the checkpoint may be waiting for the room that this frees.
    pub async fn checkpoint_for(&self, log: &Log) -> Result<(), Unavailable> {
        let deletion = async {
            self.progress.until(|| log.is_deleted()).await;
            Err(Unavailable)
        };
        futures_lite::future::or(self.checkpoint_now(), deletion).await
    }

    pub fn report_health(&self, dir: &str, sheet: &mut Sheet) {
        sheet.time(&families::SYNC_SECONDS, [dir], &self.sync_times);
        sheet.set(&families::LOG_DIR_FAILED, [dir], self.has_failed());
        sheet.set(&families::LOG_DIR_FULL, [dir], self.space.is_full());
        sheet.set(&families::LOG_DIR_STALLED, [dir], self.stalls.is_stalled());
    }
}
