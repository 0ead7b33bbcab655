//! One log with its leader, through many processes, and a model of what was written to it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::model::{Batch, Content, Model};
use crate::config::TopicConfig;
use crate::env::{Clock, Env, Priority};
use crate::protocol::batch::Header;
use crate::protocol::marker::{Marker, Outcome};
use crate::protocol::testing::BatchBuilder;
use crate::protocol::validate::Checked;
use crate::replica::{Acks, Leader};
use crate::sim::contents::Luck;
use crate::sim::drive::Drive;
use crate::sim::effects::{answers, append, effects_of};
use crate::sim::executor::{Executor, Sim};
use crate::sim::node::Setup;
use crate::storage::recovery::{self, Wanted};
use crate::storage::{Log, ReadLimit, Store};
use crate::types::{ErrorCode, Id, LeaderEpoch, Offset, PartitionId, ShardId, Waiter};

pub const DIR: &str = "/data0/t-0";
pub const NO_PRODUCER: i64 = -1;

#[derive(Clone)]
pub struct Rig {
    pub setup: Setup,
    pub config: TopicConfig,
    pub drive: Drive,
    pub model: Model,
    pub seed: u64,
}

impl Rig {
    /// About ten batches fill a segment.
    pub fn new(seed: u64) -> Self {
        let setup = Setup::small(1, 1);
        let config =
            TopicConfig { segment_bytes: 800, index_interval_bytes: 200, retention_ms: None, ..TopicConfig::default() };
        Self { drive: Drive::with_dirs(&setup.roots), setup, config, model: Model::default(), seed }
    }

    /// Starts a process, runs the script and kills the process. The log is one replica of several.
    pub fn run<T>(&mut self, script: impl AsyncFnOnce(&mut Replica) -> T) -> T {
        self.seed += 1;
        let mut executor = Executor::new(self.seed, self.drive.clone());
        let (sim, model) = (executor.sim.clone(), Rc::new(RefCell::new(self.model.clone())));
        let life = async { script(&mut self.start(&sim, &model).await).await };
        let result = executor.run(life);
        (self.drive, self.model) = (sim.device().drive.borrow().clone(), model.take());
        result
    }

    async fn start(&self, sim: &Sim, model: &Rc<RefCell<Model>>) -> Replica {
        let (id, tuning) = (PartitionId { topic: Id::generate(|| 7 << 32), index: 0 }, &self.setup.tuning);
        let wanted = [Wanted { id, topic: "t".into(), config: Arc::new(self.config.clone()), shard: ShardId(0) }];
        let recovered = recovery::recover(sim, &self.setup.roots, &wanted, |_, _| false, 1, tuning).await;
        let mut share = recovered.unwrap().remove(0).remove(0);
        let (store, mut events) = Store::start(sim.clone(), share.handover, tuning.clone()).await.unwrap();
        sim.spawn(Priority::Data, async move {
            loop {
                events.next().await;
            }
        });
        let log = store.open(id, "t", wanted[0].config.clone(), share.logs.remove(&id).unwrap_or_default());
        store.set_replicated(&log, true);
        assert!(log.next_offset().0 >= model.borrow().committed, "committed batches are gone");
        model.borrow_mut().cut(log.next_offset().0);
        let leader = Leader::new(store.clone(), log.clone(), LeaderEpoch(0));
        Replica { sim: sim.clone(), store, log, leader, model: model.clone(), is_compacted: self.config.compacted }
    }

    pub fn cut_power(&mut self) {
        self.drive.cut_power(Luck::from_seed(self.seed));
    }

    pub fn files(&self, ending: &str) -> Vec<PathBuf> {
        self.drive.files(Path::new(DIR), ending).unwrap_or_default().into_iter().map(|(path, _)| path).collect()
    }
}

pub struct Replica {
    pub sim: Sim,
    pub store: Rc<Store<Sim>>,
    pub log: Rc<Log>,
    pub leader: Leader<Sim>,
    pub model: Rc<RefCell<Model>>,
    is_compacted: bool,
}

pub fn checked(batch: BatchBuilder) -> Checked {
    let bytes = batch.build();
    Checked { header: Header::parse(&bytes).unwrap(), bytes, log_append_time: None }
}

pub fn marker(producer_id: i64, producer_epoch: i16, outcome: Outcome, is_v2: bool) -> Marker {
    Marker { producer_id, producer_epoch, coordinator_epoch: 5, outcome, is_v2 }
}

impl Replica {
    /// Writes the producer's next batch, in a transaction unless there is no producer.
    pub fn put(&mut self, producer: i64, key: u8) {
        let (epoch, sequence) = {
            let model = self.model.borrow();
            (model.epoch(producer).unwrap_or(0), model.next_sequence(producer))
        };
        let batch = BatchBuilder::new().record(Some(&[key]), b"value", self.sim.wall_ms());
        let is_transactional = producer != NO_PRODUCER;
        let batch = if is_transactional { batch.producer(producer, epoch, sequence).transactional() } else { batch };
        self.model.borrow_mut().batches.push(Batch {
            producer,
            epoch,
            content: Content::Record { key, is_transactional },
        });
        // After a cut below the high watermark, a producer's sequence may be forgotten.
        self.leader.write_for_coordinator(&self.sim, checked(batch)).unwrap();
    }

    /// What a client is told at once of a batch, if anything.
    pub fn offer(&mut self, batch: BatchBuilder) -> Option<Result<i64, ErrorCode>> {
        let batch = append(self.log.id, checked(batch), Acks::Leader);
        let (_, told) = answers(effects_of(&self.sim, |cx| self.leader.append(batch, Waiter(0), cx))).next()?;
        Some(told.map(|appended| appended.base_offset.0))
    }

    pub fn end(&mut self, producer: i64, outcome: Outcome, is_v2: bool) {
        let epoch = self.model.borrow().epoch(producer).unwrap_or(0) + i16::from(is_v2);
        self.model.borrow_mut().batches.push(Batch { producer, epoch, content: Content::Marker(outcome) });
        self.leader.write_marker(&self.sim, marker(producer, epoch, outcome, is_v2)).unwrap();
    }

    pub fn transact(&mut self, producer: i64, key: u8, outcome: Outcome) {
        self.put(producer, key);
        self.end(producer, outcome, true);
    }

    pub async fn sync(&self) {
        while self.log.durable_offset() < self.log.next_offset() {
            self.sim.sleep(Duration::from_millis(1)).await;
        }
    }

    pub async fn commit_to(&self, offset: i64) {
        self.sync().await;
        self.store.commit_to(&self.log, Offset(offset));
        let mut model = self.model.borrow_mut();
        model.committed = model.committed.max(offset);
    }

    pub async fn commit_all(&self) {
        self.commit_to(self.log.next_offset().0).await;
    }

    pub async fn truncate(&self, to: i64) {
        let committed = self.model.borrow().committed.min(to);
        self.model.borrow_mut().committed = committed;
        self.store.truncator.truncate(&self.log, Offset(to)).await.unwrap();
        self.model.borrow_mut().cut(self.log.next_offset().0);
    }

    pub async fn checkpoint(&self) {
        self.store.checkpoint_now().await.unwrap();
    }

    pub async fn headers(&self) -> Vec<Header> {
        let limit = ReadLimit { below: self.log.next_offset(), max_bytes: 1 << 20, at_least_one: true };
        self.store.reader.read(&self.log, self.log.start_offset(), limit).await.unwrap().headers().collect()
    }

    /// The offsets that a consumer of committed records is left with, by Kafka's rules for a client.
    pub async fn consume(&self, mut from: Offset, below: Offset) -> Vec<i64> {
        let mut seen = Vec::new();
        while from < below {
            let limit = ReadLimit { below, max_bytes: self.sim.below(900), at_least_one: true };
            let cached = self.log.read_cached(from, limit).and_then(|records| {
                self.store.reader.aborted_cached(&self.log, from, &records).map(|aborted| (records, aborted))
            });
            let (records, aborted) = match cached {
                Some(read) => read,
                None => self.store.reader.read_with_aborted(&self.log, from, limit).await.unwrap(),
            };
            assert!(aborted.is_sorted_by_key(|aborted| aborted.first));
            let (mut upcoming, mut aborting) = (aborted.iter().peekable(), BTreeSet::new());
            if records.is_empty() {
                break;
            }
            for batch in records.headers() {
                while let Some(begun) = upcoming.next_if(|aborted| aborted.first <= batch.last_offset()) {
                    aborting.insert(begun.producer_id);
                }
                if batch.is_control() {
                    aborting.remove(&batch.producer_id);
                } else if batch.count > 0 && !aborting.contains(&batch.producer_id) {
                    seen.push(batch.base_offset.0);
                }
                from = batch.next_offset();
            }
        }
        seen
    }

    /// Compares the stable offset, the producers and what consumers see with the model.
    pub async fn check(&self) {
        self.sync().await;
        let (log, model) = (&self.log, self.model.borrow().clone());
        let (start, stable) = (log.start_offset().0, log.stable_offset());
        assert_eq!(stable.0, model.stable(log.committed_offset().0).max(start), "the stable offset");
        let producers = log.describe_producers();
        let open: BTreeMap<_, _> = producers.iter().filter_map(|p| Some((p.id, p.open_since?.0))).collect();
        assert_eq!(open, model.open_below(model.end()), "the open transactions");
        for producer in producers {
            let epoch = model.epoch(producer.id);
            assert!(epoch.is_none_or(|epoch| epoch == producer.epoch), "the epoch of {}", producer.id);
        }
        for from in [start, start + self.sim.below((stable.0 - start) as usize + 1) as i64] {
            let seen = self.consume(Offset(from), stable).await;
            let is_superseded =
                |offset| (offset + 1..model.end()).any(|later| model.visible(later) == model.visible(offset));
            let is_expected = |&offset: &i64| {
                model.visible(offset).is_some()
                    && (seen.contains(&offset) || !self.is_compacted || !is_superseded(offset))
            };
            assert_eq!(seen, (from..stable.0).filter(is_expected).collect::<Vec<_>>(), "what is read from {from}");
        }
    }
}
