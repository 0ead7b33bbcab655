//! What each data directory may use of a shard's threads, so that a disk that hangs holds up no other.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use glommio::TaskQueueHandle;
use glommio::sync::Semaphore;

use super::pool::Pool;

const THREADS_EACH: usize = 4;
/// The kernel runs a ring's operations that block, such as syncs, on threads that all of a shard's files share.
const RING_OPERATIONS_EACH: u32 = 64;

pub struct Directory {
    pub threads: Rc<Pool>,
    /// `None` if there is no other directory to leave room for.
    ring_operations: Option<Semaphore>,
}

impl Directory {
    fn new(shares_ring: bool, task_queue: TaskQueueHandle) -> Rc<Self> {
        let ring_operations = shares_ring.then(|| Semaphore::new(RING_OPERATIONS_EACH.into()));
        Rc::new(Self { threads: Pool::new("files", THREADS_EACH, task_queue), ring_operations })
    }

    pub async fn on_ring<T>(&self, operation: impl Future<Output = T>) -> T {
        let Some(places) = &self.ring_operations else { return operation.await };
        let _place = places.acquire_permit(1).await.expect("the semaphore is never closed");
        operation.await
    }
}

pub struct Directories {
    /// The innermost first, since one may be mounted inside another.
    known: Vec<(PathBuf, Rc<Directory>)>,
    elsewhere: Rc<Directory>,
}

impl Directories {
    pub fn new(roots: &[PathBuf], task_queue: TaskQueueHandle) -> Self {
        let shares_ring = roots.len() > 1;
        if shares_ring {
            // Twice, since an operation whose caller gave up may still hold its thread. Linux before 5.15 refuses.
            _ = allow_ring_threads(2 * RING_OPERATIONS_EACH * roots.len() as u32);
        }
        let mut known = Vec::from_iter(roots.iter().map(|it| (it.clone(), Directory::new(shares_ring, task_queue))));
        known.sort_by_key(|(root, _)| std::cmp::Reverse(root.components().count()));
        Self { known, elsewhere: Directory::new(false, task_queue) }
    }

    pub fn holding(&self, path: &Path) -> &Rc<Directory> {
        self.known.iter().find(|(root, _)| path.starts_with(root)).map_or(&self.elsewhere, |(_, directory)| directory)
    }
}

pub fn new_ring() -> io::Result<OwnedFd> {
    let mut params = [0_u64; 15];
    // SAFETY: `params` is zeroed and has the size and alignment of `struct io_uring_params`.
    let fd = unsafe { libc::syscall(libc::SYS_io_uring_setup, 1, params.as_mut_ptr()) };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else knows of it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as libc::c_int) })
}

/// The default is four for each CPU. glommio hides its rings, but the limit is the calling thread's, so any ring does.
fn allow_ring_threads(for_files: u32) -> io::Result<()> {
    const REGISTER_IOWQ_MAX_WORKERS: libc::c_uint = 19;
    // Zero leaves the limit for other descriptors as it is.
    let (ring, mut limits) = (new_ring()?, [for_files, 0]);
    // SAFETY: the ring is open, and the call reads and writes exactly these two numbers.
    let outcome = unsafe {
        libc::syscall(libc::SYS_io_uring_register, ring.as_raw_fd(), REGISTER_IOWQ_MAX_WORKERS, limits.as_mut_ptr(), 2)
    };
    if outcome < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
