//! Puts drafts in the place of the segments that they were made from. The checkpoint that names them commits that.

use std::rc::Rc;

use bytes::Bytes;
use tracing::warn;

use super::CleanError;
use super::draft::{self, Drafted};
use super::removal::Remover;
use crate::env::Env;
use crate::storage::context::Context;
use crate::storage::index::Kind;
use crate::storage::layout::{self, LOG};
use crate::storage::segment::SegmentId;
use crate::storage::{At, Log, Reader, StorageError};
use crate::types::Offset;
use crate::types::planted::{Fault, is_planted};

/// The contents of new segments' index files, by extension. They stay out of the checkpoint, since they can be rebuilt.
type Indexes = Vec<(SegmentId, &'static str, Bytes)>;

pub async fn commit<E: Env>(
    cx: &Context<E>,
    reader: &Reader<E>,
    log: &Rc<Log>,
    drafts: Vec<Drafted>,
    cleaned_to: Offset,
) -> Result<(), CleanError> {
    let (mut indexes, mut swaps) = (Indexes::new(), Vec::new());
    for Drafted { mut swap, digests } in drafts {
        let id = swap.segment.id();
        for kind in Kind::ALL {
            let entries = swap.segment.index_mut(kind).take_pending();
            indexes.extend(kind.is_kept_at(entries.len()).then(|| (id, kind.extension(), entries.into())));
        }
        indexes.extend(digests.map(|digests| (id, layout::DIGESTS, digests)));
        swaps.push(swap);
    }
    debug_assert!(log.state().swaps.is_empty(), "committed swaps of {} are undone", log.dir.display());
    let has_swaps = !swaps.is_empty();
    log.edit(|state| (state.swaps, state.cleaned_to) = (swaps, state.cleaned_to.max(cleaned_to)));
    cx.mark_dirty(log);
    if has_swaps {
        if !is_planted(Fault::SwapWithoutCheckpoint) {
            cx.checkpoint_for(log).await?;
        }
        finish(cx, reader, log, indexes).await?;
    }
    Ok(())
}

/// Carries out the swaps that a checkpoint has committed. One that fails stays, to be tried again.
pub async fn finish<E: Env>(
    cx: &Context<E>,
    reader: &Reader<E>,
    log: &Rc<Log>,
    mut indexes: Indexes,
) -> Result<(), StorageError> {
    let remover = Remover::new(cx, log);
    while cx.is_in_service(log) || (log.is_lost() && !cx.has_stopped_for(log)) {
        let Some((id, end)) = log.state().swaps.first().map(|s| (s.segment.id(), s.end)) else { break };
        let old_size = log.state().segment_holding(id.base).map_or(0, |old| old.size);
        let (draft, path) = (draft::path(log, id), log.file(id.base, LOG));
        let old_file = remover.hold_if_large(&path, old_size).await.at(&path)?;

        log.swaps.begin(id.base);
        // No sync follows: while the draft has its name, recovery renames it.
        let renamed = cx.env.rename(&draft, &path).await.at(&draft);
        if renamed.is_ok() {
            replace_indexes(cx, log, id, indexes.extract_if(.., |index| index.0 == id).collect()).await;
            let replaced = log.edit(|state| state.apply_swap());
            reader.files.close(log, id.base);
            remover.retire(reader, &replaced[1..]);
        }
        log.swaps.end(renamed.is_ok().then_some(end));
        cx.progress.notify();
        renamed?;

        remover.free_in_steps(&path, old_file, old_size).await;
        remover.remove_retired().await?;
    }
    Ok(())
}

/// An index file that is wrong or missing is rebuilt when a read needs it.
async fn replace_indexes<E: Env>(cx: &Context<E>, log: &Rc<Log>, segment: SegmentId, indexes: Indexes) {
    let replaced = async {
        Remover::new(cx, log).remove_indexes(segment.base).await?;
        for (_, extension, entries) in indexes {
            let path = log.file(segment.base, extension);
            cx.env.write_small(&path, 0, entries).await.at(&path)?;
        }
        Ok::<_, StorageError>(())
    };
    if let Err(error) = replaced.await {
        warn!("cannot write an index: {error}");
    }
}
