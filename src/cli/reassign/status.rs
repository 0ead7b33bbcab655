//! How far moves have come, and calling them off.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};

use super::execution::{all_succeeded, lift_if_idle};
use super::plan_file::{self, Plan};
use super::{Cancel, Finish};
use crate::cli::exit::No;
use crate::cli::output::{Output, Table, counted, row};
use crate::client::layout::TopicPartition;
use crate::client::{Cluster, log_dirs, moves};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Done,
    Moving,
    /// At rest, but not where the plan says.
    Differs,
}

pub fn states(cluster: &mut Cluster, plan: &Plan) -> Result<BTreeMap<TopicPartition, State>> {
    // In this order, a move that ends between the two questions is not taken for one that went astray.
    let ongoing = moves::list(cluster)?;
    let layout = cluster.layout_of(plan.topics())?;
    let state = |name, target: &Vec<_>| match layout.partition(name) {
        _ if ongoing.contains_key(name) => State::Moving,
        Ok(partition) if partition.replicas == *target => State::Done,
        _ => State::Differs,
    };
    let mut states: BTreeMap<_, _> = plan.replicas.iter().map(|(name, to)| (name.clone(), state(name, to))).collect();
    for (&node, paths) in &plan.directories {
        let placements = log_dirs::placements(cluster, node)?;
        for (name, path) in paths {
            let placement = placements.get(name);
            if placement.is_some_and(|placement| placement.is_moving) {
                states.insert(name.clone(), State::Moving);
            } else if states[name] == State::Done
                && placement.and_then(|placement| placement.path.as_deref()).map(Path::new) != Some(Path::new(path))
            {
                states.insert(name.clone(), State::Differs);
            }
        }
    }
    Ok(states)
}

pub fn list(cluster: &mut Cluster, out: Output) -> Result<()> {
    let rows = moves::list(cluster)?.into_iter().map(|(p, m)| row![p.topic, p.index, m.replicas, m.adding, m.removing]);
    out.show(Table::new(&["topic", "partition", "replicas", "adding", "removing"], rows))
}

pub fn verify(args: Finish, cluster: &mut Cluster, out: Output) -> Result<()> {
    let plan = plan_file::read(&args.file)?;
    let states = cluster.retrying(|cluster| states(cluster, &plan))?;
    let rows = states.iter().map(|(name, state)| {
        let state = match state {
            State::Done => "done",
            State::Moving => "moving",
            State::Differs => "differs",
        };
        row![&*name.topic, name.index, plan.replicas[name].clone(), state]
    });
    out.show(Table::new(&["topic", "partition", "target", "state"], rows))?;
    if !args.preserve_throttles && states.values().all(|&state| state != State::Moving) {
        lift_if_idle(cluster, &plan)?;
    }
    let left = states.values().filter(|&&state| state != State::Done).count();
    ensure!(left == 0, No(format!("The plan is not carried out for {}.", counted(left, "partition"))));
    Ok(())
}

pub fn cancel(args: Cancel, cluster: &mut Cluster, out: Output) -> Result<()> {
    let given = args.file.as_deref().map(plan_file::read).transpose()?;
    let ongoing = moves::list(cluster)?;
    let all = || Plan::between_brokers(ongoing.iter().map(|(name, m)| (name.clone(), m.target())).collect());
    let plan = given.unwrap_or_else(all);
    let partitions: Vec<_> = ongoing.keys().filter(|name| plan.replicas.contains_key(name)).cloned().collect();
    let mut outcomes = moves::cancel(cluster, &partitions)?;
    for (&node, paths) in &plan.directories {
        for (name, placement) in log_dirs::placements(cluster, node)? {
            // Asking for the directory that it is in ends the copy.
            if let Some(path) = placement.path.filter(|_| placement.is_moving && paths.contains_key(&name)) {
                let outcome = log_dirs::relocate(cluster, node, &name, &path);
                let earlier = outcomes.remove(&name).unwrap_or(Ok(()));
                outcomes.insert(name, earlier.and(outcome));
            }
        }
    }
    let rows = outcomes.iter().map(|(name, outcome)| row![&*name.topic, name.index, outcome.is_ok()]);
    out.show(Table::new(&["topic", "partition", "cancelled"], rows))?;
    if !args.preserve_throttles {
        lift_if_idle(cluster, &plan)?;
    }
    all_succeeded(outcomes)
}
