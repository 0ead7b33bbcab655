//! The requests of transactional producers and of their tools, and the way to a transaction's coordinator.

pub mod add_offsets_to_txn;
pub mod add_partitions_to_txn;
pub mod describe_transactions;
pub mod end_txn;
pub mod list_transactions;
pub mod txn_offset_commit;

use super::Api;
use crate::coordinator::Producer;
use crate::coordinator::transaction::{AddPartitions, Request, TRANSACTIONS_TOPIC, Transactions, Typed};
use crate::env::Env;
use crate::shard::{Coordinate, Route};
use crate::types::{ErrorCode, PartitionId};

/// The version of AddPartitionsToTxn, AddOffsetsToTxn and EndTxn that knows PRODUCER_FENCED.
const FENCED_FROM: i16 = 2;

impl<E: Env> Api<E> {
    pub(super) async fn ask_transaction<T>(&self, asked: Typed<T>) -> Result<T, ErrorCode> {
        self.ask_transactions_in(self.coordinator_route(TRANSACTIONS_TOPIC, asked.request.id())?, asked).await
    }

    async fn ask_transactions_in<T>(&self, route: Route, Typed { request, open }: Typed<T>) -> Result<T, ErrorCode> {
        self.shard.ask(route.shard, Coordinate::<Transactions>(route.id, request)).await.map(open)
    }

    async fn add_to_transaction(
        &self,
        id: &str,
        producer: Producer,
        partitions: Vec<PartitionId>,
    ) -> Result<(), ErrorCode> {
        let add = Request::add_partitions(id.into(), AddPartitions { producer, partitions, adds: true });
        let results = self.ask_transaction(add).await?;
        // The caller has just found them, so the coordinator's shard is a moment behind or ahead.
        if results.iter().any(Result::is_err) { Err(ErrorCode::ConcurrentTransactions) } else { Ok(()) }
    }
}

pub fn code_for<T>(result: &Result<T, ErrorCode>, knows_fenced: bool) -> i16 {
    match result {
        Ok(_) => 0,
        Err(ErrorCode::ProducerFenced) if !knows_fenced => ErrorCode::InvalidProducerEpoch.code(),
        Err(code) => code.code(),
    }
}
