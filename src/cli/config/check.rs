//! `bobbin config check`: the settings of a file and the environment, without starting a node.

use std::io::{self, Write};
use std::path::PathBuf;

use crate::cli::output::{note, print};
use crate::config::{self, BrokerConfig, Loaded};
use crate::security::Security;

#[derive(clap::Args)]
pub struct Args {
    /// A Kafka server.properties file.
    file: Option<PathBuf>,
    /// A setting that wins over the file and the KAFKA_* variables. May be repeated.
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

pub fn run(Args { file, overrides }: Args) -> anyhow::Result<()> {
    let Loaded { config, warnings } = config::load(file.as_deref(), &overrides)?;
    warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
    Security::load(&config.security)?;
    let mut summary = Vec::new();
    summarize(&config, &mut summary)?;
    print(summary)
}

/// Shows what was understood, so that a value read otherwise than meant stands out.
fn summarize(config: &BrokerConfig, out: &mut impl Write) -> io::Result<()> {
    let cluster = &config.cluster;
    let roles = [(cluster.is_broker, "broker"), (cluster.is_controller, "controller")];
    writeln!(out, "The settings are valid.")?;
    writeln!(out, "  node id        {}", config.node_id.0)?;
    writeln!(out, "  roles          {}", join(roles.iter().filter_map(|&(has, role)| has.then_some(role))))?;
    match cluster.voters.as_slice() {
        [only] if only.node == config.node_id => writeln!(out, "  voters         this node alone")?,
        [] => writeln!(out, "  voters         found through {}", join(&cluster.bootstrap))?,
        voters => writeln!(out, "  voters         {}", join(voters))?,
    }
    if !cluster.controller_listeners.is_empty() {
        writeln!(out, "  controller     {}", join(&cluster.controller_listeners))?;
    }
    if cluster.is_broker {
        writeln!(out, "  listeners      {}", join(&config.listeners))?;
        writeln!(out, "  advertised     {}", join(&config.advertised))?;
        writeln!(out, "  inter-broker   {}", cluster.peer_listener)?;
    }
    writeln!(out, "  directories    {:?}", config.log_dirs)?;
    writeln!(out, "  shard CPUs     {:?}", config.shard_cpus)?;
    writeln!(out, "  memory budget  {} MiB", config.memory_budget >> 20)?;
    writeln!(out, "These were given, and all others have their defaults:")?;
    config.sources().iter().try_for_each(|it| writeln!(out, "  {}={}  ({})", it.key, it.value, it.origin))
}

fn join(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}
