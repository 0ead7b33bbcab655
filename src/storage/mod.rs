//! Partition logs on disk. `store` wires the parts together. docs/internals/storage.md gives the rules
//! that keep acknowledged records safe.

pub mod aborted;
pub mod checkpoint;
mod cleaner;
mod context;
pub mod directory;
pub mod frame;
pub mod index;
pub mod journal;
mod layout;
mod log;
mod loss;
pub mod precedence;
mod producers;
mod reader;
mod records;
pub mod recovery;
pub mod repair;
pub mod salvage;
pub mod scan;
pub mod sealed;
mod segment;
mod space;
pub mod state;
mod store;
mod tail;
mod transactions;
mod truncation;
mod tuning;
pub mod unsynced;
mod writer;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use aborted::Aborted;
pub use context::Event;
pub use layout::{METADATA_LOG, ballast, segment_base};
pub use log::{Log, Unavailable};
pub use producers::{ProducerSummary, Producers, RecentBatch};
pub use reader::Reader;
pub use records::{ReadLimit, Records};
pub use store::Store;
pub use tuning::Tuning;

use crate::env::Clock;

const OUT_OF_FILES_PAUSE: Duration = Duration::from_millis(20);

/// A fault that concerns a whole directory, and so stops start-up or the directory's writes.
#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{} is damaged: {what}", path.display())]
    Damaged { path: PathBuf, what: String },
    #[error(
        "{} has format version {found}, but this bobbin reads only up to {known}: run the release that wrote it",
        path.display()
    )]
    NewerFormat { path: PathBuf, found: u16, known: u16 },
    #[error("an earlier write to {} failed; the next start recovers all that was acknowledged", path.display())]
    Halted { path: PathBuf },
    #[error("{0}")]
    Mismatch(String),
}

impl StorageError {
    /// Whether the disk is at fault, and not the settings or the version.
    pub fn is_of_disk(&self) -> bool {
        matches!(self, Self::Io { .. } | Self::Damaged { .. })
    }

    /// A write that was cut short counts, since the system then names no cause.
    pub fn is_lack_of_room(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull, WriteZero};
        matches!(self, Self::Io { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded | WriteZero))
    }

    pub fn is_within(&self, dir: &Path) -> bool {
        matches!(self, Self::Io { path, .. } | Self::Damaged { path, .. } if path.starts_with(dir))
    }
}

/// Names the file in an I/O error.
pub trait At<T> {
    fn at(self, path: &Path) -> Result<T, StorageError>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, StorageError> {
        self.map_err(|cause| StorageError::Io { path: path.to_owned(), cause })
    }
}

/// Turns "no such file" into `None`.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Running out of file descriptors says nothing about the disk, so it is waited out.
async fn patiently<T>(clock: &impl Clock, attempt: impl AsyncFn() -> io::Result<T>) -> io::Result<T> {
    loop {
        match attempt().await {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                clock.sleep(OUT_OF_FILES_PAUSE).await;
            }
            result => return result,
        }
    }
}
