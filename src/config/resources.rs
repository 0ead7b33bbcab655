//! How many shards run, on which CPUs, and with how much memory.

use super::kind::items;
use super::machine::Machine;
use super::report::{Report, quote};
use super::table::MAX_SHARDS;
use super::values::Values;

const CPUS: &str = "shard.cpus";
const COUNT: &str = "shard.count";
const BUDGET: &str = "memory.budget.bytes";
const MIN_SHARD_MEMORY: usize = 32 << 20;

pub fn shard_cpus(values: &mut Values, machine: &Machine, report: &mut Report) -> Vec<usize> {
    let count = values.optional::<usize>(COUNT);
    let usable = machine.cpus.len().min(machine.cpu_quota.unwrap_or(usize::MAX)).min(MAX_SHARDS);
    let cpus = match values.text(CPUS) {
        Some(list) => {
            let cpus = values.accept(CPUS, parse_cpus(list, &machine.cpus), report);
            if count.zip(cpus.as_ref()).is_some_and(|(count, cpus)| count != cpus.len()) {
                report.warn(values.origin(COUNT), format!("{COUNT} has no effect, since {CPUS} is set"));
            }
            cpus.unwrap_or_default()
        }
        None => {
            let count = count.unwrap_or(usable);
            if count > usable {
                let message = format!("{COUNT} is {count}, so shards will share CPUs: this process may use {usable}");
                report.warn(values.origin(COUNT), message);
            }
            machine.cpus.iter().copied().cycle().take(count).collect()
        }
    };
    values.derive(COUNT, cpus.len());
    cpus
}

fn parse_cpus(list: &str, allowed: &[usize]) -> Result<Vec<usize>, String> {
    let mut cpus = Vec::new();
    for item in items(list) {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let range = match (first.trim().parse::<usize>(), last.trim().parse()) {
            (Ok(first), Ok(last)) if first <= last => first..=last,
            _ => return Err(format!("{} must be a CPU or a range of CPUs, as in 0-3,8", quote(item))),
        };
        for cpu in range {
            if !allowed.contains(&cpu) {
                return Err(format!("CPU {cpu} is not among those that this process may use: {}", as_ranges(allowed)));
            }
            if cpus.contains(&cpu) {
                return Err(format!("names CPU {cpu} twice"));
            }
            cpus.push(cpu);
        }
    }
    match cpus.len() {
        1..=MAX_SHARDS => Ok(cpus),
        _ => Err(format!("must name from 1 to {MAX_SHARDS} CPUs")),
    }
}

pub fn as_ranges(cpus: &[usize]) -> String {
    let range = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    cpus.chunk_by(|a, b| a + 1 == *b).map(range).collect::<Vec<_>>().join(",")
}

pub fn memory_budget(values: &mut Values, shards: usize, machine: &Machine, report: &mut Report) -> usize {
    let least = shards * MIN_SHARD_MEMORY;
    values.derive(BUDGET, least.max(machine.memory / 4));
    let budget = values.get(BUDGET);
    if budget < least && values.all_valid(&[COUNT]) {
        let why = format!("must be at least {least}, 32 MiB for each of {shards} shards; raise it or lower {COUNT}");
        values.object(BUDGET, why, report);
    } else if budget > machine.memory {
        let message = format!("{BUDGET} is {budget}, more than the {} that this process may use", machine.memory);
        report.warn(values.origin(BUDGET), message);
    }
    budget
}
