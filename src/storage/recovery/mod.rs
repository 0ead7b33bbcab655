//! Start-up: brings a node's log directories to a state that is whole and synced, whatever the last run's shard
//! count was and wherever it stopped. A crash in here leaves the old run's files in force.

mod bulk;
mod home;
mod leftovers;
mod partition;
mod survey;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tracing::{error, info};

use self::home::home_of;
use self::leftovers::Leftovers;
pub(super) use self::partition::repaired::read_on;
use self::survey::{Evidence, Survey};
use super::checkpoint::{Base, seal_base};
use super::journal::Latest;
use super::precedence::Writes;
use super::segment::SegmentId;
use super::space::SharedSpace;
use super::state::LogState;
use super::{At, StorageError, Tuning, if_present, layout, sealed};
use crate::config::TopicConfig;
use crate::env::{Env, File};
use crate::types::{Id, PartitionId, ShardId};

/// A partition that the cluster's metadata places on this node.
#[derive(Clone, Debug)]
pub struct Wanted {
    pub id: PartitionId,
    pub topic: Arc<str>,
    pub config: Arc<TopicConfig>,
    /// The shard that will own it in this run.
    pub shard: ShardId,
}

impl Wanted {
    fn dir_in(&self, root: &Path) -> PathBuf {
        root.join(layout::partition_dir_name(&self.topic, self.id.index))
    }
}

/// What a shard needs to start its store in one directory.
#[derive(Clone, Debug)]
pub struct Handover {
    pub(super) root: PathBuf,
    pub(super) shard: ShardId,
    pub(super) run: u64,
    /// Directories of deleted partitions, left for it to remove.
    pub(super) deleted: Vec<PathBuf>,
    /// These three are the directory's, and the same for every shard.
    pub(super) space: Arc<SharedSpace>,
    pub(super) has_failed: Arc<AtomicBool>,
    pub(super) writes: Arc<Writes>,
}

#[derive(Debug, Default)]
pub struct RecoveredLog {
    pub(super) state: LogState,
    pub(super) stale_indexes: Vec<SegmentId>,
    pub(super) is_in_base: bool,
    /// The zeros that follow the batches in its last file.
    pub(super) padding: u64,
    leftovers: Leftovers,
}

impl RecoveredLog {
    /// It may hold less than was synced. Only a repair or `Store::restart_at` brings it back into service.
    pub fn is_lost(&self) -> bool {
        self.state.lost.is_some()
    }
}

/// One shard's part of one directory. A wanted partition that no directory lists has never been written.
#[derive(Debug)]
pub struct Recovered {
    pub handover: Handover,
    pub logs: BTreeMap<PartitionId, RecoveredLog>,
}

/// Gives each shard one `Recovered` for each of `roots`. A partition's directory that is not wanted is removed only
/// if `is_obsolete` says so of its topic and its name.
pub async fn recover(
    env: &impl Env,
    roots: &[PathBuf],
    wanted: &[Wanted],
    is_obsolete: impl Fn(Id, &str) -> bool,
    shards: u16,
    tuning: &Tuning,
) -> Result<Vec<Vec<Recovered>>, StorageError> {
    let mut surveys = Vec::new();
    for root in roots {
        surveys.push(Survey::take(env, root, wanted, &is_obsolete).await?);
    }
    let mut plans: Vec<Vec<(Wanted, Evidence)>> = roots.iter().map(|_| Vec::new()).collect();
    for partition in wanted {
        if let Some(home) = home_of(env, partition, &surveys).await? {
            plans[home].push((partition.clone(), surveys[home].evidence_for(partition.id)));
        }
    }

    let mut by_shard: Vec<Vec<Recovered>> = (0..shards).map(|_| Vec::new()).collect();
    for (survey, plan) in surveys.into_iter().zip(plans) {
        let (root, began) = (&survey.root, env.now());
        let mut logs = bulk::recover(env, root, plan, tuning).await?;
        let run = begin_run(env, root, &logs, shards, tuning).await?;
        // Only now: the checkpoint that was read may have been one that a killed process had not yet synced.
        for (_, log) in &mut logs {
            std::mem::take(&mut log.leftovers).clear(env).await?;
        }
        let (partitions, took) = (logs.len(), env.now() - began);
        info!(partitions, clean_stop = survey.stopped_cleanly, ?took, "opened {}", root.display());

        let (deleted, space, has_failed, writes) = Default::default();
        let first = Handover { root: root.clone(), shard: ShardId(0), run, deleted, space, has_failed, writes };
        let handover = |shard| Handover { shard: ShardId(shard), ..first.clone() };
        let mut recovered: Vec<_> =
            (0..shards).map(|s| Recovered { handover: handover(s), logs: BTreeMap::new() }).collect();
        recovered[0].handover.deleted = survey.deleted;
        for (wanted, log) in logs {
            if let Some(why) = &log.state.lost {
                let name = layout::partition_dir_name(&wanted.topic, wanted.id.index);
                error!("partition {name} is offline: {why}; {}", super::salvage::advice(&root.join(&name)));
            }
            recovered[wanted.shard.index()].logs.insert(wanted.id, log);
        }
        by_shard.iter_mut().zip(recovered).for_each(|(all, one)| all.push(one));
    }
    Ok(by_shard)
}

pub async fn has_checkpoint(env: &impl Env, root: &Path) -> Result<bool, StorageError> {
    let (dir, base) = (root.join(layout::JOURNALS), layout::base_checkpoint(root));
    let files = if_present(env.list(&dir).await).at(&dir)?.unwrap_or_default();
    Ok(files.iter().any(|file| dir.join(&file.name) == base))
}

/// Makes this run's journals, and then the base checkpoint that retires the last run.
async fn begin_run(
    env: &impl Env,
    root: &Path,
    logs: &[(Wanted, RecoveredLog)],
    shards: u16,
    tuning: &Tuning,
) -> Result<u64, StorageError> {
    let dir = root.join(layout::JOURNALS);
    env.create_dir(&dir).await.at(&dir)?;
    // It must not outlive its run, or the new base would look like a stale one.
    if_present(env.remove(&layout::latest(root)).await).at(&layout::latest(root))?;
    // Also covers partition directories that a killed process made or renamed but had not yet synced.
    env.sync_dir(root).await.at(root)?;
    for shard in 0..shards {
        let path = layout::journal(root, ShardId(shard));
        let journal = env.create(&path).await.at(&path)?;
        journal.allocate(tuning.journal_bytes).await.at(&path)?;
        journal.sync().await.at(&path)?;
    }
    // A base that names a journal which is not there means damage, so the journals' names come first.
    env.sync_dir(&dir).await.at(&dir)?;

    let logs = logs.iter().map(|(wanted, log)| (wanted.id, (wanted.shard, log.state.clone()))).collect();
    let base = Base { run: env.random(), shards, journal_bytes: tuning.journal_bytes, logs };
    sealed::replace(env, &layout::base_checkpoint(root), seal_base(&base, tuning.level)).await?;
    Latest::new(base.run, tuning.level).write(env, root, ShardId(0)).await;

    for entry in env.list(&dir).await.at(&dir)? {
        if layout::shard_of_file(&entry.name).is_some_and(|shard| shard.0 >= shards || layout::is_states(&entry.name)) {
            let path = dir.join(entry.name);
            env.remove(&path).await.at(&path)?;
        }
    }
    Ok(base.run)
}
