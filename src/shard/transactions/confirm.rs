//! Asks a transaction's coordinator whether a partition may take the transaction's first write (KIP-890).

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::errands::{Task, Verdict, retry_pause};
use crate::coordinator::transaction::{Enlist, TRANSACTIONS_TOPIC};
use crate::coordinator::{Name, Producer, home_of};
use crate::env::{Env, Priority, Promise, timeout};
use crate::shard::Shard;
use crate::types::{ErrorCode, PartitionId};

/// After this long the client is told to retry.
const PATIENCE: Duration = Duration::from_secs(5);
/// Their pauses come to a quarter of a second: enough for news of a topic or an election, too little for a failover.
const MAX_RETRIES: u32 = 7;

pub struct Confirmation {
    pub transactional_id: Arc<str>,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub partition: PartitionId,
    /// The write itself adds the partition to the transaction.
    pub adds: bool,
}

type Key = (Name, Producer, bool);

/// One producer's confirmations of one turn. They share a request, and so one record at the coordinator.
#[derive(Default)]
struct Gathering {
    partitions: RefCell<Vec<PartitionId>>,
    /// Of the coordinator that was asked last.
    coordinator_epoch: Cell<i32>,
    verdict: Promise<Verdict>,
}

/// Those whose task has yet to run.
#[derive(Default)]
pub struct Gatherings(RefCell<BTreeMap<Key, Rc<Gathering>>>);

impl<E: Env> Shard<E> {
    /// Ends in bounded time. Any failure that may pass is `CoordinatorNotAvailable`.
    pub fn confirm(self: &Rc<Self>, asked: Confirmation) -> impl Future<Output = Result<(), ErrorCode>> + use<E> {
        let (shard, partition, producer_id) = (self.clone(), asked.partition, asked.producer_id);
        let place = (asked.adds || self.config.transactions.verifies_partitions).then(|| self.gather(asked));
        async move {
            let Some((gathering, at)) = place else { return Ok(()) };
            let result = match gathering.verdict.wait().await {
                Ok(results) => results.get(at).copied(),
                Err(code) => Some(Err(*code)),
            };
            match result {
                Some(Ok(())) if !shard.knows_successor(partition, producer_id, gathering.coordinator_epoch.get()) => {
                    Ok(())
                }
                Some(Err(ErrorCode::ProducerFenced)) => Err(ErrorCode::InvalidProducerEpoch),
                Some(Err(ErrorCode::InvalidTxnState)) => Err(ErrorCode::TransactionAbortable),
                Some(Err(code @ (ErrorCode::InvalidProducerIdMapping | ErrorCode::InvalidRequest))) => Err(code),
                _ => Err(ErrorCode::CoordinatorNotAvailable),
            }
        }
    }

    /// A coordinator that has yet to hear of its replacement may vouch for a transaction which that one has ended.
    fn knows_successor(&self, partition: PartitionId, producer_id: i64, coordinator_epoch: i32) -> bool {
        let marked = self.with_partition(partition, |found| found.log.producers().get(producer_id)?.marker.clone());
        marked.flatten().is_some_and(|last| last.coordinator_epoch > coordinator_epoch)
    }

    fn gather(self: &Rc<Self>, asked: Confirmation) -> (Rc<Gathering>, usize) {
        let key = (asked.transactional_id, Producer { id: asked.producer_id, epoch: asked.producer_epoch }, asked.adds);
        let mut gatherings = self.traffic.gatherings.0.borrow_mut();
        let gathering = gatherings.entry(key).or_insert_with_key(|key| {
            self.env.spawn(Priority::Data, self.clone().settle(key.clone()));
            Rc::default()
        });
        let mut partitions = gathering.partitions.borrow_mut();
        partitions.push(asked.partition);
        (gathering.clone(), partitions.len() - 1)
    }

    async fn settle(self: Rc<Self>, key: Key) {
        let gathering = self.traffic.gatherings.0.borrow_mut().remove(&key).expect("only its own task takes it");
        let (id, producer, adds) = key;
        let enlist = Enlist { producer, partitions: gathering.partitions.take(), adds };
        let verdict = timeout(&self.env, PATIENCE, self.enlist(&id, &enlist, &gathering.coordinator_epoch)).await;
        gathering.verdict.keep(verdict.unwrap_or(Err(ErrorCode::RequestTimedOut)));
    }

    async fn enlist(self: &Rc<Self>, id: &Name, enlist: &Enlist, coordinator_epoch: &Cell<i32>) -> Verdict {
        let mut retries = 0;
        loop {
            let home = home_of(&self.cluster(), TRANSACTIONS_TOPIC, id);
            coordinator_epoch
                .set(home.and_then(|home| Some(self.cluster().partition(home)?.leader_epoch.0)).unwrap_or(0));
            let verdict = match home {
                Some(home) => self.send_errand(home, Task::Enlist(id.clone(), enlist.clone())).await,
                None => Err(ErrorCode::CoordinatorNotAvailable),
            };
            let may_pass = match &verdict {
                Ok(results) => results.contains(&Err(ErrorCode::UnknownTopicOrPartition)),
                Err(code) => code.is_retriable(),
            };
            if !may_pass || retries == MAX_RETRIES {
                return verdict;
            }
            self.env.sleep(retry_pause(retries)).await;
            retries += 1;
        }
    }
}
