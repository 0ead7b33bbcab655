//! Brings a damaged partition of a stopped broker back, without the batches that cannot be read.
//!
//! Each damaged segment gets a draft, as in compaction. One file, renamed into place last, holds the state that goes
//! with the drafts. The next start takes that for the checkpoint's, so a salvage that is cut short changes nothing.

mod markers;
mod rebuild;
mod sift;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use self::markers::Outcomes;
pub use self::rebuild::Finding;
use self::rebuild::Rebuild;
use super::checkpoint::{BASE, SHARD, decode_base, decode_shard};
use super::layout::{self, LOG};
use super::sealed::Format;
use super::state::LogState;
use super::{At, StorageError, if_present};
use crate::env::Disk;
use crate::types::codec::Codec;
use crate::types::{Id, Offset, PartitionId, ShardId};

const SALVAGED: Format = Format { magic: b"BOBBINSV", version: 1 };

pub struct Salvage {
    /// Why the broker had taken the partition offline.
    pub offline_for: Option<String>,
    pub findings: Vec<(PathBuf, Finding)>,
    pub next_offset: Offset,
    /// Where the damaged files are kept.
    pub originals: PathBuf,
}

/// For the line that reports damage.
pub(super) fn advice(dir: &Path) -> String {
    format!("if no other replica can repair it, stop the broker and run `bobbin log salvage {}`", dir.display())
}

/// The state that a salvage has left in `dir`. It counts only for the run after `run`, so it need not be removed.
pub(super) async fn state_after(
    env: &impl Disk,
    dir: &Path,
    run: Option<u64>,
) -> Result<Option<LogState>, StorageError> {
    let found = SALVAGED.read(env, &dir.join(layout::SALVAGED), |_, body| <(u64, LogState)>::from_bytes(body)).await?;
    Ok(found.filter(|(after, _)| Some(*after) == run).map(|(_, state)| state))
}

/// It blocks, and holds one segment in memory. The caller must have locked the log directory.
pub fn salvage(dir: &Path, now_ms: i64, executes: bool) -> Result<Salvage, StorageError> {
    let (run, old) = checkpointed(dir)?;
    let originals = layout::set_aside(dir, Id::generate(|| fastrand::u64(..)), layout::DAMAGED);
    let (sources, mut findings) = (sources(dir, &old)?, Vec::new());
    let mut rebuild = Rebuild::new(&old, Outcomes::read(dir, &old), now_ms);
    for (&base, path) in &sources {
        let file = if_present(fs::read(path)).at(path)?;
        let next_base = sources.range(base + 1..).next().map(|(&base, _)| base);
        let Some(new) = rebuild.segment(base, next_base, file.as_deref().unwrap_or_default()) else { continue };
        if executes {
            if let (Some(file), Some(name)) = (&file, path.file_name()) {
                fs::create_dir_all(&originals).at(&originals)?;
                write(&originals.join(name), &[file])?;
                sync_names(&originals)?;
            }
            let draft = rebuild.state.segments.last().expect("the log has rolled").id();
            write(&dir.join(layout::draft_file_name(draft)), &new.batches)?;
        }
        findings.extend(new.findings.into_iter().map(|finding| (path.clone(), finding)));
    }
    let state = rebuild.finish();
    if executes && (old.lost.is_some() || !findings.is_empty()) {
        commit(dir, run, &state)?;
    }
    let offline_for = old.lost.map(|loss| loss.to_string());
    Ok(Salvage { offline_for, findings, next_offset: state.next_offset, originals })
}

/// The last run, and the state in which it left the partition.
fn checkpointed(dir: &Path) -> Result<(u64, LogState), StorageError> {
    let refuse = |why: &str| StorageError::Mismatch(format!("cannot salvage {}: {why}", dir.display()));
    let unsettled = || refuse("its newest records may be only in the journal; start the broker and stop it cleanly");
    let metadata = dir.join(layout::PARTITION_METADATA);
    let topic = if_present(fs::read(&metadata)).at(&metadata)?.and_then(|it| layout::topic_in_partition_metadata(&it));
    let index = dir.to_str().and_then(|name| name.rsplit_once('-')?.1.parse().ok());
    let (Some(topic), Some(index), Some(root)) = (topic, index, dir.parent()) else {
        return Err(refuse("it is not a partition's directory, with a partition.metadata"));
    };
    let (id, path) = (PartitionId { topic, index }, layout::base_checkpoint(root));
    let file = if_present(fs::read(&path)).at(&path)?.ok_or_else(unsettled)?;
    let mut base = BASE.unseal(&file, &path, decode_base)?;
    let mut state = base.logs.remove(&id).map(|(_, state)| state);
    for path in (0..base.shards).map(|shard| layout::shard_checkpoint(root, ShardId(shard))) {
        let file = if_present(fs::read(&path)).at(&path)?.ok_or_else(unsettled)?;
        let ((head, mut logs), _) = SHARD.unseal(&file, &path, decode_shard)?;
        if head.run != base.run || !head.stopped_cleanly {
            return Err(unsettled());
        }
        state = logs.remove(&id).or(state.filter(|_| !head.removed.contains(&id)));
    }
    let mut state = state.ok_or_else(|| refuse("the broker does not hold this partition"))?;
    if state.has_uncut_files {
        return Err(unsettled());
    }
    state.finish_cleaning();
    Ok((base.run, state))
}

/// The file of each segment that `state` has, and of any later one that recovery did not reach.
fn sources(dir: &Path, state: &LogState) -> Result<BTreeMap<Offset, PathBuf>, StorageError> {
    let mut sources = BTreeMap::new();
    for entry in fs::read_dir(dir).at(dir)? {
        let entry = entry.at(dir)?;
        let base = entry.file_name().to_str().and_then(layout::segment_base);
        sources.extend(base.filter(|&base| base >= state.next_offset).map(|base| (base, entry.path())));
    }
    for segment in &state.segments {
        let draft = Some(dir.join(layout::draft_file_name(segment.id()))).filter(|draft| draft.exists());
        sources.insert(segment.base, draft.unwrap_or_else(|| dir.join(layout::segment_file_name(segment.base, LOG))));
    }
    Ok(sources)
}

fn commit(dir: &Path, run: u64, state: &LogState) -> Result<(), StorageError> {
    // An empty segment may have no file yet, or no longer.
    let empty = state.segments.iter().filter(|segment| segment.size == 0);
    for name in empty.map(|it| layout::segment_file_name(it.base, LOG)).chain([layout::COMPACTED.to_owned()]) {
        File::options().append(true).create(true).open(dir.join(&name)).at(&dir.join(name))?;
    }
    let (path, draft) = (dir.join(layout::SALVAGED), dir.join(layout::SALVAGED).with_added_extension("tmp"));
    let contents = SALVAGED.seal(|out| {
        run.put(out);
        state.put(out);
    });
    write(&draft, &[contents])?;
    sync_names(dir)?;
    sync_names(dir.parent().expect("a partition is inside a log directory"))?;
    fs::rename(&draft, &path).at(&path)?;
    sync_names(dir)
}

fn write(path: &Path, pieces: &[impl AsRef<[u8]>]) -> Result<(), StorageError> {
    let attempt = || -> io::Result<()> {
        let mut file = BufWriter::new(File::create(path)?);
        pieces.iter().try_for_each(|piece| file.write_all(piece.as_ref()))?;
        file.into_inner()?.sync_all()
    };
    attempt().at(path)
}

fn sync_names(dir: &Path) -> Result<(), StorageError> {
    File::open(dir).and_then(|dir| dir.sync_all()).at(dir)
}
