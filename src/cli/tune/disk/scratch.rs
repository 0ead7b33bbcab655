//! The file that is measured. It loses its name at once, so nothing is left however the process ends.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

pub struct Scratch {
    pub file: File,
    pub is_in_memory: bool,
}

impl Scratch {
    pub fn create(dir: &Path, size: u64) -> Result<Self> {
        let (shown, path) = (dir.display(), dir.join(format!(".bobbin-tune-{}", std::process::id())));
        let mut options = File::options();
        options.read(true).write(true).create_new(true).mode(0o600).custom_flags(libc::O_DSYNC);
        let file = options.open(&path).with_context(|| format!("cannot make a scratch file in {shown}"))?;
        fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;

        // Asked for only now, since an open that is refused for this flag leaves the new file behind.
        // SAFETY: the descriptor is open, and the call takes no pointers.
        check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFL, libc::O_DIRECT) })
            .with_context(|| format!("the file system of {shown} refuses direct I/O: use XFS or ext4"))?;

        let stats = crate::runtime::file_system_of(&file)?;
        // A running broker must not find its disk full.
        let free = stats.f_bavail.saturating_mul(stats.f_bsize as u64);
        ensure!(size <= free / 2, "{shown} has {} MiB free: give a --size of at most half that", free >> 20);

        // Segments too are reserved ahead of their writes. A file system that cannot do it is measured without.
        // SAFETY: the descriptor is open, and the call takes no pointers.
        unsafe { libc::fallocate(file.as_raw_fd(), 0, 0, size as libc::off_t) };
        Ok(Self { file, is_in_memory: stats.f_type == libc::TMPFS_MAGIC })
    }
}

fn check(returned: libc::c_int) -> io::Result<()> {
    if returned < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
