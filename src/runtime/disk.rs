//! Files on io_uring with O_DIRECT. What io_uring cannot do, or glommio does by blocking, goes to ordinary threads.

use std::fs;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;
use glommio::io::{DmaBuffer, DmaFile, OpenOptions};

use super::directories::Directory;
use super::loans::{self, Buffer};
use super::{Runtime, allocator, pages, splice};
use crate::env::{self, Capacity, Disk, Entry};

/// The libc crate lacks it for most targets.
const F_SETSIG: libc::c_int = 10;

pub struct Frozen {
    buffer: Rc<DmaBuffer>,
    bytes: Bytes,
}

impl env::Frozen for Frozen {
    fn bytes(&self) -> Bytes {
        self.bytes.clone()
    }
}

pub struct File {
    file: Rc<DmaFile>,
    directory: Rc<Directory>,
}

/// glommio's own conversion wraps the error, which hides its number.
fn plain(error: glommio::GlommioError<()>) -> io::Error {
    error.raw_os_error().map_or_else(|| error.into(), io::Error::from_raw_os_error)
}

/// After a failed sync the kernel may drop what it could not write and let the next one pass. So no caller may take
/// this error for one that can be waited out.
pub(super) fn final_word(error: io::Error) -> io::Error {
    io::Error::other(format!("a sync failed: {error}"))
}

impl env::File for File {
    type Frozen = Frozen;

    async fn read(&self, position: u64, len: usize) -> io::Result<Bytes> {
        loans::collect_returned();
        // Not `read_at`, which can return stale bytes from past the end of the file.
        let read = self.directory.on_ring(self.file.read_at_aligned(position, len)).await.map_err(plain)?;
        Ok(if read.is_empty() { Bytes::new() } else { loans::lend(Buffer::Read(read)) })
    }

    async fn write_synced(&self, position: u64, data: &Frozen) -> io::Result<()> {
        let written =
            self.directory.on_ring(self.file.write_rc_at(data.buffer.clone(), position)).await.map_err(plain)?;
        if written < data.bytes.len() {
            let message = format!("only {written} of {} bytes were written; is the disk full?", data.bytes.len());
            return Err(io::Error::new(io::ErrorKind::WriteZero, message));
        }
        Ok(())
    }

    async fn sync(&self) -> io::Result<()> {
        self.directory.on_ring(self.file.fdatasync()).await.map_err(plain).map_err(final_word)
    }

    async fn allocate(&self, len: u64) -> io::Result<()> {
        match self.directory.on_ring(self.file.pre_allocate(len, false)).await.map_err(plain) {
            // Some file systems cannot reserve space. A hole also reads as zeros.
            Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
                let current = self.directory.on_ring(self.file.file_size()).await.map_err(plain)?;
                self.truncate(len.max(current)).await
            }
            result => result,
        }
    }

    async fn truncate(&self, len: u64) -> io::Result<()> {
        // glommio would use the threads that all disks share. The task keeps the file open if the caller gives up.
        let (file, threads) = (self.file.clone(), self.directory.threads.clone());
        let task = glommio::spawn_local(async move {
            let fd = file.as_raw_fd();
            // SAFETY: `file` outlives the call, and the descriptor is not closed here.
            threads.run(move || ManuallyDrop::new(unsafe { fs::File::from_raw_fd(fd) }).set_len(len)).await
        });
        task.detach().await.expect("nothing cancels the task")
    }

    fn is_unlinked(&self) -> bool {
        let mut status = std::mem::MaybeUninit::<libc::stat>::uninit();
        // SAFETY: the descriptor is open, and `status` is read only if the call has filled it.
        unsafe { libc::fstat(self.file.as_raw_fd(), status.as_mut_ptr()) == 0 && status.assume_init().st_nlink == 0 }
    }

    /// The kernel grants a write lease only to a file's sole user.
    fn is_open_elsewhere(&self) -> io::Result<bool> {
        // SAFETY: the descriptor is open, and these commands take an integer and touch no memory of ours.
        let control = |command, value: libc::c_int| match unsafe { libc::fcntl(self.file.as_raw_fd(), command, value) }
        {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        };
        // An open during the lease raises a signal. SIGIO would end the process, and this one is ignored.
        control(F_SETSIG, libc::SIGURG)?;
        match control(libc::F_SETLEASE, libc::F_WRLCK) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(true),
            leased => leased.and_then(|()| control(libc::F_SETLEASE, libc::F_UNLCK)).map(|()| false),
        }
    }
}

impl Runtime {
    /// Each executor must call this, with a file that is not empty, before it opens anything else on that device.
    /// glommio probes the first file for polled I/O, misjudges an empty one, and then fails every read and write.
    pub async fn meet_device(&self, file: &Path) -> io::Result<()> {
        self.open(file).await.map(drop)
    }

    /// With O_DSYNC a write and its sync are one operation, which spares a trip through the reactor.
    async fn open_direct(&self, path: &Path, create: bool) -> io::Result<File> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(create).custom_flags(libc::O_DSYNC);
        self.open_with(&options, path).await
    }

    async fn open_with(&self, options: &OpenOptions, path: &Path) -> io::Result<File> {
        let directory = self.0.directories.holding(path).clone();
        let file = directory.on_ring(options.dma_open(path)).await.map_err(plain)?;
        Ok(File { file: Rc::new(file), directory })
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

/// As `Disk::space`, but it blocks.
pub fn space_of(dir: &Path) -> io::Result<Capacity> {
    let (dir, mut stats) = (fs::File::open(dir)?, std::mem::MaybeUninit::<libc::statvfs>::uninit());
    // SAFETY: the descriptor is open, and the struct is read only after the call has filled it.
    let stats = unsafe { (libc::fstatvfs(dir.as_raw_fd(), stats.as_mut_ptr()) == 0).then(|| stats.assume_init()) };
    let stats = stats.ok_or_else(io::Error::last_os_error)?;
    let [bytes, free_bytes] = [stats.f_blocks, stats.f_bavail].map(|blocks| blocks.saturating_mul(stats.f_frsize));
    Ok(Capacity { bytes, free_bytes, inodes: stats.f_files, free_inodes: stats.f_favail })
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
    fs::File::open(dir)?.sync_all().map_err(final_word)
}

pub(super) fn remove(path: &Path) -> io::Result<()> {
    if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
}

impl Disk for Runtime {
    type Buffer = DmaBuffer;
    type Frozen = Frozen;
    type File = File;
    type Cursor = pages::Cursor;

    fn buffer(&self, len: usize) -> DmaBuffer {
        loans::collect_returned();
        glommio::allocate_dma_buffer_global(len)
    }

    fn cache_buffer(&self, cursor: &pages::Cursor, len: usize) -> DmaBuffer {
        if len < splice::MIN_LEN {
            return self.buffer(len);
        }
        loans::collect_returned();
        allocator::pooled_buffer(cursor, len)
    }

    fn freeze(&self, buffer: DmaBuffer) -> Frozen {
        let buffer = Rc::new(buffer);
        Frozen { bytes: loans::lend(Buffer::Written(buffer.clone())), buffer }
    }

    fn buffered_bytes(&self) -> usize {
        loans::lent_bytes()
    }

    async fn open(&self, path: &Path) -> io::Result<File> {
        self.open_direct(path, false).await
    }

    async fn create(&self, path: &Path) -> io::Result<File> {
        self.open_direct(path, true).await
    }

    async fn create_draft(&self, path: &Path) -> io::Result<File> {
        self.open_with(OpenOptions::new().read(true).write(true).create(true), path).await
    }

    async fn close_unlinked(&self, path: &Path, file: File) {
        // SAFETY: `file` keeps the descriptor open for as long as it is borrowed.
        let Ok(last) = unsafe { BorrowedFd::borrow_raw(file.file.as_raw_fd()) }.try_clone_to_owned() else { return };
        if let Some(file) = Rc::into_inner(file.file) {
            _ = file.close().await;
        }
        let close = move |_| {
            drop(last);
            Ok(())
        };
        _ = self.on_thread(path, close).await;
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
