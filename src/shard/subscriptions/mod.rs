//! A consumer's standing interest in partitions. It is registered with their owners once, and from then on a fetch
//! involves only the partitions that have changed, and only the shards that own those.
//!
//! A fetch waits by leaving a ticket where each owner can take it, and stops waiting by taking it back. So neither
//! costs a message, and a delivery costs one: the owner's answer to that ticket, with the records.

mod owner;
mod signals;
mod subscriber;

use std::sync::Arc;

pub(super) use self::owner::Subscriptions;
use self::signals::WaitSignals;
pub use self::subscriber::Subscriber;
use super::{Fetched, PartitionRead, Reader};
use crate::types::{ErrorCode, ShardId};

/// The subscriber's number for one of its partitions.
pub type Slot = usize;

/// What an owner has read, in the order in which it shared the bytes out.
pub type Updates = Vec<Update>;

pub struct Update {
    pub slot: Slot,
    pub result: Result<Fetched, ErrorCode>,
    /// What the owner expects the next fetch to ask for, and watches meanwhile. If it is right, it need not be told.
    pub next: PartitionRead,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SubscriptionId {
    shard: ShardId,
    number: u64,
}

/// Asks for the partitions that it names, and for all others that have changed since they were last read.
pub struct Refresh {
    id: SubscriptionId,
    /// Given the first time.
    registration: Option<(Reader, Arc<WaitSignals>)>,
    forgotten: Vec<Slot>,
    named: Vec<(Slot, PartitionRead)>,
}

/// Needs no reply. Each wait and each subscription sends an owner one at most.
pub enum Notice {
    /// The wait began after a change.
    Waiting(SubscriptionId),
    Ended(SubscriptionId),
}
