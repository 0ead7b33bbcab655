//! Memory, sockets, the clock and limits.

use crate::cli::tune::finding::{Change, Item, Status};
use crate::cli::tune::host::Host;
use crate::cli::tune::site::{Profile, Site};

/// What the systemd unit asks for.
const FILES: u64 = 1 << 20;
const FEWEST_FILES: u64 = 1 << 16;
const LOCKED_BYTES: u64 = 8 << 20;

pub fn check(site: &Site) -> Vec<Item> {
    let host = site.host;
    [huge_pages(site), vec![swappiness(host)], sockets(site), vec![clock_source(host)], limits(host)]
        .into_iter()
        .flatten()
        .collect()
}

/// Judges one file. `better` gives the value that it should have instead, if any.
fn setting(
    host: &Host,
    (check, why): (&'static str, &'static str),
    (subject, path): (&str, &str),
    better: impl FnOnce(&str) -> Option<String>,
) -> Item {
    let Some(current) = host.value(path) else { return Item::unknown(check, subject) };
    let item = Item::new(check, subject, &current, why);
    match better(&current) {
        Some(wanted) => item.change(&wanted, Change::to(host, path, &wanted)),
        None => item,
    }
}

/// `bound` maps the sysctl's last number to the nearest one that is acceptable.
fn sysctl(host: &Host, topic: (&'static str, &'static str), name: &str, bound: impl FnOnce(u64) -> u64) -> Item {
    setting(host, topic, (name, &format!("/proc/sys/{}", name.replace('.', "/"))), |current| {
        let (others, last) = current.split_at(current.rfind(' ').map_or(0, |space| space + 1));
        Some(format!("{others}{}", bound(last.parse().ok()?)))
    })
}

fn huge_pages(site: &Site) -> Vec<Item> {
    const USE: &str = "The broker asks for huge pages for its buffers. Without them it takes a fault for every 4 KiB \
                       that it first touches, and pins as many pages for each direct write.";
    const STALL: &str = "When no huge page is free, the shard that wants one stops to compact memory. With defer it \
                         takes small pages, and the kernel compacts in the background.";
    let stalling: &[&str] = match site.profile {
        Profile::LowLatency => &["always", "madvise", "defer+madvise"],
        Profile::Throughput => &["always"],
    };
    let replace = |name: &str, why, bad: &[&str], good: &str| {
        let path = format!("/sys/kernel/mm/transparent_hugepage/{name}");
        setting(site.host, ("huge-pages", why), (name, &path), |mode| bad.contains(&mode).then(|| good.to_owned()))
    };
    vec![replace("enabled", USE, &["never"], "madvise"), replace("defrag", STALL, stalling, "defer")]
}

fn swappiness(host: &Host) -> Item {
    const WHY: &str = "The broker's caches are ordinary memory. One page of them in swap stops a whole shard until \
                       it is read back.";
    sysctl(host, ("swappiness", WHY), "vm.swappiness", |now| now.min(1))
}

fn sockets(site: &Site) -> Vec<Item> {
    const WINDOW: &str = "A connection moves at most one buffer for each round trip, and the kernel grows a buffer \
                          only up to the last of these numbers.";
    const FIXED: &str = "The kernel silently cuts socket.send.buffer.bytes and socket.receive.buffer.bytes to these.";
    const BACKLOG: &str = "The kernel silently cuts socket.listen.backlog.size to this, and a client that finds the \
                           queue full waits a second to try again.";
    const IDLE: &str = "After a pause TCP starts slowly again, so the next large batch takes several round trips.";
    let (host, config) = (site.host, &site.config);
    let window = match site.profile {
        Profile::LowLatency => 4 << 20,
        Profile::Throughput => 16 << 20,
    };
    let at_least = |why, name, least: u64| sysctl(host, ("socket-buffers", why), name, |now| now.max(least));
    let mut items = Vec::from(["net.ipv4.tcp_rmem", "net.ipv4.tcp_wmem"].map(|name| at_least(WINDOW, name, window)));
    items.extend(config.socket_receive_buffer_bytes.map(|bytes| at_least(FIXED, "net.core.rmem_max", bytes as u64)));
    items.extend(config.socket_send_buffer_bytes.map(|bytes| at_least(FIXED, "net.core.wmem_max", bytes as u64)));
    let backlog = config.socket_listen_backlog as u64;
    items.push(sysctl(host, ("listen-backlog", BACKLOG), "net.core.somaxconn", |now| now.max(backlog)));
    items.push(sysctl(host, ("slow-start", IDLE), "net.ipv4.tcp_slow_start_after_idle", |_| 0));
    items
}

fn clock_source(host: &Host) -> Item {
    const CHECK: &str = "clock-source";
    const DIR: &str = "/sys/devices/system/clocksource/clocksource0";
    const WHY: &str = "Shards read the clock several times for each request. With this source each reading is a \
                       system call or a trip to a slow device.";
    const SLOW: [&str; 5] = ["hpet", "acpi_pm", "xen", "jiffies", "refined-jiffies"];
    let path = format!("{DIR}/current_clocksource");
    let Some(current) = host.value(&path) else { return Item::unknown(CHECK, "kernel") };
    let is_slow = SLOW.contains(&current.as_str());
    // The kernel takes the TSC off this list once it has found it unstable.
    let can_switch = is_slow && host.offers(format!("{DIR}/available_clocksource"), "tsc");
    Item::new(CHECK, "kernel", current, WHY)
        .flag_if(is_slow, Status::Manual, "a stable TSC")
        .change("tsc", Change::to(host, path, "tsc").filter(|_| can_switch))
}

fn limits(host: &Host) -> Vec<Item> {
    const CHECK: &str = "limits";
    const OPEN: &str = "Connections and open segments share the limit on files. Past it, clients are refused and \
                        segments are opened again for each read.";
    const INHERITED: &str = "A broker started from this shell inherits this hard limit. One started by systemd has \
                             those of its unit.";
    const URING: &str = "The broker cannot start without io_uring. At 1, its user must be in kernel.io_uring_group.";
    let mut items =
        Vec::from(["fs.nr_open", "fs.file-max"].map(|name| sysctl(host, (CHECK, OPEN), name, |now| now.max(FILES))));

    let table = host.read("/proc/self/limits").unwrap_or_default();
    for (name, least) in [("open files", FEWEST_FILES), ("locked memory", LOCKED_BYTES)] {
        let row = table.lines().find_map(|line| line.strip_prefix("Max ")?.strip_prefix(name));
        items.push(row.and_then(|row| row.split_whitespace().nth(1)).map_or(Item::unknown(CHECK, name), |hard| {
            let is_low = hard.parse::<u64>().is_ok_and(|hard| hard < least);
            Item::new(CHECK, name, hard, INHERITED).flag_if(is_low, Status::Manual, format!("{least} or more"))
        }));
    }
    // Someone chose this for security, so it is theirs to change.
    if let Some(level) = host.number("/proc/sys/kernel/io_uring_disabled") {
        let status = if level == 1 { Status::Note } else { Status::Manual };
        items.push(Item::new(CHECK, "kernel.io_uring_disabled", level, URING).flag_if(level > 0, status, 0));
    }
    items
}
