//! bobbin, a Kafka-compatible broker. docs/architecture.md is the map of these modules.

mod api;
mod cli;
mod client;
mod config;
mod controller;
mod coordinator;
mod env;
mod metadata;
mod node;
mod protocol;
mod replica;
mod runtime;
mod server;
mod shard;
#[cfg(test)]
mod sim;
mod storage;
mod types;

use std::process::ExitCode;

fn main() -> ExitCode {
    cli::run()
}
