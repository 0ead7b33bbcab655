//! The cluster as each shard sees it, and the records that it is built from.

mod holdings;
mod image;
mod records;
mod retired;

pub use image::{Image, Topic};
pub use records::{Broker, BrokerState, Endpoint, Founding, Partition, Record, Voter};
