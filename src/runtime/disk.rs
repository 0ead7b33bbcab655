//! `Disk` for a shard. What the ring cannot do goes to ordinary threads.

use std::fs;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::buffer::{self, Buffer};
use super::file::File;
use super::{Runtime, pages, zero_copy};
use crate::env::{BLOCK, Buffer as _, Capacity, Disk, Entry, Env, Frozen};

/// After a failed sync the kernel may drop what it could not write and let the next one pass. So no caller may take
/// this error for one that can be waited out.
pub(super) fn failed_sync(error: io::Error) -> io::Error {
    io::Error::other(format!("a sync failed: {error}"))
}

impl Runtime {
    async fn open_with(&self, path: &Path, flags: libc::c_int) -> io::Result<File> {
        File::open(self.0.directories.holding(path).clone(), path, flags).await
    }

    pub(super) async fn on_thread<T: Send + 'static>(
        &self,
        path: &Path,
        work: impl FnOnce(PathBuf) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (directory, path) = (self.0.directories.holding(path), path.to_owned());
        directory.threads.run(move || work(path)).await
    }
}

/// What statfs(2) says of the file system that holds `file`. It may block.
pub fn file_system_of(file: &fs::File) -> io::Result<libc::statfs> {
    let mut stats = std::mem::MaybeUninit::<libc::statfs>::uninit();
    // SAFETY: the descriptor is open, and the struct is read only after the call has filled it.
    let stats = unsafe { (libc::fstatfs(file.as_raw_fd(), stats.as_mut_ptr()) == 0).then(|| stats.assume_init()) };
    stats.ok_or_else(io::Error::last_os_error)
}

/// As `Disk::space`, but it blocks.
pub fn space_of(dir: &Path) -> io::Result<Capacity> {
    let stats = file_system_of(&fs::File::open(dir)?)?;
    let [bytes, free_bytes] =
        [stats.f_blocks, stats.f_bavail].map(|blocks| blocks.saturating_mul(stats.f_frsize as u64));
    Ok(Capacity { bytes, free_bytes, inodes: stats.f_files, free_inodes: stats.f_ffree })
}

pub(super) fn list(dir: &Path) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let own = match entry.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            own => own?,
        };
        // Links are followed. None of our names is anything but ASCII.
        let metadata = if own.is_symlink() { fs::metadata(entry.path()).unwrap_or(own) } else { own };
        if let Ok(name) = entry.file_name().into_string() {
            entries.push(Entry { name, is_dir: metadata.is_dir(), len: metadata.len() });
        }
    }
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(entries)
}

pub(super) fn create_dir(path: &Path) -> io::Result<()> {
    match fs::create_dir(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        result => result,
    }
}

pub(super) fn sync_dir(dir: &Path) -> io::Result<()> {
    fs::File::open(dir)?.sync_all().map_err(failed_sync)
}

pub(super) fn remove(path: &Path) -> io::Result<()> {
    if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
}

impl Disk for Runtime {
    type Buffer = Buffer;
    type File = File;
    type Cursor = pages::Cursor;

    fn buffer(&self, len: usize) -> Buffer {
        Buffer::new(len)
    }

    fn cache_buffer(&self, cursor: &pages::Cursor, len: usize) -> Buffer {
        if len < zero_copy::MIN_LEN { Buffer::new(len) } else { Buffer::pooled(cursor, len) }
    }

    async fn prepare_cache(&self, len: usize) {
        for _ in 0..len.div_ceil(pages::PAGE) {
            let mut page = Buffer::untouched_page();
            let touch = move || {
                page.spare().iter_mut().step_by(BLOCK as usize).for_each(|byte| _ = byte.write(0));
                drop(std::hint::black_box(page));
            };
            self.offload(touch).await;
        }
    }

    fn freeze(&self, mut buffer: Buffer) -> Frozen {
        buffer.pad_to_block();
        Frozen::new(buffer.freeze())
    }

    fn buffered_bytes(&self) -> usize {
        buffer::frozen_bytes()
    }

    /// With O_DSYNC a write and its sync are one operation, which spares a trip through the reactor.
    async fn open(&self, path: &Path) -> io::Result<File> {
        self.open_with(path, libc::O_DSYNC).await
    }

    async fn create(&self, path: &Path) -> io::Result<File> {
        self.open_with(path, libc::O_DSYNC | libc::O_CREAT).await
    }

    async fn create_draft(&self, path: &Path) -> io::Result<File> {
        self.open_with(path, libc::O_CREAT).await
    }

    async fn close_unlinked(&self, _path: &Path, file: File) {
        file.close_on_thread().await;
    }

    async fn read_small(&self, path: &Path) -> io::Result<Bytes> {
        self.on_thread(path, fs::read).await.map(Bytes::from)
    }

    async fn write_small(&self, path: &Path, position: u64, data: Bytes) -> io::Result<()> {
        let write = move |path| {
            fs::File::options().write(true).create(true).truncate(false).open(path)?.write_all_at(&data, position)
        };
        self.on_thread(path, write).await
    }

    async fn write_whole_synced(&self, path: &Path, data: Bytes) -> io::Result<()> {
        self.on_thread(path, move |path| {
            let mut file = fs::File::create(path)?;
            file.write_all(&data)?;
            file.sync_all()
        })
        .await
    }

    async fn list(&self, dir: &Path) -> io::Result<Vec<Entry>> {
        self.on_thread(dir, |dir| list(&dir)).await
    }

    async fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.on_thread(path, |path| create_dir(&path)).await
    }

    async fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.on_thread(dir, |dir| sync_dir(&dir)).await
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let to = to.to_owned();
        self.on_thread(from, move |from| fs::rename(from, to)).await
    }

    async fn space(&self, dir: &Path) -> io::Result<Capacity> {
        self.on_thread(dir, |dir| space_of(&dir)).await
    }

    async fn remove(&self, path: &Path) -> io::Result<()> {
        self.on_thread(path, |path| remove(&path)).await
    }
}
