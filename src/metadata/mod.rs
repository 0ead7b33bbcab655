//! The cluster as each shard sees it, and the records that it is built from.

mod holdings;
mod image;
mod progress;
mod quotas;
mod records;
mod users;

pub use image::{Image, Topic};
pub use progress::{Position, Stamp};
pub use quotas::{Limits, QuotaEntity, QuotaKind, Scope};
pub use records::{Broker, BrokerState, Controller, Endpoint, Founding, Move, Office, Partition, Record, Voter};
pub use users::Credentials;
