//! Files and directories. Nothing is durable unless a method here says so.

use std::io;
use std::path::Path;

use bytes::Bytes;

/// Direct I/O takes positions and lengths that are multiples of this.
pub const BLOCK: u64 = 4096;

pub fn align_down(position: u64) -> u64 {
    position & !(BLOCK - 1)
}

pub fn align_up(position: u64) -> u64 {
    align_down(position + BLOCK - 1)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    pub is_dir: bool,
    pub len: u64,
}

/// A file system's size, and how much of it is free for us.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub bytes: u64,
    pub free_bytes: u64,
    /// Zero if it has no limit.
    pub inodes: u64,
    pub free_inodes: u64,
}

/// Memory for a write, which is filled from its start. `as_mut` gives only what has been filled. Passing its end panics.
pub trait Buffer: AsMut<[u8]> {
    /// Gives the copy.
    fn put(&mut self, bytes: &[u8]) -> &mut [u8];

    /// As `put`, for bytes that the disk reads before any core does.
    fn put_past_cache(&mut self, bytes: &[u8]) -> &mut [u8] {
        self.put(bytes)
    }

    fn put_zeros(&mut self, len: usize);

    fn pad_to_block(&mut self) {
        let len = self.as_mut().len();
        self.put_zeros(align_up(len as u64) as usize - len);
    }
}

/// For I/O that needs no alignment.
impl Buffer for Vec<u8> {
    fn put(&mut self, bytes: &[u8]) -> &mut [u8] {
        let start = self.len();
        assert!(start + bytes.len() <= self.capacity(), "the buffer is full");
        self.extend_from_slice(bytes);
        &mut self[start..]
    }

    fn put_zeros(&mut self, len: usize) {
        assert!(self.len() + len <= self.capacity(), "the buffer is full");
        self.resize(self.len() + len, 0);
    }
}

/// An aligned buffer that no longer changes, so that the disk and any shard's sockets can read it at once.
pub struct Frozen(Bytes);

impl Frozen {
    /// Only for `Disk::freeze`, which answers for the alignment.
    pub fn new(blocks: Bytes) -> Self {
        Self(blocks)
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0
    }
}

/// A file opened for direct I/O.
pub trait File: 'static {
    /// Reads whole blocks. The result is short where the file ends.
    fn read(&self, position: u64, len: usize) -> impl Future<Output = io::Result<Bytes>>;

    /// Writes whole blocks, and returns once these blocks, though no others, are on stable storage.
    #[track_caller]
    fn write_synced(&self, position: u64, data: &Frozen) -> impl Future<Output = io::Result<()>>;

    /// Writes whole blocks that need not survive a power cut. Syncing them all the same does no harm.
    fn write(&self, position: u64, data: &Frozen) -> impl Future<Output = io::Result<()>> {
        self.write_synced(position, data)
    }

    /// Makes the file's whole contents and its length durable.
    #[track_caller]
    fn sync(&self) -> impl Future<Output = io::Result<()>>;

    /// Grows the file to at least `len` with zeros, reserving the space.
    fn allocate(&self, len: u64) -> impl Future<Output = io::Result<()>>;

    fn truncate(&self, len: u64) -> impl Future<Output = io::Result<()>>;

    /// Whether no name leads to the file any more, not even a hard link in someone's backup.
    fn is_unlinked(&self) -> bool;

    /// Whether anyone else, in any process, has the file open. Not every file system can tell.
    fn is_open_elsewhere(&self) -> io::Result<bool> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

pub trait Disk {
    type Buffer: Buffer;
    type File: File;
    /// Keeps together the buffers of one cache.
    type Cursor: Default;

    /// An empty buffer with room for `len` bytes, which is a positive multiple of [`BLOCK`].
    fn buffer(&self, len: usize) -> Self::Buffer;

    /// As `buffer`, for one that is then cached, and so freed after those before it. It may be cheaper to send.
    fn cache_buffer(&self, _cursor: &Self::Cursor, len: usize) -> Self::Buffer {
        self.buffer(len)
    }

    /// Takes the first touch of about `len` more bytes away from later calls of `cache_buffer`, and from this core.
    async fn prepare_cache(&self, _len: usize) {}

    /// Fills the last block up with zeros.
    fn freeze(&self, buffer: Self::Buffer) -> Frozen;

    /// The bytes of this core's frozen buffers and finished reads that someone still holds.
    fn buffered_bytes(&self) -> usize;

    fn open(&self, path: &Path) -> impl Future<Output = io::Result<Self::File>>;

    /// Opens a file, making it if it is absent and keeping its contents if not.
    fn create(&self, path: &Path) -> impl Future<Output = io::Result<Self::File>>;

    /// As `create`, for a file that gets many a `write`, then one `sync`, and never a `write_synced`.
    fn create_draft(&self, path: &Path) -> impl Future<Output = io::Result<Self::File>> {
        self.create(path)
    }

    /// Closes a file that was opened at `path` and has lost its name. Freeing its blocks may take long.
    async fn close_unlinked(&self, _path: &Path, _file: Self::File) {}

    /// Reads a whole small file through the page cache.
    fn read_small(&self, path: &Path) -> impl Future<Output = io::Result<Bytes>>;

    /// Writes into a small file through the page cache, making it if it is absent.
    fn write_small(&self, path: &Path, position: u64, data: Bytes) -> impl Future<Output = io::Result<()>>;

    /// Gives a file exactly these contents, durably. Its name is durable only once its directory is synced.
    #[track_caller]
    fn write_whole_synced(&self, path: &Path, data: Bytes) -> impl Future<Output = io::Result<()>>;

    /// A directory's entries, sorted by name.
    fn list(&self, dir: &Path) -> impl Future<Output = io::Result<Vec<Entry>>>;

    async fn space(&self, _dir: &Path) -> io::Result<Capacity> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Makes a directory inside an existing one, unless it is there already.
    fn create_dir(&self, path: &Path) -> impl Future<Output = io::Result<()>>;

    /// Makes the names in a directory durable.
    #[track_caller]
    fn sync_dir(&self, dir: &Path) -> impl Future<Output = io::Result<()>>;

    /// Renames a file or a directory within its directory, atomically, replacing any file of that name.
    fn rename(&self, from: &Path, to: &Path) -> impl Future<Output = io::Result<()>>;

    /// Removes a file, or a directory with all that it holds.
    fn remove(&self, path: &Path) -> impl Future<Output = io::Result<()>>;
}
