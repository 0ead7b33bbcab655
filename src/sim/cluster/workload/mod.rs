//! The clients of a seeded run. Each is a task that reports to the ledger, and ends when the load is told to finish.

mod admin;
mod committed_reader;
mod connections;
mod consumer;
mod group;
mod offsets;
mod operator;
mod producer;
mod requests;
mod transactor;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use self::group::Group;
pub use self::group::{GROUP_SETTINGS, Protocol};
pub use self::requests::{Batch, fetch_request, produce_request};
pub use self::transactor::{Generation, Transactor};
use super::Cluster;
use super::client::Client;
use crate::env::{Signal, timeout};
use crate::metadata::Topic;
use crate::types::{Offset, PartitionId};

/// Is trimmed.
pub const PLAIN: &str = "plain";
/// Is compacted.
const KEYED: &str = "keyed";
/// Is deleted and made again.
const BRIEF: &str = "brief";
/// Allows unclean elections.
const LOOSE: &str = "loose";
/// Takes transactions.
const ATOMIC: &str = "atomic";

const BURST_TIME: Duration = Duration::from_millis(4);

pub struct Load {
    cluster: Rc<Cluster>,
    with_clients: RefCell<BTreeSet<PartitionId>>,
    /// Where each producer's last acknowledged batch begins. Trimming that away would end its idempotence.
    trimmable: RefCell<BTreeMap<PartitionId, Offset>>,
    working: RefCell<BTreeSet<String>>,
    group: OnceCell<Rc<Group>>,
    burst_ends: Cell<Duration>,
    is_finishing: Cell<bool>,
    changed: Signal,
}

impl Load {
    /// It has no client yet.
    pub fn new(cluster: &Rc<Cluster>) -> Rc<Self> {
        let (with_clients, trimmable, working, group, burst_ends, is_finishing, changed) = Default::default();
        Rc::new(Self {
            cluster: cluster.clone(),
            with_clients,
            trimmable,
            working,
            group,
            burst_ends,
            is_finishing,
            changed,
        })
    }

    pub fn start(cluster: &Rc<Cluster>) -> Rc<Self> {
        let load = Self::new(cluster);
        load.spawn("the admin".into(), admin::administer);
        load
    }

    pub fn start_group(self: &Rc<Self>, protocols: &'static [Protocol]) {
        self.group.get_or_init(|| Group::start(self, protocols, &[PLAIN, KEYED, LOOSE, ATOMIC]));
    }

    pub fn has_topics(&self) -> bool {
        !self.with_clients.borrow().is_empty()
    }

    /// Makes all clients busy for a moment.
    pub fn burst(&self) {
        self.burst_ends.set(self.cluster.world.now() + BURST_TIME);
        self.changed.notify();
    }

    /// Each producer has all its batches acknowledged, and then one more, so every partition must be writable.
    /// The group must settle.
    pub async fn finish(&self) {
        self.is_finishing.set(true);
        self.changed.notify();
        let idle = async || self.working.borrow().first().map_or(Ok(()), |job| Err(format!("{job} cannot finish")));
        self.cluster.eventually(idle).await;
        self.cluster.eventually(async || self.group.get().map_or(Ok(()), |group| group.settle())).await;
    }

    fn spawn(self: &Rc<Self>, job: String, work: impl AsyncFnOnce(Rc<Self>, Client) + 'static) {
        let load = self.clone();
        self.working.borrow_mut().insert(job.clone());
        self.cluster.spawn(async move {
            work(load.clone(), Client::new(&load.cluster)).await;
            load.working.borrow_mut().remove(&job);
        });
    }

    /// Gives clients to the partitions that have none yet.
    fn start_clients(self: &Rc<Self>) {
        for topic in self.cluster.audit.image().topics().filter(|topic| !Topic::is_internal(&topic.name)) {
            for (id, _) in topic.partitions_with_ids().filter(|&(id, _)| self.with_clients.borrow_mut().insert(id)) {
                let (name, job) = (topic.name.clone(), |job| format!("the {job} of {} {id:?}", topic.name));
                if *name == *ATOMIC {
                    self.spawn(job("reader of commits"), async move |load, client| {
                        committed_reader::read(&load, client, id).await
                    });
                } else if *name != *LOOSE {
                    self.spawn(job("producer"), async move |load, client| producer::produce(&load, client, id).await);
                    self.spawn(job("consumer"), async move |load, client| {
                        consumer::consume(&load, client, id, &name).await
                    });
                }
                if *topic.name == *PLAIN && id.index == 0 && self.cluster.shape.memory_bytes.is_some() {
                    self.spawn(job("pipeline"), async move |load, client| {
                        connections::pipeline(&load, client, id).await
                    });
                }
                if *topic.name == *LOOSE || self.cluster.one_in(2) {
                    self.spawn(job("acks=1 writer"), async move |load, client| {
                        producer::write_without_retries(&load, client, id).await
                    });
                }
            }
        }
    }

    /// Waits between a client's actions, and says whether it should go on.
    async fn goes_on(&self) -> bool {
        let (cluster, is_burst) = (&self.cluster, || self.cluster.world.now() < self.burst_ends.get());
        let woken = self.changed.until(|| is_burst() || self.is_finishing.get());
        timeout(&cluster.sim(), cluster.some_ms(100..1500), woken).await;
        cluster.world.sleep(cluster.some_ms(0..2)).await;
        !self.is_finishing.get()
    }

    /// For a client that goes on while the others finish. A burst cuts the wait short.
    async fn pause(&self, ms: Range<u64>) {
        let (cluster, is_burst) = (&self.cluster, || self.cluster.world.now() < self.burst_ends.get());
        timeout(&cluster.sim(), cluster.some_ms(ms), self.changed.until(is_burst)).await;
        cluster.world.sleep(cluster.some_ms(1..4)).await;
    }

    fn has_forfeited(&self, id: PartitionId) -> bool {
        self.cluster.audit.ledger.borrow_mut().of(id).forfeited_from.is_some()
    }

    fn is_deleted(&self, id: PartitionId) -> bool {
        self.cluster.audit.image().was_deleted(id.topic)
    }
}
