//! What is wrong now, and what would be if some nodes stopped.

use std::collections::BTreeSet;
use std::fmt::Display;

use anyhow::{Result, ensure};

use super::check_known;
use crate::cli::exit::No;
use crate::cli::output::{Cell, Output, Report, Table, counted, row};
use crate::client::durability::Durability;
use crate::client::layout::{Layout, Node};
use crate::client::members::{self, Quorum};
use crate::client::{Cluster, log_dirs};

#[derive(Default)]
struct Problems(Vec<Vec<Cell>>);

impl Problems {
    fn add(&mut self, kind: &str, subject: impl Display, detail: impl Display) {
        self.0.push(row![kind, subject.to_string(), format!("{detail:#}")]);
    }

    fn conclude(self, question: &'static str, refusal: &str, out: Output) -> Result<()> {
        let count = self.0.len();
        let problems = Table::new(&["problem", "subject", "detail"], self.0);
        out.show(Report::default().fact(question, count == 0).table("problems", problems))?;
        ensure!(count == 0, No(format!("{refusal}: {}.", counted(count, "problem"))));
        Ok(())
    }
}

pub fn run(cluster: &mut Cluster, out: Output) -> Result<()> {
    let (layout, mut problems) = (cluster.layout()?, Problems::default());
    check_brokers(cluster, &layout, &mut problems)?;
    let durability = Durability::of(cluster, &layout)?;
    for (name, partition) in layout.partitions() {
        let (isr, needed) = (partition.isr.len(), durability.min_isr(&name, partition));
        let in_sync = || format!("{isr} of {} in sync", counted(partition.replicas.len(), "replica"));
        if partition.leader.is_none() {
            problems.add("offline", name, "it has no leader; see `bobbin partition recover`");
        } else if isr < needed {
            problems.add("under-min-isr", name, format!("{}, and acks=all needs {needed}", in_sync()));
        } else if durability.is_under_replicated(&name, partition) {
            problems.add("under-replicated", name, in_sync());
        }
    }
    match members::quorum(cluster) {
        Err(error) => problems.add("no-controller", "quorum", error),
        Ok(quorum) => {
            for voter in quorum.voters.iter().filter(|voter| !voter.is_responsive()) {
                problems.add("voter-silent", voter.node, "the active controller does not hear from it");
            }
        }
    }
    problems.conclude("healthy", "The cluster is not healthy", out)
}

fn check_brokers(cluster: &mut Cluster, layout: &Layout, problems: &mut Problems) -> Result<()> {
    let mut nodes: BTreeSet<_> = members::registry(cluster)?.brokers.into_keys().collect();
    nodes.extend(layout.partitions().flat_map(|(_, partition)| &partition.replicas));
    let mut silent = cluster.silent_brokers();
    for node in nodes {
        if !layout.brokers.contains_key(&node) {
            problems.add("broker-down", node, "start it, or drain and unregister it");
            continue;
        }
        match silent.remove(&node).map_or_else(|| log_dirs::describe(cluster, node), Err) {
            Err(error) => problems.add("broker-silent", node, error),
            Ok(directories) => {
                for directory in directories.iter().filter(|directory| directory.failure.is_some()) {
                    problems.add("directory-failed", node, &directory.path);
                }
            }
        }
    }
    Ok(())
}

pub fn ok_to_stop(nodes: &[Node], cluster: &mut Cluster, out: Output) -> Result<()> {
    let (layout, mut problems) = (cluster.layout()?, Problems::default());
    match members::quorum(cluster) {
        Err(error) => problems.add("no-controller", "quorum", error),
        Ok(quorum) => {
            let is_controller = |node| quorum.voters.iter().chain(&quorum.observers).any(|c| c.node == node);
            check_known(cluster, &Vec::from_iter(nodes.iter().copied().filter(|&node| !is_controller(node))))?;
            check_majority(&quorum, nodes, &mut problems);
        }
    }
    let (durability, silent) = (Durability::of(cluster, &layout)?, cluster.silent_brokers());
    let stays = |node: &&Node| !nodes.contains(node) && layout.brokers.contains_key(node) && !silent.contains_key(node);
    for (name, partition) in layout.partitions().filter(|(_, p)| p.isr.iter().any(|node| nodes.contains(node))) {
        let left = partition.isr.iter().filter(stays).count();
        let needed = durability.min_isr(&name, partition);
        if left == 0 {
            problems.add("offline", name, "no other replica is in sync");
        } else if left < needed {
            problems.add("under-min-isr", name, format!("{left} would be in sync, and acks=all needs {needed}"));
        }
    }
    problems.conclude("ok_to_stop", "It is not safe to stop", out)
}

fn check_majority(quorum: &Quorum, stopping: &[Node], problems: &mut Problems) {
    let left = quorum.voters.iter().filter(|voter| voter.is_responsive() && !stopping.contains(&voter.node)).count();
    if 2 * left <= quorum.voters.len() {
        let voters = counted(quorum.voters.len(), "voter");
        problems.add("no-majority", "quorum", format!("{left} of {voters} would be left"));
    }
}
