//! The cluster as each shard sees it, and the records that it is built from.

mod image;
mod progress;
mod quotas;
mod records;
mod replica_index;
mod users;

pub use image::{Image, Topic};
pub use progress::{Generation, Position};
pub use quotas::{Limits, QuotaEntity, QuotaKind, Scope};
pub use records::{
    Broker, BrokerState, ClusterIdentity, Controller, Endpoint, Move, Partition, QuorumRole, Record, Voter,
};
pub use users::Credentials;
