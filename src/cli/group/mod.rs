//! `bobbin group`.

mod describe;
mod offsets_file;
mod reset;

use std::collections::BTreeSet;

use anyhow::Result;

use super::output::{Output, Table, row};
use super::values::{Selection, select};
use crate::client::{Cluster, coordinator};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the groups.
    List {
        /// Only those in one of these states, such as stable or empty.
        #[arg(long, value_name = "STATE,...", value_delimiter = ',')]
        state: Vec<String>,
    },
    /// Show members, lag, and the headroom: how many records retention can delete before it overtakes the group.
    Describe {
        /// The groups to show [default: all]
        #[arg(value_name = "GROUP")]
        groups: Vec<String>,
    },
    /// Delete groups that have no members, with their offsets.
    Delete {
        #[arg(value_name = "GROUP", required = true)]
        groups: Vec<String>,
    },
    /// Delete a group's offsets in topics that it no longer reads.
    DeleteOffsets {
        group: String,
        #[arg(value_name = "TOPIC[:PARTITION,...]", required = true)]
        topics: Vec<Selection>,
    },
    /// Move the offsets of a group that has no members. A dry run unless --execute is given.
    #[command(alias = "reset-offsets")]
    Reset(reset::Args),
}

pub fn run(command: Command, cluster: &mut Cluster, out: Output) -> Result<()> {
    match command {
        Command::List { state } => list(&state, cluster, out),
        Command::Describe { groups } => describe::run(groups, cluster, out),
        Command::Delete { groups } => delete(groups, cluster, out),
        Command::DeleteOffsets { group, topics } => delete_offsets(&group, &topics, cluster, out),
        Command::Reset(args) => reset::run(args, cluster, out),
    }
}

fn list(states: &[String], cluster: &mut Cluster, out: Output) -> Result<()> {
    let mut groups = coordinator::list(cluster)?;
    groups.retain(|(_, g)| states.is_empty() || states.iter().any(|state| state.eq_ignore_ascii_case(&g.group_state)));
    let rows = groups.iter().map(|(node, g)| row![g.group_id.as_str(), &*g.group_type, &*g.group_state, *node]);
    out.show(Table::new(&["group", "protocol", "state", "coordinator"], rows))
}

fn delete(groups: Vec<String>, cluster: &mut Cluster, out: Output) -> Result<()> {
    let (mut rows, mut verdict) = (Vec::new(), Ok(()));
    for group in BTreeSet::from_iter(groups) {
        let outcome = coordinator::delete(cluster, &group);
        rows.push(row![group, outcome.is_ok()]);
        verdict = verdict.and(outcome);
    }
    out.show(Table::new(&["group", "deleted"], rows)).and(verdict)
}

fn delete_offsets(group: &str, topics: &[Selection], cluster: &mut Cluster, out: Output) -> Result<()> {
    let partitions = select(topics, &cluster.layout_of(topics.iter().map(|selection| &selection.topic))?)?;
    coordinator::delete_offsets(cluster, group, &partitions)?;
    out.show(Table::new(&["topic", "partition"], partitions.into_iter().map(|name| row![name.topic, name.index])))
}
