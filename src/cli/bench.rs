//! `bobbin bench`: the commands of the load generator.

use anyhow::{Context, Result, anyhow};

use super::files;
use crate::client::Access;
use crate::load::{args, assign, bare, commit, loopback, measure, plan, report};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write records, and time each batch until it is acknowledged.
    ///
    /// Batches follow their partitions to new leaders, and are sent again if need be. The other commands fail when a
    /// leader or coordinator that they use goes away.
    Produce(args::Produce),
    /// Read a topic from its start to its present end, checking every batch.
    Consume(args::Consume),
    /// Write and read at once, and time each batch until a consumer has it.
    EndToEnd(args::Produce),
    /// Commit offsets for many groups, time each commit, and check that every group holds its last.
    Commit(args::Commit),
    /// Wait until the coordinators serve what `commit --rounds` left, as after a restart, and check all of it.
    Committed(args::Committed),
    /// Time the consumer protocol's assignors on large groups, with no broker.
    Assign(args::Assign),
    /// Measure this machine's bare TCP over loopback, with no broker.
    Loopback(args::Loopback),
    /// Measure the CPU of a bare program that receives bytes, checksums them, and writes them directly and synced.
    BareReceive(args::BareReceive),
    /// Measure the CPU of a bare program that sends bytes from the page cache with sendfile.
    BareSend(args::BareSend),
    /// Stand in for a broker that only checksums, syncs, acknowledges and delivers small batches, until killed.
    BareJournal(args::BareJournal),
    /// Stand in for a broker that only answers fetches with sendfile from the page cache, until killed.
    BareFiles(args::BareBroker),
}

impl Command {
    fn brokers(&mut self) -> Option<&mut args::Brokers> {
        match self {
            Self::Produce(args) | Self::EndToEnd(args) => Some(&mut args.common.brokers),
            Self::Consume(args) => Some(&mut args.common.brokers),
            Self::Commit(args) => Some(&mut args.common.brokers),
            Self::Committed(args) => Some(&mut args.brokers),
            Self::Assign(_) | Self::Loopback(_) | Self::BareReceive(_) | Self::BareSend(_) => None,
            Self::BareJournal(_) | Self::BareFiles(_) => None,
        }
    }
}

pub fn run(mut command: Command) -> Result<()> {
    if let Some(args::Brokers { command_config: Some(file), access, .. }) = command.brokers() {
        *access = Access::from_properties(&files::properties(file)?).with_context(|| file.display().to_string())?;
    }
    // A run that fails has one exit code, whatever the cause.
    measure(command).map_err(|error| anyhow!("{error:#}"))
}

fn measure(command: Command) -> Result<()> {
    match command {
        Command::Produce(args) => report::print(&measure::run(plan::produce(&args)?, &args.common)?, args.common.json),
        Command::Consume(args) => report::print(&measure::run(plan::consume(&args)?, &args.common)?, args.common.json),
        Command::EndToEnd(args) => {
            report::print(&measure::run(plan::end_to_end(&args)?, &args.common)?, args.common.json)
        }
        Command::Commit(args) => report::print(&commit::run(&args)?, args.common.json),
        Command::Committed(args) => report::print(&commit::read_back(&args)?, args.json),
        Command::Assign(args) => report::print(&assign::run(&args)?, args.json),
        Command::Loopback(args) => report::print(&loopback::run(&args)?, args.json),
        Command::BareReceive(args) => report::print(&bare::receive(&args)?, args.json),
        Command::BareSend(args) => report::print(&bare::send(&args)?, args.json),
        Command::BareJournal(args) => bare::serve_journal(&args),
        Command::BareFiles(args) => bare::serve_files(&args),
    }
}
