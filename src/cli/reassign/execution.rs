//! Carries a plan out: throttle, start, watch, elect, and lift the throttle.

use std::collections::BTreeMap;
use std::path::Path;
use std::thread;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};

pub use super::plan_file::Plan;
use super::proposal::{current, sizes};
use super::status::{State, states};
use super::throttle::{self, Route};
use crate::cli::output::{counted, note};
use crate::client::failure::code_of;
use crate::client::layout::{Node, TopicPartition};
use crate::client::moves::{self, Election, Outcomes};
use crate::client::{Cluster, log_dirs, members};
use crate::config::units::positive_size;
use crate::env::Backoff;
use crate::types::ErrorCode;

const POLL: Backoff = Backoff::from_millis(50, 1000);

#[derive(Clone, Copy, clap::Args)]
pub struct Rates {
    /// Bytes per second that each broker may send, and receive, for new replicas, such as 50MiB.
    #[arg(long, value_name = "SIZE", value_parser = positive_size)]
    pub throttle: Option<u64>,
    /// Bytes per second that each broker may copy between its own directories.
    #[arg(long, alias = "replica-alter-log-dirs-throttle", value_name = "SIZE", value_parser = positive_size)]
    pub log_dir_throttle: Option<u64>,
}

impl Rates {
    pub fn is_set(self) -> bool {
        self.throttle.or(self.log_dir_throttle).is_some()
    }
}

pub fn start(cluster: &mut Cluster, plan: &Plan, rates: Rates) -> Result<()> {
    let routes = check(cluster, plan)?;
    let started = limit(cluster, plan, &routes, rates).and_then(|()| submit(cluster, plan));
    if started.is_err() && rates.is_set() && lift_if_idle(cluster, plan).is_err() {
        note("The throttle may still be set. `bobbin reassign wait` lifts it.");
    }
    started
}

/// Waits for a plan that has been started, and gives the lead to its preferred leaders.
pub fn finish(cluster: &mut Cluster, plan: &Plan, rates: Rates) -> Result<()> {
    let astray = watch(cluster, plan).context("the moves go on, and `bobbin reassign wait` follows them")?;
    if rates.is_set() {
        lift_if_idle(cluster, plan)?;
    }
    if let Some(name) = astray.first() {
        bail!("{} did not end up as planned, such as {name}", counted(astray.len(), "partition"));
    }
    let partitions: Vec<_> = plan.replicas.keys().cloned().collect();
    if let Err(error) = moves::elect(cluster, Election::Preferred, &partitions).and_then(all_succeeded) {
        note(format!("warning: not every preferred leader leads yet: {error:#}"));
    }
    Ok(())
}

/// Returns when none of the plan is in progress, with the partitions that went elsewhere or were deleted.
pub fn watch(cluster: &mut Cluster, plan: &Plan) -> Result<Vec<TopicPartition>> {
    let style = ProgressStyle::with_template("{wide_bar} {binary_bytes}/{binary_total_bytes}, {msg}, {eta} to go")?;
    let (bar, mut backoff) = (ProgressBar::new(0).with_style(style), POLL);
    let copies = if bar.is_hidden() { Copies::default() } else { Copies::of(cluster, plan)? };
    bar.set_length(copies.total());
    loop {
        let states = cluster.retrying(|cluster| states(cluster, plan))?;
        let moving = states.values().filter(|&&state| state == State::Moving).count();
        if moving == 0 {
            bar.finish_and_clear();
            return Ok(states.into_iter().filter(|&(_, state)| state != State::Done).map(|(name, _)| name).collect());
        }
        bar.set_message(format!("{} moving", counted(moving, "partition")));
        bar.set_position(copies.done(cluster));
        thread::sleep(backoff.next_pause());
    }
}

/// The brokers' rates serve every move, so they stay until the last has ended.
pub fn lift_if_idle(cluster: &mut Cluster, plan: &Plan) -> Result<()> {
    if moves::list(cluster)?.is_empty() {
        return throttle::lift(cluster, plan.topics());
    }
    note("Moves are still in progress, so any throttle stays. `bobbin reassign wait` lifts it after them.");
    Ok(())
}

pub fn all_succeeded(outcomes: Outcomes) -> Result<()> {
    let total = outcomes.len();
    let mut failures = outcomes.into_iter().filter_map(|(name, outcome)| outcome.context(name).err());
    let Some(first) = failures.next() else { return Ok(()) };
    Err(first.context(format!("{} of {} failed", failures.count() + 1, counted(total, "partition"))))
}

/// Finds what can be found before anything changes. Gives the plan's routes and those in progress.
fn check(cluster: &mut Cluster, plan: &Plan) -> Result<BTreeMap<TopicPartition, Route>> {
    let (layout, registered) = (cluster.layout_of(plan.topics())?, members::registry(cluster)?.brokers);
    let ongoing = moves::list(cluster)?;
    let before = current(&layout, &ongoing);
    let under_way = ongoing.into_iter().map(|(name, it)| (name, Route { from: it.source(), to: it.target() }));
    let mut routes = BTreeMap::from_iter(under_way);
    for (name, to) in &plan.replicas {
        layout.partition(name)?;
        if let Some(node) = to.iter().find(|node| !registered.contains_key(node)) {
            bail!("{name} is to be on broker {node}, which is not in the cluster");
        }
        routes.insert(name.clone(), Route { from: before[name].clone(), to: to.clone() });
    }
    for (&node, paths) in &plan.directories {
        let directories = log_dirs::describe(cluster, node)?;
        for path in paths.values() {
            let is_usable =
                directories.iter().any(|dir| Path::new(&dir.path) == Path::new(path) && dir.failure.is_none());
            ensure!(is_usable, "broker {node} has no working log directory {path}");
        }
    }
    Ok(routes)
}

fn limit(cluster: &mut Cluster, plan: &Plan, routes: &BTreeMap<TopicPartition, Route>, rates: Rates) -> Result<()> {
    if let Some(rate) = rates.throttle {
        throttle::limit_brokers(cluster, routes, rate)?;
    }
    if let Some(rate) = rates.log_dir_throttle {
        throttle::limit_directories(cluster, |node| plan.directories.contains_key(&node), rate)?;
    }
    Ok(())
}

fn submit(cluster: &mut Cluster, plan: &Plan) -> Result<()> {
    // A broker that is told before it has the replica creates it in the right place, and need not copy it twice.
    let mut early = Vec::new();
    for (node, name, path) in plan.relocations() {
        match log_dirs::relocate(cluster, node, name, path) {
            Err(error) if code_of(&error) == Some(ErrorCode::ReplicaNotAvailable) => early.push((node, name, path)),
            outcome => outcome?,
        }
    }
    all_succeeded(moves::start(cluster, &plan.replicas)?)?;
    early.into_iter().try_for_each(|(node, name, path)| cluster.retrying(|c| log_dirs::relocate(c, node, name, path)))
}

/// The bytes that each broker has to copy, by partition.
#[derive(Default)]
struct Copies(BTreeMap<Node, BTreeMap<TopicPartition, i64>>);

impl Copies {
    fn of(cluster: &mut Cluster, plan: &Plan) -> Result<Self> {
        let layout = cluster.layout_of(plan.topics())?;
        let (sizes, mut copies) = (sizes(cluster, &layout), Self::default());
        for (name, ongoing) in moves::list(cluster)? {
            let Some(&size) = sizes.get(&name).filter(|_| plan.replicas.contains_key(&name)) else { continue };
            for node in ongoing.adding {
                copies.0.entry(node).or_default().insert(name.clone(), size);
            }
        }
        Ok(copies)
    }

    fn total(&self) -> u64 {
        self.0.values().flat_map(BTreeMap::values).sum::<i64>() as u64
    }

    fn done(&self, cluster: &mut Cluster) -> u64 {
        let on_broker = |(&node, sizes): (&Node, &BTreeMap<_, i64>)| {
            let held = log_dirs::placements(cluster, node).unwrap_or_default();
            sizes.iter().filter_map(|(name, &size)| Some(held.get(name)?.bytes.min(size))).sum::<i64>()
        };
        self.0.iter().map(on_broker).sum::<i64>() as u64
    }
}
