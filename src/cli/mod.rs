//! The command line.

mod bench;
mod config;
mod serve;
mod tune;

use std::process::ExitCode;

use clap::Parser;

/// A Kafka-compatible broker: one thread per core, io_uring and direct I/O.
#[derive(Parser)]
#[command(name = "bobbin", version)]
enum Command {
    /// Run a broker.
    Serve(serve::Args),
    /// Work with settings files.
    #[command(subcommand)]
    Config(config::Command),
    /// Put load on a Kafka-compatible broker and measure it.
    #[command(subcommand)]
    Bench(Box<bench::Command>),
    /// Check and tune the host, and measure a disk.
    #[command(subcommand)]
    Tune(tune::Command),
}

pub fn run() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(args) => serve::run(args),
        Command::Config(command) => config::run(command),
        Command::Bench(command) => bench::run(*command),
        Command::Tune(command) => return tune::run(command),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
