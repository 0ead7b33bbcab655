//! Takes up a partition's recovery again, while the broker runs, once a repair has the batch at which it stopped.

use std::collections::BTreeMap;
use std::path::Path;

use super::Recovery;
use crate::config::TopicConfig;
use crate::env::{Clock, Disk, File};
use crate::storage::loss::Confirmed;
use crate::storage::state::LogState;
use crate::storage::{At, StorageError, layout};

/// Puts `patch` where the batches of `state` end, and reads on. Also says whether it has reached the log's end.
pub(in crate::storage) async fn read_on(
    env: &(impl Disk + Clock),
    dir: &Path,
    config: &TopicConfig,
    state: LogState,
    patch: &[u8],
    confirmed: Confirmed,
) -> Result<(LogState, bool), StorageError> {
    let files = env.list(dir).await.at(dir)?;
    let lengths = files.iter().filter_map(|file| Some((layout::segment_base(&file.name)?, file.len))).collect();
    let mut log =
        Recovery { env, dir: dir.to_owned(), config, state, lengths, digests: BTreeMap::new(), ends_in_zeros: false };
    if log.state.segments.is_empty() {
        log.state.roll(config.index_interval_bytes, env.wall_ms());
    }
    let end = log.state.end().expect("the log has rolled");
    let path = log.path(end.segment);
    if !patch.is_empty() {
        log.overwrite(end, patch).await.at(&path)?;
    } else {
        env.create(&path).await.at(&path)?;
        log.lengths.entry(end.segment).or_default();
    }
    if log.lengths[&end.segment] < end.position {
        return Err(StorageError::Damaged { path, what: format!("it ends before position {}", end.position) });
    }
    let is_at_end = log.read_on(&[(confirmed.next_offset, confirmed.epoch)].into(), None).await?.is_none();
    // After `kill -9` the files can hold writes that were never synced.
    for segment in log.state.segments_from(end.segment) {
        let path = log.path(segment.base);
        let file = env.open(&path).await.at(&path)?;
        if segment.base < log.state.active_base() {
            file.truncate(segment.size).await.at(&path)?;
        }
        file.sync().await.at(&path)?;
    }
    env.sync_dir(dir).await.at(dir)?;
    Ok((log.state, is_at_end))
}
