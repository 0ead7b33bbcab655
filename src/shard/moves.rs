//! Moves a replica to another log directory of this broker. A copy is filled while the replica serves on, and takes
//! its place in a pause of two checkpoints. A restart discards an unfinished copy.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tracing::{info, warn};

use super::Shard;
use super::mailbox::{Message, ReplyTo};
use super::quotas::{Throttle, portion_at};
use crate::env::{Env, Priority, Promise, Signal};
use crate::replica::{Partition, follower};
use crate::storage::recovery::RecoveredLog;
use crate::storage::{Log, ReadLimit, Store, Unavailable};
use crate::types::{ErrorCode, LeaderEpoch, Offset, PartitionId};

const PORTION: usize = 2 << 20;
const RETRY: Duration = Duration::from_millis(2);
/// A copy that has not drawn level in this time lets the writes go on, and tries again later.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Move<E: Env> {
    target: Rc<Store<E>>,
    copy: OnceCell<Rc<Log>>,
    is_abandoned: Cell<bool>,
    ended: Promise<()>,
}

/// One runs at a time, so that each is done as soon as can be.
pub struct Moves<E: Env> {
    by_partition: RefCell<BTreeMap<PartitionId, Rc<Move<E>>>>,
    waiting: RefCell<VecDeque<PartitionId>>,
    added: Signal,
}

/// A replica, or the copy that will replace it.
pub struct LogInDir {
    pub id: PartitionId,
    pub bytes: u64,
    /// Of a copy: how many offsets it lacks.
    pub lag: Option<i64>,
}

pub struct LogDir {
    pub path: PathBuf,
    pub has_failed: bool,
    pub logs: Vec<LogInDir>,
}

pub struct ListLogDirs;

impl Message for ListLogDirs {
    type Reply = Vec<LogDir>;

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        shard.answer_later(Priority::Background, to, async |shard| list_log_dirs(shard).await);
    }
}

pub struct MoveReplicas(pub Vec<(PartitionId, Arc<Path>)>);

impl Message for MoveReplicas {
    type Reply = Vec<Result<(), ErrorCode>>;

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        shard.answer_later(Priority::Background, to, async move |shard| {
            let mut results = Vec::new();
            for (id, dir) in self.0 {
                results.push(shard.moves.begin(shard, id, &dir).await);
            }
            results
        });
    }
}

impl<E: Env> Moves<E> {
    pub fn new() -> Self {
        Self { by_partition: RefCell::default(), waiting: RefCell::default(), added: Signal::default() }
    }

    pub async fn run(shard: Rc<Shard<E>>) {
        let Self { waiting, added, .. } = &shard.moves;
        loop {
            added.until(|| !waiting.borrow().is_empty()).await;
            let id = waiting.borrow_mut().pop_front().expect("one is waiting");
            if let Some(next) = shard.moves.get(id) {
                next.run(&shard, id).await;
            }
        }
    }

    /// For a partition that is dropped. The caller must abandon the move.
    pub fn remove(&self, id: PartitionId) -> Option<Rc<Move<E>>> {
        self.by_partition.borrow_mut().remove(&id)
    }

    fn get(&self, id: PartitionId) -> Option<Rc<Move<E>>> {
        self.by_partition.borrow().get(&id).cloned()
    }

    /// Another may have taken its place.
    fn forget(&self, id: PartitionId, ended: &Move<E>) {
        if self.get(id).is_some_and(|known| std::ptr::eq(&*known, ended)) {
            self.remove(id);
        }
    }

    /// Naming the directory that the replica is in cancels a move.
    async fn begin(&self, shard: &Shard<E>, id: PartitionId, to: &Path) -> Result<(), ErrorCode> {
        let target = shard.dirs.find(to)?.clone();
        if shard.live().is_cordoned(to) {
            return Err(ErrorCode::InvalidReplicaAssignment);
        }
        while let Some(earlier) = self.get(id) {
            if Rc::ptr_eq(&earlier.target, &target) && !earlier.is_abandoned.get() {
                return Ok(());
            }
            earlier.abandon().await;
            self.forget(id, &earlier);
        }
        let (source, log) = shard.partitions.log(id).ok_or(ErrorCode::ReplicaNotAvailable)?;
        if target.has_failed() || target.is_refusing() || !log.is_writable() {
            return Err(ErrorCode::KafkaStorageError);
        }
        if !Rc::ptr_eq(&source, &target) {
            let (copy, is_abandoned, ended) = Default::default();
            self.by_partition.borrow_mut().insert(id, Rc::new(Move { target, copy, is_abandoned, ended }));
            if !self.waiting.borrow().contains(&id) {
                self.waiting.borrow_mut().push_back(id);
            }
            self.added.notify();
        }
        Ok(())
    }
}

impl<E: Env> Move<E> {
    /// Returns once nothing is left of the copy, unless it has become the replica.
    pub async fn abandon(&self) {
        self.is_abandoned.set(true);
        if self.copy.get().is_some() {
            self.ended.wait().await;
        }
    }

    async fn run(&self, shard: &Rc<Shard<E>>, id: PartitionId) {
        let Some((source, log)) = shard.partitions.log(id) else { return };
        let target = &self.target;
        target.until_free(id).await;
        let topic = shard.cluster().topic(id.topic).map(|topic| topic.name.clone());
        let Some(topic) = topic.filter(|_| !self.is_abandoned.get() && !shard.partitions.is_closing()) else { return };
        let copy = self.copy.get_or_init(|| target.open(id, &topic, log.config().clone(), RecoveredLog::default()));
        let passed = match self.fill(shard, copy, &source, &log).await {
            Ok(()) => source.pass_to(&log, target, copy).await,
            Err(Unavailable) => Ok(false),
        };
        let (name, to) = (shard.cluster().name_of(id), target.root.display());
        let replace = || shard.update(id, |partition, cx| partition.replace_log(target, copy, cx)).is_some();
        match passed.map(|has_passed| has_passed && replace()) {
            Ok(true) => {
                // Until the old log is gone for good, a start without the new directory would serve it as whole.
                source.remove(&log).await;
                if source.until_free(id).await {
                    copy.pause(false)
                } else {
                    copy.halt()
                }
                // One that is still loading waits on the old log.
                shard.coordinators.stop(shard, id);
                info!("moved {name} to {to}");
            }
            Ok(false) => {
                source.note_copied(&log, None);
                log.pause(false);
                shard.update(id, Partition::review_role);
                target.remove(copy).await;
                warn!("gave up moving {name} to {to}");
            }
            Err(Unavailable) => warn!("{name} takes no writes until a restart, which decides its move to {to}"),
        }
        shard.moves.forget(id, self);
        self.ended.keep(());
        shard.update(id, Partition::review_role);
    }

    /// Ends well with the log paused and the copy level with it.
    async fn fill(
        &self,
        shard: &Rc<Shard<E>>,
        copy: &Rc<Log>,
        source: &Rc<Store<E>>,
        log: &Rc<Log>,
    ) -> Result<(), Unavailable> {
        let (target, mut cuts, mut paused_at) = (&self.target, log.truncations(), None);
        let rate = || shard.live().live.directory_move_rate.filter(|_| !self.is_abandoned.get());
        target.announce_copy(copy).await?;
        while log.is_writable() && !self.is_abandoned.get() && !shard.partitions.is_closing() {
            if std::mem::replace(&mut cuts, log.truncations()) != log.truncations() {
                target.truncator.restart_at(copy, Offset(0)).await?;
                continue;
            }
            source.note_copied(log, Some(copy.next_offset()));
            let is_settled = shard.partitions.is(log.id, |partition| !partition.is_recovering());
            if log.is_paused() && is_settled && copy.next_offset() == log.next_offset() {
                return Ok(());
            }
            if paused_at.take_if(|since| shard.env.now() > *since + LONGEST_PAUSE).is_some() {
                log.pause(false);
                shard.update(log.id, Partition::review_role);
                shard.env.sleep(LONGEST_PAUSE).await;
            }
            let (from, below) = (copy.next_offset().max(log.start_offset()), log.staged_offset());
            let max_bytes = rate().map_or(PORTION, |rate| portion_at(rate) as usize);
            let read = source.reader.read(log, from, ReadLimit { below, max_bytes, at_least_one: true }).await;
            let Some(batches) = read.ok().filter(|_| cuts == log.truncations()) else {
                shard.env.sleep(RETRY).await;
                continue;
            };
            if !log.is_paused() {
                shard.throttles.acquire(shard, Throttle::Directory, batches.len(), rate).await;
            }
            // The start of a log may lie inside a batch, which can only be copied whole.
            let first = batches.headers().next().map_or(from, |first| first.base_offset.min(from));
            if first > copy.next_offset() {
                target.truncator.restart_at(copy, first).await?;
            }
            if batches.is_empty() {
                shard.env.sleep(RETRY).await;
            }
            let (batches, committed, now_ms) = (batches.into_bytes(), log.committed_offset(), shard.env.wall_ms());
            follower::copy(target, copy, LeaderEpoch(i32::MAX), batches, committed, now_ms).or(Err(Unavailable))?;
            shard.dirs.until(|| copy.durable_offset() >= copy.next_offset() || !copy.makes_progress()).await;
            if !copy.takes_batches() {
                break;
            }
            if copy.next_offset() >= below && !log.is_paused() {
                log.pause(true);
                paused_at = Some(shard.env.now());
                shard.update(log.id, Partition::review_role);
            }
        }
        Err(Unavailable)
    }
}

async fn list_log_dirs<E: Env>(shard: &Shard<E>) -> Vec<LogDir> {
    let (stores, offline) = (shard.dirs.stores(), shard.dirs.offline());
    let dir = |path: &PathBuf, has_failed| LogDir { path: path.clone(), has_failed, logs: Vec::new() };
    let online = stores.iter().map(|store| dir(&store.root, store.has_failed()));
    let mut dirs: Vec<_> = online.chain(offline.iter().map(|path| dir(path, true))).collect();
    let place_of = |store: &_| stores.iter().position(|known| Rc::ptr_eq(known, store)).expect("it is one of them");
    let list = |partition: &Partition<E>| {
        let (log, id) = (partition.log(), partition.log().id);
        dirs[place_of(partition.store())].logs.push(LogInDir { id, bytes: log.size(), lag: None });
        if let Some(moving) = shard.moves.get(id).filter(|it| !Rc::ptr_eq(&it.target, partition.store())) {
            let (bytes, end) = moving.copy.get().map_or((0, Offset(0)), |copy| (copy.size(), copy.next_offset()));
            let lag = Some((log.next_offset() - end.max(log.start_offset())).max(0));
            dirs[place_of(&moving.target)].logs.push(LogInDir { id, bytes, lag });
        }
    };
    shard.partitions.visit(list).await;
    dirs
}
