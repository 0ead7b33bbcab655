//! Recovers one partition: puts journaled batches in their segments, reads on from the checkpoint, cuts a torn
//! tail, and marks the log lost if it holds less than was known to be synced.

mod journaled;
pub(super) mod repaired;
mod replay;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use tracing::warn;

use super::leftovers::Leftovers;
use super::survey::Evidence;
use super::{RecoveredLog, Wanted};
use crate::config::TopicConfig;
use crate::env::{Clock, Disk, File, align_up};
use crate::storage::index::Kind;
use crate::storage::journal::Entry;
use crate::storage::layout::{self, LOG};
use crate::storage::loss::{Confirmed, End, Loss};
use crate::storage::segment::{Place, Segment};
use crate::storage::state::LogState;
use crate::storage::truncation;
use crate::storage::{At, StorageError, salvage};
use crate::types::Offset;
use crate::types::planted::{self, is_planted};

const IO_BYTES: usize = 1 << 20;

pub async fn recover(
    env: &(impl Disk + Clock),
    root: &Path,
    wanted: &Wanted,
    mut evidence: Evidence,
) -> Result<RecoveredLog, StorageError> {
    let dir = wanted.dir_in(root);
    if std::mem::take(&mut evidence.checkpointed.has_uncut_files) {
        // The checkpoint that commits the truncation may be one that a killed process had not yet synced.
        let checkpoints = root.join(layout::JOURNALS);
        env.sync_dir(&checkpoints).await.at(&checkpoints)?;
        truncation::files::cut(env, &dir, wanted.id.topic, &evidence.checkpointed).await?;
        evidence.entries.clear();
        evidence.has_dir = true;
    }
    let listing = if evidence.has_dir { env.list(&dir).await.at(&dir)? } else { Vec::new() };
    let files: BTreeMap<_, _> = listing.into_iter().map(|entry| (entry.name, entry.len)).collect();
    if files.contains_key(layout::SALVAGED)
        && let Some(state) = salvage::state_after(env, &dir, evidence.run).await?
    {
        warn!("{} has been salvaged, and may lack records", dir.display());
        evidence.checkpointed = state;
    }
    let lengths = files.iter().filter_map(|(name, &len)| Some((layout::segment_base(name)?, len))).collect();
    let mut log = Recovery {
        env,
        dir,
        config: &wanted.config,
        state: evidence.checkpointed,
        lengths,
        digests: evidence.digests,
        ends_in_zeros: false,
    };

    let has_gap_marker = files.contains_key(layout::COMPACTED);
    if let Some(seed) = evidence.adoption {
        log.adopt(has_gap_marker, fastrand::Rng::with_seed(seed)).await?;
    }
    log.catch_up_with_cleaning(&files);
    let damage = log.look_for_damage(evidence.stopped_cleanly, &evidence.entries);
    let point = log.state.end();
    // Until a checkpoint has segments, the file that says whose they are may be torn.
    let needs_dir = if evidence.has_dir { point.is_none() } else { !evidence.entries.is_empty() };
    if needs_dir && !evidence.is_in_bulk {
        layout::create_partition_dir(env, &log.dir, wanted.id.topic).await.at(&log.dir)?;
    }
    // Also for a lost log, since the journal is about to be retired and someone may salvage these records.
    log.write_journaled(&evidence.entries).await?;
    if log.state.lost.is_none() {
        let synced = evidence.entries.iter().map(|(entry, _)| (entry.next_offset, entry.epoch)).collect();
        // Without a journal, only the marker can speak for gaps in the last segment.
        let gaps_until =
            (evidence.adoption.is_some() && has_gap_marker).then(|| log.state.active_base() + i32::MAX.into());
        let stop = log.read_on(&synced, gaps_until).await?;
        let has_journal = evidence.adoption.is_none();
        let end = if has_journal { End::Confirmed(last_of(&evidence.entries)) } else { End::Unknown };
        let stop = stop.map(|why| Loss { why, end });
        log.state.lost = stop.or_else(|| log.cut_short(point, &evidence.entries).map(Loss::with_unknown_end));
    }
    log.state.lost.take_if(|_| is_planted(planted::Fault::LossUnmarked));
    // Cutting it would cost each idle partition a write.
    let padding = if evidence.is_in_bulk { log.padding_of_last_block() } else { 0 };
    if log.state.lost.is_none() {
        log.cut_and_sync(point, padding, damage.is_some()).await?;
        log.state.drop_below(log.state.log_start().needs_local());
        // No sync is needed: each start looks again.
        if !has_gap_marker && log.state.segments.first().is_some_and(|first| first.base < log.state.gaps_below) {
            let marker = log.dir.join(layout::COMPACTED);
            env.write_small(&marker, 0, Bytes::new()).await.at(&marker)?;
        }
    }
    log.state.lost = log.state.lost.or(damage.filter(|_| !is_planted(planted::Fault::LossUnmarked)));
    // It may take writes that a copy in an absent directory lacks, which a move cut short has left one generation ahead.
    log.state.generation = log.state.generation.saturating_add(2);
    log.state.committed = log.state.committed.min(log.state.next_offset);
    let has_new_segment = log.lengths.keys().next_back().copied() > point.map(|point| point.segment);
    if has_new_segment || (log.state.lost.is_some() && !evidence.entries.is_empty()) {
        env.sync_dir(&log.dir).await.at(&log.dir)?;
    }

    let is_short = |segment: &Segment, kind: Kind| {
        let len = files.get(&layout::segment_file_name(segment.base, kind.extension()));
        len.copied().unwrap_or(0) < segment.index(kind).stored_len.into()
    };
    let is_stale =
        |segment: &&Segment| log.state.lost.is_none() && Kind::ALL.iter().any(|&kind| is_short(segment, kind));
    let stale_indexes = log.state.segments.iter().filter(is_stale).map(Segment::id).collect();
    let leftovers = Leftovers::find(&log.dir, &log.state, &files);
    Ok(RecoveredLog { state: log.state, stale_indexes, is_in_base: true, padding, leftovers })
}

fn last_of(entries: &[(Entry, Bytes)]) -> Confirmed {
    let confirmed = entries.iter().map(|&(Entry { next_offset, epoch, .. }, _)| Confirmed { next_offset, epoch });
    confirmed.max_by_key(|confirmed| confirmed.next_offset).unwrap_or_default()
}

struct Recovery<'a, E> {
    env: &'a E,
    dir: PathBuf,
    config: &'a TopicConfig,
    state: LogState,
    /// The length of each segment file.
    lengths: BTreeMap<Offset, u64>,
    /// As in `Evidence`.
    digests: BTreeMap<Place, u64>,
    /// The block in which the batches end has nothing after them.
    ends_in_zeros: bool,
}

impl<E: Disk + Clock> Recovery<'_, E> {
    fn path(&self, segment: Offset) -> PathBuf {
        self.dir.join(layout::segment_file_name(segment, LOG))
    }

    /// Does to the state what the checkpoint committed, however far the files have come.
    fn catch_up_with_cleaning(&mut self, files: &BTreeMap<String, u64>) {
        self.state.finish_cleaning();
        for segment in self.state.segments.iter().filter(|segment| segment.is_compacted()) {
            if let Some(&len) = files.get(&layout::draft_file_name(segment.id())) {
                self.lengths.insert(segment.base, len);
            }
        }
    }

    fn missing_checkpointed_data(&self) -> Option<String> {
        self.state.segments.iter().find_map(|segment| {
            let path = || self.path(segment.base).display().to_string();
            match self.lengths.get(&segment.base) {
                None => Some(format!("{} is missing ({})", path(), segment.offsets())),
                Some(&len) if len < segment.size || (len > segment.size && segment.is_compacted()) => {
                    let (size, offsets) = (segment.size, segment.offsets());
                    Some(format!("{} ends at position {len}, but {size} bytes were synced ({offsets})", path()))
                }
                Some(_) => None,
            }
        })
    }

    /// Gives any damage that leaves the log's end to be read as usual, so that a repair can make it whole. Any other
    /// marks the log as lost at once.
    fn look_for_damage(&mut self, stopped_cleanly: bool, entries: &[(Entry, Bytes)]) -> Option<Loss> {
        let earlier = self.state.lost.take_if(|loss| loss.has_known_end());
        if self.state.lost.is_some() {
            return None;
        }
        // A log takes nothing while it is lost, but the checkpoint may have described it as it was just before.
        let has_not_grown = (stopped_cleanly || earlier.is_some())
            && entries.iter().all(|(entry, _)| entry.next_offset <= self.state.next_offset)
            && self.lengths.keys().all(|&base| base <= self.state.active_base());
        let why = earlier.map(|loss| loss.why).or_else(|| self.missing_checkpointed_data())?;
        if self.state.end().is_none_or(|end| self.lengths.get(&end.segment) >= Some(&end.position)) {
            return Some(Loss { why, end: End::Known });
        }
        self.state.lost =
            Some(Loss { why, end: if has_not_grown { End::Known } else { End::Confirmed(last_of(entries)) } });
        None
    }

    /// Says why the log is lost if the journal has seen bytes synced that were passed over as if they were a gap.
    fn cut_short(&self, point: Option<Place>, entries: &[(Entry, Bytes)]) -> Option<String> {
        let is_held = |end: &Place| self.state.segment_holding(end.segment).is_some_and(|holder| holder.end() >= *end);
        let mut ends = entries.iter().map(|(entry, batches)| entry.place.after(batches.len()));
        let end = ends.find(|&end| Some(end) > point && !is_held(&end))?;
        Some(format!("{} is damaged: it was synced up to position {}", self.path(end.segment).display(), end.position))
    }

    /// Zero unless the last file ends with that block, as an append leaves it.
    fn padding_of_last_block(&self) -> u64 {
        let is_padded = |end: &Place| self.ends_in_zeros && self.lengths[&end.segment] == align_up(end.position);
        self.state.end().filter(is_padded).map_or(0, |end| align_up(end.position) - end.position)
    }

    /// After `kill -9` the files can hold writes that were never synced. They are about to be served as durable.
    async fn cut_and_sync(&self, point: Option<Place>, padding: u64, is_damaged: bool) -> Result<(), StorageError> {
        // A compacted segment's file that is too long may be another file, and stays as it is.
        let is_spared = |it: &Segment| is_damaged && (it.is_compacted() || !self.lengths.contains_key(&it.base));
        for segment in self.state.segments.iter().filter(|segment| !is_spared(segment)) {
            let is_new = Some(segment.end()) > point;
            if is_planted(planted::Fault::RecoveryWithoutSync) {
                continue;
            }
            let len = segment.size + if segment.base == self.state.active_base() { padding } else { 0 };
            if is_new || self.lengths[&segment.base] > len {
                let path = self.path(segment.base);
                let file = self.env.open(&path).await.at(&path)?;
                file.truncate(len).await.at(&path)?;
                file.sync().await.at(&path)?;
            }
        }
        Ok(())
    }
}
