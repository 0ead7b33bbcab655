//! The checkpoint files. Recovery writes the base, which starts a run; each shard then keeps a file of the logs
//! that it has changed in that run. Replacing the base retires all older shard files and journals at once.

use std::collections::BTreeMap;
use std::path::Path;

use super::StorageError;
use super::journal::Mark;
use super::older::OlderState;
use super::sealed::Format;
use super::state::LogState;
use crate::env::Env;
use crate::types::codec::{Codec, Earlier, Malformed, stored_fields};
use crate::types::{PartitionId, ShardId};

/// Its version also covers the journals of its run.
pub const BASE: Format = Format { magic: b"BOBBINCB", version: 3 };
pub const SHARD: Format = Format { magic: b"BOBBINCS", version: 3 };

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
}
stored_fields!(ShardHead { run, replay_from, stopped_cleanly } later { removed });

pub type ShardCheckpoint = (ShardHead, BTreeMap<PartitionId, LogState>);

pub async fn read_base(env: &impl Env, path: &Path) -> Result<Option<Base>, StorageError> {
    let decode = |version, body: &[u8]| match version {
        ..=1 => older_base(body, |OlderState(state)| state),
        2 => older_base(body, |Earlier(state)| state),
        _ => Base::from_bytes(body),
    };
    BASE.read(env, path, decode).await
}

pub async fn read_shard(env: &impl Env, path: &Path) -> Result<Option<ShardCheckpoint>, StorageError> {
    let decode = |version, body: &[u8]| match version {
        ..=1 => older_shard(body, |OlderState(state)| state),
        2 => older_shard(body, |Earlier(state)| state),
        _ => Codec::from_bytes(body),
    };
    SHARD.read(env, path, decode).await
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
