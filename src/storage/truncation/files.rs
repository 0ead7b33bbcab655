//! Makes a partition's files match a truncated state. Recovery repeats this if a crash cut it short.

use std::path::Path;

use crate::env::{Clock, Disk, File};
use crate::storage::index::Kind;
use crate::storage::layout::{self, DIGESTS, LOG};
use crate::storage::segment::Segment;
use crate::storage::state::LogState;
use crate::storage::{At, StorageError, if_present, patiently};
use crate::types::Id;

/// `state` must be in a durable checkpoint. A file that is too short stays so, for the usual checks to find.
pub async fn cut(env: &(impl Disk + Clock), dir: &Path, topic: Id, state: &LogState) -> Result<(), StorageError> {
    let listing = if_present(patiently(env, async || env.list(dir).await).await).at(dir)?;
    // A log that starts again may have lost any of its files.
    if listing.is_none() || state.segments.iter().all(|segment| segment.size == 0) {
        patiently(env, async || layout::create_partition_dir(env, dir, topic).await).await.at(dir)?;
    }
    let listing = listing.unwrap_or_default();
    for file in &listing {
        let Some((base, extension)) = layout::base_and_extension(&file.name) else { continue };
        let index = Kind::ALL.into_iter().find(|kind| kind.extension() == extension);
        let path = dir.join(&file.name);
        match (state.segment_holding(base).filter(|segment| segment.base == base), index) {
            (None, _) if index.is_some() || [LOG, DIGESTS].contains(&extension) => {
                if_present(env.remove(&path).await).at(&path)?;
            }
            (Some(segment), Some(kind)) if file.len > segment.index(kind).stored_len.into() => {
                let file = patiently(env, async || env.open(&path).await).await.at(&path)?;
                file.truncate(segment.index(kind).stored_len.into()).await.at(&path)?;
            }
            _ => {}
        }
    }
    let len_of = |name: &str| listing.iter().find(|file| file.name == name).map(|file| file.len);
    for segment in cut_segments(state) {
        // A power cut may have undone the renaming of a compacted segment.
        let draft = Some(layout::draft_file_name(segment.id())).filter(|name| len_of(name).is_some());
        let name = draft.unwrap_or_else(|| layout::segment_file_name(segment.base, LOG));
        if len_of(&name).unwrap_or(0) >= segment.size {
            let path = dir.join(name);
            let file = patiently(env, async || env.create(&path).await).await.at(&path)?;
            file.truncate(segment.size).await.at(&path)?;
            file.sync().await.at(&path)?;
        }
    }
    patiently(env, async || env.sync_dir(dir).await).await.at(dir)
}

/// The active segment and, if that is new, the one before it.
fn cut_segments(state: &LogState) -> impl Iterator<Item = &Segment> {
    let is_new = state.segments.last().is_some_and(|active| active.size == 0);
    state.segments.iter().rev().take(1 + usize::from(is_new))
}
