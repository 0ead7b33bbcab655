//! `bobbin partition recover`: choosing a leader where no replica is known to hold every record.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::output::{Output, Report, Table, note, row};
use crate::client::Cluster;
use crate::client::layout::{Node, TopicPartition};
use crate::protocol::operator::{Answer, Question, ReplicaState};
use crate::types::{LeaderEpoch, NodeId, Offset, PartitionId};

#[derive(clap::Subcommand)]
pub enum Command {
    /// For a partition with no leader, show what electing each replica would lose, and elect one.
    Recover {
        topic: String,
        partition: i32,
        /// Make this replica the leader. The others drop whatever it lacks, and keep a copy for a week.
        #[arg(long, value_name = "NODE")]
        elect: Option<Node>,
    },
}

pub fn run(Command::Recover { topic, partition, elect }: Command, cluster: &mut Cluster, out: Output) -> Result<()> {
    let (layout, name) = (cluster.layout_of([&topic])?, TopicPartition::new(&topic, partition));
    let (partition, id) =
        (layout.partition(&name)?, PartitionId { topic: layout.topic(&topic)?.id, index: name.index });
    if let Some(leader) = partition.leader {
        bail!("broker {leader} leads {name}, so there is nothing to recover");
    }
    let replicas: BTreeMap<_, _> = partition.replicas.iter().map(|&node| (node, inspect(cluster, node, id))).collect();
    let known: Vec<_> = replicas.values().flatten().collect();
    let rows = replicas.iter().map(|(&node, replica)| {
        let (problem, replica) = (replica.as_ref().err().map(|error| format!("{error:#}")), replica.as_ref().ok());
        let (loses, loses_committed) = replica.map(|replica| loss(replica, &known)).unzip();
        let (start, end) = replica.map(|replica| (replica.start.0, replica.end.offset.0)).unzip();
        row![node, replica.and_then(|r| r.end.epoch).map(|epoch| epoch.0), start, end, loses, loses_committed, problem]
    });
    let table = Table::new(&["node", "epoch", "start", "end", "loses", "loses_committed", "problem"], rows);
    let best = replicas.iter().filter_map(|(&node, replica)| Some((replica.as_ref().ok()?.end, node))).max();

    if let Some(node) = elect {
        ensure!(replicas.contains_key(&node), "broker {node} has no replica of {name}");
        let question = Question::Elect { id, leader_epoch: LeaderEpoch(partition.leader_epoch), node: NodeId(node) };
        cluster.ask(node, &question).with_context(|| format!("cannot elect broker {node}"))?;
    }
    let report = Report::default().fact("topic", topic).fact("partition", name.index);
    out.show(report.fact("most_complete", best.map(|(_, node)| node)).fact("elected", elect).table("replicas", table))?;
    if known.len() < replicas.len() {
        note("Some replicas did not answer. They may hold more records, which are lost too if another is elected.");
    }
    if elect.is_none() {
        note("Nothing has changed. Add --elect NODE to choose a leader.");
    }
    Ok(())
}

fn inspect(cluster: &mut Cluster, node: Node, id: PartitionId) -> Result<ReplicaState> {
    match cluster.ask(node, &Question::Replica { id })? {
        Answer::Replica { replica } => Ok(replica),
        _ => bail!("broker {node} answered another question"),
    }
}

/// The most offsets that any of `replicas` would drop to follow `leader`, and the most that are known to be committed.
fn loss(leader: &ReplicaState, replicas: &[&ReplicaState]) -> (i64, i64) {
    replicas.iter().fold((0, 0), |(all, committed), other| {
        // What lies below either start was deleted on purpose.
        let kept = agreed_until(leader, other).max(other.start).max(leader.start);
        (all.max(other.end.offset - kept), committed.max(other.committed - kept))
    })
}

/// One leader wrote each epoch, so two logs agree as far as both have their last common epoch.
fn agreed_until(a: &ReplicaState, b: &ReplicaState) -> Offset {
    let common = a.epochs.iter().rev().find_map(|&(epoch, _)| Some(end_of(a, epoch)?.min(end_of(b, epoch)?)));
    common.unwrap_or_default()
}

fn end_of(replica: &ReplicaState, epoch: LeaderEpoch) -> Option<Offset> {
    let at = replica.epochs.iter().position(|&(known, _)| known == epoch)?;
    Some(replica.epochs.get(at + 1).map_or(replica.end.offset, |&(_, start)| start))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::LogEnd;

    fn replica(epochs: &[(i32, i64)], committed: i64, end: i64) -> ReplicaState {
        let epochs: Vec<_> = epochs.iter().map(|&(epoch, start)| (LeaderEpoch(epoch), Offset(start))).collect();
        let start = epochs.first().map_or(Offset(0), |&(_, start)| start);
        let end = LogEnd { epoch: epochs.last().map(|&(epoch, _)| epoch), offset: Offset(end) };
        ReplicaState { start, end, committed: Offset(committed), epochs }
    }

    #[test]
    fn a_longer_log_of_an_older_epoch_loses_what_was_committed_since() {
        let (stale, current, empty) =
            (replica(&[(0, 0)], 10, 50), replica(&[(0, 0), (1, 10)], 18, 20), replica(&[], 0, 0));
        let all = [&stale, &current, &empty];
        assert_eq!(all.map(|leader| loss(leader, &all)), [(10, 8), (40, 0), (50, 18)]);
    }

    #[test]
    fn what_retention_has_deleted_is_no_loss() {
        let (old, trimmed) = (replica(&[(0, 0)], 30, 30), replica(&[(2, 100)], 120, 120));
        assert_eq!([&old, &trimmed].map(|leader| loss(leader, &[&old, &trimmed])), [(20, 20), (0, 0)]);
    }
}
