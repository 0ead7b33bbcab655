//! Hosts the transaction coordinators, and writes the markers of their prepared transactions.

use std::rc::Rc;

use futures_util::future::join_all;
use tracing::{info, warn};

use super::{Coordinator, Hosted};
use crate::coordinator::memory::Budget;
use crate::coordinator::transaction::{Answer, LoadProgress, TRANSACTIONS_TOPIC, Transactions, WriteMarkers};
use crate::env::Env;
use crate::shard::Shard;
use crate::shard::transactions::{Operation, RETRY};
use crate::types::{ErrorCode, LeaderEpoch, PartitionId};

const MARKERS_AT_ONCE: usize = 1024;
/// About a minute's worth. A failover takes far fewer.
const ROUNDS_PER_WARNING: u32 = 300;

impl Hosted for Transactions {
    const TOPIC: &str = TRANSACTIONS_TOPIC;

    fn create<E: Env>(shard: &Shard<E>, budget: &Rc<Budget>, epoch: LeaderEpoch) -> Self {
        Self::new(shard.config.transactions.clone(), budget, epoch)
    }

    fn log_load(LoadProgress { ids, prepared, .. }: LoadProgress, partition: i32, records: usize, ms: u128) {
        info!(partition, ids, prepared, records, ms, "loaded __transaction_state");
    }

    fn refusal(code: ErrorCode) -> Answer {
        Err(code)
    }

    /// Follows leaders as they move, until all markers are committed or the coordinator has stopped.
    async fn run<E: Env>(shard: Rc<Shard<E>>, coordinator: Rc<Coordinator<Self>>, job: WriteMarkers) {
        let (mut left, mut rounds) = (job.partitions, 0u32);
        let write = |&id: &PartitionId| shard.leader_channel.send(&shard, id, Operation::WriteMarker(job.marker));
        // A partition that knows a later epoch has seen this transaction end, and a deleted one has no readers.
        let needs_marker = |&(id, code): &(PartitionId, ErrorCode)| {
            code != ErrorCode::InvalidProducerEpoch && shard.cluster().partition(id).is_some()
        };
        loop {
            let mut failed = Vec::new();
            for some in left.chunks(MARKERS_AT_ONCE) {
                if coordinator.is_stopped() {
                    return;
                }
                let responses = join_all(some.iter().map(write)).await;
                let refused = some.iter().zip(responses).filter_map(|(&id, response)| Some((id, response.err()?)));
                failed.extend(refused.filter(needs_marker));
            }
            let Some(&(id, code)) = failed.first() else { break };
            shard.env.sleep(RETRY.after(rounds)).await;
            rounds = rounds.wrapping_add(1);
            if rounds.is_multiple_of(ROUNDS_PER_WARNING) {
                let partition = shard.cluster().name_of(id);
                warn!(transactional_id = ?job.id, "a transaction cannot end, since {partition} answers {code:?}");
            }
            left = failed.into_iter().map(|(id, _)| id).collect();
        }
        let _ = coordinator.drive(&shard, |machine| machine.complete(&job.id));
    }
}
