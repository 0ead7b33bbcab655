//! What the scripted scenarios share. The checkers run in them as they do in a seeded run.

use std::rc::Rc;

use crate::protocol::testing::BatchBuilder;
use crate::sim::cluster::Cluster;
use crate::sim::cluster::client::{Client, Route};
use crate::sim::cluster::run::{Trace, run};
use crate::sim::cluster::shape::Shape;
use crate::sim::cluster::workload::{Batch, Generation, Transactor};
use crate::sim::explore::seeds;
use crate::types::planted::{Fault, plant};
use crate::types::{ErrorCode, NodeId, Offset, PartitionId};

pub const TOPIC: &str = "topic";
pub const CONTROLLER: i32 = 4;

/// Three nodes that are voters and brokers.
pub fn trio() -> Shape {
    Shape::new(&[1, 2, 3], &[1, 2, 3])
}

/// Three brokers, and a controller that no fault of theirs touches.
pub fn quartet() -> Shape {
    Shape::new(&[CONTROLLER], &[1, 2, 3])
}

/// Silence has no effect on the metadata for as long as a scenario takes.
pub fn patient_quartet() -> Shape {
    Shape { session_ms: 9000, lag_ms: 9000, ..quartet() }
}

/// Runs `script` under a few schedules.
pub fn scenario(shape: Shape, script: impl AsyncFn(&Rc<Cluster>)) -> Vec<Trace> {
    let outcomes = seeds(3).map(|seed| run(seed, shape.clone(), &script));
    outcomes.map(|outcome| outcome.unwrap_or_else(|failure| panic!("{}{failure:?}", failure.log))).collect()
}

/// A scenario that begins with [`Cluster::boot_with_topic`].
pub fn with_topic(shape: Shape, script: impl AsyncFn(&Rc<Cluster>, PartitionId)) -> Vec<Trace> {
    scenario(shape, async |c| script(c, c.boot_with_topic(&[]).await).await)
}

/// The same, and it ends with [`Cluster::recover`].
pub fn recovers_from(shape: Shape, script: impl AsyncFn(&Rc<Cluster>, PartitionId)) -> Vec<Trace> {
    with_topic(shape, async |c, id| {
        script(c, id).await;
        c.recover(id).await;
    })
}

/// With `fault` planted, the script must fail with a message that starts with one of `complaints`.
pub fn assert_caught(fault: Fault, shape: Shape, script: impl AsyncFn(&Rc<Cluster>), complaints: &[&str]) {
    plant(fault);
    let failure = run(0, shape, &script).err().expect("nothing has noticed");
    assert!(complaints.iter().any(|complaint| failure.what.starts_with(complaint)), "{failure:?}");
}

pub fn ids(nodes: &[NodeId]) -> Vec<i32> {
    let mut ids = Vec::from_iter(nodes.iter().map(|node| node.0));
    ids.sort_unstable();
    ids
}

impl Cluster {
    pub async fn boot(&self) {
        self.start_all();
        self.until_healthy().await;
    }

    /// Starts all nodes, and makes a partition that broker 1 leads and the next two follow, with one record.
    pub async fn boot_with_topic(self: &Rc<Self>, settings: &[(&'static str, &'static str)]) -> PartitionId {
        self.boot().await;
        self.add_topic(TOPIC, settings).await
    }

    /// Gives the first partition.
    pub async fn boot_with_empty_topic(self: &Rc<Self>, partitions: i32, replicas: &[i32]) -> PartitionId {
        self.boot().await;
        Client::new(self).create_topic(TOPIC, partitions, replicas, &[]).await.unwrap();
        PartitionId { topic: self.audit.image().topic_named(TOPIC).unwrap().id, index: 0 }
    }

    pub async fn add_topic(
        self: &Rc<Self>,
        name: &'static str,
        settings: &[(&'static str, &'static str)],
    ) -> PartitionId {
        let replicas = &self.shape.brokers[..self.shape.replication_factor()];
        Client::new(self).create_topic(name, 1, replicas, settings).await.unwrap();
        let id = PartitionId { topic: self.audit.image().topic_named(name).unwrap().id, index: 0 };
        self.commit(id, 1).await;
        id
    }

    pub async fn start_transactor(self: &Rc<Self>, name: &'static str, generation: Generation) -> Transactor {
        let mut it = Transactor::new(Client::new(self), name, generation);
        self.eventually(async || it.init().await.map_err(|code| code.to_string())).await;
        it
    }

    pub async fn sleep_ms(&self, ms: u64) {
        self.world.sleep(std::time::Duration::from_millis(ms)).await;
    }

    pub fn state(&self, id: PartitionId) -> crate::metadata::Partition {
        self.audit.image().partition(id).unwrap().clone()
    }

    pub fn end_on(&self, node: i32, id: PartitionId) -> i64 {
        self.node(node).replica(id).map_or(-1, |replica| replica.log.durable_offset().0)
    }

    pub fn batch(&self, builder: BatchBuilder) -> Batch {
        Batch::new(self, vec![self.new_entry(600)], builder)
    }

    /// One attempt at writing one record.
    pub async fn write(self: &Rc<Self>, node: i32, id: PartitionId, acks: i16) -> Result<Offset, ErrorCode> {
        let answers = Client::new(self).produce(node, id, acks, &[self.batch(BatchBuilder::new())]).await;
        answers.into_iter().next().unwrap_or(Err(ErrorCode::NetworkException))
    }

    /// Writes until `count` records have been acknowledged under acks=all.
    pub async fn commit(self: &Rc<Self>, id: PartitionId, count: usize) {
        for _ in 0..count {
            let write = async || self.write(self.leader(id).await.node, id, -1).await.map_err(|it| it.to_string());
            self.eventually(write).await;
        }
    }

    /// Waits until the replica that the controller has chosen does lead, and all shards of its node know.
    pub async fn leader(&self, id: PartitionId) -> Route {
        let look = async || {
            let state = self.state(id);
            let leads = |node: &NodeId| {
                let apis = self.node(node.0).process().map(|it| it.apis.borrow().clone()).unwrap_or_default();
                !apis.is_empty() && apis.iter().all(|api| api.shard().view().image.partition(id) == Some(&state))
            };
            let node = state.leader.filter(leads).ok_or_else(|| format!("nobody leads {state:?}"))?;
            Ok(Route { node: node.0, epoch: state.leader_epoch.0 })
        };
        self.eventually(look).await
    }

    pub async fn until_isr(&self, id: PartitionId, isr: &[i32]) {
        self.until(&format!("the ISR is {isr:?}"), || ids(&self.state(id).isr) == isr).await;
        if !isr.is_empty() {
            self.leader(id).await;
        }
    }

    pub async fn stop(&self, node: i32) {
        self.node(node).stop();
        self.until("it has stopped", || self.node(node).process().is_none()).await;
    }

    pub async fn kill_and_fence(&self, node: i32) {
        self.node(node).kill();
        self.until("it is fenced", || !self.audit.image().is_active(NodeId(node))).await;
    }

    pub async fn start_and_unfence(&self, node: i32) {
        self.node(node).start();
        self.until("it serves", || self.node(node).is_serving()).await;
    }

    pub async fn kill_until_isr(&self, victims: &[i32], id: PartitionId, isr: &[i32]) {
        victims.iter().for_each(|&node| self.node(node).kill());
        self.until_isr(id, isr).await;
    }

    /// Ends a scenario: all comes back, takes a write and agrees.
    pub async fn recover(self: &Rc<Self>, id: PartitionId) {
        self.heal();
        self.boot().await;
        self.commit(id, 1).await;
        self.check_all().await;
    }
}
