//! The metadata log on disk: a snapshot, and a file of frames that follow it.
//!
//! The frames are salted by their snapshot, so replacing the snapshot empties the log in the same atomic step.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use raft::eraftpb::Entry;

use super::memory::Packed;
use crate::env::{Buffer, Env, File, align_up};
use crate::metadata::Voter;
use crate::storage::frame::{self, Frame};
use crate::storage::sealed::{self, Format};
use crate::storage::{At, StorageError, if_present};
use crate::types::Level;
use crate::types::codec::{Codec, Legacy, Malformed, stored_fields};

/// Its version also covers the frames.
pub const SNAPSHOT: Format = Format { magic: b"BOBBINMS", version: Level::LATEST.formats().snapshot };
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
    pub own: Voter,
    pub state: Packed,
    /// What was not yet applied.
    pub rest: Update,
}
stored_fields!(Snapshot { own, state, rest });

/// Comes before the snapshot, and describes the frames that follow it.
#[derive(Clone, Copy)]
pub struct Frames {
    salt: u64,
    /// The room reserved for them. A shorter file has been cut, which no frame could show.
    log_len: u64,
}
stored_fields!(Frames { salt, log_len });

pub fn decode(version: u16, mut body: &[u8]) -> Result<(u16, Frames, Snapshot), Malformed> {
    let frames = Frames::get(&mut body)?;
    let snapshot = if version < 2 { Snapshot::from_legacy_bytes(version, body) } else { Snapshot::from_bytes(body) };
    Ok((version, frames, snapshot?))
}

fn seal(frames: Frames, snapshot: &Snapshot, level: Level) -> Bytes {
    Format { version: level.formats().snapshot, ..SNAPSHOT }.seal(|out| {
        frames.put(out);
        snapshot.put(out);
    })
}

/// One frame. Each entry replaces any earlier ones from its index on.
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
    /// Of its snapshot.
    version: u16,
}

impl<E: Env> Wal<E> {
    pub async fn create(env: &E, dir: &Path, snapshot: &Snapshot, level: Level) -> Result<(), StorageError> {
        let (root, log) = (dir.parent().expect("the metadata log is inside a directory"), dir.join(LOG_FILE));
        env.create_dir(dir).await.at(dir)?;
        env.sync_dir(root).await.at(root)?;
        env.create(&log).await.at(&log)?;
        // A snapshot without its log means damage, so the log's name comes first.
        env.sync_dir(dir).await.at(dir)?;
        sealed::replace(env, &dir.join(SNAPSHOT_FILE), seal(Frames { salt: env.random(), log_len: 0 }, snapshot, level))
            .await
    }

    pub async fn open(env: &E, dir: &Path) -> Result<Option<(Self, Snapshot, Vec<Update>)>, StorageError> {
        let listing = if_present(env.list(dir).await).at(dir)?.unwrap_or_default();
        let len = listing.iter().find(|entry| entry.name == LOG_FILE).map_or(0, |entry| entry.len);
        let path = dir.join(SNAPSHOT_FILE);
        let (version, Frames { salt, log_len }, snapshot) = match SNAPSHOT.read(env, &path, decode).await? {
            Some(decoded) => decoded,
            None if len == 0 => return Ok(None),
            None => return Err(StorageError::Damaged { path, what: "it is missing".to_owned() }),
        };
        let path = dir.join(LOG_FILE);
        let file = env.open(&path).await.at(&path)?;
        // After `kill -9`, what we are about to read and build on may never have been synced.
        file.sync().await.at(&path)?;
        env.sync_dir(dir).await.at(dir)?;
        let bytes = file.read(0, align_up(len + 1) as usize).await.at(&path)?;

        let (env, dir) = (env.clone(), dir.to_owned());
        let mut wal = Self { env, dir, file, salt, position: 0, sequence: 1, log_len, version };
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
        buffer.put_zeros(frame::HEADER_LEN);
        buffer.put(&payload);
        frame::finish(buffer.as_mut(), payload.len(), self.salt, self.sequence);
        self.file.write_synced(self.position, &self.env.freeze(buffer)).await.at(&self.dir.join(LOG_FILE))?;
        (self.position, self.sequence) = (self.position + len as u64, self.sequence + 1);
        Ok(())
    }

    /// Also if its version is older than the level's, since readers of that would take our frames for damage.
    pub fn wants_snapshot(&self, level: Level) -> bool {
        self.version < level.formats().snapshot || self.position > self.log_len
    }

    /// Stores `snapshot` under a new salt, and starts the log again with room for `slack` more bytes than it has.
    pub async fn restart(&mut self, snapshot: &Snapshot, level: Level, slack: u64) -> Result<(), StorageError> {
        let frames = Frames { salt: self.env.random(), log_len: align_up(snapshot.state.records.len() as u64 + slack) };
        let path = self.dir.join(LOG_FILE);
        self.file.allocate(frames.log_len).await.at(&path)?;
        self.file.sync().await.at(&path)?;
        sealed::replace(&self.env, &self.dir.join(SNAPSHOT_FILE), seal(frames, snapshot, level)).await?;
        (self.salt, self.log_len, self.position, self.sequence) = (frames.salt, frames.log_len, 0, 1);
        self.version = level.formats().snapshot;
        Ok(())
    }

    pub fn damaged(&self, what: impl Display) -> StorageError {
        StorageError::Damaged { path: self.dir.join(LOG_FILE), what: what.to_string() }
    }
}
