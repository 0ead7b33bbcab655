//! A broker without its network: the real quorum, recovery, stores and leaders, with the checker looking on.

mod partitions;
mod setup;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

pub use self::partitions::Partitions;
pub use self::setup::Setup;
use super::effects::{answers, append, effects_of};
use super::executor::Sim;
use super::history::{History, Sent};
use super::model;
use crate::config::{TopicConfig, VoterAddress};
use crate::controller::quorum::{Quorum, Settings};
use crate::env::{Disk, Env, Priority};
use crate::metadata::{ClusterIdentity, Partition, Record};
use crate::protocol::batch::Header;
use crate::protocol::validate::Checked;
use crate::replica::{Acks, Leader};
use crate::storage::directory::Identity;
use crate::storage::recovery::{self, RecoveredLog, Wanted};
use crate::storage::{Log, METADATA_LOG, StorageError, Store};
use crate::types::{ErrorCode, Id, LeaderEpoch, Level, NodeId, PartitionId, Waiter};

const NODE: NodeId = NodeId(1);
const SNAPSHOT_SLACK: u64 = 20 << 10;

pub struct Node {
    pub sim: Sim,
    pub setup: Setup,
    pub partitions: Rc<Partitions>,
    pub quorum: Rc<Quorum<Sim>>,
    pub epoch: LeaderEpoch,
    /// By shard, then by directory.
    stores: Vec<Vec<Rc<Store<Sim>>>>,
}

impl Node {
    pub async fn start(sim: &Sim, setup: &Setup, history: &Rc<RefCell<History>>) -> Result<Self, StorageError> {
        history.borrow_mut().starts += 1;
        let epoch = LeaderEpoch(history.borrow().starts);
        let quorum = open_quorum(sim, setup, history).await?;
        let image = quorum.image();
        history.borrow_mut().on_image(&image);
        identify(sim, setup, &image.identity, history).await?;

        let wanted: Vec<_> = image.topics().flat_map(|topic| setup.wanted(topic)).collect();
        let was_deleted = |topic| image.was_deleted(topic);
        let recovered =
            recovery::recover(sim, &setup.roots, &wanted, |topic, _| was_deleted(topic), setup.shards, &setup.tuning)
                .await?;
        let partitions = Rc::new(Partitions::new(history.clone(), setup.follows));
        let mut node = Self { sim: sim.clone(), setup: setup.clone(), partitions, quorum, epoch, stores: Vec::new() };
        let mut found = BTreeMap::new();
        for shares in recovered {
            let mut stores = Vec::new();
            for (dir, share) in shares.into_iter().enumerate() {
                let (store, mut events) = Store::start(sim.clone(), share.handover, setup.tuning.clone()).await?;
                let (partitions, clock) = (Rc::downgrade(&node.partitions), sim.clone());
                sim.spawn(Priority::Data, async move {
                    loop {
                        let id = events.next().await.partition();
                        partitions.upgrade().iter().for_each(|all| all.release(&clock, id));
                    }
                });
                stores.push(store);
                found.extend(share.logs.into_iter().map(|(id, log)| (id, (dir, log))));
            }
            node.stores.push(stores);
        }
        for wanted in &wanted {
            let log = node.open(wanted, found.remove(&wanted.id));
            if log.is_lost() {
                continue;
            }
            history.borrow_mut().on_recovered(log.id, log.start_offset(), log.next_offset());
            if setup.follows {
                history.borrow_mut().on_follower_recovered(log.id, log.start_offset(), log.committed_offset());
                history.borrow_mut().promise(log.id, log.durable_offset());
            }
        }
        Ok(node)
    }

    fn open(&self, wanted: &Wanted, found: Option<(usize, RecoveredLog)>) -> Rc<Log> {
        let (dir, found) = found.unwrap_or_else(|| (self.sim.below(self.setup.roots.len()), RecoveredLog::default()));
        let store = self.stores[wanted.shard.index()][dir].clone();
        let log = store.open(wanted.id, &wanted.topic, wanted.config.clone(), found);
        store.set_replicated(&log, self.setup.follows);
        self.partitions.leaders.borrow_mut().insert(log.id, Leader::new(store, log.clone(), self.epoch));
        log
    }

    /// Logs open without retention or compaction, so that they hold still while they are checked.
    pub fn start_cleaning(&self) {
        for wanted in self.quorum.image().topics().flat_map(|topic| self.setup.wanted(topic)) {
            let base = TopicConfig { index_interval_bytes: 200, ..TopicConfig::clone(&wanted.config) };
            let config = match &*wanted.topic {
                "keyed" => TopicConfig {
                    compacted: true,
                    min_dirty_ratio: 0.2,
                    max_compaction_lag_ms: 150,
                    delete_retention_ms: 10,
                    ..base
                },
                "aging" => TopicConfig {
                    retention_ms: Some(model::RETENTION_MS),
                    retention_bytes: Some(model::RETENTION_BYTES),
                    ..base
                },
                _ => continue,
            };
            self.partitions.store(wanted.id).reconfigure(&self.partitions.log(wanted.id), Arc::new(config));
        }
    }

    pub async fn commit(&mut self, records: Vec<Record>) -> Result<(), StorageError> {
        self.partitions.history.borrow_mut().on_proposed(&records);
        let term = self.quorum.active_term().ok_or_else(|| failure_of(&self.quorum))?;
        self.quorum.commit(term, &records).await.map_err(|_| failure_of(&self.quorum))?;
        self.partitions.history.borrow_mut().on_image(&self.quorum.image());
        Ok(())
    }

    /// Deletes any topic of that name, and makes a new one unless `count` is zero. The stores learn of both at once,
    /// as a shard that lags behind the controller would.
    pub async fn replace_topic(&mut self, name: &str, count: usize) -> Result<Vec<PartitionId>, StorageError> {
        let (old, id) = (self.quorum.image().topic_named(name).cloned(), Id::generate(|| self.sim.random()));
        let mut records: Vec<_> = old.iter().map(|old| Record::TopicDeleted { id: old.id }).collect();
        if count > 0 {
            let partitions = vec![Partition::new(vec![NODE]); count];
            records.push(Record::TopicCreated { id, name: name.to_owned(), overrides: BTreeMap::new(), partitions });
        }
        self.commit(records).await?;
        for (id, _) in old.iter().flat_map(|old| old.partitions_with_ids()) {
            let leader = self.partitions.leaders.borrow_mut().remove(&id).unwrap();
            leader.store().delete(leader.log()).await;
            let failed = answers(effects_of(&self.sim, |cx| leader.resign(ErrorCode::UnknownTopicId, cx)));
            failed.for_each(|(waiter, _)| _ = self.partitions.unanswered.borrow_mut().remove(waiter.0 as usize));
        }
        let image = self.quorum.image();
        let wanted = image.topic(id).into_iter().flat_map(|topic| self.setup.wanted(topic));
        Ok(wanted.map(|wanted| self.open(&wanted, None).id).collect())
    }

    pub fn produce(&self, id: PartitionId, batch: Bytes) {
        let history = &self.partitions.history;
        let header =
            Header { base_offset: history.borrow().ledger(id).next_offset(), ..Header::parse(&batch).unwrap() };
        if self.partitions.log(id).is_writable() {
            history.borrow_mut().on_sent(id, &batch, header.base_offset, self.epoch);
        }
        self.send(id, batch, header);
    }

    pub fn retry(&self, id: PartitionId, original: &Sent) {
        self.send(id, original.bytes.clone(), original.header);
    }

    fn send(&self, id: PartitionId, bytes: Bytes, header: Header) {
        let partitions = &self.partitions;
        let waiter = Waiter(partitions.unanswered.borrow_mut().insert(header) as u64);
        let batch = Checked { bytes, header, log_append_time: None };
        let mut leaders = partitions.leaders.borrow_mut();
        let leader = leaders.get_mut(&id).unwrap();
        let effects = effects_of(&self.sim, |cx| {
            if leader.epoch() != self.epoch {
                leader.renew(self.epoch, cx);
            }
            leader.append(append(id, batch, Acks::Leader), waiter, cx);
        });
        partitions.answer_all(id, effects);
    }

    /// Waits until every produce has its answer.
    pub async fn settle(&self) {
        self.partitions.answered.until(|| self.partitions.unanswered.borrow().is_empty()).await;
    }

    pub async fn stop(&self) -> Result<(), StorageError> {
        futures_util::future::try_join_all(self.stores.iter().flatten().map(Store::close)).await.map(drop)
    }
}

async fn open_quorum(sim: &Sim, setup: &Setup, history: &RefCell<History>) -> Result<Rc<Quorum<Sim>>, StorageError> {
    let root = setup.roots[0].clone();
    let snapshot = sim.read_small(&root.join(METADATA_LOG).join("snapshot")).await;
    let is_new = snapshot.is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound);
    let settings = Settings {
        node: NODE,
        voters: vec![VoterAddress { node: NODE, address: ("", 0).into() }],
        bootstrap_servers: Vec::new(),
        address: None,
        joins_voters: false,
        max_level: Level::LATEST,
        cluster_id: Some("simulated".to_owned()),
        root,
        election_timeout: Duration::ZERO,
        fetch_timeout: Duration::ZERO,
        snapshot_slack: SNAPSHOT_SLACK,
        belongs_to: None,
        properties_id: Id::default(),
    };
    let quorum = Quorum::start(sim.clone(), settings).await?;
    if is_new {
        history.borrow().on_bootstrap();
    }
    history.borrow_mut().on_bootstrapped();
    quorum.changed().until(|| quorum.active_term().is_some() || quorum.failure().is_some()).await;
    quorum.active_term().map(|_| quorum.clone()).ok_or_else(|| failure_of(&quorum))
}

fn failure_of(quorum: &Quorum<Sim>) -> StorageError {
    StorageError::Mismatch(quorum.failure().expect("only a failure deposes a sole voter"))
}

async fn identify(
    sim: &Sim,
    setup: &Setup,
    cluster: &ClusterIdentity,
    history: &RefCell<History>,
) -> Result<(), StorageError> {
    for root in &setup.roots {
        let found = Identity::read(sim, root).await?;
        history.borrow().on_identity_read(root, found.as_ref());
        if found.is_none() {
            let (directory, cluster_id) = (Id::generate(|| sim.random()), cluster.cluster_id.clone());
            let identity =
                Identity { directory, node: NODE, cluster_id, incarnation: cluster.incarnation, level: Level::LATEST };
            identity.write(sim, root).await?;
            history.borrow_mut().on_identity_written(root, identity);
        }
    }
    Ok(())
}
