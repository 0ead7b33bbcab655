//! `Disk` on a simulated drive. Each call is a few steps, with a seeded delay before each.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::io;
use std::ops::{Range, RangeInclusive};
use std::panic::Location;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::contents::{Durability, FileChange, Inode};
use super::drive::Drive;
use super::executor::Sim;
use super::step::{Op, Site, Step, kind_of};
use crate::env::{BLOCK, Buffer, Capacity, Clock, Disk, Entry, File, Frozen, HeldBytes};

/// Sees each step before it happens, and may fail it with an `errno`.
type Hook = Box<dyn FnMut(&Step, &Drive) -> Option<i32>>;

/// Syncs that have yet to take effect. Nothing else is made durable with them, though a real disk would do so.
pub type Deferred = RefCell<Vec<(Inode, RangeInclusive<u64>, Durability)>>;

/// A file system's size, and how much of it others leave to the drive's files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Size {
    pub total: u64,
    pub usable: u64,
}

impl Size {
    pub const AMPLE: Self = Self { total: 1 << 40, usable: 1 << 40 };

    /// One that counts as full once `spare` more bytes are written.
    pub fn nearly_filled_by(drive: &Drive, spare: u64) -> Self {
        let total = 8 << 20;
        Self { total, usable: drive.bytes_used(Path::new("/")) + total / 8 + spare }
    }

    fn free(self, drive: &Drive) -> u64 {
        if self == Self::AMPLE { self.usable } else { self.usable.saturating_sub(drive.bytes_used(Path::new("/"))) }
    }
}

#[derive(Default)]
pub struct Device {
    pub drive: RefCell<Drive>,
    pub trace: RefCell<Vec<Step>>,
    /// With direct I/O.
    pub read_bytes: Cell<usize>,
    /// This sync does nothing.
    pub removed_sync: Cell<Option<Site>>,
    /// No step ends while this is set.
    pub is_hung: Cell<bool>,
    /// Each step takes this much longer.
    pub delay: Cell<Duration>,
    /// Without one, it cannot tell what is free.
    pub size: Cell<Option<Size>>,
    hook: RefCell<Option<Hook>>,
    /// How many handles each file has.
    open_files: RefCell<BTreeMap<usize, usize>>,
    writing: RefCell<Vec<(usize, Range<u64>)>>,
    /// The kind of file that the latest step renamed. A directory sync that follows at once is for its sake.
    just_renamed: Cell<Option<&'static str>>,
    buffered: HeldBytes,
}

impl Device {
    pub fn new(drive: Drive) -> Self {
        Self { drive: RefCell::new(drive), ..Self::default() }
    }

    pub fn before_each_step(&self, hook: impl FnMut(&Step, &Drive) -> Option<i32> + 'static) {
        self.hook.replace(Some(Box::new(hook)));
    }
}

impl Sim {
    async fn step(&self, op: Op, path: &Path, position: u64) -> io::Result<RefMut<'_, Drive>> {
        self.latency().await;
        if !self.device().delay.get().is_zero() {
            self.sleep(self.device().delay.get()).await;
        }
        while self.device().is_hung.get() {
            self.sleep(std::time::Duration::from_millis(100)).await;
        }
        let (device, step) = (self.device(), Step { time: self.now(), op, path: path.into(), position });
        let errno = device.hook.borrow_mut().as_mut().and_then(|hook| hook(&step, &device.drive.borrow()));
        let is_out_of_room = |size: Size| size.free(&device.drive.borrow()) == 0;
        let finds_no_room = matches!(op, Op::Write | Op::Allocate) && device.size.get().is_some_and(is_out_of_room);
        let errno = errno.or(finds_no_room.then_some(libc::ENOSPC));
        device.trace.borrow_mut().push(step);
        errno.map_or_else(|| Ok(device.drive.borrow_mut()), |errno| Err(io::Error::from_raw_os_error(errno)))
    }

    async fn sync(&self, site: Site, path: &Path, inode: Inode, changes: RangeInclusive<u64>) -> io::Result<()> {
        let to = if self.device().removed_sync.get() == Some(site) { Durability::Exposed } else { Durability::Synced };
        match self.deferred() {
            Some(deferred) => {
                self.step(Op::Defer(site), path, 0).await?;
                deferred.borrow_mut().push((inode, changes, to));
            }
            None => self.step(Op::Sync(site), path, 0).await?.settle(inode, changes, to),
        }
        Ok(())
    }

    pub async fn sync_deferred(&self, root: &Path, deferred: &Deferred) -> io::Result<()> {
        if !deferred.borrow().is_empty() {
            let mut drive = self.step(Op::SyncDeferred, root, 0).await?;
            deferred.take().into_iter().for_each(|(inode, changes, to)| drive.settle(inode, changes, to));
        }
        Ok(())
    }

    async fn sync_all(&self, site: Site, path: &Path, inode: Inode) -> io::Result<()> {
        let changes = self.device().drive.borrow().changes_so_far(inode);
        self.sync(site, path, inode, changes).await
    }
}

pub struct SimFile {
    sim: Sim,
    path: Rc<Path>,
    file: usize,
}

impl Drop for SimFile {
    fn drop(&mut self) {
        self.sim.device().open_files.borrow_mut().entry(self.file).and_modify(|count| *count -= 1);
    }
}

/// Marks blocks as having a write in flight.
struct Writing<'a>(&'a Device, (usize, Range<u64>));

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        self.0.writing.borrow_mut().retain(|write| *write != self.1);
    }
}

impl SimFile {
    fn new(sim: &Sim, path: &Path, file: usize) -> Self {
        *sim.device().open_files.borrow_mut().entry(file).or_default() += 1;
        Self { sim: sim.clone(), path: path.into(), file }
    }

    fn blocks(&self, position: u64, len: usize) -> Range<u64> {
        let is_aligned = position.is_multiple_of(BLOCK) && (len as u64).is_multiple_of(BLOCK);
        assert!(is_aligned, "unaligned I/O of {len} bytes at {position} in {:?}", self.path);
        position..position + len as u64
    }

    fn begin_write(&self, position: u64, data: &Frozen) -> Writing<'_> {
        let (device, blocks) = (self.sim.device(), self.blocks(position, data.bytes().len()));
        let overlaps = |(file, other): &(usize, Range<u64>)| {
            *file == self.file && other.start < blocks.end && blocks.start < other.end
        };
        assert!(!device.writing.borrow().iter().any(overlaps), "two writes in flight to {blocks:?} in {:?}", self.path);
        device.writing.borrow_mut().push((self.file, blocks.clone()));
        Writing(device, (self.file, blocks))
    }

    async fn put(&self, position: u64, data: &Frozen) -> io::Result<u64> {
        // A copy, or the drive would count as holding the buffer.
        let change = FileChange::Write(position as usize, Bytes::copy_from_slice(data.bytes()));
        self.change(Op::Write, position, change).await
    }

    async fn change(&self, op: Op, position: u64, change: FileChange) -> io::Result<u64> {
        Ok(self.sim.step(op, &self.path, position).await?.change_file(self.file, change))
    }
}

impl File for SimFile {
    async fn read(&self, position: u64, len: usize) -> io::Result<Bytes> {
        self.blocks(position, len);
        let bytes = {
            let drive = self.sim.step(Op::Read, &self.path, position).await?;
            let rest = drive.bytes(self.file).get(position as usize..).unwrap_or_default();
            rest[..len.min(rest.len())].to_vec()
        };
        self.sim.device().read_bytes.update(|total| total + bytes.len());
        // What was read may be stale by the time that it arrives.
        self.sim.latency().await;
        Ok(self.sim.device().buffered.count(bytes.into()))
    }

    async fn write(&self, position: u64, data: &Frozen) -> io::Result<()> {
        let _writing = self.begin_write(position, data);
        // Nobody waits for such a write, so it gets the time to be overtaken by many.
        self.sim.sleep(Duration::from_millis(self.sim.below(12) as u64)).await;
        self.put(position, data).await.map(drop)
    }

    fn write_synced(&self, position: u64, data: &Frozen) -> impl Future<Output = io::Result<()>> {
        let site = Site { call: Location::caller(), kind: kind_of(&self.path) };
        async move {
            let _writing = self.begin_write(position, data);
            let write = self.put(position, data).await?;
            self.sim.sync(site, &self.path, Inode::File(self.file), write..=write).await
        }
    }

    fn sync(&self) -> impl Future<Output = io::Result<()>> {
        let site = Site { call: Location::caller(), kind: kind_of(&self.path) };
        self.sim.sync_all(site, &self.path, Inode::File(self.file))
    }

    async fn allocate(&self, len: u64) -> io::Result<()> {
        self.change(Op::Allocate, len, FileChange::Grow(len as usize)).await.map(drop)
    }

    async fn truncate(&self, len: u64) -> io::Result<()> {
        self.change(Op::Truncate, len, FileChange::Truncate(len as usize)).await.map(drop)
    }

    fn is_unlinked(&self) -> bool {
        self.sim.device().drive.borrow().find_file(&self.path).ok() != Some(self.file)
    }

    fn is_open_elsewhere(&self) -> io::Result<bool> {
        Ok(self.sim.device().open_files.borrow()[&self.file] > 1)
    }
}

impl Disk for Sim {
    type Buffer = Vec<u8>;
    type File = SimFile;
    type Cursor = ();

    fn buffer(&self, len: usize) -> Vec<u8> {
        assert!(len > 0 && (len as u64).is_multiple_of(BLOCK), "an unaligned buffer of {len} bytes");
        Vec::with_capacity(len)
    }

    fn freeze(&self, mut buffer: Vec<u8>) -> Frozen {
        buffer.pad_to_block();
        Frozen::new(self.device().buffered.count(buffer.into()))
    }

    fn buffered_bytes(&self) -> usize {
        self.device().buffered.get()
    }

    async fn open(&self, path: &Path) -> io::Result<SimFile> {
        let file = self.step(Op::Open, path, 0).await?.find_file(path)?;
        Ok(SimFile::new(self, path, file))
    }

    async fn create(&self, path: &Path) -> io::Result<SimFile> {
        let file = self.step(Op::Create, path, 0).await?.create(path)?;
        Ok(SimFile::new(self, path, file))
    }

    async fn read_small(&self, path: &Path) -> io::Result<Bytes> {
        self.step(Op::Open, path, 0).await?.read(path).map(Bytes::copy_from_slice)
    }

    async fn write_small(&self, path: &Path, position: u64, data: Bytes) -> io::Result<()> {
        let file = self.step(Op::Write, path, position).await?.create(path)?;
        self.device().drive.borrow_mut().change_file(file, FileChange::Write(position as usize, data));
        Ok(())
    }

    fn write_whole_synced(&self, path: &Path, data: Bytes) -> impl Future<Output = io::Result<()>> {
        let site = Site { call: Location::caller(), kind: kind_of(path) };
        async move {
            let file = self.create(path).await?;
            let kept = if self.deferred().is_some() {
                data.len().min(self.device().drive.borrow().bytes(file.file).len())
            } else {
                0
            };
            self.device().drive.borrow_mut().change_file(file.file, FileChange::Truncate(kept));
            file.change(Op::Write, 0, FileChange::Write(0, data)).await?;
            self.sync_all(site, path, Inode::File(file.file)).await
        }
    }

    async fn list(&self, dir: &Path) -> io::Result<Vec<Entry>> {
        self.step(Op::List, dir, 0).await?.list(dir)
    }

    async fn space(&self, _: &Path) -> io::Result<Capacity> {
        let size = self.device().size.get().ok_or(io::ErrorKind::Unsupported)?;
        let free_bytes = size.free(&self.device().drive.borrow());
        self.latency().await;
        Ok(Capacity { bytes: size.total, free_bytes, inodes: 0, free_inodes: 0 })
    }

    async fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.step(Op::CreateDir, path, 0).await?.create_dir(path)
    }

    fn sync_dir(&self, dir: &Path) -> impl Future<Output = io::Result<()>> {
        let kind = self.device().just_renamed.take().unwrap_or_else(|| kind_of(dir));
        let site = Site { call: Location::caller(), kind };
        async move {
            let inode = self.device().drive.borrow().find(dir)?;
            self.sync_all(site, dir, inode).await
        }
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut drive = self.step(Op::Rename, from, 0).await?;
        drive.rename(from, to)?;
        // No sync follows the renaming of a segment.
        if kind_of(to) != ".log" {
            self.device().just_renamed.set(drive.find_file(to).is_ok().then(|| kind_of(to)));
        }
        Ok(())
    }

    async fn remove(&self, path: &Path) -> io::Result<()> {
        let mut entries = self.device().drive.borrow().list(path).unwrap_or_default();
        while !entries.is_empty() {
            let entry = entries.swap_remove(self.below(entries.len()));
            Box::pin(self.remove(&path.join(entry.name))).await?;
        }
        self.step(Op::Remove, path, 0).await?.unlink(path)
    }
}
