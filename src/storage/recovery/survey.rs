//! Gathers what a log directory says about each partition: checkpoints, journals and directory names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use tracing::{error, warn};

use super::{Wanted, bulk};
use crate::env::{Disk, Env, File};
use crate::storage::checkpoint::{BASE, Base, SHARD, ShardHead, decode_base, decode_shard};
use crate::storage::cleaner::sweeper::remove_set_aside;
use crate::storage::journal::{self, Entry, Latest, Mark, Truncated};
use crate::storage::loss::Loss;
use crate::storage::segment::Place;
use crate::storage::state::LogState;
use crate::storage::{At, StorageError, if_present, layout, sealed};
use crate::types::codec::Codec;
use crate::types::planted::{Fault, is_planted};
use crate::types::{Id, Level, PartitionId, ShardId};

/// These go at once, since a full disk may need their room. The rest must not hold up the start.
const DELETED_DIRS_AT_START: usize = 64;

#[derive(Default)]
pub struct Evidence {
    pub checkpointed: LogState,
    pub entries: Vec<(Entry, Bytes)>,
    /// Of the offsets up to these places in segments with gaps.
    pub digests: BTreeMap<Place, u64>,
    pub has_dir: bool,
    /// The directory has no checkpoint at all, so nothing says what retention and compaction have done.
    /// The number seeds the generations of its compacted segments.
    pub adoption: Option<u64>,
    /// It shares its syncs with others, which have had their directories made with it.
    pub is_in_bulk: bool,
    /// The run that wrote the checkpoints.
    pub run: Option<u64>,
    pub stopped_cleanly: bool,
    shard: Option<ShardId>,
}

#[derive(Default)]
pub struct Survey {
    pub root: PathBuf,
    pub stopped_cleanly: bool,
    /// Directories that are set aside for deletion, and still there.
    pub deleted: Vec<PathBuf>,
    run: Option<u64>,
    adoption: Option<u64>,
    evidence: BTreeMap<PartitionId, Evidence>,
    damaged_journals: BTreeMap<ShardId, String>,
}

impl Survey {
    pub async fn take(
        env: &impl Env,
        root: &Path,
        wanted: &[Wanted],
        is_obsolete: impl Fn(Id, &str) -> bool,
    ) -> Result<Self, StorageError> {
        let base = BASE.read(env, &layout::base_checkpoint(root), decode_base).await.map_err(with_way_out)?;
        let run = base.as_ref().map(|base| base.run);
        let mut survey = Self { root: root.to_owned(), stopped_cleanly: true, run, ..Self::default() };
        if let Some(mut base) = base {
            for (id, (shard, checkpointed)) in std::mem::take(&mut base.logs) {
                survey.evidence.insert(id, Evidence { checkpointed, shard: Some(shard), ..Evidence::default() });
            }
            let mut latest = Latest::read_all(env, root).await?;
            if latest.values().any(|latest| latest.is_binding && latest.run != base.run) {
                return Err(with_way_out(stale(layout::base_checkpoint(root))));
            }
            latest.retain(|_, latest| latest.run == base.run);
            for shard in (0..base.shards).map(ShardId) {
                let latest = latest.remove(&shard).unwrap_or(Latest::new(base.run, Level::OLDEST));
                survey.read_shard(env, &base, shard, latest).await.map_err(with_way_out)?;
            }
        } else if !wanted.is_empty() {
            survey.allow_for_no_base(env).await?;
        }
        survey.sort_directories(env, wanted, is_obsolete).await?;
        if run.is_none() && !survey.evidence.is_empty() {
            survey.adoption = Some(env.random());
            warn!(
                "{} has no journal: reading every segment; records that only the journal held are gone",
                root.display()
            );
        }
        Ok(survey)
    }

    pub fn knows(&self, id: PartitionId) -> bool {
        self.evidence.contains_key(&id)
    }

    /// `None` if only a directory's name speaks of the partition.
    pub fn generation_of(&self, id: PartitionId) -> Option<i64> {
        let evidence = self.evidence.get(&id)?;
        evidence.shard.is_some().then_some(evidence.checkpointed.generation)
    }

    pub fn has_damaged_journal(&self) -> bool {
        !self.damaged_journals.is_empty()
    }

    pub fn evidence_for(&mut self, id: PartitionId) -> Evidence {
        let mut evidence = self.evidence.remove(&id).unwrap_or_default();
        (evidence.adoption, evidence.run, evidence.stopped_cleanly) = (self.adoption, self.run, self.stopped_cleanly);
        let damage = match evidence.shard {
            Some(shard) => self.damaged_journals.get(&shard),
            None => self.damaged_journals.values().next(),
        };
        if damage.is_some() && evidence.checkpointed.lost.as_ref().is_none_or(Loss::has_known_end) {
            evidence.checkpointed.lost = damage.cloned().map(Loss::with_unknown_end);
        }
        evidence
    }

    /// Without a base, what the shards have written cannot be read, and must not be passed over in silence.
    async fn allow_for_no_base(&self, env: &impl Env) -> Result<(), StorageError> {
        let path = layout::journal(&self.root, ShardId(0));
        let dir = self.root.join(layout::JOURNALS);
        for entry in if_present(env.list(&dir).await).at(&dir)?.unwrap_or_default() {
            let Some(shard) = layout::shard_of_file(&entry.name) else { continue };
            let first_block = match if_present(env.open(&layout::journal(&self.root, shard)).await).at(&path)? {
                Some(file) => file.read(0, crate::env::BLOCK as usize).await.at(&path)?,
                None => Bytes::new(),
            };
            let is_checkpoint = dir.join(&entry.name) == layout::shard_checkpoint(&self.root, shard);
            if is_checkpoint || first_block.iter().any(|&byte| byte != 0) {
                return Err(with_way_out(missing(layout::base_checkpoint(&self.root))));
            }
        }
        Ok(())
    }

    async fn read_shard(
        &mut self,
        env: &impl Env,
        base: &Base,
        shard: ShardId,
        latest: Latest,
    ) -> Result<(), StorageError> {
        let path = layout::shard_checkpoint(&self.root, shard);
        let checkpoint = SHARD.read(env, &path, decode_shard).await?;
        let is_current =
            |head: &ShardHead| head.run == base.run && head.number.is_none_or(|it| it >= latest.checkpoints);
        match &checkpoint {
            None if latest.checkpoints > 0 => return Err(missing(path)),
            Some(((head, _), _)) if latest.checkpoints > 0 && !is_current(head) => return Err(stale(path)),
            _ => {}
        }
        let (mut replay_from, mut truncated) = (Mark::FIRST, Truncated::new());
        if let Some(((mut head, mut logs), increment)) = checkpoint.filter(|((head, _), _)| head.run == base.run) {
            if let Some(increment) = increment {
                let path = layout::states(&self.root, shard, increment.file.number);
                logs = increment.read(env, &path, &mut head).await?;
            }
            head.removed.iter().for_each(|id| drop(self.evidence.remove(id)));
            for (id, state) in logs {
                self.evidence_on(shard, id).checkpointed = state;
            }
            if head.stopped_cleanly {
                return Ok(());
            }
            (replay_from, truncated) = (head.replay_from, head.truncated);
        }
        self.stopped_cleanly = false;
        let path = layout::register(&self.root, shard);
        if latest.has_register && if_present(env.read_small(&path).await).at(&path)?.is_none() {
            warn!("{} is missing", path.display());
            // An empty file counts as damaged, and so as listing every topic.
            sealed::replace(env, &path, Bytes::new()).await?;
        }

        let path = layout::journal(&self.root, shard);
        let ring = match if_present(env.open(&path).await).at(&path)? {
            Some(file) => file.read(0, base.journal_bytes as usize).await.at(&path)?,
            None => Bytes::new(),
        };
        let replay = journal::replay(&ring, journal::salt(base.run, shard), replay_from, latest.sequence, &truncated);
        for (entry, batches) in
            replay.entries.into_iter().filter(|_| shard.0 == 0 || !is_planted(Fault::OnlyFirstJournal))
        {
            let (evidence, digest) = (self.evidence_on(shard, entry.partition), u64::from_bytes(&batches).ok());
            evidence.digests.extend(digest.map(|digest| (entry.place, digest)));
            evidence.entries.push((entry, if digest.is_some() { Bytes::new() } else { batches }));
        }
        if let Some(position) = replay.damage.or(((ring.len() as u64) < base.journal_bytes).then_some(ring.len())) {
            let damage = format!("the journal {} is damaged or cut short at position {position}", path.display());
            error!("{damage}");
            self.damaged_journals.insert(shard, damage);
        }
        Ok(())
    }

    fn evidence_on(&mut self, shard: ShardId, id: PartitionId) -> &mut Evidence {
        let evidence = self.evidence.entry(id).or_default();
        evidence.shard = Some(shard);
        evidence
    }

    /// Finds the directories of wanted partitions, finishes deletions, and sets aside what nobody knows.
    async fn sort_directories(
        &mut self,
        env: &impl Env,
        wanted: &[Wanted],
        is_obsolete: impl Fn(Id, &str) -> bool,
    ) -> Result<(), StorageError> {
        let by_name: BTreeMap<_, _> = wanted
            .iter()
            .map(|wanted| (layout::partition_dir_name(&wanted.topic, wanted.id.index), wanted.id))
            .collect();
        let (mut unproven, mut dirs) = (Vec::new(), Vec::new());
        for entry in env.list(&self.root).await.at(&self.root)?.into_iter().filter(|entry| entry.is_dir) {
            if layout::is_marked_deleted(&entry.name) {
                self.deleted.push(self.root.join(entry.name));
            } else if layout::is_partition_dir_name(&entry.name) && entry.name != layout::METADATA_LOG {
                let id = by_name.get(&entry.name).copied();
                // A checkpoint with segments proves that the directory was made for this incarnation of the topic.
                match id.and_then(|id| self.evidence.get_mut(&id)).filter(|e| e.checkpointed.end().is_some()) {
                    Some(proven) => proven.has_dir = true,
                    None => {
                        dirs.push(self.root.join(&entry.name));
                        unproven.push((entry.name, id));
                    }
                }
            }
        }
        let owners =
            env.in_bulk(&self.root, bulk::THREADS, dirs, async |disk, dir: PathBuf| topic_of(disk, &dir).await);
        for ((name, id), owner) in unproven.into_iter().zip(owners.await.at(&self.root)?) {
            let (dir, owner) = (self.root.join(&name), owner?);
            // A power cut can keep the name of a first, empty segment and lose the file that says whose it is. Its base
            // offset would look like damage to a later topic of this name.
            let is_unfinished = owner.is_none() && self.run.is_some() && has_only_empty_segments(env, &dir).await?;
            if is_unfinished
                || owner.is_some_and(|topic| id.is_none_or(|id| id.topic != topic) && is_obsolete(topic, &name))
            {
                let doomed = layout::set_aside(&dir, Id::generate(|| env.random()), layout::DELETED);
                env.rename(&dir, &doomed).await.at(&dir)?;
                self.deleted.push(doomed);
                continue;
            }
            match (id, owner) {
                // Its making was cut short, perhaps for an earlier topic of this name. It is no sign of a home.
                (Some(id), None) if !self.knows(id) && !layout::has_segments(env, &dir).await.at(&dir)? => {}
                (Some(id), _) if owner.is_none_or(|topic| topic == id.topic) => {
                    self.evidence.entry(id).or_default().has_dir = true;
                }
                _ => {
                    let stray = layout::set_aside(&dir, Id::generate(|| env.random()), layout::STRAY);
                    warn!("{} belongs to no known topic; keeping it as {}", dir.display(), stray.display());
                    env.rename(&dir, &stray).await.at(&dir)?;
                }
            }
        }
        let first = self.deleted.split_off(self.deleted.len().saturating_sub(DELETED_DIRS_AT_START));
        remove_set_aside(env, &self.root, first).await
    }
}

async fn topic_of(env: &impl Disk, dir: &Path) -> Result<Option<Id>, StorageError> {
    let path = dir.join(layout::PARTITION_METADATA);
    Ok(if_present(env.read_small(&path).await).at(&path)?.and_then(|file| layout::topic_in_partition_metadata(&file)))
}

async fn has_only_empty_segments(env: &impl Disk, dir: &Path) -> Result<bool, StorageError> {
    let files = env.list(dir).await.at(dir)?;
    Ok(files.iter().filter(|file| layout::segment_base(&file.name).is_some()).map(|file| file.len).max() == Some(0))
}

fn missing(path: PathBuf) -> StorageError {
    StorageError::Damaged { path, what: "it is missing".to_owned() }
}

fn stale(path: PathBuf) -> StorageError {
    StorageError::Damaged { path, what: "a later one has been written, so this is an older copy".to_owned() }
}

fn with_way_out(error: StorageError) -> StorageError {
    match error {
        StorageError::Damaged { path, what } => {
            let way_out = "to start from the segments alone, giving up any records that only the journal holds \
                           and perhaps bringing back some that were deleted, \
                           move the directory that holds this file away";
            StorageError::Damaged { path, what: format!("{what}; {way_out}") }
        }
        other => other,
    }
}
