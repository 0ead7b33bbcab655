//! A broker on its host: what the checks judge.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::cpus::{self, Cpus};
use super::devices::{self, Disk, Mount};
use super::host::Host;
use crate::config::{self, BrokerConfig, Environment, Machine};

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Profile {
    /// Spend power and hardware threads to shorten the slowest requests.
    #[default]
    LowLatency,
    /// Move the most bytes, and let idle cores sleep.
    Throughput,
}

pub struct Site<'a> {
    pub host: &'a Host,
    pub profile: Profile,
    pub config: BrokerConfig,
    pub online: Cpus,
    pub shards: Cpus,
    /// Each data directory, with the mount that holds it.
    pub dirs: Vec<(PathBuf, Option<Mount>)>,
    /// The devices below those mounts, each once.
    pub disks: Vec<Disk>,
}

impl<'a> Site<'a> {
    pub fn survey(host: &'a Host, file: Option<&Path>, profile: Profile) -> Result<Self> {
        const ONLINE: &str = "/sys/devices/system/cpu/online";
        let online = host.read(ONLINE).and_then(|list| cpus::parse(&list)).filter(|online| !online.is_empty());
        let online = online.with_context(|| format!("cannot read the CPUs from {}", host.locate(ONLINE).display()))?;
        // The broker will not run under this command's affinity mask or CPU quota.
        let machine = Machine { cpus: online.iter().copied().collect(), cpu_quota: None, ..Machine::detect() };
        let file = file.map(config::read_file).transpose()?;
        let config = config::resolve(file, &Environment::of_process(), &[], &machine)?.config;

        let mut dirs: Vec<(PathBuf, Option<Mount>)> = Vec::new();
        for dir in config.log_dirs.iter().chain([&config.metadata_log_dir]) {
            let dir = std::path::absolute(dir)?;
            if dirs.iter().all(|(known, _)| *known != dir) {
                let mount = devices::mount_of(host, &dir);
                dirs.push((dir, mount));
            }
        }
        let mounts = dirs.iter().filter_map(|(_, mount)| mount.as_ref());
        let mut disks: Vec<_> = mounts.flat_map(|mount| devices::disks_below(host, mount)).collect();
        disks.sort();
        disks.dedup();
        Ok(Self { host, profile, shards: config.shard_cpus.iter().copied().collect(), config, online, dirs, disks })
    }

    /// The hardware threads of the core that `cpu` is on, itself among them.
    pub fn core_of(&self, cpu: usize) -> Cpus {
        let siblings = self.host.read(cpu_dir(cpu).join("topology/thread_siblings_list"));
        siblings.and_then(|list| cpus::parse(&list)).into_iter().flatten().chain([cpu]).collect()
    }
}

pub fn cpu_dir(cpu: usize) -> PathBuf {
    format!("/sys/devices/system/cpu/cpu{cpu}").into()
}
