//! Checks that the machine can run a broker, and says what to change if it cannot.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tracing::warn;

use crate::config::BrokerConfig;
use crate::runtime;

const LOCK_FILE: &str = ".lock";
/// For each shard: its rings, journals, and files that are in use outside the cache.
const FILES_PER_SHARD: usize = 32;
/// Links between nodes get a share of the limit above this. Below it, what is reserved for the shards must do.
const FILES_BEFORE_LINKS: usize = 512;
const MIN_MEMLOCK: u64 = 512 << 10;

/// Leaves out the shards and directories that this node's roles have no use for.
pub fn fit_to_roles(config: &mut BrokerConfig) {
    if !config.cluster.is_broker {
        config.shard_cpus.truncate(1);
        config.log_dirs = vec![config.metadata_log_dir.clone()];
    }
}

/// A write past the limit on the size of files then fails like any other, and does not end the process.
pub fn survive_file_size_limit() {
    // SAFETY: ignoring a signal installs no code of ours.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}

pub fn check_io_uring() -> Result<()> {
    let memlock = raise_limit(libc::RLIMIT_MEMLOCK as _)?;
    ensure!(memlock >= MIN_MEMLOCK, "the memlock limit is {memlock} bytes: raise it to 8 MiB (ulimit -l 8192)");
    let Err(error) = runtime::probe_io_uring() else { return Ok(()) };
    let disabled = fs::read_to_string("/proc/sys/kernel/io_uring_disabled").is_ok_and(|value| value.trim() != "0");
    let advice = match error.raw_os_error() {
        Some(libc::EPERM) if disabled => {
            "set the sysctl kernel.io_uring_disabled to 0, or to 1 with this user in the group kernel.io_uring_group"
        }
        Some(libc::ENOMEM) => "raise the memlock limit (ulimit -l)",
        _ => {
            "bobbin needs Linux 5.8 or later with io_uring allowed. Docker's default seccomp profile forbids it: use \
             one that allows io_uring_setup, io_uring_enter and io_uring_register, such as \
             tuning/docker/seccomp.json of bobbin's source. Also check that the sysctl kernel.io_uring_disabled is 0"
        }
    };
    bail!("io_uring is not available ({error}): {advice}")
}

/// How the limit on open files is shared, so that many clients cannot keep a segment from opening.
pub struct FileBudget {
    pub connections: usize,
    /// For each shard.
    pub segments: usize,
}

pub fn budget_files(config: &BrokerConfig) -> Result<FileBudget> {
    let limit = raise_limit(libc::RLIMIT_NOFILE as _)? as usize;
    let shards = config.shard_cpus.len();
    let reserved = FILES_PER_SHARD * (shards + config.log_dirs.len());
    ensure!(
        limit >= 2 * reserved,
        "the limit on open files is {limit}: raise it to {} or more (ulimit -n)",
        2 * reserved
    );
    let segments = ((limit - reserved) / 4).min(1 << 16);
    let links = limit.saturating_sub(FILES_BEFORE_LINKS) / 8;
    Ok(FileBudget { connections: limit - reserved - segments - links, segments: segments / shards })
}

/// Raises a soft limit to the hard one, and gives the limit in force.
fn raise_limit(resource: libc::c_int) -> io::Result<u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call only writes the struct that it is given.
    if unsafe { libc::getrlimit(resource as _, &raw mut limit) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let raised = libc::rlimit { rlim_cur: limit.rlim_max, ..limit };
    // SAFETY: the call only reads the struct that it is given.
    Ok(if unsafe { libc::setrlimit(resource as _, &raw const raised) } == 0 { raised.rlim_cur } else { limit.rlim_cur })
}

/// Keeps other processes out of a directory until it is dropped.
pub struct Lock {
    pub path: PathBuf,
    /// The size of its file system, if that is known.
    pub disk_bytes: Option<u64>,
    _file: File,
}

/// Another process has a directory, which says nothing against its disk.
#[derive(Debug, thiserror::Error)]
#[error("{} is locked by another process: stop that broker, or change log.dirs", .0.display())]
struct Taken(PathBuf);

/// Makes and locks every directory, and replaces its name in `config` with its real path. A log directory that fails
/// is left out, as long as another is left.
pub fn lock_directories(config: &mut BrokerConfig) -> Result<Vec<Lock>> {
    let make = |dir: &Path| {
        make_durably(dir).with_context(|| format!("cannot make the directory {} (log.dirs)", dir.display()))
    };
    let mut locks = Vec::new();
    if config.cluster.is_controller {
        config.metadata_log_dir = make(&config.metadata_log_dir)?;
        locks.push(lock(&config.metadata_log_dir)?);
    }
    for named in std::mem::take(&mut config.log_dirs) {
        let locked = make(&named);
        if let Ok(dir) = &locked {
            ensure!(!config.log_dirs.contains(dir), "log.dirs names {} twice", dir.display());
        }
        let locked = locked.and_then(|dir| {
            if !config.cluster.is_controller || dir != config.metadata_log_dir {
                locks.push(lock(&dir)?);
            }
            Ok(dir)
        });
        match locked {
            Ok(dir) => config.log_dirs.push(dir),
            Err(error) if error.is::<Taken>() => return Err(error),
            Err(error) => config.failed_log_dirs.push((named, format!("{error:#}"))),
        }
    }
    ensure!(!config.log_dirs.is_empty(), "{}", config.failed_log_dirs[0].1);
    Ok(locks)
}

fn make_durably(dir: &Path) -> io::Result<PathBuf> {
    let missing = std::path::absolute(dir)?.ancestors().take_while(|dir| !dir.exists()).count();
    fs::create_dir_all(dir)?;
    let dir = dir.canonicalize()?;
    // A power cut must not take the directory's own name away from under acknowledged records.
    dir.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())?;
    Ok(dir)
}

fn lock(dir: &Path) -> Result<Lock> {
    let path = dir.join(LOCK_FILE);
    let cannot_write =
        || format!("cannot write in {}: check its owner and permissions, or change log.dirs", dir.display());
    let mut file = File::options().write(true).create(true).truncate(false).open(&path).with_context(cannot_write)?;
    file.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Taken(dir.to_owned()).into(),
        TryLockError::Error(error) => anyhow!("cannot lock {}: {error}", path.display()),
    })?;
    // A start on a full disk needs the room. It is set aside again once there is enough.
    _ = std::fs::remove_file(crate::storage::ballast(dir));
    // This also shows that the disk takes writes.
    writeln!(file, "{:<10}", std::process::id()).and_then(|()| file.sync_all()).with_context(cannot_write)?;
    if let Err(error) = File::options().read(true).custom_flags(libc::O_DIRECT).open(&path) {
        bail!("the file system of {} refuses direct I/O ({error}): put log.dirs on XFS or ext4", dir.display());
    }
    let stats = runtime::file_system_of(&file).ok();
    if stats.is_some_and(|stats| stats.f_type == libc::TMPFS_MAGIC) {
        warn!("{} is on tmpfs, so nothing in it survives a power cut", dir.display());
    }
    let disk_bytes = stats.map(|stats| stats.f_blocks.saturating_mul(stats.f_bsize as u64)).filter(|&bytes| bytes > 0);
    Ok(Lock { path, disk_bytes, _file: file })
}
