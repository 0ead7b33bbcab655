//! Asks a transaction's coordinator whether a partition may take the transaction's first write (KIP-890).

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::{LeaderResponse, Operation, RETRY};
use crate::coordinator::transaction::{AddPartitions, TRANSACTIONS_TOPIC};
use crate::coordinator::{Name, Producer, home_of};
use crate::env::{Env, Priority, Promise, timeout};
use crate::shard::Shard;
use crate::types::{ErrorCode, PartitionId};

/// After this long the client is told to retry.
const TIMEOUT: Duration = Duration::from_secs(5);
/// Their pauses come to a quarter of a second: enough for news of a topic or an election, too little for a failover.
const MAX_RETRIES: u32 = 7;

pub struct Verification {
    pub transactional_id: Arc<str>,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub partition: PartitionId,
    /// The write itself adds the partition to the transaction.
    pub adds: bool,
}

type Key = (Name, Producer, bool);

/// One producer's verifications of one turn. They make one request, and so one record at the coordinator.
#[derive(Default)]
struct Batch {
    partitions: RefCell<Vec<PartitionId>>,
    /// Of the coordinator that was asked last.
    coordinator_epoch: Cell<i32>,
    response: Promise<LeaderResponse>,
}

#[derive(Default)]
pub struct Verifier {
    unsent: RefCell<BTreeMap<Key, Rc<Batch>>>,
}

impl Verifier {
    /// Ends in bounded time. Any failure that may pass is `CoordinatorNotAvailable`.
    pub fn verify<E: Env>(
        &self,
        shard: &Rc<Shard<E>>,
        asked: Verification,
    ) -> impl Future<Output = Result<(), ErrorCode>> + use<E> {
        let (shard, partition, producer_id) = (shard.clone(), asked.partition, asked.producer_id);
        let place = (asked.adds || shard.config.transactions.verifies_partitions).then(|| self.queue(&shard, asked));
        async move {
            let Some((batch, at)) = place else { return Ok(()) };
            let result = match batch.response.wait().await {
                Ok(results) => results.get(at).copied(),
                Err(code) => Some(Err(*code)),
            };
            // A coordinator that has yet to hear of its replacement may vouch for a transaction which that one ended.
            let is_replaced = || {
                let marked =
                    shard.partitions.with(partition, |it| it.log().producers().get(producer_id)?.marker.clone());
                marked.flatten().is_some_and(|last| last.coordinator_epoch > batch.coordinator_epoch.get())
            };
            match result {
                Some(Ok(())) if !is_replaced() => Ok(()),
                Some(Err(ErrorCode::ProducerFenced)) => Err(ErrorCode::InvalidProducerEpoch),
                Some(Err(ErrorCode::InvalidTxnState)) => Err(ErrorCode::TransactionAbortable),
                Some(Err(code @ (ErrorCode::InvalidProducerIdMapping | ErrorCode::InvalidRequest))) => Err(code),
                _ => Err(ErrorCode::CoordinatorNotAvailable),
            }
        }
    }

    fn queue<E: Env>(&self, shard: &Rc<Shard<E>>, asked: Verification) -> (Rc<Batch>, usize) {
        let key = (asked.transactional_id, Producer { id: asked.producer_id, epoch: asked.producer_epoch }, asked.adds);
        let mut unsent = self.unsent.borrow_mut();
        let batch = unsent.entry(key).or_insert_with_key(|key| {
            shard.env.spawn(Priority::Data, Self::send(shard.clone(), key.clone()));
            Rc::default()
        });
        let mut partitions = batch.partitions.borrow_mut();
        partitions.push(asked.partition);
        (batch.clone(), partitions.len() - 1)
    }

    async fn send<E: Env>(shard: Rc<Shard<E>>, key: Key) {
        let batch = shard.verifier.unsent.borrow_mut().remove(&key).expect("only its own task takes it");
        let (id, producer, adds) = key;
        let request = AddPartitions { producer, partitions: batch.partitions.take(), adds };
        let response = timeout(&shard.env, TIMEOUT, ask(&shard, &id, &request, &batch.coordinator_epoch)).await;
        batch.response.keep(response.unwrap_or(Err(ErrorCode::RequestTimedOut)));
    }
}

async fn ask<E: Env>(shard: &Rc<Shard<E>>, id: &Name, request: &AddPartitions, epoch: &Cell<i32>) -> LeaderResponse {
    let mut retries = 0;
    loop {
        let home = home_of(&shard.cluster(), TRANSACTIONS_TOPIC, id);
        epoch.set(home.and_then(|home| Some(shard.cluster().partition(home)?.leader_epoch.0)).unwrap_or(0));
        let operation = Operation::AddPartitions(id.clone(), request.clone());
        let response = match home {
            Some(home) => shard.leader_channel.send(shard, home, operation).await,
            None => Err(ErrorCode::CoordinatorNotAvailable),
        };
        let may_pass = match &response {
            Ok(results) => results.contains(&Err(ErrorCode::UnknownTopicOrPartition)),
            Err(code) => code.is_retriable(),
        };
        if !may_pass || retries == MAX_RETRIES {
            return response;
        }
        shard.env.sleep(RETRY.after(retries)).await;
        retries += 1;
    }
}
