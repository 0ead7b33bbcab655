//! The clients of a seeded run. Each is a task that reports to the ledger, and ends when the load is told to finish.

mod admin;
mod committed_reader;
mod consumer;
mod offsets;
mod operator;
mod producer;
mod requests;
mod transactor;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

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

const RUSH_TIME: Duration = Duration::from_millis(4);

pub struct Load {
    cluster: Rc<Cluster>,
    staffed: RefCell<BTreeSet<PartitionId>>,
    /// Where each producer's last acknowledged batch begins. Trimming that away would end its idempotence.
    trimmable: RefCell<BTreeMap<PartitionId, Offset>>,
    working: RefCell<BTreeSet<String>>,
    rush_ends: Cell<Duration>,
    is_finishing: Cell<bool>,
    changed: Signal,
}

impl Load {
    pub fn start(cluster: &Rc<Cluster>) -> Rc<Self> {
        let (staffed, trimmable, working, rush_ends, is_finishing, changed) = Default::default();
        let cluster = cluster.clone();
        let load = Rc::new(Self { cluster, staffed, trimmable, working, rush_ends, is_finishing, changed });
        load.hire("the admin".into(), admin::administer);
        load
    }

    pub fn has_topics(&self) -> bool {
        !self.staffed.borrow().is_empty()
    }

    /// Makes all clients busy for a moment.
    pub fn rush(&self) {
        self.rush_ends.set(self.cluster.world.now() + RUSH_TIME);
        self.changed.notify();
    }

    /// Each producer has all its batches acknowledged, and then one more, so every partition must be writable.
    pub async fn finish(&self) {
        self.is_finishing.set(true);
        self.changed.notify();
        let idle = async || self.working.borrow().first().map_or(Ok(()), |job| Err(format!("{job} cannot finish")));
        self.cluster.eventually(idle).await;
    }

    fn hire(self: &Rc<Self>, job: String, work: impl AsyncFnOnce(Rc<Self>, Client) + 'static) {
        let load = self.clone();
        self.working.borrow_mut().insert(job.clone());
        self.cluster.spawn(async move {
            work(load.clone(), Client::new(&load.cluster)).await;
            load.working.borrow_mut().remove(&job);
        });
    }

    /// Gives clients to the partitions that have none yet.
    fn staff(self: &Rc<Self>) {
        for topic in self.cluster.audit.image().topics().filter(|topic| !Topic::is_internal(&topic.name)) {
            for (id, _) in topic.partitions_with_ids().filter(|&(id, _)| self.staffed.borrow_mut().insert(id)) {
                let (name, job) = (topic.name.clone(), |job| format!("the {job} of {} {id:?}", topic.name));
                if *name == *ATOMIC {
                    self.hire(job("reader of commits"), async move |load, client| {
                        committed_reader::read(&load, client, id).await
                    });
                } else if *name != *LOOSE {
                    self.hire(job("producer"), async move |load, client| producer::produce(&load, client, id).await);
                    self.hire(job("consumer"), async move |load, client| {
                        consumer::consume(&load, client, id, &name).await
                    });
                }
                if *topic.name == *LOOSE || self.cluster.one_in(2) {
                    self.hire(job("acks=1 writer"), async move |load, client| {
                        producer::scribble(&load, client, id).await
                    });
                }
            }
        }
    }

    /// Waits between a client's actions, and says whether it should go on.
    async fn pace(&self) -> bool {
        let (cluster, is_rush) = (&self.cluster, || self.cluster.world.now() < self.rush_ends.get());
        let woken = self.changed.until(|| is_rush() || self.is_finishing.get());
        timeout(&cluster.sim(), cluster.some_ms(100..1500), woken).await;
        cluster.world.sleep(cluster.some_ms(0..2)).await;
        !self.is_finishing.get()
    }

    fn has_forfeited(&self, id: PartitionId) -> bool {
        self.cluster.audit.ledger.borrow_mut().of(id).forfeited_from.is_some()
    }

    fn is_deleted(&self, id: PartitionId) -> bool {
        self.cluster.audit.image().was_deleted(id.topic)
    }
}
