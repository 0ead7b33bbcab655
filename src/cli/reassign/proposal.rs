//! From a cluster's layout to the planner, and from its answer to what the operator is shown.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow};

use super::planner::{Scope, TooFewBrokers, plan};
use crate::cli::output::{Cell, Report, Table, counted, row};
use crate::client::layout::{Layout, Node, TopicPartition};
use crate::client::moves::{Assignment, Move};
use crate::client::{Cluster, log_dirs};

/// For a partition on the move, where it came from.
pub fn current(layout: &Layout, ongoing: &BTreeMap<TopicPartition, Move>) -> Assignment {
    let source = |name: &TopicPartition| ongoing.get(name).map(Move::source);
    layout.partitions().map(|(name, p)| (name.clone(), source(&name).unwrap_or_else(|| p.replicas.clone()))).collect()
}

/// The partitions that should change, with their new replicas.
pub fn propose(
    cluster: &mut Cluster,
    layout: &Layout,
    before: &Assignment,
    brokers: &[Node],
    scope: Scope,
) -> Result<Assignment> {
    let rack = |&node: &Node| {
        let broker = layout.brokers.get(&node).with_context(|| format!("broker {node} is not running"))?;
        Ok((node, broker.rack.clone()))
    };
    let racks: BTreeMap<_, _> = brokers.iter().map(rack).collect::<Result<_>>()?;
    let (names, replicas): (Vec<_>, Vec<_>) = before.iter().map(|(name, replicas)| (name, replicas.clone())).unzip();
    let mut cordoned = BTreeSet::new();
    for &node in brokers {
        cordoned.extend(log_dirs::are_all_cordoned(cluster, node)?.then_some(node));
    }
    let after = plan(&racks, &cordoned, &replicas, scope).map_err(|TooFewBrokers { partition }| {
        let closed = cordoned.iter().filter(|node| !replicas[partition].contains(node)).count();
        let (needed, left) = (counted(replicas[partition].len(), "replica"), counted(racks.len() - closed, "broker"));
        anyhow!("{} has {needed}, and only {left} could hold them", names[partition])
    })?;
    Ok(names.into_iter().cloned().zip(after).filter(|(name, after)| before[name] != *after).collect())
}

/// The size of each partition on its leader. Those whose leader does not answer are left out.
pub fn sizes(cluster: &mut Cluster, layout: &Layout) -> BTreeMap<TopicPartition, i64> {
    let mut sizes = BTreeMap::new();
    for &node in layout.brokers.keys() {
        let held = log_dirs::placements(cluster, node).unwrap_or_default().into_iter();
        sizes.extend(held.filter(|(name, _)| layout.leader(name).ok() == Some(node)).map(|(name, p)| (name, p.bytes)));
    }
    sizes
}

pub fn report(before: &Assignment, changes: &Assignment, sizes: &BTreeMap<TopicPartition, i64>) -> Report {
    let (mut moves, mut copies, mut total) = (Vec::new(), 0, 0);
    for (name, to) in changes {
        let added = to.iter().filter(|node| !before[name].contains(node)).count() as i64;
        let bytes = sizes.get(name).map(|size| size * added);
        (copies, total) = (copies + added, total + bytes.unwrap_or(0));
        moves.push(row![&*name.topic, name.index, before[name].clone(), to.clone(), Cell::bytes(bytes)]);
    }
    // Before and after, each broker's replicas and preferred leaders.
    let mut loads = BTreeMap::<Node, [(usize, usize); 2]>::new();
    for (name, old) in before {
        for (when, replicas) in [old, changes.get(name).unwrap_or(old)].into_iter().enumerate() {
            for (place, &node) in replicas.iter().enumerate() {
                let (held, led) = &mut loads.entry(node).or_default()[when];
                (*held, *led) = (*held + 1, *led + usize::from(place == 0));
            }
        }
    }
    let loads = loads.into_iter().map(|(node, [old, new])| row![node, old.0, new.0, old.1, new.1]);
    Report::default()
        .fact("partitions_to_change", changes.len())
        .fact("replicas_to_copy", copies)
        .fact("bytes_to_copy", Cell::bytes(Some(total)))
        .table("moves", Table::new(&["topic", "partition", "from", "to", "bytes"], moves))
        .table("brokers", Table::new(&["node", "replicas", "replicas_after", "leaders", "leaders_after"], loads))
}
