//! Recovers a directory's partitions side by side. Where there are thousands, they also share their syncs.

use std::path::{Path, PathBuf};

use futures_util::{StreamExt, TryStreamExt, stream};

use super::survey::Evidence;
use super::{RecoveredLog, Wanted, partition};
use crate::env::Env;
use crate::storage::{At, StorageError, Tuning, layout};

const PARTITIONS_AT_ONCE: usize = 32;
/// Each partition costs a read of its last block, and these are the reads in flight.
pub(super) const THREADS: usize = 16;
/// The kernel makes the entries of one directory in turn.
const THREADS_FOR_DIRECTORIES: usize = 4;

type Plan = Vec<(Wanted, Evidence)>;

pub async fn recover(
    env: &impl Env,
    root: &Path,
    plan: Plan,
    tuning: &Tuning,
) -> Result<Vec<(Wanted, RecoveredLog)>, StorageError> {
    let (mut together, mut others): (Plan, Plan) =
        plan.into_iter().partition(|(_, evidence)| may_share_syncs(evidence));
    if together.len() < tuning.bulk_partitions {
        others.append(&mut together);
    }
    let mut logs = if together.is_empty() { Vec::new() } else { recover_together(env, root, together).await? };
    let alone = stream::iter(others).map(async |(wanted, evidence)| {
        partition::recover(env, root, &wanted, evidence).await.map(|log| (wanted, log))
    });
    logs.extend(alone.buffered(PARTITIONS_AT_ONCE).try_collect::<Vec<_>>().await?);
    Ok(logs)
}

/// Whether, once its directory is there, a power cut may keep any part of what its recovery does. A truncation and
/// the making of a later segment have steps that must reach the disk in order.
fn may_share_syncs(evidence: &Evidence) -> bool {
    let Evidence { checkpointed: state, entries, has_dir, .. } = evidence;
    (*has_dir || (!entries.is_empty() && state.end().is_none()))
        && evidence.adoption.is_none()
        && state.lost.is_none()
        && !state.has_uncut_files
        && entries.iter().all(|(entry, _)| entry.place.segment == state.active_base())
}

async fn recover_together(
    env: &impl Env,
    root: &Path,
    mut together: Plan,
) -> Result<Vec<(Wanted, RecoveredLog)>, StorageError> {
    // A round of their own: segments in a directory that names no topic could pass for those of a later one.
    let unproven = together.iter().filter(|(_, evidence)| evidence.checkpointed.end().is_none());
    let dirs = unproven.map(|(wanted, _)| (wanted.dir_in(root), wanted.id.topic)).collect();
    let made = env.in_bulk(root, THREADS_FOR_DIRECTORIES, dirs, async |disk, (dir, topic): (PathBuf, _)| {
        layout::create_partition_dir(disk, &dir, topic).await.at(&dir)
    });
    made.await.at(root)?.into_iter().try_for_each(|made| made)?;

    together.iter_mut().for_each(|(_, evidence)| evidence.is_in_bulk = true);
    let owned_root = root.to_owned();
    let recovered = env.in_bulk(root, THREADS, together, async move |disk, (wanted, evidence): (Wanted, _)| {
        partition::recover(disk, &owned_root, &wanted, evidence).await.map(|log| (wanted, log))
    });
    recovered.await.at(root)?.into_iter().collect()
}
