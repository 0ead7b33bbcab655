//! `Disk` for work on thousands of small files: plain calls through the page cache, on threads that may block, and
//! one sync of the file system in place of one for each file.

use std::fs;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::future::block_on;

use super::disk::{create_dir, failed_sync, file_system_of, list, remove, sync_dir};
use crate::env::{self, Buffer, Clock, Disk, Entry, Frozen};

const OUT_OF_FILES_PAUSE: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Bulk(Arc<DeferredSync>);

struct DeferredSync {
    /// The file system that will be synced as a whole. A link may lead to another, whose syncs are made at once.
    device: Option<u64>,
    is_needed: AtomicBool,
}

/// As `Env::in_bulk`, but it blocks.
pub fn run<J: Send, T: Send>(
    root: &Path,
    threads: usize,
    jobs: Vec<J>,
    work: impl AsyncFn(&Bulk, J) -> T + Sync,
) -> io::Result<Vec<T>> {
    // Opened first, or `syncfs` might miss a failed write of ours. It may also report another program's.
    let root = loop {
        match fs::File::open(root) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                thread::sleep(OUT_OF_FILES_PAUSE);
            }
            opened => break opened?,
        }
    };
    let device = syncs_as_a_whole(&root).then_some(root.metadata()?.dev());
    let disk = Bulk(Arc::new(DeferredSync { device, is_needed: AtomicBool::new(false) }));
    let threads = threads.min(jobs.len());
    let mut results: Vec<_> = jobs.iter().map(|_| None).collect();
    let queue = Mutex::new(jobs.into_iter().zip(&mut results));
    let take_jobs = || {
        let next = || queue.lock().expect("a panic aborts").next();
        std::iter::from_fn(next).for_each(|(job, result)| *result = Some(block_on(work(&disk, job))));
    };
    thread::scope(|scope| {
        // This thread does the share of any that cannot be started.
        (1..threads).for_each(|_| drop(thread::Builder::new().name("bulk".into()).spawn_scoped(scope, take_jobs)));
        take_jobs();
    });
    drop(queue);
    if disk.0.is_needed.load(Relaxed) {
        // SAFETY: the descriptor is open, and the call touches no memory.
        if unsafe { libc::syncfs(root.as_raw_fd()) } != 0 {
            return Err(failed_sync(io::Error::last_os_error()));
        }
        // ext4 without a journal writes its inodes after it has flushed the disk's cache. This flushes it again.
        root.sync_all().map_err(failed_sync)?;
    }
    Ok(results.into_iter().map(|result| result.expect("every job has run")).collect())
}

/// Others, such as those of FUSE, may let `syncfs` succeed without reaching the disk.
fn syncs_as_a_whole(root: &fs::File) -> bool {
    const EXT4: i128 = 0xef53;
    const XFS: i128 = 0x5846_5342;
    file_system_of(root).is_ok_and(|stats| matches!(i128::from(stats.f_type), EXT4 | XFS))
}

impl Bulk {
    /// Says whether the last sync will cover this file.
    fn defers(&self, file: &fs::Metadata) -> bool {
        let is_covered = Some(file.dev()) == self.0.device;
        self.0.is_needed.fetch_or(is_covered, Relaxed);
        is_covered
    }

    fn open_file(&self, path: &Path, create: bool) -> io::Result<File> {
        let file = fs::File::options().read(true).write(true).create(create).truncate(false).open(path)?;
        Ok(File(file, self.clone()))
    }
}

pub struct File(fs::File, Bulk);

impl env::File for File {
    async fn read(&self, position: u64, len: usize) -> io::Result<Bytes> {
        let mut bytes = vec![0; self.0.metadata()?.len().saturating_sub(position).min(len as u64) as usize];
        self.0.read_exact_at(&mut bytes, position)?;
        Ok(bytes.into())
    }

    async fn write_synced(&self, position: u64, data: &Frozen) -> io::Result<()> {
        self.0.write_all_at(data.bytes(), position)?;
        self.sync().await
    }

    async fn sync(&self) -> io::Result<()> {
        if self.1.defers(&self.0.metadata()?) { Ok(()) } else { self.0.sync_all().map_err(failed_sync) }
    }

    async fn allocate(&self, len: u64) -> io::Result<()> {
        self.0.set_len(len.max(self.0.metadata()?.len()))
    }

    async fn truncate(&self, len: u64) -> io::Result<()> {
        self.0.set_len(len)
    }

    fn is_unlinked(&self) -> bool {
        self.0.metadata().is_ok_and(|file| file.nlink() == 0)
    }
}

impl Disk for Bulk {
    type Cursor = ();
    type Buffer = Vec<u8>;
    type File = File;

    fn buffer(&self, len: usize) -> Vec<u8> {
        Vec::with_capacity(len)
    }

    fn freeze(&self, mut buffer: Vec<u8>) -> Frozen {
        buffer.pad_to_block();
        Frozen::new(buffer.into())
    }

    /// Its buffers belong to no core.
    fn buffered_bytes(&self) -> usize {
        0
    }

    async fn open(&self, path: &Path) -> io::Result<File> {
        self.open_file(path, false)
    }

    async fn create(&self, path: &Path) -> io::Result<File> {
        self.open_file(path, true)
    }

    async fn read_small(&self, path: &Path) -> io::Result<Bytes> {
        fs::read(path).map(Bytes::from)
    }

    async fn write_small(&self, path: &Path, position: u64, data: Bytes) -> io::Result<()> {
        self.open_file(path, true)?.0.write_all_at(&data, position)
    }

    /// The file is not emptied first, so a power cut cannot harm one that has these contents already.
    async fn write_whole_synced(&self, path: &Path, data: Bytes) -> io::Result<()> {
        let file = self.open_file(path, true)?;
        if file.0.metadata()?.len() > data.len() as u64 {
            file.0.set_len(data.len() as u64)?;
        }
        file.0.write_all_at(&data, 0)?;
        env::File::sync(&file).await
    }

    async fn list(&self, dir: &Path) -> io::Result<Vec<Entry>> {
        list(dir)
    }

    async fn create_dir(&self, path: &Path) -> io::Result<()> {
        create_dir(path)
    }

    async fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        if self.defers(&fs::metadata(dir)?) { Ok(()) } else { sync_dir(dir) }
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    async fn remove(&self, path: &Path) -> io::Result<()> {
        remove(path)
    }
}

impl Clock for Bulk {
    fn now(&self) -> Duration {
        super::STARTED.elapsed()
    }

    fn wall_ms(&self) -> i64 {
        super::wall_ms()
    }

    async fn sleep(&self, time: Duration) {
        thread::sleep(time);
    }
}
