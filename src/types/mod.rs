//! The words that every folder shares.

pub mod checksum;
pub mod codec;
mod ids;
pub mod level;
mod offset;
pub mod planted;

pub use ids::{Id, LeaderEpoch, NodeId, PartitionId, ShardId, Waiter};
pub use kafka_protocol::ResponseError as ErrorCode;
pub use level::Level;
pub use offset::{LogEnd, Offset};
