//! The partitions that a shard owns: opening, dropping and appending.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures_util::{StreamExt, stream};
use rustc_hash::FxHashMap;

use super::mailbox::ReplyTo;
use super::messages::{Read, Reply};
use super::{Change, Shard};
use crate::controller::{BrokerRun, Command};
use crate::coordinator::group::OFFSETS_TOPIC;
use crate::env::Env;
use crate::protocol::validate::Checked;
use crate::replica::Leader;
use crate::storage::recovery::RecoveredLog;
use crate::storage::{Log, Store};
use crate::types::{ErrorCode, PartitionId};

const CHANGES_PER_TURN: usize = 512;
const DELETIONS_AT_ONCE: usize = 16;

pub struct Partition<E: Env> {
    pub leader: Leader<E, ReplyTo>,
    /// Keys of `Partitions::parked`.
    pub watchers: BTreeSet<ReplyTo>,
}

pub struct Partitions<E: Env> {
    pub owned: FxHashMap<PartitionId, Partition<E>>,
    /// Reads that wait for a high watermark to move.
    pub parked: FxHashMap<ReplyTo, Read>,
}

impl<E: Env> Default for Partitions<E> {
    fn default() -> Self {
        Self { owned: FxHashMap::default(), parked: FxHashMap::default() }
    }
}

impl<E: Env> Shard<E> {
    pub(super) fn append(&self, id: PartitionId, batch: Checked, to: ReplyTo) {
        let answer = |to, result| self.reply(to, Reply::Appended(result));
        match self.partitions.borrow_mut().owned.get_mut(&id).filter(|_| !self.closing.get()) {
            Some(partition) => partition.leader.append(batch, self.env.wall_ms(), to, answer),
            None => answer(to, Err(ErrorCode::NotLeaderOrFollower)),
        }
    }

    pub(super) fn on_log_change(self: &Rc<Self>, log: &Log) {
        let watchers = match self.partitions.borrow_mut().owned.get_mut(&log.id) {
            Some(partition) => {
                self.release_group_answers(log.id, partition.leader.high_watermark());
                self.release(partition, ErrorCode::KafkaStorageError)
            }
            None => return,
        };
        self.wake_reads(watchers);
        if !log.is_writable() {
            self.lose_coordinator(log.id);
        }
        if log.is_lost() {
            let node = self.config.node_id;
            let broker = BrokerRun { node, epoch: self.view().image.brokers[&node].epoch };
            drop(self.command(Command::ReplicasLost { broker, ids: vec![log.id] }));
        }
    }

    /// Answers the produces that are done, and gives the reads to wake.
    fn release(&self, partition: &mut Partition<E>, error: ErrorCode) -> BTreeSet<ReplyTo> {
        partition.leader.release(error, |to, result| self.reply(to, Reply::Appended(result)));
        std::mem::take(&mut partition.watchers)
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
                Change::Open(wanted, epoch) => {
                    let (store, recovered) =
                        found.remove(&wanted.id).unwrap_or_else(|| (self.emptiest_store(), RecoveredLog::default()));
                    let log = store.open(wanted.id, &wanted.topic, wanted.config, recovered);
                    let partition =
                        Partition { leader: Leader::new(store, log.clone(), epoch), watchers: BTreeSet::new() };
                    self.partitions.borrow_mut().owned.insert(wanted.id, partition);
                    if *wanted.topic == *OFFSETS_TOPIC {
                        self.gain_coordinator(wanted.id);
                    }
                    self.on_log_change(&log);
                }
                Change::Lead(id, epoch) => {
                    if let Some(partition) = self.partitions.borrow_mut().owned.get_mut(&id) {
                        partition.leader.epoch = epoch;
                    }
                }
                Change::Configure(id, config) => {
                    if let Some(Partition { leader, .. }) = self.partitions.borrow().owned.get(&id) {
                        leader.store.reconfigure(&leader.log, config);
                    }
                }
                Change::Drop(id) => {
                    self.lose_coordinator(id);
                    dropped.extend(self.partitions.borrow_mut().owned.remove(&id));
                }
            }
            if count % CHANGES_PER_TURN == 0 {
                self.env.yield_now().await;
            }
        }
        let delete = async |(count, mut partition): (usize, Partition<E>)| {
            partition.leader.store.delete(&partition.leader.log).await;
            self.wake_reads(self.release(&mut partition, ErrorCode::UnknownTopicOrPartition));
            if count % CHANGES_PER_TURN < DELETIONS_AT_ONCE {
                self.env.yield_now().await;
            }
        };
        stream::iter(dropped).enumerate().for_each_concurrent(DELETIONS_AT_ONCE, delete).await;
    }

    fn emptiest_store(&self) -> Rc<Store<E>> {
        self.stores.borrow().iter().min_by_key(|store| store.log_count()).expect("there is a log directory").clone()
    }
}
