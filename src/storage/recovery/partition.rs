//! Recovers one partition: puts journaled batches in their segments, reads on from the checkpoint, cuts a torn
//! tail, and marks the log lost if it holds less than was known to be synced.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use tracing::warn;

use super::leftovers::Leftovers;
use super::survey::Evidence;
use super::{RecoveredLog, Wanted};
use crate::env::{BLOCK, Clock, Disk, File, align_down, align_up};
use crate::storage::index::Kind;
use crate::storage::journal::Entry;
use crate::storage::layout::{self, LOG};
use crate::storage::scan::{Direct, Fault, Scanner};
use crate::storage::segment::{Place, Segment};
use crate::storage::state::{LONGEST_GAP, LogState};
use crate::storage::truncation;
use crate::storage::{At, StorageError, salvage};
use crate::types::planted::{self, is_planted};
use crate::types::{LeaderEpoch, Offset};

const IO_BYTES: usize = 1 << 20;

/// Offsets up to which the journal says that the log was synced, each with the epoch that leads up to it.
type Vouched = BTreeMap<Offset, (LeaderEpoch, Offset)>;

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
    let mut log = Recovery { env, dir, wanted, state: evidence.checkpointed, lengths, ends_in_zeros: false };

    let has_gap_marker = files.contains_key(layout::COMPACTED);
    if let Some(seed) = evidence.adoption {
        log.adopt(has_gap_marker, fastrand::Rng::with_seed(seed)).await?;
    }
    if log.state.lost.is_none() {
        log.catch_up_with_cleaning(&files);
        log.state.lost = log.missing_checkpointed_data();
    }
    let point = log.state.end();
    // Until a checkpoint has segments, the file that says whose they are may be torn.
    let needs_dir = if evidence.has_dir { point.is_none() } else { !evidence.entries.is_empty() };
    if needs_dir && !evidence.is_in_crowd {
        layout::create_partition_dir(env, &log.dir, wanted.id.topic).await.at(&log.dir)?;
    }
    // Also for a lost log, since the journal is about to be retired and someone may salvage these records.
    log.write_journaled(&evidence.entries).await?;
    if log.state.lost.is_none() {
        let vouched = evidence.entries.iter().map(|(entry, _)| (entry.next_offset, entry.epoch)).collect();
        // Without a journal, only the marker can speak for gaps in the last segment.
        let gaps_until =
            (evidence.adoption.is_some() && has_gap_marker).then(|| log.state.active_base() + i32::MAX.into());
        log.state.lost = log.read_on(&vouched, gaps_until).await?.or_else(|| log.cut_short(point, &evidence.entries));
    }
    log.state.lost.take_if(|_| is_planted(planted::Fault::LossUnmarked));
    // Cutting it would cost each idle partition a write.
    let padding = if evidence.is_in_crowd { log.padding_of_last_block() } else { 0 };
    if log.state.lost.is_none() {
        log.cut_and_sync(point, padding).await?;
        log.state.drop_below(log.state.start_offset);
        // No sync is needed: each start looks again.
        if !has_gap_marker && log.state.segments.first().is_some_and(|first| first.base < log.state.gaps_below) {
            let marker = log.dir.join(layout::COMPACTED);
            env.write_small(&marker, 0, Bytes::new()).await.at(&marker)?;
        }
    }
    // It may take writes that a copy in an absent directory lacks, which a move cut short has left one rank higher.
    log.state.rank = log.state.rank.saturating_add(2);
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

struct Recovery<'a, E> {
    env: &'a E,
    dir: PathBuf,
    wanted: &'a Wanted,
    state: LogState,
    /// The length of each segment file.
    lengths: BTreeMap<Offset, u64>,
    /// The block in which the batches end has nothing after them.
    ends_in_zeros: bool,
}

impl<E: Disk + Clock> Recovery<'_, E> {
    fn path(&self, segment: Offset) -> PathBuf {
        self.dir.join(layout::segment_file_name(segment, LOG))
    }

    /// Does to the state what the checkpoint committed, however far the files have come.
    fn catch_up_with_cleaning(&mut self, files: &BTreeMap<String, u64>) {
        while !self.state.swaps.is_empty() {
            self.state.apply_swap();
        }
        self.state.drop_below(self.state.start_offset);
        for segment in self.state.segments.iter().filter(|segment| segment.is_compacted()) {
            if let Some(&len) = files.get(&layout::draft_file_name(segment.id())) {
                self.lengths.insert(segment.base, len);
            }
        }
    }

    /// Starts a log at its first file. If it has been compacted, also reads all but the last, allowing for gaps.
    async fn adopt(&mut self, was_compacted: bool, mut generations: fastrand::Rng) -> Result<(), StorageError> {
        let bases: Vec<_> = self.lengths.keys().copied().collect();
        let [first, last] = [bases.first(), bases.last()].map(|base| base.copied().unwrap_or_default());
        (self.state.start_offset, self.state.next_offset) = (first, first);
        if !was_compacted {
            return Ok(());
        }
        for base in bases {
            // A segment inside the one before it was merged into that one.
            if base < self.state.next_offset {
                continue;
            }
            self.state.next_offset = base;
            self.state.roll(self.wanted.config.index_interval_bytes, self.env.wall_ms());
            if base == last {
                break;
            }
            let place = Place { segment: base, position: 0 };
            if let Some(Stop { why, is_padding: false }) =
                self.replay_segment(place, &Vouched::new(), Some(last)).await?
            {
                let position = self.state.end().unwrap_or_default().position;
                self.state.lost =
                    Some(format!("{} is damaged at position {position}: {why}", self.path(base).display()));
                break;
            }
            self.state.segments.last_mut().expect("the log has rolled").generation = generations.u64(..) | 1;
        }
        Ok(())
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

    async fn write_journaled(&mut self, entries: &[(Entry, Bytes)]) -> Result<(), StorageError> {
        let point = self.state.end().filter(|_| self.state.lost.is_none());
        // Positions mean nothing in a segment that compaction has written.
        let rewritten = self.state.segments.iter().chain(self.state.swaps.iter().map(|swap| &swap.segment));
        let rewritten_to = rewritten.filter(|segment| segment.is_compacted()).map(|segment| segment.next_offset).max();
        let is_new = |(entry, batches): &&(Entry, Bytes)| {
            !batches.is_empty()
                && Some(entry.place.after(batches.len())) > point
                && Some(entry.next_offset) > rewritten_to
        };
        let mut entries = entries.iter().filter(is_new).peekable();
        while let Some((first, batches)) = entries.next() {
            let mut run = batches.to_vec();
            while let Some((_, batches)) =
                entries.next_if(|(entry, _)| run.len() < IO_BYTES && entry.place == first.place.after(run.len()))
            {
                run.extend_from_slice(batches);
            }
            self.overwrite(first.place, &run).await.at(&self.path(first.place.segment))?;
        }
        Ok(())
    }

    /// Keeps the bytes on both sides, since those after `data` may have been written directly and acknowledged.
    async fn overwrite(&mut self, place: Place, data: &[u8]) -> io::Result<()> {
        if !self.lengths.is_empty() && !self.lengths.contains_key(&place.segment) {
            // A segment's name must be durable before a later one exists, even if a killed process made it.
            self.env.sync_dir(&self.dir).await?;
        }
        let file = self.env.create(&self.path(place.segment)).await?;
        let start = align_down(place.position);
        let end = align_up(place.position + data.len() as u64);
        let mut buffer = self.env.buffer((end - start) as usize);
        let old = file.read(start, (end - start) as usize).await?;
        buffer.as_mut()[..old.len()].copy_from_slice(&old);
        buffer.as_mut()[old.len()..].fill(0);
        buffer.as_mut()[(place.position % BLOCK) as usize..][..data.len()].copy_from_slice(data);
        file.write_synced(start, &self.env.freeze(buffer)).await?;
        let len = self.lengths.entry(place.segment).or_default();
        *len = end.max(*len);
        Ok(())
    }

    /// Replays the batches after the checkpoint. Says why the log is lost if they end before what is vouched for.
    async fn read_on(&mut self, vouched: &Vouched, gaps_until: Option<Offset>) -> Result<Option<String>, StorageError> {
        let mut stop = None;
        loop {
            if let Some(end) = self.state.end() {
                stop = self.replay_segment(end, vouched, gaps_until).await?;
            }
            let Some(base) = self.following_segment(stop) else { break };
            self.state.roll_at(base, self.wanted.config.index_interval_bytes, self.env.wall_ms());
        }
        // The first batch after a long gap may not have reached the file that was made for it.
        self.state.next_offset = self.state.next_offset.max(self.state.active_base());
        let (next, end) = (self.state.next_offset, self.state.end().unwrap_or_default());
        let path = self.path(end.segment);
        let synced = vouched.last_key_value().map(|(&offset, _)| offset).unwrap_or_default();
        // A segment is begun only after the one before it is synced.
        let synced = synced.max(self.lengths.last_key_value().map(|(&base, _)| base).unwrap_or_default());
        if next < synced || self.lengths.range(next..).any(|(&base, _)| base > end.segment) {
            return Ok(Some(format!(
                "{} is damaged at position {} ({}): the log ends at offset {next}, but was synced up to {synced}",
                path.display(),
                end.position,
                stop.map_or("the file ends there, or the next is missing", |stop| stop.why),
            )));
        }
        self.ends_in_zeros = stop.is_some_and(|stop| stop.is_padding);
        if let Some(Stop { why, is_padding: false }) = stop {
            warn!("cutting the torn tail of {} at position {}, offset {next}: {why}", path.display(), end.position);
        }
        Ok(None)
    }

    /// The base of the file in which the log goes on, once its last segment has been read as far as `stop`.
    fn following_segment(&self, stop: Option<Stop>) -> Option<Offset> {
        let (next, active) = (self.state.next_offset, self.state.end().map(|end| end.segment));
        let base = self.lengths.range(next..).map(|(&base, _)| base).find(|&base| Some(base) > active)?;
        // Where offsets have gaps, reaching the next file's offset does not show that no batch was passed over.
        let is_whole = stop.is_none_or(|stop| stop.is_padding);
        let has_gaps = active.is_some_and(|active| active < self.state.gaps_below);
        (if base == next { is_whole || !has_gaps } else { is_whole && base - next > LONGEST_GAP }).then_some(base)
    }

    /// Says why the log is lost if the journal vouches for bytes that were passed over as if they were a gap.
    fn cut_short(&self, point: Option<Place>, entries: &[(Entry, Bytes)]) -> Option<String> {
        let is_held = |end: &Place| self.state.segment_holding(end.segment).is_some_and(|holder| holder.end() >= *end);
        let mut ends = entries.iter().map(|(entry, batches)| entry.place.after(batches.len()));
        let end = ends.find(|&end| Some(end) > point && !is_held(&end))?;
        Some(format!("{} is damaged: it was synced up to position {}", self.path(end.segment).display(), end.position))
    }

    async fn replay_segment(
        &mut self,
        from: Place,
        vouched: &Vouched,
        gaps_until: Option<Offset>,
    ) -> Result<Option<Stop>, StorageError> {
        let (path, len) = (self.path(from.segment), self.lengths[&from.segment]);
        if from.position == len {
            return Ok(None);
        }
        let file = self.env.open(&path).await.at(&path)?;
        let mut scanner = Scanner::new(Direct(&file, IO_BYTES), from.position..len, Some(self.state.next_offset))
            .with_gaps_until(gaps_until.or(Some(Offset(i64::MAX))));
        let next_file = self.lengths.range(from.segment + 1..).next().map(|(&base, _)| base);
        let (state, now_ms) = (&mut self.state, self.env.wall_ms());
        let replayed = async {
            while let Some(header) = scanner.peek().await? {
                // A torn base offset can look like a gap, so one counts only in what is known to be synced.
                let expected = state.next_offset.max(from.segment);
                let vouched_to = || vouched.range(expected + 1..).next().map(|(&offset, _)| offset);
                let gap_bound = || gaps_until.or_else(|| vouched_to().into_iter().chain(next_file).min());
                if header.base_offset != expected
                    && (header.base_offset < expected || Some(header.next_offset()) > gap_bound())
                {
                    return Err(scanner.invalid("the batch there has the wrong offset"));
                }
                if let Some((_, &(epoch, start))) = vouched.range(header.base_offset + 1..).next()
                    && start <= header.base_offset
                    && epoch != header.leader_epoch
                {
                    return Err(scanner.invalid("the batch there has the wrong leader epoch"));
                }
                let marker = scanner.verify_for_replay(&header).await?;
                state.replay(&header, marker, now_ms);
            }
            Ok(())
        };
        match replayed.await {
            Ok(()) => Ok(None),
            Err(Fault::Io(cause)) => Err(cause).at(&path),
            Err(Fault::Gone) => unreachable!("nothing is cleaned during recovery"),
            Err(Fault::Invalid { why, .. }) => {
                let position = self.state.end().expect("the log has a segment").position;
                let rest = Direct(&file, BLOCK as usize).read_from(position).await.at(&path)?;
                Ok(Some(Stop { why, is_padding: rest.iter().all(|&byte| byte == 0) }))
            }
        }
    }

    /// Zero unless the last file ends with that block, as an append leaves it.
    fn padding_of_last_block(&self) -> u64 {
        let is_padded = |end: &Place| self.ends_in_zeros && self.lengths[&end.segment] == align_up(end.position);
        self.state.end().filter(is_padded).map_or(0, |end| align_up(end.position) - end.position)
    }

    /// After `kill -9` the files can hold writes that were never synced. They are about to be served as durable.
    async fn cut_and_sync(&self, point: Option<Place>, padding: u64) -> Result<(), StorageError> {
        for segment in &self.state.segments {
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

/// Why a segment's batches end before its file does.
#[derive(Clone, Copy)]
struct Stop {
    why: &'static str,
    is_padding: bool,
}
