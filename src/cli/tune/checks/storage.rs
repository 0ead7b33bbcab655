//! The disks and file systems that hold the data directories.

use std::path::Path;

use crate::cli::tune::devices::{Disk, Mount};
use crate::cli::tune::finding::{Change, Item, Status};
use crate::cli::tune::host::Host;
use crate::cli::tune::site::Site;

const BARRIERS: &str = "Without barriers a sync does not reach the drive, and a power cut loses acknowledged records.";
const HARMFUL_OPTIONS: [(&str, &str); 4] = [
    ("nobarrier", BARRIERS),
    ("barrier=0", BARRIERS),
    ("data=journal", "ext4 then writes all data twice, and through the page cache."),
    ("discard", "Each deleted segment sends discards that writes queue behind. Run fstrim at a quiet hour instead."),
];

pub fn check(site: &Site) -> Vec<Item> {
    let disks = site.disks.iter().flat_map(|disk| [scheduler(site.host, disk), write_cache(site.host, disk)]);
    disks.chain(site.dirs.iter().flat_map(|(dir, mount)| file_system(dir, mount.as_ref()))).collect()
}

fn scheduler(host: &Host, disk: &Disk) -> Item {
    const CHECK: &str = "io-scheduler";
    const WHY: &str = "A scheduler orders requests to spare a spinning disk its seeks. Before flash it only adds a \
                       lock and a queue to each write.";
    let setting = disk.dir.join("queue/scheduler");
    let Some(current) = host.value(&setting) else { return Item::unknown(CHECK, &disk.name) };
    let item = Item::new(CHECK, &disk.name, &current, WHY);
    // A virtio disk claims to spin, whatever is behind it.
    if host.number(disk.dir.join("queue/rotational")) == Some(1) && !disk.name.starts_with("vd") {
        return item.flag_if(true, Status::Note, "flash; this disk spins");
    }
    item.change("none", Change::to(host, setting, "none"))
}

/// Only ever reported. The kernel's switch does not turn a drive's cache off: it stops the flushes.
fn write_cache(host: &Host, disk: &Disk) -> Item {
    const CHECK: &str = "write-cache";
    const VOLATILE: &str = "The drive reports a volatile cache, so each acknowledged write waits for a flush or a \
                            forced write. A drive with power-loss protection answers from its cache. Never write \
                            \"write through\" to queue/write_cache: that stops the flushes and leaves the cache on.";
    const UNFLUSHED: &str = "The drive caches writes, but the kernel was told that it does not and sends no flushes. \
                             A power cut can lose acknowledged records. Write \"write back\" to queue/write_cache.";
    let Some(kernel_view) = host.value(disk.dir.join("queue/write_cache")) else {
        return Item::unknown(CHECK, &disk.name);
    };
    let scsi = disk.dir.join("device/scsi_disk");
    let mut drive_views = host.list(&scsi).into_iter().map(|unit| scsi.join(unit)).chain([disk.dir.clone()]);
    let drive_caches =
        drive_views.any(|dir| host.value(dir.join("cache_type")).is_some_and(|mode| mode == "write back"));
    if kernel_view == "write back" {
        Item::new(CHECK, &disk.name, kernel_view, VOLATILE).flag_if(true, Status::Note, "power-loss protection")
    } else {
        Item::new(CHECK, &disk.name, kernel_view, UNFLUSHED).flag_if(drive_caches, Status::Manual, "write back")
    }
}

fn file_system(dir: &Path, mount: Option<&Mount>) -> Vec<Item> {
    const CHECK: &str = "file-system";
    const WHY: &str = "XFS and ext4 take direct writes into reserved space in place. Others copy on write, buffer, \
                       cross a network or, like tmpfs, keep nothing through a power cut.";
    let dir = dir.display();
    let Some(Mount { kind, options, .. }) = mount else { return vec![Item::unknown(CHECK, dir)] };
    let is_unfit = !["xfs", "ext4"].contains(&kind.as_str());
    let harmful = HARMFUL_OPTIONS.iter().filter(|(harmful, _)| options.iter().any(|option| option == harmful));
    let remount = |&(option, why): &(&str, &'static str)| {
        Item::new("mount-options", &dir, option, why).flag_if(true, Status::Manual, "mounted without it")
    };
    let kind = Item::new(CHECK, &dir, kind, WHY).flag_if(is_unfit, Status::Manual, "xfs or ext4");
    [kind].into_iter().chain(harmful.map(remount)).collect()
}
