//! What each data directory may use of a shard's threads, so that a disk that hangs holds up no other.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use tokio::sync::{Semaphore, SemaphorePermit};

use super::pool::{Pool, Purpose};
use super::reactor;

const FILES: Purpose = Purpose { name: "files", max_threads: 4, max_calls: 1024, niceness: 0 };
/// The kernel runs a ring's operations that block, such as syncs, on threads that all of a shard's files share.
const RING_OPERATIONS_EACH: usize = 64;

pub struct Directory {
    pub threads: Pool,
    /// `None` if there is no other directory to leave room for.
    ring_operations: Option<Semaphore>,
}

impl Directory {
    fn new(shares_ring: bool) -> Rc<Self> {
        let ring_operations = shares_ring.then(|| Semaphore::new(RING_OPERATIONS_EACH));
        Rc::new(Self { threads: Pool::new(FILES), ring_operations })
    }

    pub async fn place_on_ring(&self) -> Option<SemaphorePermit<'_>> {
        self.ring_operations.as_ref()?.acquire().await.ok()
    }
}

pub struct Directories {
    /// The innermost first, since one may be mounted inside another.
    known: Vec<(PathBuf, Rc<Directory>)>,
    elsewhere: Rc<Directory>,
}

impl Directories {
    pub fn new(roots: &[PathBuf]) -> Self {
        let shares_ring = roots.len() > 1;
        if shares_ring {
            // Twice, since an operation whose caller gave up may still hold its thread.
            _ = reactor::current().allow_blocking_operations((2 * RING_OPERATIONS_EACH * roots.len()) as u32);
        }
        let mut known = Vec::from_iter(roots.iter().map(|it| (it.clone(), Directory::new(shares_ring))));
        known.sort_by_key(|(root, _)| std::cmp::Reverse(root.components().count()));
        Self { known, elsewhere: Directory::new(false) }
    }

    pub fn holding(&self, path: &Path) -> &Rc<Directory> {
        self.known.iter().find(|(root, _)| path.starts_with(root)).map_or(&self.elsewhere, |(_, directory)| directory)
    }
}
