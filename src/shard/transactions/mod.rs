//! Hosts the transaction coordinators, and carries what they and the leaders of partitions ask of each other.

mod confirm;
pub(super) mod errands;
mod links;
mod markers;

use std::rc::Rc;

use tracing::info;

pub use self::confirm::Confirmation;
use self::confirm::Gatherings;
use self::links::Links;
use super::Shard;
use super::coordinators::{Coordinator, Coordinators, Hosted, Table};
use crate::coordinator::transaction::{Answer, Census, Marking, TRANSACTIONS_TOPIC, Transactions};
use crate::env::Env;
use crate::types::{ErrorCode, LeaderEpoch};

#[derive(Default)]
pub struct Traffic {
    gatherings: Gatherings,
    links: Links,
}

impl Hosted for Transactions {
    const TOPIC: &str = TRANSACTIONS_TOPIC;

    fn table(all: &Coordinators) -> &Table<Self> {
        &all.transactions
    }

    fn create<E: Env>(shard: &Shard<E>, epoch: LeaderEpoch) -> Self {
        Self::new(shard.config.transactions.clone(), shard.coordinator_budget(), epoch)
    }

    fn log_load(Census { ids, prepared, .. }: Census, partition: i32, records: usize, ms: u128) {
        info!(partition, ids, prepared, records, ms, "loaded __transaction_state");
    }

    fn refusal(code: ErrorCode) -> Answer {
        Err(code)
    }

    async fn run<E: Env>(shard: Rc<Shard<E>>, coordinator: Rc<Coordinator<Self>>, job: Marking) {
        if shard.write_markers(&job, || coordinator.is_lost()).await {
            let _ = shard.drive(&coordinator, |machine| machine.complete(&job.id));
        }
    }
}
