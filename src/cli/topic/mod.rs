//! `bobbin topic`.

mod change;
mod describe;
mod trim;

use anyhow::Result;

use super::output::Output;
use crate::client::Cluster;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a topic.
    Create(change::Create),
    /// List the topics.
    List {
        /// Include the brokers' own topics.
        #[arg(long)]
        internal: bool,
    },
    /// Show each partition's leader, replicas and offsets.
    Describe(describe::Args),
    /// Add partitions or change settings.
    Alter(change::Alter),
    /// Delete topics and their records.
    Delete(change::Delete),
    /// Delete a topic's oldest records.
    Trim(trim::Args),
}

pub fn run(command: Command, cluster: &mut Cluster, out: Output) -> Result<()> {
    match command {
        Command::Create(args) => change::create(args, cluster, out),
        Command::List { internal } => describe::list(internal, cluster, out),
        Command::Describe(args) => describe::run(args, cluster, out),
        Command::Alter(args) => change::alter(args, cluster, out),
        Command::Delete(args) => change::delete(args, cluster, out),
        Command::Trim(args) => trim::run(args, cluster, out),
    }
}
