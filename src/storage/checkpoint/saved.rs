//! The states that a shard's checkpoint holds, and the writing of them.
//!
//! While they are few, each checkpoint has them all. Then they move to a file of states, and a checkpoint names that
//! file and adds what has changed. The changes join the file when they are many, and it is written anew once it has
//! doubled. The checkpoint's rename commits all of that: no byte of the file counts until a checkpoint covers it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use tracing::warn;

use super::changes::{Change, LogChange};
use super::{Increment, ShardHead, StatesFile, has_increments, seal_shard};
use crate::env::{Env, File};
use crate::storage::context::Context;
use crate::storage::state::LogState;
use crate::storage::{At, StorageError, if_present, layout, patiently, sealed};
use crate::types::PartitionId;
use crate::types::codec::Codec;

const BYTES_PER_TURN: usize = 256 << 10;
/// Only a start reads a file of states. Writing it anew from memory keeps damage from lying there until then.
const LONGEST_USE: Duration = Duration::from_secs(30 * 60);

#[derive(Default)]
pub struct Saved {
    /// Each log that has changed in this run, as of its last checkpoint. It shares unchanged producers with the log.
    logs: RefCell<BTreeMap<PartitionId, Rc<LogState>>>,
    /// The logs that the base checkpoint has and this store no longer does.
    removed: RefCell<BTreeSet<PartitionId>>,
    /// With the length that it began with.
    file: Cell<Option<(StatesFile, u64)>>,
    file_begun: Cell<Duration>,
    /// What the file lacks, if there is one or one is being made.
    changes: RefCell<Option<Vec<u8>>>,
}

impl Saved {
    pub fn has(&self, id: PartitionId) -> bool {
        self.logs.borrow().contains_key(&id)
    }

    pub fn insert(&self, id: PartitionId, mut state: LogState) {
        let old = self.logs.borrow().get(&id).cloned().unwrap_or_default();
        self.note(|| Change::Log(id, Box::new(LogChange::between(&old, &mut state))));
        self.logs.borrow_mut().insert(id, Rc::new(state));
    }

    pub fn forget(&self, id: PartitionId) {
        if self.logs.borrow_mut().remove(&id).is_some() {
            self.note(|| Change::Forgotten(id));
        }
    }

    pub fn remove_from_base(&self, id: PartitionId) {
        if self.removed.borrow_mut().insert(id) {
            self.note(|| Change::Removed(id));
        }
    }

    fn note(&self, change: impl FnOnce() -> Change) {
        if let Some(changes) = &mut *self.changes.borrow_mut() {
            change().put(changes);
        }
    }

    /// Gives all states as they are at the call. Changes count from then on.
    async fn encode(&self, env: &impl Env) -> Vec<u8> {
        let logs = self.logs.borrow().clone();
        self.changes.replace(Some(Vec::new()));
        let (mut out, mut turns) = ((logs.len() as u32).to_bytes(), 0);
        for (id, state) in logs {
            id.put(&mut out);
            state.put(&mut out);
            if out.len() / BYTES_PER_TURN > turns {
                turns = out.len() / BYTES_PER_TURN;
                env.yield_now().await;
            }
        }
        out
    }

    /// Replaces the shard's checkpoint with one of the saved states. It fills in the head's removals.
    pub async fn write(&self, cx: &Context<impl Env>, mut head: ShardHead) -> Result<(), StorageError> {
        let (level, inline_bytes, old) = (cx.level.get(), cx.tuning.inline_state_bytes, self.file.get());
        // A clean stop leaves one file, so that a salvage needs no other.
        let may_refer = has_increments(level) && !head.stopped_cleanly;
        let is_young = cx.env.now() < self.file_begun.get() + LONGEST_USE;
        // One that is gone is written anew.
        let opened = match old.filter(|_| may_refer && is_young) {
            Some((file, _)) => cx.stalls.watch(cx.env.open(&path_of(cx, file))).await.ok(),
            None => None,
        };
        let changed = self.changes.borrow().as_ref().map_or(0, Vec::len);
        let is_worth_keeping = |&(file, first_len): &(StatesFile, u64)| file.len + changed as u64 <= 2 * first_len;
        let no_logs = 0_u32.to_bytes();
        let contents = if let Some(((mut file, first_len), opened)) = old.filter(is_worth_keeping).zip(opened) {
            let changes = if changed > inline_bytes {
                let changes = self.changes.replace(Some(Vec::new())).unwrap_or_default();
                file = extend_states(cx, file, &opened, changes.into()).await?;
                self.file.set(Some((file, first_len)));
                Vec::new()
            } else {
                self.changes.borrow().clone().unwrap_or_default()
            };
            seal_shard(&head, &no_logs, Some(Increment { file, changes: changes.into() }), level)
        } else {
            let removed: Vec<_> = self.removed.borrow().iter().copied().collect();
            let mut states = self.encode(&cx.env).await;
            if may_refer && states.len() + size_of_val(&removed[..]) > inline_bytes {
                removed.put(&mut states);
                let file = begin_states(cx, head.number.unwrap_or_default(), states.into()).await?;
                self.file.set(Some((file, file.len)));
                self.file_begun.set(cx.env.now());
                seal_shard(&head, &no_logs, Some(Increment { file, changes: Bytes::new() }), level)
            } else {
                self.file.set(None);
                self.changes.replace(None);
                head.removed = removed;
                seal_shard(&head, &states, None, level)
            }
        };
        let path = layout::shard_checkpoint(&cx.root, cx.shard);
        cx.change_files(|| true, async || sealed::replace(&cx.env, &path, contents.clone()).await).await?;

        let current = self.file.get().map(|(file, _)| file.number);
        if let Some(path) = old.filter(|(old, _)| Some(old.number) != current).map(|(old, _)| path_of(cx, old))
            && let Err(error) = if_present(cx.stalls.watch(cx.env.remove(&path)).await).at(&path)
        {
            warn!("a file that is no longer needed stays until the next start: {error}");
        }
        Ok(())
    }
}

async fn begin_states(cx: &Context<impl Env>, number: u64, states: Bytes) -> Result<StatesFile, StorageError> {
    let (env, file) = (&cx.env, StatesFile { number, len: 0, crc: 0 }.extended_by(&states));
    let (path, dir) = (path_of(cx, file), cx.root.join(layout::JOURNALS));
    cx.change_files(
        || true,
        async || {
            patiently(env, async || env.write_whole_synced(&path, states.clone()).await).await.at(&path)?;
            // Or a power cut could keep the checkpoint's new name and lose this one.
            patiently(env, async || env.sync_dir(&dir).await).await.at(&dir)
        },
    )
    .await?;
    Ok(file)
}

/// The file was opened before the write, so its sync reports whatever goes wrong with that.
async fn extend_states<E: Env>(
    cx: &Context<E>,
    file: StatesFile,
    opened: &E::File,
    changes: Bytes,
) -> Result<StatesFile, StorageError> {
    let (env, path) = (&cx.env, path_of(cx, file));
    let append = async || {
        env.write_small(&path, file.len, changes.clone()).await?;
        opened.sync().await
    };
    cx.change_files(|| true, async || patiently(env, &append).await.at(&path)).await?;
    Ok(file.extended_by(&changes))
}

fn path_of(cx: &Context<impl Env>, file: StatesFile) -> PathBuf {
    layout::states(&cx.root, cx.shard, file.number)
}
