//! The rules of one partition replica, as a machine that does no I/O and waits for nothing.
//!
//! Each event is a method of [`Partition`]: a batch arrives, the log has synced, a follower reports, the metadata
//! changes, time passes. What must then happen outside is left as an [`Effect`], for the shard to carry out. The machine
//! does call its log, but only for what happens in memory, such as an append. Storage writes that out by itself.
//!
//! `partition.rs` has the roles and the changes between them, and `leader/produce.rs` has a produce.

mod effects;
pub mod epochs;
mod fetch;
pub mod follower;
mod leader;
pub mod messages;
mod partition;
mod pipelining;
pub mod producers;
pub mod truncation;

pub use effects::{Context, ControllerEffect, DiskEffect, Effect, FollowerEffect, Settings, StreamEffect};
pub use fetch::{Isolation, PartitionRead, Reader, Redirect};
pub use follower::LeaderShard;
pub use leader::{
    Acks, Append, Appended, FollowerRun, Leader, LinkId, Proposal, StreamId, Streams, TransactionInfo, Uncommitted,
    VerificationGuard,
};
pub use partition::{LastRun, Opening, Partition, Recovery};
pub use pipelining::{Deferrals, PipelinePosition};
