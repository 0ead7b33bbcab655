//! The replicas that a shard owns: opening, dropping and appending.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::{StreamExt, stream};
use rustc_hash::FxHashMap;

use super::appends::AppendReply;
use super::mailbox::ReplyTo;
use super::relocation::Relocation;
use super::replication::{Following, Leading};
use super::subscriptions::Watchers;
use super::{Change, Shard};
use crate::env::{Env, Priority, Promise};
use crate::metadata;
use crate::replica::Leader;
use crate::storage::recovery::{RecoveredLog, Wanted};
use crate::storage::{Event, Log, Store};
use crate::types::{ErrorCode, LeaderEpoch, LogEnd, NodeId, Offset, PartitionId};

const CHANGES_PER_TURN: usize = 512;
const DELETIONS_AT_ONCE: usize = 16;

/// Last, whether the topic is deleted.
type Dropped<E> = (Rc<Store<E>>, Rc<Log>, Option<Rc<Relocation<E>>>, bool);

pub enum Role<E: Env> {
    Leading(Leading<E>),
    Following(Following),
    /// There is no leader to follow, or the log is damaged.
    Idle,
    /// The log is being cut, or the controller told of its loss. Nothing else starts until that has ended.
    Mending,
}

pub struct Partition<E: Env> {
    pub store: Rc<Store<E>>,
    pub log: Rc<Log>,
    pub state: metadata::Partition,
    pub min_isr: usize,
    /// Its topic's name, if a coordinator keeps its state there.
    pub internal_topic: Option<&'static str>,
    pub role: Role<E>,
    /// The controller has committed that this replica has lost its data.
    pub is_known_lost: bool,
    /// It is compacted, and may have missed tombstones while it was no replica, or since it was copied.
    pub may_have_dead_keys: bool,
    /// Where its log ended when it was opened, if the last run did not stop cleanly.
    pub unproven_end: Option<LogEnd>,
    /// It led in this epoch, until it met a follower that should lead instead.
    pub resigned_in: Option<LeaderEpoch>,
    pub relocation: Option<Rc<Relocation<E>>>,
    pub watchers: Watchers,
    /// The high watermark and the log start that they have seen. The last stable offset follows from these.
    announced: (Offset, Offset),
}

impl<E: Env> Partition<E> {
    pub fn leading(&mut self) -> Option<&mut Leading<E>> {
        if let Role::Leading(leading) = &mut self.role { Some(leading) } else { None }
    }

    pub fn following(&mut self) -> Option<&mut Following> {
        if let Role::Following(following) = &mut self.role { Some(following) } else { None }
    }

    /// What to tell a client that needs the leader.
    pub fn refusal(&self) -> ErrorCode {
        if self.log.is_readable() { ErrorCode::NotLeaderOrFollower } else { ErrorCode::KafkaStorageError }
    }
}

pub struct Partitions<E: Env> {
    pub owned: FxHashMap<PartitionId, Partition<E>>,
}

impl<E: Env> Default for Partitions<E> {
    fn default() -> Self {
        Self { owned: FxHashMap::default() }
    }
}

impl<E: Env> Shard<E> {
    pub(super) fn with_partition<T>(&self, id: PartitionId, action: impl FnOnce(&mut Partition<E>) -> T) -> Option<T> {
        self.partitions.borrow_mut().owned.get_mut(&id).map(action)
    }

    /// Lets other tasks run between them, so it may miss one that is opened meanwhile.
    pub(super) async fn visit_partitions(&self, mut visit: impl FnMut(&Partition<E>)) {
        let ids: Vec<_> = self.partitions.borrow().owned.keys().copied().collect();
        for some in ids.chunks(CHANGES_PER_TURN) {
            some.iter().for_each(|&id| _ = self.with_partition(id, |partition| visit(partition)));
            self.env.yield_now().await;
        }
    }

    pub(super) fn write_to<T>(
        &self,
        id: PartitionId,
        write: impl FnOnce(&mut Leader<E, ReplyTo<AppendReply>>) -> T,
    ) -> Result<T, ErrorCode> {
        match self.partitions.borrow_mut().owned.get_mut(&id).filter(|_| !self.closing.get()) {
            Some(Partition { role: Role::Leading(leading), log, .. }) if !log.is_paused() => {
                let outcome = write(&mut leading.leader);
                self.keep_time_for(leading);
                Ok(outcome)
            }
            other => Err(other.map_or(ErrorCode::NotLeaderOrFollower, |partition| partition.refusal())),
        }
    }

    pub(super) fn on_log_event(self: &Rc<Self>, event: Event) {
        self.replication.on_log_change();
        self.advance(event.partition(), |_| {});
        if let Event::Availability(id) = event {
            self.take_role(id);
        }
    }

    /// Makes a change to a partition, and then does all that its offsets now allow.
    pub(super) fn advance(self: &Rc<Self>, id: PartitionId, change: impl FnOnce(&mut Partition<E>)) {
        self.with_partition(id, |partition| {
            change(partition);
            match &mut partition.role {
                Role::Leading(leading) => self.advance_leader(leading),
                Role::Following(following) => self.advance_follower(following, &partition.store, &partition.log),
                Role::Idle | Role::Mending => {}
            }
            let (committed, start) = (partition.log.committed_offset(), partition.log.start_offset());
            let before = std::mem::replace(&mut partition.announced, (committed, start));
            if before.0 != committed && partition.internal_topic.is_some() {
                self.coordinators.on_committed(self, id, committed);
            }
            if before != (committed, start) {
                self.mark_changed(&mut partition.watchers);
            }
        });
    }

    /// `found` is what recovery found of the partitions that are opened.
    pub(super) async fn apply(
        self: &Rc<Self>,
        changes: Vec<Change>,
        mut found: BTreeMap<PartitionId, (Rc<Store<E>>, RecoveredLog)>,
    ) {
        let mut dropped = Vec::new();
        for (count, change) in (1..).zip(changes) {
            match change {
                Change::Cluster(image, config) => self.meet_cluster(*image, config),
                Change::Open(wanted, state) => {
                    let (found, stores) = (found.remove(&wanted.id), self.stores.borrow().clone());
                    for store in stores {
                        store.until_free(wanted.id).await;
                    }
                    self.open(wanted, state, found);
                }
                Change::Update(id, state) => {
                    self.with_partition(id, |partition| self.update(partition, state));
                    self.take_role(id);
                }
                Change::Configure(id, config) => {
                    self.with_partition(id, |partition| {
                        partition.min_isr = config.min_insync_replicas;
                        partition.store.reconfigure(&partition.log, config);
                    });
                    self.take_role(id);
                }
                Change::Drop(id) | Change::Leave(id) => {
                    let is_deleted = matches!(change, Change::Drop(_));
                    let code =
                        if is_deleted { ErrorCode::UnknownTopicOrPartition } else { ErrorCode::NotLeaderOrFollower };
                    self.end_role(id, Role::Idle, code);
                    self.replication.forget(id);
                    let Some(partition) = self.partitions.borrow_mut().owned.remove(&id) else { continue };
                    dropped.push((partition.store, partition.log, partition.relocation, is_deleted));
                }
            }
            if count % CHANGES_PER_TURN == 0 {
                self.env.yield_now().await;
            }
        }
        let delete = async |(count, (store, log, relocation, is_deleted)): (usize, Dropped<E>)| {
            let (done, owner) = (Rc::new(Promise::default()), store.clone());
            let keeper = done.clone();
            self.env.spawn(Priority::Control, async move {
                if let Some(relocation) = relocation {
                    relocation.abandon().await;
                }
                if is_deleted {
                    owner.delete(&log).await
                } else {
                    owner.remove(&log).await
                }
                keeper.keep(());
            });
            // One disk that hangs must not keep the metadata from all the broker's partitions.
            futures_lite::future::or(async { _ = done.wait().await }, store.until_stuck()).await;
            if count % CHANGES_PER_TURN < DELETIONS_AT_ONCE {
                self.env.yield_now().await;
            }
        };
        stream::iter(dropped).enumerate().for_each_concurrent(DELETIONS_AT_ONCE, delete).await;
        self.replication.on_log_change();
    }

    fn update(&self, partition: &mut Partition<E>, state: metadata::Partition) {
        let (node, before) = (self.config.node_id, &partition.state);
        if state.leader == Some(node) {
            let missing_from =
                |isr: &[NodeId], other: &[NodeId]| other.iter().filter(|&node| !isr.contains(node)).count();
            self.tally.isr_shrinks.update(|count| count + missing_from(&state.isr, &before.isr));
            self.tally.isr_expands.update(|count| count + missing_from(&before.isr, &state.isr));
        }
        // It has been dropped and added again while this broker heard nothing.
        partition.may_have_dead_keys |=
            state.is_adding(node) && !before.is_adding(node) && partition.log.is_compacted();
        partition.may_have_dead_keys &= !state.may_elect(node);
        partition.state = state;
        self.mark_changed(&mut partition.watchers);
    }

    fn open(self: &Rc<Self>, wanted: Wanted, state: metadata::Partition, found: Option<(Rc<Store<E>>, RecoveredLog)>) {
        let (Wanted { id, topic, config, .. }, is_new) = (wanted, found.is_none());
        let (store, found) = found.unwrap_or_else(|| (self.emptiest_store(), RecoveredLog::default()));
        let (min_isr, node) = (config.min_insync_replicas, self.config.node_id);
        let log = store.open(id, &topic, config, found);
        if is_new && self.stores.borrow().len() + self.offline_dirs.len() > 1 {
            store.announce(&log, state.epoch);
        }
        let continuity = &self.replication.continuity;
        let (was_away, unproven_end) =
            (state.is_adding(node) || continuity.is_catching_up, continuity.unproven_end(&log));
        let may_have_dead_keys = was_away && !state.may_elect(node) && log.is_compacted() && !is_new;
        // All of a sole replica is committed, and must stay so if it gains followers before its next write.
        store.share(&log, state.replicas.len() > 1);
        let partition = Partition {
            store,
            log,
            state,
            min_isr,
            internal_topic: metadata::Topic::INTERNAL.into_iter().find(|name| **name == *topic),
            role: Role::Idle,
            is_known_lost: false,
            may_have_dead_keys,
            unproven_end,
            resigned_in: None,
            relocation: None,
            watchers: Watchers::default(),
            announced: (Offset(-1), Offset(-1)),
        };
        self.partitions.borrow_mut().owned.insert(id, partition);
        self.take_role(id);
    }

    fn emptiest_store(&self) -> Rc<Store<E>> {
        let (stores, config) = (self.stores.borrow(), self.live());
        // Each shard starts with another directory, or the first partitions would all go to one.
        let in_turn = stores.iter().cycle().skip(self.id.index()).take(stores.len());
        in_turn
            .min_by_key(|store| {
                (store.has_failed(), config.is_cordoned(&store.root), store.is_refusing(), store.log_count())
            })
            .expect("there is a log directory")
            .clone()
    }
}
