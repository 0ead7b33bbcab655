//! `cluster rebalance` and `cluster drain`: plan, show, and on request carry out.

use anyhow::{Result, bail, ensure};

use super::check_known;
use crate::cli::output::{Output, counted, note};
use crate::cli::reassign::execution::{self, Plan, Rates};
use crate::cli::reassign::planner::Scope;
use crate::cli::reassign::proposal::{current, propose, report, sizes};
use crate::client::layout::Node;
use crate::client::{Cluster, moves};
use crate::config::units::positive_size;

#[derive(clap::Args)]
pub struct How {
    /// Carry the plan out, and wait for its end.
    #[arg(long)]
    execute: bool,
    /// Bytes per second that each broker may send, and receive, for new replicas.
    #[arg(long, value_name = "SIZE", default_value = "50MiB", value_parser = positive_size)]
    throttle: u64,
    /// Copy as fast as the brokers can.
    #[arg(long, conflicts_with = "throttle")]
    no_throttle: bool,
}

pub fn run(leaving: &[Node], scope: Scope, how: How, cluster: &mut Cluster, out: Output) -> Result<()> {
    check_known(cluster, leaving)?;
    let ongoing = moves::list(cluster)?;
    let busy = counted(ongoing.len(), "move");
    ensure!(ongoing.is_empty(), "the cluster has {busy} in progress; see `bobbin reassign wait` and `cancel`");
    let layout = cluster.layout()?;
    let before = current(&layout, &ongoing);
    let staying: Vec<_> = layout.brokers.keys().copied().filter(|node| !leaving.contains(node)).collect();
    // It may only be restarting, and then copying all that it holds would be waste.
    if let Some(node) = before.values().flatten().find(|node| !staying.contains(node) && !leaving.contains(node)) {
        bail!("broker {node} has replicas and is not running; start it, or drain it");
    }
    let changes = propose(cluster, &layout, &before, &staying, scope)?;
    out.show(report(&before, &changes, &sizes(cluster, &layout)))?;
    if changes.is_empty() {
        return Ok(());
    }
    if !how.execute {
        note("This is only the plan. Add --execute to carry it out.");
        return Ok(());
    }
    // With no leader to copy from, such a move would never end.
    changes.keys().try_for_each(|name| layout.leader(name).map(drop))?;
    let plan = Plan::between_brokers(changes);
    let rates = Rates { throttle: (!how.no_throttle).then_some(how.throttle), log_dir_throttle: None };
    execution::start(cluster, &plan, rates)?;
    note("The moves have started. If this is interrupted they go on, and `bobbin reassign wait` lifts the throttle.");
    execution::finish(cluster, &plan, rates)?;
    note("Done.");
    Ok(())
}
