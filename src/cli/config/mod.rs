//! `bobbin config`: the settings of a running cluster, and settings files.

mod check;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::files;
use super::output::{Output, Table, note, row};
use super::remote::Single;
use crate::client::Cluster;
use crate::client::layout::Node;
use crate::client::settings::{self, DEFAULT_SOURCE, Edit, Resource};
use crate::config::units::key_value;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show settings, and where each value comes from.
    Get(Single<Get>),
    /// Change settings while the cluster runs.
    Set(Single<Set>),
    /// Remove settings, so that the next source in line applies.
    Unset(Single<Unset>),
    /// Give the verdict on a settings file and the KAFKA_* variables that start-up would give on this machine.
    Check(check::Args),
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Owner {
    /// The settings of a topic.
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    /// The settings of one broker.
    #[arg(long, value_name = "NODE")]
    broker: Option<Node>,
    /// The defaults of all brokers.
    #[arg(long)]
    cluster: bool,
    /// The settings of a consumer group.
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// A broker's log levels. A key is `root` or a target such as `bobbin::storage`.
    #[arg(long, value_name = "NODE")]
    loggers: Option<Node>,
}

impl Owner {
    fn resource(self) -> Resource {
        let named = self.topic.map(Resource::Topic).or(self.group.map(Resource::Group));
        let numbered = self.broker.map(Resource::Broker).or(self.loggers.map(Resource::Loggers));
        named.or(numbered).unwrap_or(Resource::ClusterDefault)
    }
}

#[derive(clap::Args)]
pub struct Get {
    #[command(flatten)]
    owner: Owner,
    /// Show only these [default: all that have been set somewhere]
    #[arg(value_name = "KEY")]
    keys: Vec<String>,
    /// Show the defaults too.
    #[arg(long, conflicts_with = "keys")]
    all: bool,
}

#[derive(clap::Args)]
pub struct Set {
    #[command(flatten)]
    owner: Owner,
    #[arg(value_name = "KEY=VALUE", value_parser = key_value, required_unless_present = "file")]
    settings: Vec<(String, String)>,
    /// A properties file of settings. Those on the command line win.
    #[arg(long)]
    file: Option<PathBuf>,
    /// Have the broker check the change without making it.
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub struct Unset {
    #[command(flatten)]
    owner: Owner,
    #[arg(value_name = "KEY", required = true)]
    keys: Vec<String>,
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Get(single) => single.run(get),
        Command::Set(single) => single.run(set),
        Command::Unset(single) => single.run(unset),
        Command::Check(args) => check::run(args),
    }
}

fn get(Get { owner, keys, all }: Get, cluster: &mut Cluster, out: Output) -> Result<()> {
    let resource = owner.resource();
    let mut found = settings::describe(cluster, &resource)?;
    if let Some(key) = keys.iter().find(|&key| found.iter().all(|setting| setting.key != *key)) {
        bail!("there is no setting {key} for {resource}");
    }
    found.retain(|s| if keys.is_empty() { all || s.source != DEFAULT_SOURCE } else { keys.contains(&s.key) });
    if keys.is_empty() && matches!(resource, Resource::Loggers(_)) {
        let doubles = Vec::from_iter(found.iter().filter(|s| s.key.contains("::")).map(|s| s.key.replace("::", ".")));
        found.retain(|setting| !doubles.contains(&setting.key));
    }
    let rows = found.into_iter().map(|setting| row![setting.key, setting.source, setting.is_read_only, setting.value]);
    out.show(Table::new(&["key", "source", "read_only", "value"], rows))
}

fn set(Set { owner, settings, file, dry_run }: Set, cluster: &mut Cluster, out: Output) -> Result<()> {
    let from_file = file.as_deref().map(files::properties).transpose()?.unwrap_or_default();
    let edits = from_file.into_iter().chain(settings).map(|(key, value)| (key, Some(value)));
    edit(cluster, &owner.resource(), edits, dry_run, out)
}

fn unset(Unset { owner, keys }: Unset, cluster: &mut Cluster, out: Output) -> Result<()> {
    edit(cluster, &owner.resource(), keys.into_iter().map(|key| (key, None)), false, out)
}

/// The last edit of a key counts. Values are not echoed, since some are secrets.
pub fn edit(
    cluster: &mut Cluster,
    resource: &Resource,
    edits: impl Iterator<Item = Edit>,
    dry_run: bool,
    out: Output,
) -> Result<()> {
    let edits = Vec::from_iter(BTreeMap::from_iter(edits));
    ensure!(!edits.is_empty(), "the file sets nothing");
    settings::alter(cluster, resource, &edits, dry_run)?;
    let rows = edits.into_iter().map(|(key, value)| row![key, if value.is_some() { "set" } else { "unset" }]);
    out.show(Table::new(&["key", "change"], rows))?;
    if dry_run {
        note("The change is valid. It was not made.");
    }
    Ok(())
}
