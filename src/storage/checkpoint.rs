//! The checkpoint files. Recovery writes the base, which starts a run; each shard then keeps a file of the logs
//! that it has changed in that run. Replacing the base retires all older shard files and journals at once.

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Bytes;

use super::StorageError;
use super::journal::Mark;
use super::older::OlderState;
use super::sealed::Format;
use super::state::LogState;
use crate::env::Env;
use crate::types::codec::{Codec, Earlier, Grown, Malformed, stored_fields};
use crate::types::{Level, PartitionId, ShardId};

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
}
stored_fields!(ShardHead { run, replay_from, stopped_cleanly } later { removed, number });

pub type ShardCheckpoint = (ShardHead, BTreeMap<PartitionId, LogState>);

/// The first version with ranks and removals. Only moves of replicas need them.
const WITH_MOVES: u16 = 3;
const WITH_NUMBER: u16 = 4;

/// A log's state, encoded once for a checkpoint of either version.
pub struct Encoded {
    earlier: Vec<u8>,
    rank: i64,
}

impl Encoded {
    pub fn new(state: &LogState) -> Self {
        let mut earlier = Vec::new();
        state.put_earlier(&mut earlier);
        Self { earlier, rank: state.rank }
    }

    fn put(&self, version: u16, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.earlier);
        if version >= WITH_MOVES {
            self.rank.put(out);
        }
    }
}

pub fn seal_base(base: &Base, level: Level) -> Bytes {
    let version = level.formats().checkpoint;
    Format { version, ..BASE }.seal(|out| {
        ((base.run, base.shards), (base.journal_bytes, base.logs.len() as u32)).put(out);
        for (&id, (shard, state)) in &base.logs {
            (id, *shard).put(out);
            Encoded::new(state).put(version, out);
        }
    })
}

pub fn seal_shard(head: &ShardHead, logs: &BTreeMap<PartitionId, Encoded>, level: Level) -> Bytes {
    let version = level.formats().checkpoint;
    Format { version, ..SHARD }.seal(|out| {
        head.put_earlier(out);
        if version >= WITH_MOVES {
            head.removed.put(out);
        } else {
            assert!(head.removed.is_empty(), "no replica leaves a store at {level}");
        }
        if version >= WITH_NUMBER {
            head.number.put(out);
        }
        (logs.len() as u32).put(out);
        for (id, state) in logs {
            id.put(out);
            state.put(version, out);
        }
    })
}

pub async fn read_base(env: &impl Env, path: &Path) -> Result<Option<Base>, StorageError> {
    BASE.read(env, path, decode_base).await
}

pub fn decode_base(version: u16, body: &[u8]) -> Result<Base, Malformed> {
    match version {
        ..=1 => older_base(body, |OlderState(state)| state),
        2 => older_base(body, |Earlier(state)| state),
        _ => Base::from_bytes(body),
    }
}

pub async fn read_shard(env: &impl Env, path: &Path) -> Result<Option<ShardCheckpoint>, StorageError> {
    SHARD.read(env, path, decode_shard).await
}

pub fn decode_shard(version: u16, body: &[u8]) -> Result<ShardCheckpoint, Malformed> {
    match version {
        ..=1 => older_shard(body, |OlderState(state)| state),
        2 => older_shard(body, |Earlier(state)| state),
        3 => {
            let ((Earlier(head), removed), logs) = Codec::from_bytes(body)?;
            Ok((ShardHead { removed, ..head }, logs))
        }
        _ => Codec::from_bytes(body),
    }
}

pub fn older_base<S: Codec>(body: &[u8], upgrade: fn(S) -> LogState) -> Result<Base, Malformed> {
    let (((run, shards), journal_bytes), logs): (_, BTreeMap<_, (_, S)>) = Codec::from_bytes(body)?;
    let logs = logs.into_iter().map(|(id, (shard, state))| (id, (shard, upgrade(state)))).collect();
    Ok(Base { run, shards, journal_bytes, logs })
}

pub fn older_shard<S: Codec>(body: &[u8], upgrade: fn(S) -> LogState) -> Result<ShardCheckpoint, Malformed> {
    let (Earlier(head), logs): (_, BTreeMap<_, S>) = Codec::from_bytes(body)?;
    Ok((head, logs.into_iter().map(|(id, state)| (id, upgrade(state))).collect()))
}
