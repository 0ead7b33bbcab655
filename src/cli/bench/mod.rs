//! `bobbin bench`: a load generator that costs far less CPU than the broker it measures.
//!
//! `plan` turns the flags into one `worker` for each thread, and `measure` runs them. A worker is an event loop over
//! `writers`, `readers` or both. Each `producer` of the writers sends the prebuilt batches of `payload` in the frames
//! of `request` when `pace` says so; each `consumer` of the readers passes what `response` finds through `check`.

mod args;
mod check;
mod checksum;
mod consumer;
mod cpu;
mod inbox;
mod ledger;
mod link;
mod loopback;
mod measure;
mod outbox;
mod pace;
mod payload;
mod plan;
mod producer;
mod readers;
mod report;
mod request;
mod response;
mod tally;
mod timer;
mod units;
mod worker;
mod writers;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write records, and time each batch until it is acknowledged.
    Produce(args::Produce),
    /// Read a topic from its start to its present end, checking every batch.
    Consume(args::Consume),
    /// Write and read at once, and time each batch until a consumer has it.
    EndToEnd(args::Produce),
    /// Measure this machine's bare TCP over loopback, with no broker.
    Loopback(args::Loopback),
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Produce(args) => report::print(&measure::run(plan::produce(&args)?, &args.common)?, args.common.json),
        Command::Consume(args) => report::print(&measure::run(plan::consume(&args)?, &args.common)?, args.common.json),
        Command::EndToEnd(args) => {
            report::print(&measure::run(plan::end_to_end(&args)?, &args.common)?, args.common.json)
        }
        Command::Loopback(args) => report::print(&loopback::run(&args)?, args.json),
    }
}
