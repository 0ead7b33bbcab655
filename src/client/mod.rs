//! The Kafka client, for any compatible broker.
//!
//! `connection` and `routing` are its core, which does no I/O. `blocking` drives it for commands and `on_env` for
//! shards. The other files are operations on a `Cluster`.

mod access;
pub mod acls;
mod blocking;
mod cluster;
mod connection;
pub mod coordinator;
pub mod durability;
pub mod failure;
pub mod layout;
pub mod log_dirs;
pub mod members;
pub mod moves;
pub mod offsets;
#[cfg_attr(not(test), allow(dead_code))]
pub mod on_env;
pub mod producer;
pub mod reader;
pub mod records;
mod routing;
pub mod settings;
mod stream;
#[cfg(test)]
mod tests;
pub mod topics;

pub use access::Access;
pub use blocking::Blocking;
pub use cluster::Cluster;
#[cfg(test)]
pub use connection::Connection;
pub use routing::{Client, Target};
pub use stream::Stream;
