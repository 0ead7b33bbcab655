//! From a directory to its mount, its disks and their interrupts.

use std::path::{Path, PathBuf};

use super::host::Host;

/// More layers of partitions, volumes and arrays than anyone stacks.
const MAX_LAYERS: usize = 8;

pub struct Mount {
    point: PathBuf,
    /// `major:minor`.
    device: String,
    source: String,
    pub kind: String,
    /// Those of the mount and those of its file system.
    pub options: Vec<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Disk {
    pub name: String,
    /// Its directory in sysfs.
    pub dir: PathBuf,
}

/// The directory need not exist yet.
pub fn mount_of(host: &Host, dir: &Path) -> Option<Mount> {
    let dir = dir.ancestors().find_map(|known| Some(host.resolve(known)?.join(dir.strip_prefix(known).ok()?)))?;
    let table = host.read("/proc/self/mountinfo")?;
    // Of equals this takes the last, which is mounted over the others.
    let holders = table.lines().filter_map(parse_mount).filter(|mount| dir.starts_with(&mount.point));
    holders.max_by_key(|mount| mount.point.components().count())
}

fn parse_mount(line: &str) -> Option<Mount> {
    let (mount, file_system) = line.split_once(" - ")?;
    let (mount, file_system) = (Vec::from_iter(mount.split(' ')), Vec::from_iter(file_system.split(' ')));
    let ([_, _, device, _, point, options, ..], [kind, source, more_options, ..]) = (&mount[..], &file_system[..])
    else {
        return None;
    };
    let point = point.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\");
    Some(Mount {
        point: point.into(),
        device: device.to_string(),
        source: source.to_string(),
        kind: kind.to_string(),
        options: options.split(',').chain(more_options.split(',')).map(str::to_owned).collect(),
    })
}

/// The devices that do the work, below any partition, volume, array or multipath head.
pub fn disks_below(host: &Host, mount: &Mount) -> Vec<Disk> {
    // Some file systems, such as btrfs, show a device number of their own.
    let by_name = || host.resolve(Path::new("/sys/class/block").join(mount.source.strip_prefix("/dev/")?));
    let mut layer = Vec::from_iter(host.resolve(format!("/sys/dev/block/{}", mount.device)).or_else(by_name));
    let mut disks = Vec::new();
    for _ in 0..MAX_LAYERS {
        for dir in std::mem::take(&mut layer) {
            let lower = lower_devices(host, &dir);
            if lower.is_empty() {
                disks.push(Disk { name: dir.file_name().unwrap_or_default().to_string_lossy().into_owned(), dir });
            }
            layer.extend(lower);
        }
    }
    disks
}

fn lower_devices(host: &Host, dir: &Path) -> Vec<PathBuf> {
    if host.resolve(dir.join("partition")).is_some() {
        return Vec::from_iter(dir.parent().map(Path::to_owned));
    }
    let linked = |links: PathBuf| host.list(&links).into_iter().filter_map(move |name| host.resolve(links.join(name)));
    linked(dir.join("slaves")).chain(linked(dir.join("multipath"))).collect()
}

/// The PCI function behind a disk or a network interface.
pub fn adapter_of(host: &Host, device: &Path) -> Option<PathBuf> {
    host.resolve(device)?.ancestors().find(|dir| host.resolve(dir.join("msi_irqs")).is_some()).map(Path::to_owned)
}

/// The directories in /proc/irq of the adapter's queues.
pub fn queue_interrupts(host: &Host, adapter: &Path) -> Vec<PathBuf> {
    // Each handler has a directory of its name there. These are the names that drivers give to housekeeping.
    let is_housekeeping = |name: &String| {
        name.ends_with("-config") || name.contains("async") || (name.starts_with("nvme") && name.ends_with("q0"))
    };
    let dirs = host.list(adapter.join("msi_irqs")).into_iter().map(|number| Path::new("/proc/irq").join(number));
    dirs.filter(|dir| host.resolve(dir).is_some() && !host.list(dir).iter().any(is_housekeeping)).collect()
}
