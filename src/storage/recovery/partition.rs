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
use crate::env::{BLOCK, Env, File, align_down, align_up};
use crate::storage::index::Kind;
use crate::storage::journal::Entry;
use crate::storage::layout::{self, LOG};
use crate::storage::scan::{Direct, Fault, Scanner};
use crate::storage::segment::{Place, Segment};
use crate::storage::state::LogState;
use crate::storage::{At, StorageError};
use crate::types::{LeaderEpoch, Offset};

const IO_BYTES: usize = 1 << 20;

/// Offsets up to which the journal says that the log was synced, each with the epoch that leads up to it.
type Vouched = BTreeMap<Offset, (LeaderEpoch, Offset)>;

pub async fn recover(
    env: &impl Env,
    root: &Path,
    wanted: &Wanted,
    evidence: Evidence,
) -> Result<RecoveredLog, StorageError> {
    let dir = root.join(layout::partition_dir_name(&wanted.topic, wanted.id.index));
    let listing = if evidence.has_dir { env.list(&dir).await.at(&dir)? } else { Vec::new() };
    let files: BTreeMap<_, _> = listing.into_iter().map(|entry| (entry.name, entry.len)).collect();
    let lengths = files.iter().filter_map(|(name, &len)| Some((layout::segment_base(name)?, len))).collect();
    let mut log = Recovery { env, dir, wanted, state: evidence.checkpointed, lengths };

    if evidence.is_adopted {
        log.adopt(files.contains_key(layout::COMPACTED)).await?;
    }
    if log.state.lost.is_none() {
        log.catch_up_with_cleaning(&files);
        log.state.lost = log.missing_checkpointed_data();
    }
    let point = log.state.end();
    // Until a checkpoint has segments, the file that says whose they are may be torn.
    let needs_dir = if evidence.has_dir { point.is_none() } else { !evidence.entries.is_empty() };
    if needs_dir {
        layout::create_partition_dir(env, &log.dir, wanted.id.topic).await.at(&log.dir)?;
    }
    // Also for a lost log, since the journal is about to be retired and someone may salvage these records.
    log.write_journaled(&evidence.entries).await?;
    if log.state.lost.is_none() {
        let vouched = evidence.entries.iter().map(|(entry, _)| (entry.next_offset, entry.epoch)).collect();
        log.state.lost = log.read_on(&vouched).await?;
    }
    if log.state.lost.is_none() {
        log.cut_and_sync(point).await?;
        log.state.drop_below(log.state.start_offset);
    }
    let has_new_segment = log.lengths.keys().next_back().copied() > point.map(|point| point.segment);
    if has_new_segment || (log.state.lost.is_some() && !evidence.entries.is_empty()) {
        env.sync_dir(&log.dir).await.at(&log.dir)?;
    }

    let is_short = |segment: &Segment, kind: Kind| {
        let len = files.get(&layout::segment_file_name(segment.base, kind.extension()));
        len.copied().unwrap_or(0) < segment.index(kind).stored_len.into()
    };
    let is_stale =
        |segment: &&Segment| log.state.lost.is_none() && Kind::BOTH.iter().any(|&kind| is_short(segment, kind));
    let stale_indexes = log.state.segments.iter().filter(is_stale).map(Segment::id).collect();
    let leftovers = Leftovers::find(&log.dir, &log.state, &files);
    Ok(RecoveredLog { state: log.state, stale_indexes, leftovers })
}

struct Recovery<'a, E> {
    env: &'a E,
    dir: PathBuf,
    wanted: &'a Wanted,
    state: LogState,
    /// The length of each segment file.
    lengths: BTreeMap<Offset, u64>,
}

impl<E: Env> Recovery<'_, E> {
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
    async fn adopt(&mut self, was_compacted: bool) -> Result<(), StorageError> {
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
            self.state.segments.last_mut().expect("the log has rolled").generation = self.env.random() | 1;
        }
        Ok(())
    }

    fn missing_checkpointed_data(&self) -> Option<String> {
        self.state.segments.iter().find_map(|segment| {
            let path = || self.path(segment.base).display().to_string();
            match self.lengths.get(&segment.base) {
                None => Some(format!("{} is missing", path())),
                Some(&len) if len < segment.size || (len > segment.size && segment.is_compacted()) => {
                    Some(format!("{} ends at position {len}, but {} bytes were synced", path(), segment.size))
                }
                Some(_) => None,
            }
        })
    }

    async fn write_journaled(&mut self, entries: &[(Entry, Bytes)]) -> Result<(), StorageError> {
        let point = self.state.end().filter(|_| self.state.lost.is_none());
        // Positions mean nothing in a segment that compaction has written.
        let rewritten = self.state.segments.iter().chain(self.state.swaps.iter().map(|swap| &swap.segment));
        let rewritten_to = rewritten.filter_map(Segment::gaps_until).max();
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
    async fn read_on(&mut self, vouched: &Vouched) -> Result<Option<String>, StorageError> {
        let mut stop = None;
        loop {
            if let Some(end) = self.state.end() {
                stop = self.replay_segment(end, vouched, None).await?;
            }
            let next = self.state.next_offset;
            if self.state.end().is_some_and(|end| end.segment == next) || !self.lengths.contains_key(&next) {
                break;
            }
            self.state.roll(self.wanted.config.index_interval_bytes, self.env.wall_ms());
        }
        let (next, end) = (self.state.next_offset, self.state.end().unwrap_or_default());
        let path = self.path(end.segment);
        let synced = vouched.last_key_value().map(|(&offset, _)| offset).unwrap_or_default();
        // A segment is begun only after the one before it is synced.
        let synced = synced.max(self.lengths.last_key_value().map(|(&base, _)| base).unwrap_or_default());
        if next < synced {
            return Ok(Some(format!(
                "{} is damaged at position {} ({}): the log ends at offset {next}, but was synced up to {synced}",
                path.display(),
                end.position,
                stop.map_or("the file ends there, or the next is missing", |stop| stop.why),
            )));
        }
        if let Some(Stop { why, is_padding: false }) = stop {
            warn!("cutting the torn tail of {} at position {}, offset {next}: {why}", path.display(), end.position);
        }
        Ok(None)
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
            .with_gaps_until(gaps_until);
        let (state, now_ms) = (&mut self.state, self.env.wall_ms());
        let replayed = async {
            while let Some(header) = scanner.peek().await? {
                if let Some((_, &(epoch, start))) = vouched.range(header.base_offset + 1..).next()
                    && start <= header.base_offset
                    && epoch != header.leader_epoch
                {
                    return Err(scanner.invalid("the batch there has the wrong leader epoch"));
                }
                scanner.verify(&header).await?;
                state.replay(&header, now_ms);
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

    /// After `kill -9` the files can hold writes that were never synced. They are about to be served as durable.
    async fn cut_and_sync(&self, point: Option<Place>) -> Result<(), StorageError> {
        for segment in &self.state.segments {
            let is_new = Some(segment.end()) > point;
            if is_new || self.lengths[&segment.base] > segment.size {
                let path = self.path(segment.base);
                let file = self.env.open(&path).await.at(&path)?;
                file.truncate(segment.size).await.at(&path)?;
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
