//! Changing who leads, without moving data.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::check_known;
use crate::cli::exit::No;
use crate::cli::output::{Output, Table, counted, note, row};
use crate::cli::reassign::execution::all_succeeded;
use crate::cli::values::{Selection, select};
use crate::client::Cluster;
use crate::client::layout::{Layout, Node, TopicPartition};
use crate::client::moves::{self, Assignment, Election, Move};

#[derive(clap::Args)]
pub struct Demote {
    node: Node,
    /// Only show the new order of each partition's replicas.
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub struct Elect {
    /// The partitions [default: all]
    #[arg(value_name = "TOPIC[:PARTITION,...]")]
    topics: Vec<Selection>,
    /// Where there is no leader, elect a replica that is out of sync. Acknowledged records may be lost.
    #[arg(long, requires = "topics")]
    unclean: bool,
}

pub fn elect(args: Elect, cluster: &mut Cluster, out: Output) -> Result<()> {
    let layout = cluster.layout()?;
    let mut partitions = select(&args.topics, &layout)?;
    if args.topics.is_empty() {
        let displaced = layout.partitions().filter(|(_, p)| p.leader != p.replicas.first().copied());
        partitions.extend(displaced.map(|(name, _)| name));
    }
    let outcomes =
        moves::elect(cluster, if args.unclean { Election::Unclean } else { Election::Preferred }, &partitions)?;
    let layout = cluster.layout_of(outcomes.keys().map(|name| &name.topic))?;
    let rows = outcomes.iter().map(|(name, outcome)| {
        row![&*name.topic, name.index, layout.leader(name).ok(), outcome.as_ref().err().map(ToString::to_string)]
    });
    out.show(Table::new(&["topic", "partition", "leader", "problem"], rows))?;
    all_succeeded(outcomes)
}

pub fn demote(Demote { node, dry_run }: Demote, cluster: &mut Cluster, out: Output) -> Result<()> {
    check_known(cluster, &[node])?;
    let ongoing = moves::list(cluster)?;
    let (orders, stuck) = reorder(&cluster.layout()?, &ongoing, node);
    if dry_run {
        note("This is a dry run: no leader changes.");
    } else {
        all_succeeded(moves::start(cluster, &orders)?)?;
        all_succeeded(moves::elect(cluster, Election::Preferred, &Vec::from_iter(orders.keys().cloned()))?)?;
    }
    let changed = orders.into_iter().map(|(name, order)| row![name.topic, name.index, order, None::<&str>]);
    let left = stuck.iter().map(|(name, why)| row![&*name.topic, name.index, None::<Node>, *why]);
    out.show(Table::new(&["topic", "partition", "replicas", "problem"], changed.chain(left)))?;
    ensure!(stuck.is_empty(), No(format!("Broker {node} keeps {}.", counted(stuck.len(), "partition"))));
    Ok(())
}

/// The new orders, and the partitions that cannot have one. Each goes to the in-sync replica that leads the fewest.
fn reorder(
    layout: &Layout,
    ongoing: &BTreeMap<TopicPartition, Move>,
    node: Node,
) -> (Assignment, Vec<(TopicPartition, &'static str)>) {
    let mut led = BTreeMap::<Node, usize>::new();
    layout.partitions().filter_map(|(_, p)| p.leader).for_each(|leader| *led.entry(leader).or_default() += 1);
    let (mut orders, mut stuck) = (Assignment::new(), Vec::new());
    for (name, partition) in layout.partitions() {
        if partition.leader != Some(node) && partition.replicas.first() != Some(&node) {
            continue;
        }
        let others = partition.replicas.iter().copied().filter(|&other| other != node);
        let in_sync = others.clone().filter(|other| partition.isr.contains(other));
        match in_sync.min_by_key(|&other| (partition.leader != Some(other), led.get(&other).copied())) {
            _ if ongoing.contains_key(&name) => stuck.push((name, "it is being reassigned")),
            None => stuck.push((name, "no other replica is in sync")),
            Some(heir) => {
                *led.entry(heir).or_default() += usize::from(partition.leader != Some(heir));
                orders.insert(name, [heir].into_iter().chain(others.filter(|&o| o != heir)).chain([node]).collect());
            }
        }
    }
    (orders, stuck)
}
