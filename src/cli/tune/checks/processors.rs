//! How fast the CPUs run, how deeply they sleep, and which of them share a core.

use std::collections::BTreeSet;

use crate::cli::tune::cpus::{self, Cpus};
use crate::cli::tune::finding::{Change, Item, Status};
use crate::cli::tune::site::{Profile, Site, cpu_dir};

/// Keeps the states that only halt the core, and rules out those that flush its caches.
const MAX_WAKE_US: u64 = 10;

pub fn check(site: &Site) -> Vec<Item> {
    vec![governor(site), idle_states(site), siblings(site)]
}

fn governor(site: &Site) -> Item {
    const CHECK: &str = "governor";
    const WANTED: &str = "performance";
    const WHY: &str = "Other governors raise the clock only after load has come, so each burst starts on a slow core.";
    let (host, subject) = (site.host, format!("CPUs {}", cpus::show(&site.online)));
    // CPUs that share a clock link to one policy.
    let policies =
        BTreeSet::from_iter(site.online.iter().filter_map(|&cpu| host.resolve(cpu_dir(cpu).join("cpufreq"))));
    let in_use = BTreeSet::from_iter(policies.iter().filter_map(|dir| host.value(dir.join("scaling_governor"))));
    if in_use.is_empty() {
        return Item::unknown(CHECK, subject);
    }
    let able = policies.iter().filter(|dir| host.offers(dir.join("scaling_available_governors"), WANTED));
    let is_slow = in_use.iter().any(|governor| governor != WANTED);
    Item::new(CHECK, subject, Vec::from_iter(in_use).join(", "), WHY)
        .flag_if(is_slow, Status::Manual, "a kernel with the performance governor")
        .change(WANTED, able.filter_map(|dir| Change::to(host, dir.join("scaling_governor"), WANTED)))
}

fn idle_states(site: &Site) -> Item {
    const CHECK: &str = "c-states";
    const WHY: &str = "A shard sleeps while it waits for a request and again for the disk, and each time the request \
                       waits for the core to wake. Shallow sleep costs power and some turbo headroom.";
    let (host, subject) = (site.host, format!("CPUs {}", cpus::show(&site.online)));
    // Every CPU counts, since those without shards take the network's interrupts.
    let dirs = site.online.iter().map(|&cpu| cpu_dir(cpu).join("cpuidle"));
    let states = dirs.flat_map(|dir| host.list(&dir).into_iter().map(move |state| dir.join(state)));
    let enabled = states.filter(|state| host.number(state.join("disable")) == Some(0));
    let enabled = Vec::from_iter(enabled.filter_map(|state| Some((host.number(state.join("latency"))?, state))));
    let Some(slowest) = enabled.iter().map(|(wake_us, _)| wake_us).max() else {
        return Item::unknown(CHECK, subject);
    };
    let deep = enabled.iter().filter(|(wake_us, _)| site.profile == Profile::LowLatency && *wake_us > MAX_WAKE_US);
    let changes = deep.filter_map(|(_, state)| Change::to(host, state.join("disable"), 1));
    Item::new(CHECK, subject, format!("wake in {slowest} µs"), WHY).change(format!("{MAX_WAKE_US} µs or less"), changes)
}

fn siblings(site: &Site) -> Item {
    const WHY: &str = "Two shards on one core's hardware threads slow each other whenever both are busy. That adds \
                       some throughput, and lengthens the slowest requests.";
    let first_on_its_core = |cpu: &usize| site.core_of(*cpu).intersection(&site.shards).next() == Some(cpu);
    let apart: Cpus = site.shards.iter().copied().filter(first_on_its_core).collect();
    let shards = site.config.shard_cpus.len();
    let current = format!("{shards} shards on {} cores", apart.len());
    Item::new("sibling-threads", format!("CPUs {}", cpus::show(&site.shards)), current, WHY).flag_if(
        apart.len() < shards && site.profile == Profile::LowLatency,
        Status::Manual,
        format!("shard.cpus={}", cpus::show(&apart)),
    )
}
