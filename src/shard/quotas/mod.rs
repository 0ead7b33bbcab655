//! Rates that hold for the whole broker, though no two shards have a counter in common. The last shard keeps the true
//! balances.

mod accounts;
mod buckets;
mod throttles;

use std::time::Duration;

pub use self::accounts::{Account, Accounts, ListClients, MAX_NAME_BYTES};
pub use self::buckets::Quotas;
pub use self::throttles::{Throttle, Throttles, portion_at};
use crate::types::ShardId;

/// No client is told to wait longer. Its debt stays.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

fn keeper(shard_count: usize) -> ShardId {
    ShardId(shard_count as u16 - 1)
}

/// The tokens in a token bucket. Below zero, they are a debt.
#[derive(Clone, Copy, Default)]
struct Balance {
    amount: f64,
    at: Duration,
}

impl Balance {
    fn refilled(self, rate: f64, burst: Duration, now: Duration) -> Self {
        let amount = self.amount + rate * now.saturating_sub(self.at).as_secs_f64();
        Self { amount: amount.min(rate * burst.as_secs_f64()), at: now }
    }

    fn wait(self, rate: f64) -> Duration {
        Duration::try_from_secs_f64((-self.amount / rate).max(0.0)).map_or(LONGEST_WAIT, |wait| wait.min(LONGEST_WAIT))
    }
}
