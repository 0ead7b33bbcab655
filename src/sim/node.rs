//! A broker without its network: the real quorum, recovery, stores and leaders, with the checker looking on.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::executor::Sim;
use super::history::{History, Sent};
use super::model;
use crate::config::{CleanerConfig, TopicConfig, VoterAddress};
use crate::controller::quorum::{Quorum, Settings};
use crate::env::{Disk, Env, Signal};
use crate::metadata::{Founding, Partition, Record, Topic};
use crate::protocol::batch::Header;
use crate::protocol::validate::Checked;
use crate::replica::{Acks, Appended, Leader};
use crate::storage::directory::Identity;
use crate::storage::recovery::{self, RecoveredLog, Wanted};
use crate::storage::{Log, METADATA_LOG, ReadLimit, StorageError, Store, Tuning, Unavailable};
use crate::types::{ErrorCode, Id, LeaderEpoch, Level, NodeId, Offset, PartitionId, ShardId};

const NODE: NodeId = NodeId(1);
const SNAPSHOT_SLACK: u64 = 20 << 10;

#[derive(Clone)]
pub struct Setup {
    pub roots: Vec<PathBuf>,
    pub shards: u16,
    /// A topic that is made again may then move to other shards.
    pub shards_follow_ids: bool,
    /// The seeded workload uses topics that expire and are compacted.
    pub cleans: bool,
    /// Its logs are a follower's: they copy batches, are told what is committed, and are cut.
    pub follows: bool,
    pub tuning: Tuning,
}

impl Setup {
    /// Small enough that a few dozen batches reach every path.
    pub fn small(dirs: usize, shards: u16) -> Self {
        let tuning = Tuning {
            level: Level::LATEST,
            journal_bytes: 64 << 10,
            commit_bytes: 3000,
            prefill_bytes: 20 << 10,
            bulk_bytes: 3000,
            write_behind_bytes: 3500,
            write_bytes: 8000,
            growth_bytes: (8 << 10, 8 << 10),
            checkpoint_bytes: 1 << 20,
            checkpoint_partitions: 100,
            checkpoint_interval: Duration::from_secs(30),
            crowd_partitions: usize::MAX,
            index_spill_bytes: 40,
            vouch_delay: Duration::from_millis(2),
            gather_time: Duration::from_millis(10),
            unsynced_bytes: 16 << 10,
            unsynced_time: Duration::from_millis(200),
            window_bytes: 4096,
            tail_cache_bytes: 20 << 10,
            cold_cache_bytes: 16 << 10,
            index_cache_bytes: 64,
            buffer_limit_bytes: usize::MAX,
            open_files: 2,
            producer_expiry_ms: 86_400_000,
            cleaner: CleanerConfig {
                initial_delay: Duration::ZERO,
                retention_interval: Duration::from_millis(5),
                compacts: true,
                backoff: Duration::from_millis(5),
                map_bytes: 1 << 20,
                bytes_per_second: f64::MAX,
                scrub_interval: None,
                scrub_bytes_per_second: 1e6,
            },
            clean_io_bytes: 4096,
            swap_bytes: 3000,
            free_step_bytes: 2000,
            shards: shards.into(),
            stall_timeout: Duration::from_secs(1),
        };
        Self {
            roots: (0..dirs).map(|dir| format!("/data{dir}").into()).collect(),
            shards,
            shards_follow_ids: false,
            cleans: false,
            follows: false,
            tuning,
        }
    }

    fn wanted(&self, topic: &Topic) -> impl Iterator<Item = Wanted> {
        let segment_bytes = match &*topic.name {
            "tiny" => 400,
            "long" => 1 << 30,
            "keyed" | "aging" => 2500,
            _ => 14_000,
        };
        let config = Arc::new(TopicConfig {
            segment_bytes,
            index_interval_bytes: 600,
            retention_ms: None,
            ..TopicConfig::default()
        });
        topic.partitions_with_ids().map(move |(id, _)| {
            let first = if self.shards_follow_ids { id.topic.0.as_bytes()[0].into() } else { 0 };
            let shard = ShardId((first + id.index as u16) % self.shards);
            Wanted { id, topic: topic.name.clone(), config: config.clone(), shard }
        })
    }
}

/// What the node's tasks share. A leader's token is the header that the batch should have in the log.
pub struct Partitions {
    pub history: Rc<RefCell<History>>,
    leaders: RefCell<BTreeMap<PartitionId, Leader<Sim, Header>>>,
    unanswered: Cell<usize>,
    answered: Signal,
    /// Produces and reads that failed.
    pub errors: Cell<usize>,
    follows: bool,
}

impl Partitions {
    pub fn ids(&self) -> Vec<PartitionId> {
        self.leaders.borrow().keys().copied().collect()
    }

    pub fn log(&self, id: PartitionId) -> Rc<Log> {
        self.leaders.borrow()[&id].log.clone()
    }

    pub fn store(&self, id: PartitionId) -> Rc<Store<Sim>> {
        self.leaders.borrow()[&id].store.clone()
    }

    fn release(&self, id: PartitionId) {
        if let Some(leader) = self.leaders.borrow_mut().get_mut(&id) {
            leader.release(Default::default, |header, result| self.answer(id, header, result));
            // A follower reports this to its leader.
            if self.follows && self.history.borrow().ledger(id).cut.is_none() {
                self.history.borrow_mut().promise(id, leader.log.durable_offset());
            }
        }
    }

    fn answer(&self, id: PartitionId, header: Header, result: Result<Appended, ErrorCode>) {
        match result {
            Ok(appended) => {
                assert_eq!(appended.base_offset, header.base_offset, "{id:?} gave a batch the wrong offset");
                self.history.borrow_mut().promise(id, header.next_offset());
            }
            Err(code) => {
                assert_eq!(code, ErrorCode::KafkaStorageError, "{id:?} refused a good batch");
                self.errors.update(|count| count + 1);
            }
        }
        self.unanswered.update(|count| count - 1);
        self.answered.notify();
    }

    /// Checks what it reads, and gives the offset to go on from.
    pub async fn read(&self, id: PartitionId, from: Offset, limit: ReadLimit) -> Result<Offset, Unavailable> {
        Ok(self.read_with_gaps(id, from, limit).await?.0)
    }

    async fn read_with_gaps(
        &self,
        id: PartitionId,
        from: Offset,
        limit: ReadLimit,
    ) -> Result<(Offset, Vec<Offset>), Unavailable> {
        let records = self.store(id).read(&self.log(id), from, limit).await?;
        let (is_promise, mut history) = (!records.is_empty() && !self.follows, self.history.borrow_mut());
        let (next, gaps) = history.on_read(id, from, &records.into_pieces().concat());
        // Between replicas, batches are read before they are durable.
        if is_promise {
            history.promise(id, next);
        }
        Ok((next, gaps))
    }

    /// Shows the checker the log's start, as any response would show it to a client.
    pub fn start_offset(&self, id: PartitionId) -> Offset {
        let start = self.log(id).start_offset();
        self.history.borrow_mut().on_start(id, start);
        start
    }

    pub async fn trim(&self, id: PartitionId, start: Offset) -> Result<(), Unavailable> {
        let (store, log) = (self.store(id), self.log(id));
        self.history.borrow_mut().on_trim(id, start);
        store.raise_start(&log, start)?;
        store.checkpoint_now().await?;
        assert!(!log.is_readable() || self.start_offset(id) >= start, "{id:?} does not start at {start}");
        Ok(())
    }

    /// Nothing may clean the log meanwhile.
    pub async fn read_all(&self, id: PartitionId) -> Result<(), Unavailable> {
        let (log, start) = (self.log(id), self.start_offset(id));
        let (mut from, mut missing) = (start, BTreeSet::new());
        if !log.is_readable() {
            return Err(Unavailable);
        }
        let limit = ReadLimit { below: log.durable_offset(), max_bytes: 1 << 20, at_least_one: true };
        let last_end = self.history.borrow().ledger(id).sent.last().map_or(start, |last| last.header.next_offset());
        while from < limit.below.min(last_end) {
            let (next, gaps) = self.read_with_gaps(id, from, limit).await?;
            assert!(next > from, "{id:?} gives nothing at {from}");
            from = next;
            missing.extend(gaps);
        }
        self.history.borrow().ledger(id).check_whole(start, &missing);
        Ok(())
    }
}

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
        identify(sim, setup, &image.founding, history).await?;

        let wanted: Vec<_> = image.topics().flat_map(|topic| setup.wanted(topic)).collect();
        let was_deleted = |topic| image.was_deleted(topic);
        let recovered =
            recovery::recover(sim, &setup.roots, &wanted, |topic, _| was_deleted(topic), setup.shards, &setup.tuning)
                .await?;
        let partitions = Rc::new(Partitions {
            history: history.clone(),
            leaders: RefCell::default(),
            unanswered: Cell::default(),
            answered: Signal::default(),
            errors: Cell::default(),
            follows: setup.follows,
        });
        let mut node = Self { sim: sim.clone(), setup: setup.clone(), partitions, quorum, epoch, stores: Vec::new() };
        let mut found = BTreeMap::new();
        for shares in recovered {
            let mut stores = Vec::new();
            for (dir, share) in shares.into_iter().enumerate() {
                let partitions = Rc::downgrade(&node.partitions);
                let on_change = move |log: &Log| partitions.upgrade().iter().for_each(|all| all.release(log.id));
                stores.push(Store::start(sim.clone(), share.handover, setup.tuning.clone(), on_change).await?);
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
        store.share(&log, self.setup.follows);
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
            let mut leader = self.partitions.leaders.borrow_mut().remove(&id).unwrap();
            leader.store.delete(&leader.log).await;
            leader.fail_all(ErrorCode::UnknownTopicId, |_, _| self.partitions.unanswered.update(|count| count - 1));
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
            history.borrow_mut().on_sent(id, &batch, self.epoch);
        }
        self.send(id, batch, header);
    }

    pub fn retry(&self, id: PartitionId, original: &Sent) {
        self.send(id, original.bytes.clone(), original.header);
    }

    fn send(&self, id: PartitionId, bytes: Bytes, header: Header) {
        let partitions = &self.partitions;
        partitions.unanswered.update(|count| count + 1);
        let batch = Checked { bytes, header, log_append_time: None };
        let mut leaders = partitions.leaders.borrow_mut();
        let leader = leaders.get_mut(&id).unwrap();
        leader.epoch = self.epoch;
        leader.append(&self.sim, batch, Acks::Leader, header, |header, result| partitions.answer(id, header, result));
    }

    /// Waits until every produce has its answer.
    pub async fn settle(&self) {
        self.partitions.answered.until(|| self.partitions.unanswered.get() == 0).await;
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
        bootstrap: Vec::new(),
        address: None,
        joins_voters: false,
        max_level: Level::LATEST,
        cluster_id: Some("simulated".to_owned()),
        root,
        election_timeout: Duration::ZERO,
        fetch_timeout: Duration::ZERO,
        snapshot_slack: SNAPSHOT_SLACK,
        belongs_to: None,
    };
    let quorum = Quorum::start(sim.clone(), settings).await?;
    if is_new {
        history.borrow().on_founding();
    }
    history.borrow_mut().on_founded();
    quorum.changed().until(|| quorum.active_term().is_some() || quorum.failure().is_some()).await;
    quorum.active_term().map(|_| quorum.clone()).ok_or_else(|| failure_of(&quorum))
}

fn failure_of(quorum: &Quorum<Sim>) -> StorageError {
    StorageError::Mismatch(quorum.failure().expect("only a failure deposes a sole voter"))
}

async fn identify(
    sim: &Sim,
    setup: &Setup,
    cluster: &Founding,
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
