//! What the brokers hold.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::cli::output::{Cell, Output, Report, Table, note, row};
use crate::client::layout::Node;
use crate::client::log_dirs::{self, LogDir};
use crate::client::{Cluster, members};

#[derive(clap::Args)]
pub struct LogDirs {
    /// The brokers to ask [default: all that are running]
    #[arg(value_name = "NODE")]
    nodes: Vec<Node>,
    /// Show each replica instead of each directory.
    #[arg(long)]
    replicas: bool,
}

#[derive(Clone, Copy, Default)]
struct Load {
    replicas: usize,
    leaders: usize,
    preferred: usize,
}

pub fn run(cluster: &mut Cluster, out: Output) -> Result<()> {
    let (registry, layout) = (members::registry(cluster)?, cluster.layout()?);
    let silent = cluster.silent_brokers();
    silent.iter().for_each(|(node, error)| note(format!("warning: broker {node} does not answer: {error:#}")));
    let quorum = members::quorum(cluster).inspect_err(|error| note(format!("warning: {error:#}"))).ok();
    let mut loads: BTreeMap<_, _> = registry.brokers.keys().map(|&node| (node, Load::default())).collect();
    for (_, partition) in layout.partitions() {
        for (place, &node) in partition.replicas.iter().enumerate() {
            let load = loads.entry(node).or_default();
            load.replicas += 1;
            load.leaders += usize::from(partition.leader == Some(node));
            load.preferred += usize::from(place == 0);
        }
    }
    let brokers = loads.into_iter().map(|(node, load)| {
        let broker = registry.brokers.get(&node);
        let (address, rack) = (broker.map(|b| &*b.address), broker.and_then(|b| b.rack.as_deref()));
        let state = if layout.brokers.contains_key(&node) && !silent.contains_key(&node) { "up" } else { "down" };
        row![node, address, rack, state, load.replicas, load.leaders, load.preferred]
    });
    let report = Report::default()
        .fact("cluster_id", &*registry.cluster_id)
        .fact("controller", quorum.as_ref().map(|quorum| quorum.leader))
        .fact("voters", quorum.map(|quorum| Vec::from_iter(quorum.voters.iter().map(|voter| voter.node))))
        .fact("topics", layout.topics.len())
        .fact("partitions", layout.partitions().count());
    let columns = &["node", "address", "rack", "state", "replicas", "leaders", "preferred"];
    out.show(report.table("brokers", Table::new(columns, brokers)))
}

pub fn log_dirs(args: LogDirs, cluster: &mut Cluster, out: Output) -> Result<()> {
    let nodes = if args.nodes.is_empty() { cluster.live_brokers()?.into_keys().collect() } else { args.nodes };
    let mut directories = Vec::new();
    for node in nodes {
        directories.extend(log_dirs::describe(cluster, node)?.into_iter().map(|directory| (node, directory)));
    }
    out.show(if args.replicas { replicas(&directories) } else { totals(&directories) })
}

fn totals(directories: &[(Node, LogDir)]) -> Table {
    let rows = directories.iter().map(|(node, dir)| {
        let held = Some(dir.replicas.iter().map(|replica| replica.bytes).sum());
        let [held, usable, total] = [held, dir.usable_bytes, dir.total_bytes].map(Cell::bytes);
        let state = if dir.failure.is_some() { "failed" } else { "ok" };
        row![*node, &*dir.path, state, dir.replicas.len(), held, usable, total]
    });
    Table::new(&["node", "directory", "state", "replicas", "bytes", "usable_bytes", "total_bytes"], rows)
}

fn replicas(directories: &[(Node, LogDir)]) -> Table {
    let rows = directories.iter().flat_map(|(node, dir)| {
        dir.replicas.iter().map(|r| {
            row![*node, &*dir.path, &*r.name.topic, r.name.index, Cell::bytes(Some(r.bytes)), r.offset_lag, r.is_future]
        })
    });
    Table::new(&["node", "directory", "topic", "partition", "bytes", "lag", "future"], rows)
}
