//! bobbin, a Kafka-compatible broker. docs/internals/architecture.md is the map of these modules.

mod api;
mod cli;
mod client;
mod config;
mod connection;
mod controller;
mod coordinator;
mod env;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod legacy;
mod load;
mod logging;
mod metadata;
mod metrics;
mod net;
mod node;
mod protocol;
mod replica;
mod runtime;
mod security;
mod server;
mod shard;
#[cfg(test)]
mod sim;
mod storage;
mod types;

/// The whole program. The crate is a library only so that the fuzz targets can link it.
#[doc(hidden)]
pub use cli::run;
