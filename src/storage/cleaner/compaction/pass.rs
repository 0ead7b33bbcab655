//! One pass over a log: reads its segments past the caches, a slice at a time, and drafts those that change.

use std::ops::ControlFlow::{self, Break, Continue};
use std::path::PathBuf;
use std::rc::Rc;

use bytes::Bytes;
use tracing::warn;

use super::filter::{AbortedBatches, RecordFilter};
use super::key_map::KeyMap;
use super::{Compactor, plan};
use crate::env::Env;
use crate::protocol::batch::Header;
use crate::protocol::compression::{DecompressError, Encoder};
use crate::protocol::records::MAX_STORED_LEN;
use crate::protocol::rewrite::{Filtered, Rewriter};
use crate::storage::Log;
use crate::storage::cleaner::draft::{self, Draft, Drafted};
use crate::storage::cleaner::rate_limiter::RateLimiter;
use crate::storage::cleaner::removal::Remover;
use crate::storage::cleaner::{CleanError, swap};
use crate::storage::context::Context;
use crate::storage::layout::LOG;
use crate::storage::reader::on_read_fault;
use crate::storage::scan::{Direct, Fault, Scanner, WRONG_DIGEST};
use crate::storage::segment::{Segment, digest_with};
use crate::storage::transactions::Open;
use crate::types::Offset;

/// A batch with more records or more work than this, in the units of `Encoder::work_per_byte`, leaves the reactor.
const INLINE_RECORDS: i32 = 2048;
const INLINE_WORK: usize = 256 << 10;
const MAX_DRAFTS: usize = 256;

type Job<T> = fn(&mut RecordFilter, &Header, &[u8], usize) -> Result<T, DecompressError>;

pub struct Pass<'a, E: Env> {
    compactor: &'a Compactor<E>,
    cx: &'a Context<E>,
    log: &'a Rc<Log>,
    /// Where consumers' view of the log ends.
    stable: Offset,
    limiter: RateLimiter<'a, E>,
    /// Absent only while another thread has it.
    filter: Option<Box<RecordFilter>>,
    /// The files that no checkpoint may yet know of, with their rough sizes, and the finished ones among them.
    drafts: Vec<(PathBuf, u64)>,
    swaps: Vec<Drafted>,
    /// The transactions of which a batch has been kept, and whose markers are yet to come.
    kept: Open,
}

impl<'a, E: Env> Pass<'a, E> {
    pub fn new(compactor: &'a Compactor<E>, log: &'a Rc<Log>, stable: Offset) -> Self {
        // An internal topic's keys are spread over many partitions.
        let (cx, map_bytes) = (&*compactor.cx, compactor.config().map_bytes / if log.is_internal { 4 } else { 1 });
        let filter = RecordFilter {
            map: KeyMap::new(map_bytes, cx.env.secret()),
            mapped: Offset(0)..Offset(0),
            replicated: log.replicated_offset(),
            now_ms: 0,
            config: log.config().clone(),
            rewriter: Rewriter::default(),
            aborted: AbortedBatches::default(),
        };
        let (limiter, filter) = (RateLimiter::new(cx, log), Some(Box::new(filter)));
        let (drafts, swaps, kept) = Default::default();
        Self { compactor, cx, log, stable, limiter, filter, drafts, swaps, kept }
    }

    fn filter(&mut self) -> &mut RecordFilter {
        self.filter.as_mut().expect("the filter is back")
    }

    fn count(&mut self, bytes: usize) {
        self.limiter.count(bytes, self.compactor.config().bytes_per_second);
    }

    /// Cleans as far towards `goal` as the key map allows.
    pub async fn run(&mut self, goal: Offset) -> Result<(), CleanError> {
        let outcome = async {
            let end = self.map_keys(goal).await?;
            self.rewrite(end).await
        };
        let outcome = outcome.await;
        for (path, size) in self.drafts.drain(..) {
            if let Err(error) = Remover::new(self.cx, self.log).remove_in_steps(&path, size).await {
                warn!("a draft stays until the next start: {error}");
            }
        }
        outcome
    }

    /// Gives the offset below which the map has every key.
    async fn map_keys(&mut self, goal: Offset) -> Result<Offset, CleanError> {
        let from = self.log.state().cleaned_to;
        let segments = plan::segments_in(&self.log.state(), from..goal);
        let from = segments.first().map_or(from, |(first, _)| from.max(first.base));
        let filter = self.filter.as_mut().expect("the filter is back");
        for () in filter.map.clear(from) {
            self.limiter.step().await;
        }
        filter.mapped = from..from;
        for (segment, _) in &segments {
            let note = async |pass: &mut Self, header: Header, batch| {
                let has_room = header.next_offset() <= from || pass.work(RecordFilter::note, header, batch).await?;
                Ok(if has_room { Continue(()) } else { Break(()) })
            };
            if self.walk(segment, note).await?.is_break() {
                return Ok(self.filter().mapped.end);
            }
        }
        self.filter().mapped.end = goal.max(from);
        Ok(goal)
    }

    async fn rewrite(&mut self, end: Offset) -> Result<(), CleanError> {
        self.filter().now_ms = self.cx.env.wall_ms();
        let (tuning, config) = (&self.cx.tuning, self.filter().config.clone());
        let segments = plan::segments_in(&self.log.state(), Offset(0)..end);
        let mut rest = &segments[..];
        self.kept = Open::default();
        while !rest.is_empty() {
            let group;
            (group, rest) = rest.split_at(plan::group_len(rest, &config, tuning.clean_io_bytes as u64));
            let kept_before = self.kept.clone();
            if group.len() > 1 || self.would_change(&group[0].0).await? {
                self.kept = kept_before;
                self.draft(group).await?;
            }
            let drafted: u64 = self.swaps.iter().map(|drafted| drafted.swap.segment.size).sum();
            let needs_the_room = !self.swaps.is_empty() && self.cx.space.is_full();
            if !rest.is_empty() && (drafted >= tuning.swap_bytes || self.swaps.len() >= MAX_DRAFTS || needs_the_room) {
                self.commit(Offset(0)).await?;
            }
        }
        self.commit(end).await
    }

    async fn commit(&mut self, cleaned_to: Offset) -> Result<(), CleanError> {
        if !self.swaps.is_empty() {
            self.cx.mark_gaps(self.log).await?;
        }
        self.check()?;
        self.drafts.clear();
        swap::commit(self.cx, &self.compactor.reader, self.log, std::mem::take(&mut self.swaps), cleaned_to).await
    }

    async fn would_change(&mut self, segment: &Segment) -> Result<bool, CleanError> {
        let probe = async |pass: &mut Self, header, batch| {
            let is_same = pass.apply(header, batch).await?.is_some_and(|kept| !kept.is_changed);
            pass.kept.replay(&header);
            Ok(if is_same { Continue(()) } else { Break(()) })
        };
        Ok(self.walk(segment, probe).await?.is_break())
    }

    async fn draft(&mut self, group: &[(Segment, Offset)]) -> Result<(), CleanError> {
        let ((first, _), (last, end)) = (&group[0], &group[group.len() - 1]);
        let interval = self.filter().config.index_interval_bytes;
        let segment = draft::segment_for(&self.cx.env, (first, last), interval, &self.kept);
        self.drafts.push((draft::path(self.log, segment.id()), group.iter().map(|(source, _)| source.size).sum()));
        let mut draft = Draft::create(self.cx, self.log, segment).await?;
        for (source, _) in group {
            let copy = async |pass: &mut Self, header, batch: Bytes| {
                if let Some(Filtered { header, is_changed, has_tombstone }) = pass.apply(header, batch.clone()).await? {
                    let horizons = [draft.segment.delete_horizon, header.delete_horizon().filter(|_| has_tombstone)];
                    draft.segment.delete_horizon = horizons.into_iter().flatten().min();
                    let rewriter = &pass.filter.as_ref().expect("the filter is back").rewriter;
                    draft.push(&header, if is_changed { rewriter.batch() } else { &batch }, &mut pass.kept).await?;
                    pass.count(header.len);
                }
                Ok(Continue(()))
            };
            let _ = self.walk(source, copy).await?;
        }
        self.swaps.push(draft.finish(*end).await?);
        Ok(())
    }

    /// What becomes of a batch, or `None` if it goes altogether.
    async fn apply(&mut self, header: Header, batch: Bytes) -> Result<Option<Filtered>, CleanError> {
        let (log, stable) = (self.log, self.stable);
        // Without the log's last batch, a consumer could never reach its end.
        let is_needed = || header.next_offset() >= stable || log.producers().ends_with(&header);
        if header.is_control() && (self.kept.get(header.producer_id).is_some() || is_needed()) {
            return Ok(Some(Filtered { header, is_changed: false, has_tombstone: false }));
        }
        let filtered = self.work(RecordFilter::apply, header, batch).await?;
        Ok((filtered.header.count > 0 || (!header.is_control() && is_needed())).then_some(filtered))
    }

    async fn work<T: Send + 'static>(&mut self, job: Job<T>, header: Header, batch: Bytes) -> Result<T, CleanError> {
        let filter = self.filter();
        let cost = header.compression().map_or(1, |codec| Encoder::new(codec, &filter.config).work_per_byte());
        let limit = INLINE_WORK / cost;
        let is_small = header.len <= limit && header.count <= INLINE_RECORDS;
        let result = match is_small.then(|| job(filter, &header, &batch, limit)) {
            None | Some(Err(DecompressError::TooLarge { .. })) => {
                let mut filter = self.filter.take().expect("the filter is back");
                let work = move || (job(&mut filter, &header, &batch, MAX_STORED_LEN), filter);
                let (result, filter) = self.cx.env.offload(work).await;
                self.filter = Some(filter);
                result
            }
            Some(result) => result,
        };
        result.map_err(|error| CleanError::Failed(format!("at offset {}: {error}", header.base_offset)))
    }

    /// Settings that now keep records for longer end the pass, which would remove what they protect.
    fn check(&mut self) -> Result<(), CleanError> {
        let (cx, log) = (self.cx, self.log);
        let (now, began) = (log.config(), &self.filter().config);
        let is_wanted = cx.may_change(log)
            && now.compacted
            && now.min_compaction_lag_ms <= began.min_compaction_lag_ms
            && now.delete_retention_ms <= began.delete_retention_ms;
        if is_wanted { Ok(()) } else { Err(CleanError::Interrupted) }
    }

    /// Checks each batch of a segment as a consumer's read would, so that damage never gets a new checksum.
    async fn walk(
        &mut self,
        segment: &Segment,
        mut visit: impl AsyncFnMut(&mut Self, Header, Bytes) -> Result<ControlFlow<()>, CleanError>,
    ) -> Result<ControlFlow<()>, CleanError> {
        let (cx, log, path) = (self.cx, self.log, self.log.file(segment.base, LOG));
        let fail = |fault| {
            let _ = on_read_fault(cx, log, segment.id(), fault);
            CleanError::Failed(format!("{} cannot be read", path.display()))
        };
        let aborted = self.compactor.reader.aborted(log, segment.base..segment.next_offset).await?;
        self.filter().aborted = AbortedBatches::new(aborted);
        // A shortage of descriptors is not waited out here, since a draft may be holding one.
        let file = cx.env.open(&path).await.map_err(|e| fail(e.into()))?;
        let source = Direct(&file, cx.tuning.clean_io_bytes);
        let mut scanner =
            Scanner::new(source, 0..segment.size, Some(segment.base)).with_gaps_until(log.gaps_until(segment));
        let mut digest = 0;
        while let Some(header) = log.peek_checked(&mut scanner, segment.largest_batch).await.map_err(fail)? {
            scanner.keep();
            scanner.verify(&header).await.map_err(fail)?;
            digest = digest_with(digest, &header);
            self.count(header.len);
            if visit(self, header, scanner.take_kept().into_bytes()).await?.is_break() {
                return Ok(Break(()));
            }
            self.limiter.step().await;
            self.check()?;
        }
        if digest != segment.offsets_digest {
            return Err(fail(Fault::Invalid { position: segment.size, offset: None, why: WRONG_DIGEST }));
        }
        Ok(Continue(()))
    }
}
