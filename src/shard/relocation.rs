//! Moves a replica to another log directory of this broker. A copy is filled while the replica serves on, and takes
//! its place in a pause of two checkpoints. A restart discards an unfinished copy.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tracing::{info, warn};

use super::Shard;
use super::mailbox::{Message, ReplyTo};
use super::partitions::Role;
use super::quotas::{Throttle, portion_at};
use crate::env::{Env, Priority, Promise, Signal};
use crate::replica::follower;
use crate::storage::recovery::RecoveredLog;
use crate::storage::{Log, ReadLimit, Store, Unavailable};
use crate::types::{ErrorCode, LeaderEpoch, Offset, PartitionId};

const PORTION: usize = 2 << 20;
const RETRY: Duration = Duration::from_millis(2);
/// A copy that has not drawn level in this time lets the writes go on, and tries again later.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Relocation<E: Env> {
    target: Rc<Store<E>>,
    copy: OnceCell<Rc<Log>>,
    is_abandoned: Cell<bool>,
    ended: Promise<()>,
}

/// One runs at a time, so that each is done as soon as can be.
#[derive(Default)]
pub struct Relocations {
    waiting: RefCell<VecDeque<PartitionId>>,
    added: Signal,
}

/// A replica, or the copy that will replace it.
pub struct Placed {
    pub id: PartitionId,
    pub bytes: u64,
    /// Of a copy: how many offsets it lacks.
    pub lag: Option<i64>,
}

pub struct LogDir {
    pub path: PathBuf,
    pub has_failed: bool,
    pub logs: Vec<Placed>,
}

impl<E: Env> Relocation<E> {
    /// Returns once nothing is left of the copy, unless it has become the replica.
    pub async fn abandon(&self) {
        self.is_abandoned.set(true);
        if self.copy.get().is_some() {
            self.ended.wait().await;
        }
    }
}

pub struct ListLogDirs;

impl Message for ListLogDirs {
    type Reply = Vec<LogDir>;

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        shard.answer_later(Priority::Background, to, async |shard| shard.log_dirs().await);
    }
}

pub struct Relocate(pub Vec<(PartitionId, Arc<Path>)>);

impl Message for Relocate {
    type Reply = Vec<Result<(), ErrorCode>>;

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        shard.answer_later(Priority::Background, to, async move |shard| {
            let mut results = Vec::new();
            for (id, dir) in self.0 {
                results.push(shard.begin_relocation(id, &dir).await);
            }
            results
        });
    }
}

impl<E: Env> Shard<E> {
    pub(super) fn start_relocations(self: &Rc<Self>) {
        let shard = self.clone();
        self.env.spawn(Priority::Background, async move {
            let Relocations { waiting, added } = &shard.relocations;
            loop {
                added.until(|| !waiting.borrow().is_empty()).await;
                let id = waiting.borrow_mut().pop_front().expect("one is waiting");
                shard.relocate(id).await;
            }
        });
    }

    /// Naming the directory that the replica is in cancels a move.
    async fn begin_relocation(&self, id: PartitionId, to: &Path) -> Result<(), ErrorCode> {
        let is_offline = self.offline_dirs.iter().any(|dir| dir == to);
        let target = self.stores.borrow().iter().find(|store| store.root == to).cloned();
        let target = target.ok_or(if is_offline { ErrorCode::KafkaStorageError } else { ErrorCode::LogDirNotFound })?;
        if self.live().is_cordoned(to) {
            return Err(ErrorCode::InvalidReplicaAssignment);
        }
        while let Some(earlier) = self.with_partition(id, |partition| partition.relocation.clone()).flatten() {
            if Rc::ptr_eq(&earlier.target, &target) && !earlier.is_abandoned.get() {
                return Ok(());
            }
            earlier.abandon().await;
            self.with_partition(id, |partition| partition.relocation.take_if(|known| Rc::ptr_eq(known, &earlier)));
        }
        let begun = self.with_partition(id, |partition| {
            if target.has_failed() || target.is_refusing() || !partition.log.is_writable() {
                return Err(ErrorCode::KafkaStorageError);
            }
            if !Rc::ptr_eq(&partition.store, &target) {
                let (copy, is_abandoned, ended) = Default::default();
                partition.relocation = Some(Rc::new(Relocation { target, copy, is_abandoned, ended }));
                let mut waiting = self.relocations.waiting.borrow_mut();
                if !waiting.contains(&id) {
                    waiting.push_back(id);
                }
                self.relocations.added.notify();
            }
            Ok(())
        });
        begun.unwrap_or(Err(ErrorCode::ReplicaNotAvailable))
    }

    async fn relocate(self: &Rc<Self>, id: PartitionId) {
        let found = self.with_partition(id, |it| Some((it.relocation.clone()?, it.store.clone(), it.log.clone())));
        let Some((relocation, source, log)) = found.flatten() else { return };
        let target = &relocation.target;
        target.until_free(id).await;
        let topic = self.cluster().topic(id.topic).map(|topic| topic.name.clone());
        let Some(topic) = topic.filter(|_| !relocation.is_abandoned.get() && !self.closing.get()) else { return };
        let copy =
            relocation.copy.get_or_init(|| target.open(id, &topic, log.config().clone(), RecoveredLog::default()));
        let passed = match self.fill(&relocation, copy, &source, &log).await {
            Ok(()) => source.pass_to(&log, target, copy).await,
            Err(Unavailable) => Ok(false),
        };
        let (name, to) = (self.name_of(id), target.root.display());
        match passed.map(|has_passed| has_passed && self.replace_log(id, target, copy)) {
            Ok(true) => {
                // Until the old log is gone for good, a start without the new directory would serve it as whole.
                source.remove(&log).await;
                if source.until_free(id).await {
                    copy.pause(false)
                } else {
                    copy.halt()
                }
                // One that is still loading waits on the old log.
                self.coordinators.stop(self, id);
                info!("moved {name} to {to}");
            }
            Ok(false) => {
                source.note_copied(&log, None);
                log.pause(false);
                self.take_role(id);
                target.remove(copy).await;
                warn!("gave up moving {name} to {to}");
            }
            Err(Unavailable) => warn!("{name} takes no writes until a restart, which decides its move to {to}"),
        }
        self.with_partition(id, |partition| partition.relocation.take_if(|known| Rc::ptr_eq(known, &relocation)));
        relocation.ended.keep(());
        self.take_role(id);
    }

    /// Ends well with the log paused and the copy level with it.
    async fn fill(
        self: &Rc<Self>,
        relocation: &Relocation<E>,
        copy: &Rc<Log>,
        source: &Rc<Store<E>>,
        log: &Rc<Log>,
    ) -> Result<(), Unavailable> {
        let (target, mut cuts, mut paused_at) = (&relocation.target, log.truncations(), None);
        let rate = || self.live().live.directory_move_rate.filter(|_| !relocation.is_abandoned.get());
        target.announce_copy(copy).await?;
        while log.is_writable() && !relocation.is_abandoned.get() && !self.closing.get() {
            if std::mem::replace(&mut cuts, log.truncations()) != log.truncations() {
                target.truncator.restart_at(copy, Offset(0)).await?;
                continue;
            }
            source.note_copied(log, Some(copy.next_offset()));
            let is_mending = self.with_partition(log.id, |partition| matches!(partition.role, Role::Mending));
            if log.is_paused() && is_mending == Some(false) && copy.next_offset() == log.next_offset() {
                return Ok(());
            }
            if paused_at.take_if(|since| self.env.now() > *since + LONGEST_PAUSE).is_some() {
                log.pause(false);
                self.take_role(log.id);
                self.env.sleep(LONGEST_PAUSE).await;
            }
            let (from, below) = (copy.next_offset().max(log.start_offset()), log.staged_offset());
            let max_bytes = rate().map_or(PORTION, |rate| portion_at(rate) as usize);
            let read = source.reader.read(log, from, ReadLimit { below, max_bytes, at_least_one: true }).await;
            let Some(batches) = read.ok().filter(|_| cuts == log.truncations()) else {
                self.env.sleep(RETRY).await;
                continue;
            };
            if !log.is_paused() {
                self.throttles.acquire(self, Throttle::Directory, batches.len(), rate).await;
            }
            // The start of a log may lie inside a batch, which can only be copied whole.
            let first = batches.headers().next().map_or(from, |first| first.base_offset.min(from));
            if first > copy.next_offset() {
                target.truncator.restart_at(copy, first).await?;
            }
            if batches.is_empty() {
                self.env.sleep(RETRY).await;
            }
            follower::copy(
                target,
                copy,
                LeaderEpoch(i32::MAX),
                batches.into_bytes(),
                log.committed_offset(),
                self.env.wall_ms(),
            )
            .or(Err(Unavailable))?;
            self.replication.until_synced(copy).await;
            if !copy.takes_batches() {
                break;
            }
            if copy.next_offset() >= below && !log.is_paused() {
                log.pause(true);
                paused_at = Some(self.env.now());
                self.take_role(log.id);
            }
        }
        Err(Unavailable)
    }

    /// Says whether the partition is still here.
    fn replace_log(&self, id: PartitionId, store: &Rc<Store<E>>, copy: &Rc<Log>) -> bool {
        let replaced = self.with_partition(id, |partition| {
            copy.pause(true);
            store.reconfigure(copy, partition.log.config().clone());
            store.commit_to(copy, partition.log.committed_offset());
            store.share(copy, partition.state.replicas.len() > 1);
            (partition.store, partition.log) = (store.clone(), copy.clone());
            self.mark_changed(&mut partition.watchers);
            if let Some(leading) = partition.leading() {
                (leading.leader.store, leading.leader.log) = (store.clone(), copy.clone());
            }
        });
        replaced.is_some()
    }

    async fn log_dirs(&self) -> Vec<LogDir> {
        let stores = self.stores.borrow().clone();
        let dir = |path: &PathBuf, has_failed| LogDir { path: path.clone(), has_failed, logs: Vec::new() };
        let online = stores.iter().map(|store| dir(&store.root, store.has_failed()));
        let mut dirs: Vec<_> = online.chain(self.offline_dirs.iter().map(|path| dir(path, true))).collect();
        let place_of = |store| stores.iter().position(|known| Rc::ptr_eq(known, &store)).expect("it is one of them");
        self.visit_partitions(|partition| {
            let (log, id) = (&partition.log, partition.log.id);
            dirs[place_of(partition.store.clone())].logs.push(Placed { id, bytes: log.size(), lag: None });
            if let Some(relocation) =
                partition.relocation.as_ref().filter(|it| !Rc::ptr_eq(&it.target, &partition.store))
            {
                let (bytes, end) =
                    relocation.copy.get().map_or((0, Offset(0)), |copy| (copy.size(), copy.next_offset()));
                let lag = Some((log.next_offset() - end.max(log.start_offset())).max(0));
                dirs[place_of(relocation.target.clone())].logs.push(Placed { id, bytes, lag });
            }
        })
        .await;
        dirs
    }
}
