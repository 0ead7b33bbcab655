//! Which CPUs the network cards and the disks interrupt.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::cli::tune::cpus::{self, Cpus};
use crate::cli::tune::devices::{self, Disk};
use crate::cli::tune::finding::{Change, Item, Status};
use crate::cli::tune::site::{Profile, Site};

const AFFINITY: &str = "smp_affinity_list";

pub fn check(site: &Site) -> Vec<Item> {
    let mut items = vec![balancer(site)];
    let mut adapters = BTreeSet::new();
    for name in site.host.list("/sys/class/net") {
        let dir = Path::new("/sys/class/net").join(&name);
        let is_down = site.host.value(dir.join("operstate")).is_some_and(|state| state == "down");
        // Loopback, bridges and bonds have no adapter, and the ports of one card may share theirs.
        let adapter = devices::adapter_of(site.host, &dir.join("device")).filter(|_| !is_down);
        if let Some(adapter) = adapter.filter(|adapter| adapters.insert(adapter.clone())) {
            items.push(network_card(site, &name, &adapter));
        }
    }
    items.extend(site.disks.iter().map(|disk| completions(site, disk)));
    items
}

fn balancer(site: &Site) -> Item {
    const WHY: &str = "irqbalance moves interrupts every few seconds, also onto shards, and so undoes their placement.";
    let processes = site.host.list("/proc").into_iter().filter(|name| name.parse::<u32>().is_ok());
    let runs = processes.filter_map(|pid| site.host.read(format!("/proc/{pid}/comm"))).any(|name| name == "irqbalance");
    let current = if runs { "running" } else { "not running" };
    Item::new("irq-balancer", "irqbalance", current, WHY).flag_if(runs, Status::Manual, "stopped")
}

fn network_card(site: &Site, name: &str, adapter: &Path) -> Item {
    const CHECK: &str = "nic-interrupts";
    const WHY: &str = "Packets are processed on the CPU that takes their interrupt, ahead of any shard there. Each \
                       queue should have one CPU, without a shard if shard.cpus leaves any free.";
    let host = site.host;
    let queues = devices::queue_interrupts(host, adapter).into_iter().map(|dir| dir.join(AFFINITY));
    let queues: Vec<(PathBuf, Cpus)> =
        queues.filter_map(|file| host.read(&file).and_then(|list| cpus::parse(&list)).map(|on| (file, on))).collect();
    if queues.is_empty() {
        return Item::unknown(CHECK, name);
    }
    let in_use: Cpus = queues.iter().flat_map(|(_, on)| on).copied().collect();
    let item = Item::new(CHECK, name, format!("{} queues on CPUs {}", queues.len(), cpus::show(&in_use)), WHY);

    let pool = interrupt_cpus(site, adapter);
    let is_spread = queues.iter().all(|(_, on)| on.len() == 1) && in_use.len() == queues.len().min(pool.len());
    let is_placed = is_spread && in_use.is_subset(&pool);
    // The kernel keeps some drivers' interrupts to itself.
    let movable = queues.iter().zip(pool.iter().cycle()).filter(|((file, _), _)| !is_placed && !host.is_fixed(file));
    let hits_shards = site.profile == Profile::LowLatency && !in_use.is_disjoint(&site.shards);
    item.flag_if(hits_shards, Status::Note, "CPUs without shards").change(
        format!("one each of {}", cpus::show(&pool)),
        movable.filter_map(|((file, _), cpu)| Change::to(host, file, cpu)),
    )
}

/// Each wish narrows the choice, unless it would leave none.
fn interrupt_cpus(site: &Site, adapter: &Path) -> Cpus {
    let shard_cores: Cpus = site.shards.iter().flat_map(|&cpu| site.core_of(cpu)).collect();
    let near_the_card = site.host.read(adapter.join("local_cpulist")).and_then(|list| cpus::parse(&list));
    let wishes = [&site.online - &site.shards, near_the_card.unwrap_or_default(), &site.online - &shard_cores];
    wishes.iter().fold(site.online.clone(), |pool, wish| if pool.is_disjoint(wish) { pool } else { &pool & wish })
}

/// NVMe's interrupts cannot be moved: the kernel ties each queue to the CPUs that submit to it.
fn completions(site: &Site, disk: &Disk) -> Item {
    const CHECK: &str = "disk-interrupts";
    const WHY: &str = "Where a shard has no queue of its own, another CPU takes its interrupts. With rq_affinity at 2 \
                       that CPU hands the rest of the work back, so one shard does not pay for the others' writes.";
    let (host, setting) = (site.host, disk.dir.join("queue/rq_affinity"));
    let Some(affinity) = host.value(&setting) else { return Item::unknown(CHECK, &disk.name) };
    let queues = devices::adapter_of(host, &disk.dir).map(|adapter| devices::queue_interrupts(host, &adapter));
    let target =
        |dir: &PathBuf| host.read(dir.join("effective_affinity_list")).or_else(|| host.read(dir.join(AFFINITY)));
    let interrupted: Cpus = queues.iter().flatten().filter_map(|dir| cpus::parse(&target(dir)?)).flatten().collect();
    let served = site.shards.intersection(&interrupted).count();
    let current = format!("on {served} of {} shards, rq_affinity {affinity}", site.shards.len());
    let change = Change::to(host, setting, 2).filter(|_| served < site.shards.len());
    Item::new(CHECK, &disk.name, current, WHY).change("rq_affinity 2", change)
}
