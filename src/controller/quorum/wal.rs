//! The metadata log on disk: a snapshot, and a file of frames that follow it.
//!
//! The frames are salted by their snapshot, so replacing the snapshot empties the log in the same atomic step.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use crate::env::{Env, File, align_up};
use crate::metadata::Record;
use crate::storage::frame::{self, Frame};
use crate::storage::sealed::{self, Format};
use crate::storage::{At, StorageError, if_present};
use crate::types::codec::{Codec, stored_fields};

/// Its version also covers the frames.
const SNAPSHOT: Format = Format { magic: b"BOBBINMS", version: 1 };
const SNAPSHOT_FILE: &str = "snapshot";
const LOG_FILE: &str = "quorum.wal";

#[derive(Clone, Copy)]
pub struct Vote {
    pub term: u64,
    pub candidate: u64,
    pub commit: u64,
}
stored_fields!(Vote { term, candidate, commit });

pub struct Snapshot {
    pub salt: u64,
    /// The room reserved for the frames that follow. A shorter file has been cut, which no frame could show.
    pub log_len: u64,
    pub index: u64,
    pub term: u64,
    pub vote: Vote,
    pub voters: Vec<u64>,
    pub records: Vec<Record>,
}
stored_fields!(Snapshot { salt, log_len, index, term, vote, voters, records });

pub struct Entry {
    pub index: u64,
    pub term: u64,
    pub records: Vec<u8>,
}
stored_fields!(Entry { index, term, records });

/// One frame. Its entries replace any earlier ones from their first index on.
pub struct Update {
    pub vote: Vote,
    pub entries: Vec<Entry>,
}
stored_fields!(Update { vote, entries });

pub struct Wal<E: Env> {
    env: E,
    dir: PathBuf,
    file: E::File,
    salt: u64,
    position: u64,
    sequence: u64,
    log_len: u64,
}

impl<E: Env> Wal<E> {
    pub async fn create(env: &E, dir: &Path, snapshot: &Snapshot) -> Result<(), StorageError> {
        let (root, log) = (dir.parent().expect("the metadata log is inside a directory"), dir.join(LOG_FILE));
        env.create_dir(dir).await.at(dir)?;
        env.sync_dir(root).await.at(root)?;
        env.create(&log).await.at(&log)?;
        // A snapshot without its log means damage, so the log's name comes first.
        env.sync_dir(dir).await.at(dir)?;
        sealed::replace(env, &dir.join(SNAPSHOT_FILE), SNAPSHOT.seal(|out| snapshot.put(out))).await
    }

    pub async fn open(env: &E, dir: &Path) -> Result<Option<(Self, Snapshot, Vec<Update>)>, StorageError> {
        let listing = if_present(env.list(dir).await).at(dir)?.unwrap_or_default();
        let len = listing.iter().find(|entry| entry.name == LOG_FILE).map_or(0, |entry| entry.len);
        let path = dir.join(SNAPSHOT_FILE);
        let snapshot = match SNAPSHOT.read::<Snapshot>(env, &path).await? {
            Some(snapshot) => snapshot,
            None if len == 0 => return Ok(None),
            None => return Err(StorageError::Damaged { path, what: "it is missing".to_owned() }),
        };
        let path = dir.join(LOG_FILE);
        let file = env.open(&path).await.at(&path)?;
        // After `kill -9`, what we are about to read and build on may never have been synced.
        file.sync().await.at(&path)?;
        env.sync_dir(dir).await.at(dir)?;
        let bytes = file.read(0, align_up(len + 1) as usize).await.at(&path)?;

        let Snapshot { salt, log_len, .. } = snapshot;
        let mut wal = Self { env: env.clone(), dir: dir.to_owned(), file, salt, position: 0, sequence: 1, log_len };
        if len < log_len {
            return Err(wal.damaged(format!("it ends at position {len}, but {log_len} bytes were synced")));
        }
        let mut updates = Vec::new();
        while let Some(frame) = Frame::at(&bytes, wal.position as usize, salt).filter(|f| f.sequence == wal.sequence) {
            updates.push(Update::from_bytes(&bytes[frame.payload.clone()]).map_err(|error| wal.damaged(error))?);
            (wal.position, wal.sequence) = (frame.end() as u64, wal.sequence + 1);
        }
        if frame::was_synced(&bytes, salt, wal.sequence) {
            return Err(wal.damaged(format!("the entry at position {} was synced and cannot be read", wal.position)));
        }
        Ok(Some((wal, snapshot, updates)))
    }

    pub async fn append(&mut self, update: &Update) -> Result<(), StorageError> {
        let payload = update.to_bytes();
        let len = frame::padded_len(payload.len());
        let mut buffer = self.env.buffer(len);
        buffer.as_mut()[frame::HEADER_LEN..][..payload.len()].copy_from_slice(&payload);
        frame::finish(buffer.as_mut(), payload.len(), self.salt, self.sequence);
        self.file.write_synced(self.position, &self.env.freeze(buffer)).await.at(&self.dir.join(LOG_FILE))?;
        (self.position, self.sequence) = (self.position + len as u64, self.sequence + 1);
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.position > self.log_len
    }

    /// Stores `snapshot` under a new salt, and starts the log again with room for `slack` more bytes than it has.
    pub async fn restart(&mut self, mut snapshot: Snapshot, slack: u64) -> Result<(), StorageError> {
        (snapshot.salt, snapshot.log_len) = (self.env.random(), align_up(snapshot.to_bytes().len() as u64 + slack));
        let path = self.dir.join(LOG_FILE);
        self.file.allocate(snapshot.log_len).await.at(&path)?;
        self.file.sync().await.at(&path)?;
        let contents = SNAPSHOT.seal(|out| snapshot.put(out));
        sealed::replace(&self.env, &self.dir.join(SNAPSHOT_FILE), contents).await?;
        (self.salt, self.log_len, self.position, self.sequence) = (snapshot.salt, snapshot.log_len, 0, 1);
        Ok(())
    }

    pub fn damaged(&self, what: impl Display) -> StorageError {
        StorageError::Damaged { path: self.dir.join(LOG_FILE), what: what.to_string() }
    }
}
