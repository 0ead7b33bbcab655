//! `bobbin cluster`.

mod balance;
mod clients;
mod health;
mod leaders;
mod status;
mod voters;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::UnregisterBrokerRequest;

use super::output::{Output, Report, counted};
use super::reassign::planner::Scope;
use crate::client::failure::accepted;
use crate::client::layout::Node;
use crate::client::{Cluster, members};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the brokers, what each holds, and the active controller.
    Status,
    /// List what is wrong. Exits with 3 if anything is.
    Health,
    /// Show the busiest clients.
    Clients(clients::Args),
    /// Say whether writes and the quorum survive the stop of these nodes. Exits with 3 if not.
    OkToStop {
        #[arg(value_name = "NODE", required = true)]
        nodes: Vec<Node>,
    },
    /// Hand a broker's partitions to other leaders, and make it the last choice for each. No data moves.
    Demote(leaders::Demote),
    /// Give the lead back to the preferred replicas, or elect replicas that may lack records.
    Elect(leaders::Elect),
    /// Even out replicas and preferred leaders with the fewest moves. Only shows the plan unless --execute is given.
    Rebalance {
        /// Brokers that are to hold nothing, such as one that has been drained.
        #[arg(long, value_name = "NODE,...", value_delimiter = ',')]
        exclude: Vec<Node>,
        #[command(flatten)]
        how: balance::How,
    },
    /// Move every replica off brokers. Only shows the plan unless --execute is given.
    Drain {
        /// The brokers to empty. They need not be running.
        #[arg(value_name = "NODE", required = true)]
        nodes: Vec<Node>,
        #[command(flatten)]
        how: balance::How,
    },
    /// Show each broker's log directories and how full they are.
    LogDirs(status::LogDirs),
    /// Show or change the controllers that vote.
    #[command(subcommand)]
    Voters(voters::Command),
    /// Forget a broker that has stopped for good.
    Unregister {
        node: Node,
        /// Also if it runs or still has replicas.
        #[arg(long)]
        force: bool,
    },
}

pub fn run(command: Command, cluster: &mut Cluster, out: Output) -> Result<()> {
    match command {
        Command::Status => status::run(cluster, out),
        Command::Health => health::run(cluster, out),
        Command::Clients(args) => clients::run(args, cluster, out),
        Command::OkToStop { nodes } => health::ok_to_stop(&nodes, cluster, out),
        Command::Demote(args) => leaders::demote(args, cluster, out),
        Command::Elect(args) => leaders::elect(args, cluster, out),
        Command::Rebalance { exclude, how } => balance::run(&exclude, Scope::Everything, how, cluster, out),
        Command::Drain { nodes, how } => balance::run(&nodes, Scope::Displaced, how, cluster, out),
        Command::LogDirs(args) => status::log_dirs(args, cluster, out),
        Command::Voters(command) => voters::run(command, cluster, out),
        Command::Unregister { node, force } => unregister(node, force, cluster, out),
    }
}

fn unregister(node: Node, force: bool, cluster: &mut Cluster, out: Output) -> Result<()> {
    if !force {
        let layout = cluster.layout()?;
        let held = layout.partitions().filter(|(_, partition)| partition.replicas.contains(&node)).count();
        ensure!(held == 0, "broker {node} still has {}; drain it first, or add --force", counted(held, "replica"));
        ensure!(!layout.brokers.contains_key(&node), "broker {node} is running; stop it first, or add --force");
    }
    let response = cluster.call_any(&UnregisterBrokerRequest::default().with_broker_id(node.into()))?;
    accepted(response.error_code, response.error_message.as_deref())
        .with_context(|| format!("cannot unregister broker {node}"))?;
    out.show(Report::default().fact("unregistered", node))
}

/// A slip in a node's id must not pass for a broker that holds nothing.
fn check_known(cluster: &mut Cluster, nodes: &[Node]) -> Result<()> {
    let (registered, layout) = (members::registry(cluster)?.brokers, cluster.layout()?);
    for node in nodes {
        let is_known = registered.contains_key(node) || layout.partitions().any(|(_, p)| p.replicas.contains(node));
        ensure!(is_known, "there is no broker {node}");
    }
    Ok(())
}
