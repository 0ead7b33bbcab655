//! The requests of transactional producers and of their tools, and the way to a transaction's coordinator.

pub mod add_offsets_to_txn;
pub mod add_partitions_to_txn;
pub mod describe_transactions;
pub mod end_txn;
pub mod list_transactions;
pub mod txn_offset_commit;

use super::Api;
use crate::coordinator::Producer;
use crate::coordinator::transaction::{AddPartitions, Answer, Request, Response, TRANSACTIONS_TOPIC, Transactions};
use crate::env::Env;
use crate::shard::{Coordinate, Route};
use crate::types::{ErrorCode, PartitionId};

/// The version of AddPartitionsToTxn, AddOffsetsToTxn and EndTxn that knows PRODUCER_FENCED.
const FENCED_FROM: i16 = 2;

impl<E: Env> Api<E> {
    pub(super) async fn ask_transaction(&self, request: Request) -> Answer {
        self.ask_transactions_in(self.coordinator_route(TRANSACTIONS_TOPIC, request.id())?, request).await
    }

    async fn ask_transactions_in(&self, route: Route, request: Request) -> Answer {
        self.shard.ask(route.shard, Coordinate::<Transactions>(route.id, request)).await
    }

    async fn add_to_transaction(
        &self,
        id: &str,
        producer: Producer,
        partitions: Vec<PartitionId>,
    ) -> Result<(), ErrorCode> {
        match self
            .ask_transaction(Request::AddPartitions(id.into(), AddPartitions { producer, partitions, adds: true }))
            .await?
        {
            // The caller has just found them, so the coordinator's shard is a moment behind or ahead.
            Response::Added(results) if results.iter().any(Result::is_err) => Err(ErrorCode::ConcurrentTransactions),
            _ => Ok(()),
        }
    }
}

pub fn code_for<T>(result: &Result<T, ErrorCode>, knows_fenced: bool) -> i16 {
    match result {
        Ok(_) => 0,
        Err(ErrorCode::ProducerFenced) if !knows_fenced => ErrorCode::InvalidProducerEpoch.code(),
        Err(code) => code.code(),
    }
}

pub fn granted(response: Response) -> Producer {
    let Response::Producer(producer) = response else { unreachable!("a producer was answered with {response:?}") };
    producer
}
