//! The controllers' quorum, and changes to who votes in it.

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::add_raft_voter_request::Listener;
use kafka_protocol::messages::{AddRaftVoterRequest, RemoveRaftVoterRequest};

use crate::cli::output::{Output, Report, Table, row};
use crate::client::Cluster;
use crate::client::failure::accepted;
use crate::client::layout::Node;
use crate::client::members::{quorum, registry};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the voters, and the observers that could become voters.
    List,
    /// Make a running controller a voter.
    Add { node: Node },
    /// Take a controller's vote away.
    Remove { node: Node },
}

pub fn run(command: Command, cluster: &mut Cluster, out: Output) -> Result<()> {
    match command {
        Command::List => {}
        Command::Add { node } => add(node, cluster).with_context(|| format!("cannot add voter {node}"))?,
        Command::Remove { node } => remove(node, cluster).with_context(|| format!("cannot remove voter {node}"))?,
    }
    let quorum = cluster.retrying(quorum)?;
    let voters =
        quorum.voters.iter().map(|voter| (voter, if voter.node == quorum.leader { "leader" } else { "voter" }));
    let rows = voters.chain(quorum.observers.iter().map(|observer| (observer, "observer")));
    let rows = rows.map(|(c, role)| row![c.node, role, c.address(), c.directory.to_string(), c.lag, c.silent_ms]);
    let controllers = Table::new(&["node", "role", "address", "directory_id", "lag", "silent_ms"], rows);
    out.show(
        Report::default().fact("leader", quorum.leader).fact("epoch", quorum.epoch).table("controllers", controllers),
    )
}

fn add(node: Node, cluster: &mut Cluster) -> Result<()> {
    let quorum = cluster.retrying(quorum)?;
    // A node whose disk was replaced is both: its old directory votes, and its new one observes.
    ensure!(quorum.voters.iter().all(|voter| voter.node != node), "it is a voter already");
    let observer = quorum.observers.iter().find(|observer| observer.node == node);
    let observer = observer.context("it is not an observer; start it as a controller first")?;
    let listeners = observer.listeners.iter();
    let listeners =
        listeners.map(|l| Listener::default().with_name(l.name.clone()).with_host(l.host.clone()).with_port(l.port));
    let request = AddRaftVoterRequest::default()
        .with_cluster_id(Some(registry(cluster)?.cluster_id.into()))
        .with_timeout_ms(cluster.timeout_ms())
        .with_voter_id(node)
        .with_voter_directory_id(observer.directory.0)
        .with_listeners(listeners.collect());
    let response = cluster.call_any(&request)?;
    accepted(response.error_code, response.error_message.as_deref())
}

fn remove(node: Node, cluster: &mut Cluster) -> Result<()> {
    let voter = cluster.retrying(quorum)?.voters.into_iter().find(|voter| voter.node == node);
    let request = RemoveRaftVoterRequest::default()
        .with_cluster_id(Some(registry(cluster)?.cluster_id.into()))
        .with_voter_id(node)
        .with_voter_directory_id(voter.context("it is not a voter")?.directory.0);
    let response = cluster.call_any(&request)?;
    accepted(response.error_code, response.error_message.as_deref())
}
