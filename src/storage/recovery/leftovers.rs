//! Finishes the deletions and swaps that a checkpoint committed, and undoes those that none did.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tracing::warn;

use crate::env::Env;
use crate::storage::layout::{self, LOG};
use crate::storage::state::LogState;
use crate::storage::{At, StorageError};

/// None of this needs a sync: what a power cut brings back is found again.
#[derive(Debug, Default)]
pub struct Leftovers {
    renames: Vec<(PathBuf, PathBuf)>,
    removals: Vec<PathBuf>,
}

impl Leftovers {
    pub fn find(dir: &Path, state: &LogState, files: &BTreeMap<String, u64>) -> Self {
        let mut found = Self::default();
        found.removals.extend(files.contains_key(layout::SALVAGED).then(|| dir.join(layout::SALVAGED)));
        // Someone may want to salvage a lost log. Its repair, like a compaction, leaves drafts.
        for name in files.keys().filter(|name| state.lost.is_none() || name.ends_with(layout::DRAFT)) {
            let Some((base, extension)) = layout::base_and_extension(name) else { continue };
            let holder = state.segment_holding(base);
            let is_index = layout::index_extensions().any(|known| known == extension);
            let is_doomed = if name.ends_with(layout::DRAFT) {
                let is_committed = holder.is_some_and(|holder| layout::draft_file_name(holder.id()) == *name);
                if is_committed {
                    found.renames.push((dir.join(name), dir.join(layout::segment_file_name(base, LOG))));
                }
                !is_committed
            } else if let Some(holder) = holder {
                let is_merged = holder.base != base && (is_index || extension == LOG);
                let is_replaced = || is_index && files.contains_key(&layout::draft_file_name(holder.id()));
                holder.is_compacted() && (is_merged || is_replaced())
            } else {
                base < state.start_offset && (is_index || extension == LOG)
            };
            if is_doomed {
                found.removals.push(dir.join(name));
            }
        }
        found
    }

    pub async fn clear(self, env: &impl Env) -> Result<(), StorageError> {
        for (draft, path) in self.renames {
            env.rename(&draft, &path).await.at(&draft)?;
        }
        for path in self.removals {
            // Nothing reads it, so it must not keep the node's other partitions from starting.
            if let Err(error) = env.remove(&path).await.at(&path) {
                warn!("a file that is no longer needed stays until the next start: {error}");
            }
        }
        Ok(())
    }
}
