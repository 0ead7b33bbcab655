//! bobbin, a Kafka-compatible broker. docs/architecture.md is the map of these modules.

mod cli;
mod config;
mod env;
mod protocol;
mod types;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    cli::run()
}
