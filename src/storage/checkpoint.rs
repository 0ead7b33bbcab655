//! The checkpoint files. Recovery writes the base, which starts a run; each shard then keeps a file of the logs
//! that it has changed in that run. Replacing the base retires all older shard files and journals at once.

use std::collections::BTreeMap;
use std::path::Path;

use super::StorageError;
use super::journal::Mark;
use super::sealed::Format;
use super::state::{LogState, LogStateV1};
use crate::env::Env;
use crate::types::codec::{Codec, stored_fields};
use crate::types::{PartitionId, ShardId};

/// Its version also covers the journals of its run.
pub const BASE: Format = Format { magic: b"BOBBINCB", version: 2 };
pub const SHARD: Format = Format { magic: b"BOBBINCS", version: 2 };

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
}
stored_fields!(ShardHead { run, replay_from, stopped_cleanly });

pub type ShardCheckpoint = (ShardHead, BTreeMap<PartitionId, LogState>);

pub async fn read_base(env: &impl Env, path: &Path) -> Result<Option<Base>, StorageError> {
    BASE.read(env, path, |version, body| {
        if version > 1 {
            return Base::from_bytes(body);
        }
        let (((run, shards), journal_bytes), logs): (_, BTreeMap<_, _>) = Codec::from_bytes(body)?;
        let logs = logs.into_iter().map(|(id, (shard, LogStateV1(state)))| (id, (shard, state))).collect();
        Ok(Base { run, shards, journal_bytes, logs })
    })
    .await
}

pub async fn read_shard(env: &impl Env, path: &Path) -> Result<Option<ShardCheckpoint>, StorageError> {
    SHARD
        .read(env, path, |version, body| {
            if version > 1 {
                return Codec::from_bytes(body);
            }
            let (head, logs): (_, BTreeMap<_, _>) = Codec::from_bytes(body)?;
            Ok((head, logs.into_iter().map(|(id, LogStateV1(state))| (id, state)).collect()))
        })
        .await
}
