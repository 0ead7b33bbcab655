//! The checkpoint files. Recovery writes the base, which starts a run; each shard then keeps a file of the logs
//! that it has changed in that run. Replacing the base retires all older shard files and journals at once.

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Bytes;

use super::changes;
use crate::env::Env;
use crate::storage::journal::{Mark, Truncated};
use crate::storage::sealed::Format;
use crate::storage::state::LogState;
use crate::storage::{At, StorageError, if_present};
use crate::types::codec::{Codec, Earlier, Legacy, Malformed, stored_fields};
use crate::types::{Level, PartitionId, ShardId, checksum};

/// Its version also covers the journals of its run.
pub const BASE: Format = Format { magic: b"BOBBINCB", version: Level::LATEST.formats().checkpoint };
pub const SHARD: Format = Format { magic: b"BOBBINCS", version: BASE.version };

pub struct Base {
    /// Random, and the salt of this run's journals.
    pub run: u64,
    pub shards: u16,
    pub journal_bytes: u64,
    /// A log's shard is kept only to tell which logs a damaged journal cannot have covered.
    pub logs: BTreeMap<PartitionId, (ShardId, LogState)>,
}
stored_fields!(Base { run, shards, journal_bytes, logs });

pub struct ShardHead {
    pub run: u64,
    pub replay_from: Mark,
    /// The clean-stop marker: the journal holds nothing that the segments lack.
    pub stopped_cleanly: bool,
    /// Logs of the base that have been removed. Any state that follows is of a later log of that partition.
    pub removed: Vec<PartitionId>,
    /// Counts the shard's checkpoints in this run, from 1. Older versions do not have it.
    pub number: Option<u64>,
    /// Since the checkpoint that set `replay_from`.
    pub truncated: Truncated,
}
stored_fields!(ShardHead { run, replay_from, stopped_cleanly } later { removed, number, truncated });

pub type ShardCheckpoint = (ShardHead, BTreeMap<PartitionId, LogState>);

/// The first version with numbers, increments and truncated logs.
const WITH_NUMBER: u16 = 4;

/// The part of a file of states that a checkpoint covers. The file begins with a map of states and a list of removed
/// logs, and goes on with changes.
#[derive(Clone, Copy)]
pub struct StatesFile {
    /// That of the checkpoint that began it.
    pub number: u64,
    pub len: u64,
    pub crc: u32,
}
stored_fields!(StatesFile { number, len, crc });

impl StatesFile {
    pub fn extended_by(self, bytes: &[u8]) -> Self {
        Self { len: self.len + bytes.len() as u64, crc: checksum::append(self.crc, bytes), ..self }
    }
}

/// Ends a shard's checkpoint that has no states or removals of its own.
pub struct Increment {
    pub file: StatesFile,
    /// Those that follow the file's.
    pub changes: Bytes,
}
stored_fields!(Increment { file, changes });

impl Increment {
    pub async fn read(
        &self,
        env: &impl Env,
        path: &Path,
        head: &mut ShardHead,
    ) -> Result<BTreeMap<PartitionId, LogState>, StorageError> {
        let damaged = |what: &str| StorageError::Damaged { path: path.to_owned(), what: what.to_owned() };
        let file = if_present(env.read_small(path).await).at(path)?.ok_or_else(|| damaged("it is missing"))?;
        // What follows was written for a checkpoint that never ended.
        let covered = file.get(..self.file.len as usize).ok_or_else(|| damaged("it is too short"))?;
        if checksum::append(0, covered) != self.file.crc {
            return Err(damaged("its checksum is wrong"));
        }
        let logs;
        (logs, head.removed) = decode_states(covered, &self.changes).map_err(|error| damaged(&error.to_string()))?;
        Ok(logs)
    }
}

/// Also gives the removed logs.
pub fn decode_states(
    mut file: &[u8],
    later: &[u8],
) -> Result<(BTreeMap<PartitionId, LogState>, Vec<PartitionId>), Malformed> {
    let (mut logs, mut removed) = Codec::get(&mut file)?;
    [file, later].into_iter().try_for_each(|some| changes::replay(some, &mut logs, &mut removed))?;
    Ok((logs, removed))
}

/// Whether a checkpoint may write only part of the state: what has changed, or only the logs that were truncated.
pub fn has_increments(level: Level) -> bool {
    level.formats().checkpoint >= WITH_NUMBER
}

pub fn seal_base(base: &Base, level: Level) -> Bytes {
    Format { version: level.formats().checkpoint, ..BASE }.seal(|out| base.put(out))
}

/// `logs` is an encoded map of states.
pub fn seal_shard(head: &ShardHead, logs: &[u8], increment: Option<Increment>, level: Level) -> Bytes {
    let version = level.formats().checkpoint;
    Format { version, ..SHARD }.seal(|out| {
        if version >= WITH_NUMBER {
            head.put(out);
        } else {
            ((head.run, head.replay_from), head.stopped_cleanly).put(out);
            head.removed.put(out);
        }
        out.extend_from_slice(logs);
        if let Some(increment) = increment {
            increment.put(out);
        }
    })
}

pub fn decode_base(version: u16, body: &[u8]) -> Result<Base, Malformed> {
    if version < 3 { Base::from_legacy_bytes(version, body) } else { Base::from_bytes(body) }
}

pub fn decode_shard(version: u16, mut body: &[u8]) -> Result<(ShardCheckpoint, Option<Increment>), Malformed> {
    let whole = match version {
        ..=2 => Legacy::from_legacy_bytes(version, body)?,
        3 => {
            let ((Earlier(head), removed), logs) = Codec::from_bytes(body)?;
            (ShardHead { removed, ..head }, logs)
        }
        _ => return Ok((Codec::get(&mut body)?, (!body.is_empty()).then(|| Codec::from_bytes(body)).transpose()?)),
    };
    Ok((whole, None))
}
