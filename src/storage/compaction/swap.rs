//! Puts drafts in the place of the segments that they were made from. The checkpoint that names them commits that.

use std::rc::Rc;

use bytes::Bytes;
use tracing::warn;

use super::Halt;
use super::draft::Drafted;
use crate::env::Env;
use crate::storage::index::Kind;
use crate::storage::layout::{self, LOG};
use crate::storage::segment::SegmentId;
use crate::storage::{At, Log, StorageError, Store};
use crate::types::Offset;
use crate::types::planted::{Fault, is_planted};

/// The contents of new segments' index files, by extension. They stay out of the checkpoint, since they can be rebuilt.
type Indexes = Vec<(SegmentId, &'static str, Bytes)>;

impl<E: Env> Store<E> {
    pub(in crate::storage) async fn swap(
        &self,
        log: &Rc<Log>,
        drafts: Vec<Drafted>,
        cleaned_to: Offset,
    ) -> Result<(), Halt> {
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
        let has_swaps = !swaps.is_empty();
        log.edit(|state| (state.swaps, state.cleaned_to) = (swaps, state.cleaned_to.max(cleaned_to)));
        self.mark_dirty(log);
        if has_swaps {
            if !is_planted(Fault::SwapWithoutCheckpoint) {
                self.checkpoint_for(log).await?;
            }
            self.finish_swaps(log, indexes).await?;
        }
        Ok(())
    }

    /// Carries out the swaps that a checkpoint has committed. One that fails stays, to be tried again.
    pub(in crate::storage) async fn finish_swaps(
        &self,
        log: &Rc<Log>,
        mut indexes: Indexes,
    ) -> Result<(), StorageError> {
        while self.is_in_service(log) || (log.is_lost() && !self.has_stopped_for(log)) {
            let Some((id, end)) = log.state().swaps.first().map(|s| (s.segment.id(), s.end)) else { break };
            let old_size = log.state().segment_holding(id.base).map_or(0, |old| old.size);
            let (draft, path) = (log.dir.join(layout::draft_file_name(id)), log.file(id.base, LOG));
            let old_file = self.hold_if_large(&path, old_size).await.at(&path)?;

            log.swapping.set(Some(id.base));
            // No sync follows: while the draft has its name, recovery renames it.
            let renamed = self.env.rename(&draft, &path).await.at(&draft);
            if renamed.is_ok() {
                self.replace_indexes(log, id, indexes.extract_if(.., |index| index.0 == id).collect()).await;
                let replaced = log.edit(|state| state.apply_swap());
                self.caches.forget_file(log, id.base);
                self.doom(log, &replaced[1..]);
                log.rewrites.update(|count| count.wrapping_add(1));
                log.rewritten_to.update(|offset| offset.max(end));
            }
            log.swapping.set(None);
            self.progress.notify();
            renamed?;

            self.free_in_steps(log, &path, old_file, old_size).await;
            self.remove_doomed(log).await?;
        }
        Ok(())
    }

    /// An index file that is wrong or missing is rebuilt when a read needs it.
    async fn replace_indexes(&self, log: &Log, segment: SegmentId, indexes: Indexes) {
        let replaced = async {
            self.remove_indexes(log, segment.base).await?;
            for (_, extension, entries) in indexes {
                let path = log.file(segment.base, extension);
                self.env.write_small(&path, 0, entries).await.at(&path)?;
            }
            Ok::<_, StorageError>(())
        };
        if let Err(error) = replaced.await {
            warn!("cannot write an index: {error}");
        }
    }
}
