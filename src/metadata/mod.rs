//! The cluster as each shard sees it, and the records that it is built from.

mod image;
mod records;

pub use image::{Image, Topic};
pub use records::{Broker, Endpoint, Founding, Partition, Record, Voter};
