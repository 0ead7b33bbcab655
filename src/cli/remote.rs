//! The options of every command that talks to a cluster.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::files;
use super::output::Output;
use crate::client::{Access, Blocking, Cluster};
use crate::config::units::positive_duration;

const DEFAULT_BOOTSTRAP: &str = "localhost:9092";

#[derive(clap::Args)]
pub struct Options {
    /// Brokers to start from [default: bootstrap.servers of --command-config, or localhost:9092]
    #[arg(long, short = 'b', global = true, display_order = 101, value_name = "HOST:PORT,...", value_parser = addresses)]
    bootstrap_server: Option<Addresses>,
    /// A Kafka client's properties file, for TLS and SASL.
    #[arg(long, global = true, display_order = 102, value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// How long to wait for an answer, a leader or a coordinator.
    #[arg(long, global = true, display_order = 103, value_name = "TIME", default_value = "30s")]
    #[arg(value_parser = positive_duration)]
    timeout: Duration,
    #[command(flatten)]
    output: Output,
}

/// A family of commands, which takes the options before or after the command's name.
#[derive(clap::Args)]
pub struct Family<C: clap::Subcommand> {
    #[command(flatten)]
    options: Options,
    #[command(subcommand)]
    command: C,
}

/// A command that stands alone.
#[derive(clap::Args)]
#[group(skip)]
pub struct Single<A: clap::Args> {
    #[command(flatten)]
    args: A,
    #[command(flatten)]
    options: Options,
}

type Run<A> = fn(A, &mut Cluster, Output) -> Result<()>;

impl<C: clap::Subcommand> Family<C> {
    pub fn run(self, run: Run<C>) -> Result<()> {
        run(self.command, &mut self.options.cluster()?, self.options.output)
    }
}

impl<A: clap::Args> Single<A> {
    pub fn run(self, run: Run<A>) -> Result<()> {
        run(self.args, &mut self.options.cluster()?, self.options.output)
    }
}

impl Options {
    fn cluster(&self) -> Result<Cluster> {
        let (mut bootstrap, mut access) = (self.bootstrap_server.clone(), Access::default());
        if let Some(file) = &self.command_config {
            let properties = files::properties(file)?;
            access = Access::from_properties(&properties).with_context(|| file.display().to_string())?;
            let listed = properties.iter().rfind(|(key, _)| key == "bootstrap.servers");
            if let Some((key, list)) = listed.filter(|_| bootstrap.is_none()) {
                bootstrap = Some(addresses(list).map_err(|why| anyhow!("{}: {key}: {why}", file.display()))?);
            }
        }
        let bootstrap = bootstrap.map_or_else(|| vec![DEFAULT_BOOTSTRAP.to_owned()], |list| list.0);
        Ok(Cluster::new(Blocking { access, timeout: self.timeout }, bootstrap))
    }
}

#[derive(Clone)]
struct Addresses(Vec<String>);

fn addresses(list: &str) -> Result<Addresses, String> {
    let address = |item: &str| {
        // Kafka's clients ignore a listener's name in front.
        let address = item.rsplit_once("://").map_or(item, |(_, address)| address);
        match address.rsplit_once(':') {
            Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(address.to_owned()),
            _ => Err(format!("expected HOST:PORT, not {item:?}")),
        }
    };
    list.trim().trim_end_matches(',').split(',').map(str::trim).map(address).collect::<Result<_, _>>().map(Addresses)
}
