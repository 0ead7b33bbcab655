//! Outgoing requests for the commands, to any Kafka-compatible broker.

mod access;
pub mod acls;
mod cluster;
mod connection;
pub mod coordinator;
pub mod direct;
pub mod durability;
pub mod failure;
pub mod layout;
pub mod log_dirs;
pub mod members;
pub mod moves;
pub mod offsets;
pub mod producer;
mod race;
pub mod reader;
pub mod records;
pub mod settings;
mod stream;

pub use access::Access;
pub use cluster::Cluster;
pub use connection::{Connection, encode_request, set_correlation_id};
pub use stream::Stream;
