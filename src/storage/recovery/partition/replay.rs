//! Reads the batches that no checkpoint covers into the log's state, and tells a torn tail from damage.

use std::collections::BTreeMap;

use tracing::warn;

use super::{IO_BYTES, Recovery};
use crate::env::{BLOCK, Clock, Disk};
use crate::storage::loss::Loss;
use crate::storage::scan::{Direct, Fault, Scanner, WRONG_DIGEST};
use crate::storage::segment::Place;
use crate::storage::state::LONGEST_GAP;
use crate::storage::{At, StorageError};
use crate::types::{LeaderEpoch, Offset};

/// Offsets up to which the journal says that the log was synced, each with the epoch that leads up to it.
type SyncedOffsets = BTreeMap<Offset, (LeaderEpoch, Offset)>;

/// Why a segment's batches end before its file does.
#[derive(Clone, Copy)]
struct Stop {
    why: &'static str,
    is_padding: bool,
}

impl<E: Disk + Clock> Recovery<'_, E> {
    /// Starts a log at its first file. If it has been compacted, also reads all but the last, allowing for gaps.
    pub(super) async fn adopt(
        &mut self,
        was_compacted: bool,
        mut generations: fastrand::Rng,
    ) -> Result<(), StorageError> {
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
            self.state.roll(self.config.index_interval_bytes, self.env.wall_ms());
            if base == last {
                break;
            }
            let place = Place { segment: base, position: 0 };
            if let Some(Stop { why, is_padding: false }) =
                self.replay_segment(place, &SyncedOffsets::new(), Some(last)).await?
            {
                let position = self.state.end().unwrap_or_default().position;
                let why = format!("{} is damaged at position {position}: {why}", self.path(base).display());
                self.state.lost = Some(Loss::with_unknown_end(why));
                break;
            }
            self.state.segments.last_mut().expect("the log has rolled").generation = generations.u64(..) | 1;
        }
        Ok(())
    }

    /// Replays the batches after the checkpoint. Says why the log is lost if they end before what is known to be synced.
    pub(super) async fn read_on(
        &mut self,
        known_synced: &SyncedOffsets,
        gaps_until: Option<Offset>,
    ) -> Result<Option<String>, StorageError> {
        let mut stop = None;
        loop {
            if let Some(end) = self.state.end() {
                stop = self.replay_segment(end, known_synced, gaps_until).await?;
            }
            let Some(base) = self.following_segment(stop) else { break };
            self.state.roll_at(base, self.config.index_interval_bytes, self.env.wall_ms());
        }
        // The first batch after a long gap may not have reached the file that was made for it.
        self.state.next_offset = self.state.next_offset.max(self.state.active_base());
        let (next, end) = (self.state.next_offset, self.state.end().unwrap_or_default());
        let path = self.path(end.segment);
        let synced = known_synced.last_key_value().map(|(&offset, _)| offset).unwrap_or_default();
        // A segment is begun only after the one before it is synced.
        let synced = synced.max(self.lengths.last_key_value().map(|(&base, _)| base).unwrap_or_default());
        let has_wrong_offset = stop.is_some_and(|stop| stop.why == WRONG_DIGEST);
        if has_wrong_offset || next < synced || self.lengths.range(next..).any(|(&base, _)| base > end.segment) {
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

    async fn replay_segment(
        &mut self,
        from: Place,
        known_synced: &SyncedOffsets,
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
        let (state, digests, now_ms) = (&mut self.state, &self.digests, self.env.wall_ms());
        let replayed = async {
            while let Some(header) = scanner.peek().await? {
                // A torn base offset can look like a gap, so one counts only in what is known to be synced.
                let expected = state.next_offset.max(from.segment);
                let synced_to = || known_synced.range(expected + 1..).next().map(|(&offset, _)| offset);
                let gap_bound = || gaps_until.or_else(|| synced_to().into_iter().chain(next_file).min());
                if header.base_offset != expected
                    && (header.base_offset < expected || Some(header.next_offset()) > gap_bound())
                {
                    return Err(scanner.invalid("the batch there has the wrong offset"));
                }
                if let Some((_, &(epoch, start))) = known_synced.range(header.base_offset + 1..).next()
                    && start <= header.base_offset
                    && epoch != header.leader_epoch
                {
                    return Err(scanner.invalid("the batch there has the wrong leader epoch"));
                }
                let marker = scanner.verify_for_replay(&header).await?;
                state.replay(&header, marker, now_ms);
                let active = state.segments.last().expect("the log has a segment");
                if digests.get(&active.end()).is_some_and(|&digest| digest != active.offsets_digest) {
                    state.gaps_below = state.next_offset;
                    return Err(Fault::Invalid { position: scanner.position(), offset: None, why: WRONG_DIGEST });
                }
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
                Ok(Some(Stop { why, is_padding: why != WRONG_DIGEST && rest.iter().all(|&byte| byte == 0) }))
            }
        }
    }
}
