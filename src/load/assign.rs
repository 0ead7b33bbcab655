//! Times the consumer protocol's assignors in this process.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::args::Assign;
use crate::coordinator::group::assignor::{Assignment, Assignor, Spec, bench_specs};

#[derive(Serialize)]
pub struct AssignReport {
    mode: &'static str,
    members: u32,
    partitions: u32,
    /// The highest median.
    slowest_ms: f64,
    cases: Vec<Case>,
}

#[derive(Serialize)]
struct Case {
    assignor: &'static str,
    group: &'static str,
    median_ms: f64,
    max_ms: f64,
}

pub fn run(args: &Assign) -> Result<AssignReport> {
    let mut cases = Vec::new();
    for (group, spec) in bench_specs(args.members as usize, args.partitions as usize) {
        for assignor in [Assignor::Uniform, Assignor::Range] {
            let times = (0..args.repeats).map(|_| milliseconds(assignor, &spec)).collect::<Result<Vec<_>>>();
            let mut times = times.with_context(|| format!("{} is wrong for \"{group}\"", assignor.name()))?;
            times.sort_by(f64::total_cmp);
            let (median_ms, max_ms) = (times[times.len() / 2], times[times.len() - 1]);
            cases.push(Case { assignor: assignor.name(), group, median_ms, max_ms });
        }
    }
    let slowest_ms = cases.iter().map(|case| case.median_ms).fold(0.0, f64::max);
    Ok(AssignReport { mode: "assign", members: args.members, partitions: args.partitions, slowest_ms, cases })
}

fn milliseconds(assignor: Assignor, spec: &Spec) -> Result<f64> {
    let start = Instant::now();
    let assignments = assignor.assign(spec);
    let took = start.elapsed();
    check_owners(spec, &assignments)?;
    if assignor == Assignor::Uniform {
        check_evenness(spec, &assignments)?;
    }
    Ok(took.as_secs_f64() * 1e3)
}

/// Every subscribed partition has one owner, which subscribes to it.
fn check_owners(spec: &Spec, assignments: &[Assignment]) -> Result<()> {
    ensure!(assignments.len() == spec.members.len(), "not every member has an assignment");
    let mut owned = BTreeSet::new();
    for (member, assignment) in spec.members.iter().zip(assignments) {
        for (topic, partitions) in assignment {
            ensure!(member.topics.contains(topic), "a member got a topic that it does not subscribe to");
            let count = spec.partition_counts.get(topic).copied().unwrap_or(0);
            for partition in partitions {
                ensure!((0..count).contains(partition), "a member got a partition that does not exist");
                ensure!(owned.insert((topic, partition)), "a partition has two owners");
            }
        }
    }
    let wanted = spec.partition_counts.iter().filter(|(id, _)| spec.members.iter().any(|m| m.topics.contains(id)));
    ensure!(owned.len() == wanted.map(|(_, &count)| count as usize).sum::<usize>(), "a partition has no owner");
    Ok(())
}

/// Members that all subscribe alike differ by at most one partition.
fn check_evenness(spec: &Spec, assignments: &[Assignment]) -> Result<()> {
    let alike = spec.members.windows(2).all(|pair| pair[0].topics == pair[1].topics);
    let loads = assignments.iter().map(|assignment| assignment.values().map(Vec::len).sum::<usize>());
    let gap = loads.clone().max().unwrap_or(0) - loads.min().unwrap_or(0);
    ensure!(!alike || gap <= 1, "one member has {gap} partitions more than another");
    Ok(())
}

impl Display for AssignReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} members, {} partitions", self.members, self.partitions)?;
        for Case { assignor, group, median_ms, max_ms } in &self.cases {
            writeln!(f, "{assignor:<9}{group:<47}median {median_ms:>7.2} ms, max {max_ms:>7.2} ms")?;
        }
        writeln!(f, "slowest median {:.2} ms", self.slowest_ms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrong_assignments_are_noticed() {
        let (_, spec) = bench_specs(2, 4).swap_remove(0);
        let topic = *spec.partition_counts.keys().next().unwrap();
        let split = |a: &[i32], b: &[i32]| [a, b].map(|partitions| Assignment::from([(topic, partitions.to_vec())]));
        assert!(check_owners(&spec, &split(&[0, 1], &[2, 3])).is_ok());
        for second in [&[2][..], &[1, 2, 3], &[2, 4]] {
            assert!(check_owners(&spec, &split(&[0, 1], second)).is_err());
        }
        assert!(check_evenness(&spec, &split(&[0], &[1, 2, 3])).is_err());
    }
}
