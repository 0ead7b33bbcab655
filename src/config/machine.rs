//! What the machine and the cgroup allow this process.

use std::fs;
use std::path::{Path, PathBuf};

#[derive(Debug)]
pub struct Machine {
    /// The affinity mask, ascending and never empty.
    pub cpus: Vec<usize>,
    /// The cgroup's CPU quota, rounded up to whole CPUs.
    pub cpu_quota: Option<usize>,
    /// RAM or the cgroup's limit, whichever is less.
    pub memory: usize,
    pub host_name: String,
}

impl Machine {
    pub fn detect() -> Self {
        let cgroups = Cgroups { root: Path::new("/sys/fs/cgroup"), membership: &read("/proc/self/cgroup") };
        Self {
            cpus: affinity(),
            cpu_quota: cgroups.cpu_quota(),
            memory: ram().min(cgroups.memory_limit().unwrap_or(usize::MAX)),
            host_name: read("/proc/sys/kernel/hostname"),
        }
    }
}

/// A file that cannot be read sets no limit.
fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().to_owned()
}

fn affinity() -> Vec<usize> {
    const BITS: usize = libc::c_ulong::BITS as usize;
    // Wider than `cpu_set_t`, which a kernel built for more than 1024 CPUs may refuse.
    let mut mask = [0 as libc::c_ulong; 8192 / BITS];
    // SAFETY: the kernel writes at most the given size into `mask`, which is aligned as a `cpu_set_t` is.
    let failed = unsafe { libc::sched_getaffinity(0, size_of_val(&mask), mask.as_mut_ptr().cast()) } != 0;
    if failed {
        return vec![0];
    }
    (0..mask.len() * BITS).filter(|cpu| mask[cpu / BITS] >> (cpu % BITS) & 1 == 1).collect()
}

fn ram() -> usize {
    // SAFETY: sysconf takes no pointers.
    let (pages, page_size) = unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
    usize::try_from(pages.saturating_mul(page_size)).unwrap_or(0)
}

struct Cgroups<'a> {
    root: &'a Path,
    /// The text of /proc/self/cgroup.
    membership: &'a str,
}

impl Cgroups<'_> {
    fn cpu_quota(&self) -> Option<usize> {
        let quota_in = |dir: PathBuf| {
            let v2 = read(dir.join("cpu.max"));
            let v1 = || (read(dir.join("cpu.cfs_quota_us")), read(dir.join("cpu.cfs_period_us")));
            let (quota, period) = v2.split_once(' ').map_or_else(v1, |(quota, period)| (quota.into(), period.into()));
            let period = period.parse().ok().filter(|&period| period > 0)?;
            Some(quota.parse::<usize>().ok()?.div_ceil(period).max(1))
        };
        self.dirs("cpu").into_iter().filter_map(quota_in).min()
    }

    fn memory_limit(&self) -> Option<usize> {
        let files = |dir: PathBuf| ["memory.max", "memory.limit_in_bytes"].map(|file| dir.join(file));
        self.dirs("memory").into_iter().flat_map(files).filter_map(|file| read(file).parse().ok()).min()
    }

    /// Our cgroup and all above it, since any may hold the limit. A container may see only the topmost.
    fn dirs(&self, controller: &str) -> Vec<PathBuf> {
        let mut dirs = Vec::new();
        for line in self.membership.lines() {
            let Some((controllers, path)) = line.split_once(':').and_then(|(_, rest)| rest.split_once(':')) else {
                continue;
            };
            let mount = match controllers {
                "" => self.root.to_owned(),
                v1 if v1.split(',').any(|name| name == controller) => self.root.join(controller),
                _ => continue,
            };
            dirs.extend(Path::new(path.trim_start_matches('/')).ancestors().map(|group| mount.join(group)));
        }
        dirs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(membership: &str, files: &[(&str, &str)]) -> (Option<usize>, Option<usize>) {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let cgroups = Cgroups { root: root.path(), membership };
        (cgroups.cpu_quota(), cgroups.memory_limit())
    }

    #[test]
    fn the_tightest_ancestor_sets_a_v2_limit() {
        let files = [
            ("a/cpu.max", "250000 100000"),
            ("a/b/cpu.max", "max 100000"),
            ("a/memory.max", "9000"),
            ("a/b/memory.max", "5000"),
        ];
        assert_eq!(limits("0::/a/b", &files), (Some(3), Some(5000)));
        assert_eq!(limits("0::/", &[("cpu.max", "max 100000"), ("memory.max", "max")]), (None, None));
    }

    #[test]
    fn a_v1_container_finds_its_limits_at_the_mount() {
        let membership = "4:memory:/docker/1\n3:cpu,cpuacct:/docker/1\n0::/";
        let mut files = [
            ("cpu/cpu.cfs_quota_us", "50000"),
            ("cpu/cpu.cfs_period_us", "100000"),
            ("memory/memory.limit_in_bytes", "7000"),
        ];
        assert_eq!(limits(membership, &files), (Some(1), Some(7000)));
        files[0].1 = "-1";
        assert_eq!(limits(membership, &files), (None, Some(7000)));
    }
}
