//! A machine for scripted scenarios. The checker looks on, as it does in the seeded workloads.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use crate::env::{Clock, Env};
use crate::protocol::testing::BatchBuilder;
use crate::sim::contents::Luck;
use crate::sim::drive::Drive;
use crate::sim::executor::Executor;
use crate::sim::history::History;
use crate::sim::node::{Node, Setup};
use crate::sim::{copying, logs, workload};
use crate::storage::StorageError;
use crate::types::{LeaderEpoch, Offset, PartitionId};

/// Batch sizes that go through the journal, and past it.
pub const SMALL: usize = 200;
pub const BULK: usize = 3200;

#[derive(Clone)]
pub struct Machine {
    pub setup: Setup,
    pub drive: Drive,
    pub history: History,
    pub seed: u64,
    /// What the latest process logged.
    pub log: String,
}

impl Machine {
    /// Has one topic of two partitions, one on each shard. It checkpoints only when it has to.
    pub fn with_topic(name: &str) -> (Self, [PartitionId; 2]) {
        let mut setup = Setup::small(1, 2);
        setup.tuning.journal_bytes = 128 << 10;
        let drive = Drive::with_dirs(&setup.roots);
        let mut machine = Self { setup, drive, history: History::default(), seed: 0, log: String::new() };
        let ids = machine.run(async |node| node.replace_topic(name, 2).await.unwrap());
        (machine, ids.try_into().unwrap())
    }

    /// The same as a follower of that topic.
    pub fn following(name: &str) -> (Self, [PartitionId; 2]) {
        let (mut machine, ids) = Self::with_topic(name);
        machine.setup.follows = true;
        (machine, ids)
    }

    /// Runs the script, and gives the machine as a kill before each step that changes the drive would leave it.
    pub fn killed_at_each_step(&mut self, script: impl AsyncFnOnce(&mut Node, &dyn Fn(&Node))) -> Vec<Self> {
        let points = Rc::new(RefCell::new(Vec::new()));
        let from_here = |node: &Node| {
            let (points, history) = (points.clone(), node.partitions.history.clone());
            node.sim.device().before_each_step(move |step, drive| {
                points.borrow_mut().extend(step.op.changes_drive().then(|| (drive.clone(), history.borrow().clone())));
                None
            });
        };
        self.run(async |node| script(node, &from_here).await);
        let killed = |(drive, history)| Self { drive, history, log: String::new(), setup: self.setup.clone(), ..*self };
        points.take().into_iter().chain([(self.drive.clone(), self.history.clone())]).map(killed).collect()
    }

    /// Starts a process, runs the script and kills the process.
    pub fn try_run<T>(&mut self, script: impl AsyncFnOnce(&mut Node) -> T) -> Result<T, StorageError> {
        self.seed += 1;
        let mut executor = Executor::new(self.seed, self.drive.clone());
        let (sim, history) = (executor.sim.clone(), Rc::new(RefCell::new(self.history.clone())));
        let life = async { Ok(script(&mut Node::start(&sim, &self.setup, &history).await?).await) };
        let (result, log) = logs::during(|| executor.run(life));
        (self.drive, self.history, self.log) = (sim.device().drive.borrow().clone(), history.take(), log);
        result
    }

    pub fn run<T>(&mut self, script: impl AsyncFnOnce(&mut Node) -> T) -> T {
        self.try_run(script).unwrap()
    }

    /// Ends with a clean stop instead of a kill.
    pub fn run_and_stop(&mut self, script: impl AsyncFnOnce(&mut Node)) {
        self.run(async |node| {
            script(node).await;
            node.stop().await.unwrap();
        });
    }

    /// Drops all that is not synced.
    pub fn cut_power(&mut self) {
        self.drive.cut_power(Luck::none());
    }

    pub fn verify(&mut self) {
        self.run(async |node| {
            workload::verify(node).await;
            assert_eq!(node.partitions.errors.get(), 0);
        });
    }

    pub fn verify_after_power_cut(&mut self) {
        self.cut_power();
        self.verify();
    }

    /// Restarts, and reads everything. Gives the partitions that refused, once that is on disk.
    pub fn offline(&mut self) -> Vec<PartitionId> {
        self.run(async |node| {
            let mut offline = Vec::new();
            for id in node.partitions.ids() {
                if node.partitions.read_all(id).await.is_err() {
                    assert!(!node.partitions.log(id).is_writable());
                    offline.push(id);
                }
            }
            idle(node).await;
            offline
        })
    }

    /// Why start-up stops.
    pub fn refusal(&mut self) -> String {
        self.try_run(async |_| ()).expect_err("start-up went ahead").to_string()
    }

    pub fn flip(&mut self, path: &Path, bit: usize) {
        self.drive.damage(path, |bytes| bytes[bit / 8] ^= 1 << (bit % 8));
    }

    pub fn len(&self, path: &Path) -> usize {
        self.drive.read(path).unwrap().len()
    }

    /// Where each batch lies, for a partition that has one segment.
    pub fn positions(&self, id: PartitionId) -> Vec<usize> {
        let ledger = self.history.ledger(id);
        ledger.sent.iter().scan(0, |end, sent| Some(std::mem::replace(end, *end + sent.bytes.len()))).collect()
    }

    #[track_caller]
    pub fn assert_logged(&self, text: &str) {
        assert!(self.log.contains(text), "no {text:?} in:\n{}", self.log);
    }
}

/// Runs the script once, on the first partition of a new topic.
pub fn on_partition(topic: &str, script: impl AsyncFnOnce(&mut Node, PartitionId)) {
    let (mut machine, [id, _]) = Machine::with_topic(topic);
    machine.run(async |node| script(node, id).await);
}

pub fn first_segment(partition: &str) -> PathBuf {
    format!("/data0/{partition}/00000000000000000000.log").into()
}

pub fn send(node: &Node, id: PartitionId, len: usize) {
    node.produce(id, workload::records(&node.sim, len).build());
}

pub async fn send_and_wait(node: &Node, id: PartitionId, len: usize) {
    send(node, id, len);
    node.settle().await;
}

/// Sends batches of these sizes to every partition, and waits for the answers to each round.
pub async fn fill(node: &Node, lens: &[usize]) {
    for &len in lens {
        node.partitions.ids().into_iter().for_each(|id| send(node, id, len));
        node.settle().await;
    }
}

/// Copies one record with this key, after a gap of so many offsets. Gives the offset after it.
pub fn copy(node: &Node, id: PartitionId, gap: i64, epoch: i32, key: Option<&str>, len: usize) -> Offset {
    let value = node.sim.random().to_be_bytes().repeat(len / 8);
    let value = (len > 0).then_some(&value[..]);
    let batch = BatchBuilder::new().full_record(key.map(str::as_bytes), value, node.sim.wall_ms(), &[]).build();
    copying::copy(node, id, &batch, gap, LeaderEpoch(epoch))
}

pub async fn until_durable(node: &Node, id: PartitionId) {
    while node.partitions.log(id).durable_offset() < node.partitions.log(id).next_offset() {
        node.sim.latency().await;
    }
}

/// Long enough for background work to end, and too short for a checkpoint to fall due.
pub async fn idle(node: &Node) {
    node.sim.sleep(Duration::from_secs(1)).await;
}
