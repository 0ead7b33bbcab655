//! One pass over a log: reads its segments past the caches, a slice at a time, and drafts those that change.

use std::ops::ControlFlow::{self, Break, Continue};
use std::path::PathBuf;
use std::rc::Rc;

use bytes::Bytes;
use tracing::warn;

use super::aborted::AbortedBatches;
use super::draft::{Draft, Drafted};
use super::key_map::KeyMap;
use super::sieve::Sieve;
use super::{Halt, plan};
use crate::env::Env;
use crate::protocol::batch::Header;
use crate::protocol::compression::{DecompressError, Encoder};
use crate::protocol::marker::Marker;
use crate::protocol::records::MAX_STORED_LEN;
use crate::protocol::rewrite::{Filtered, Rewriter};
use crate::storage::aborted::Aborts;
use crate::storage::layout::{self, LOG};
use crate::storage::pace::Pace;
use crate::storage::scan::{Direct, Fault, Scanner};
use crate::storage::segment::{Segment, digest_with};
use crate::storage::transactions::Open;
use crate::storage::{Log, Store};
use crate::types::Offset;

/// A batch with more records or more work than this, in the units of `Encoder::work_per_byte`, leaves the reactor.
const INLINE_RECORDS: i32 = 2048;
const INLINE_WORK: usize = 256 << 10;
const MAX_DRAFTS: usize = 256;

type Job<T> = fn(&mut Sieve, &Header, &[u8], usize) -> Result<T, DecompressError>;

pub struct Pass<'a, E: Env> {
    store: &'a Rc<Store<E>>,
    log: &'a Rc<Log>,
    /// Where consumers' view of the log ends.
    stable: Offset,
    pace: Pace<'a, E>,
    /// Absent only while another thread has it.
    sieve: Option<Box<Sieve>>,
    /// The files that no checkpoint may yet know of, with their rough sizes, and the finished ones among them.
    drafts: Vec<(PathBuf, u64)>,
    swaps: Vec<Drafted>,
    /// The transactions of which a batch has been kept, and whose markers are yet to come.
    kept: Open,
}

impl<'a, E: Env> Pass<'a, E> {
    pub fn new(store: &'a Rc<Store<E>>, log: &'a Rc<Log>, stable: Offset) -> Self {
        let sieve = Sieve {
            map: KeyMap::new(log.lane.map_bytes(store.cleaner.get().map_bytes), store.env.secret()),
            mapped: Offset(0)..Offset(0),
            replicated: log.replicated_offset(),
            now_ms: 0,
            config: log.config().clone(),
            rewriter: Rewriter::default(),
            aborted: AbortedBatches::default(),
        };
        let (pace, sieve) = (Pace::new(store, log), Some(Box::new(sieve)));
        Self { store, log, stable, pace, sieve, drafts: Vec::new(), swaps: Vec::new(), kept: Open::default() }
    }

    fn sieve(&mut self) -> &mut Sieve {
        self.sieve.as_mut().expect("the sieve is back")
    }

    /// Cleans as far towards `goal` as the key map allows.
    pub async fn run(&mut self, goal: Offset) -> Result<(), Halt> {
        let outcome = async {
            let end = self.map_keys(goal).await?;
            self.rewrite(end).await
        };
        let outcome = outcome.await;
        for (path, size) in self.drafts.drain(..) {
            if let Err(error) = self.store.remove_gently(self.log, &path, size).await {
                warn!("a draft stays until the next start: {error}");
            }
        }
        outcome
    }

    /// Gives the offset below which the map has every key.
    async fn map_keys(&mut self, goal: Offset) -> Result<Offset, Halt> {
        let from = self.log.state().cleaned_to;
        let segments = plan::segments_in(&self.log.state(), from..goal);
        let from = segments.first().map_or(from, |(first, _)| from.max(first.base));
        let sieve = self.sieve.as_mut().expect("the sieve is back");
        for () in sieve.map.clear(from) {
            self.pace.step().await;
        }
        sieve.mapped = from..from;
        for (segment, _) in &segments {
            let note = async |pass: &mut Self, header: Header, batch| {
                let has_room = header.next_offset() <= from || pass.work(Sieve::note, header, batch).await?;
                Ok(if has_room { Continue(()) } else { Break(()) })
            };
            if self.walk(segment, note).await?.is_break() {
                return Ok(self.sieve().mapped.end);
            }
        }
        self.sieve().mapped.end = goal.max(from);
        Ok(goal)
    }

    async fn rewrite(&mut self, end: Offset) -> Result<(), Halt> {
        self.sieve().now_ms = self.store.env.wall_ms();
        let (tuning, config) = (&self.store.tuning, self.sieve().config.clone());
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
            let needs_the_room = !self.swaps.is_empty() && self.store.space.is_full();
            if !rest.is_empty() && (drafted >= tuning.swap_bytes || self.swaps.len() >= MAX_DRAFTS || needs_the_room) {
                self.commit(Offset(0)).await?;
            }
        }
        self.commit(end).await
    }

    async fn commit(&mut self, cleaned_to: Offset) -> Result<(), Halt> {
        if !self.swaps.is_empty() {
            self.store.mark_gaps(self.log).await?;
        }
        self.check()?;
        self.drafts.clear();
        self.store.swap(self.log, std::mem::take(&mut self.swaps), cleaned_to).await
    }

    async fn would_change(&mut self, segment: &Segment) -> Result<bool, Halt> {
        let probe = async |pass: &mut Self, header, batch| {
            let is_same = pass.sift(header, batch).await?.is_some_and(|kept| !kept.is_changed);
            pass.kept.replay(&header);
            Ok(if is_same { Continue(()) } else { Break(()) })
        };
        Ok(self.walk(segment, probe).await?.is_break())
    }

    async fn draft(&mut self, group: &[(Segment, Offset)]) -> Result<(), Halt> {
        let ((first, _), (last, end)) = (&group[0], &group[group.len() - 1]);
        let mut segment = Segment::new(first.base, self.sieve().config.index_interval_bytes, first.created_ms);
        (segment.generation, segment.appended_ms) = (self.store.env.random() | 1, last.appended_ms);
        segment.aborts = Aborts::new(self.kept.to_list());
        let path = self.log.dir.join(layout::draft_file_name(segment.id()));
        self.drafts.push((path.clone(), group.iter().map(|(source, _)| source.size).sum()));
        let mut draft = Draft::create(self.store, path, segment).await?;
        for (source, _) in group {
            let copy = async |pass: &mut Self, header, batch: Bytes| {
                if let Some(Filtered { header, is_changed, has_tombstone }) = pass.sift(header, batch.clone()).await? {
                    let horizons = [draft.segment.delete_horizon, header.delete_horizon().filter(|_| has_tombstone)];
                    draft.segment.delete_horizon = horizons.into_iter().flatten().min();
                    draft.push(&header, if is_changed { pass.sieve().rewriter.batch() } else { &batch }).await?;
                    if let Some(ended) = pass.kept.replay(&header) {
                        draft.segment.aborts.note_end(&header, Marker::read(&batch), ended, &pass.kept);
                    }
                    pass.pace.count(header.len);
                }
                Ok(Continue(()))
            };
            let _ = self.walk(source, copy).await?;
        }
        self.swaps.push(draft.finish(*end).await?);
        Ok(())
    }

    /// What becomes of a batch, or `None` if it goes altogether.
    async fn sift(&mut self, header: Header, batch: Bytes) -> Result<Option<Filtered>, Halt> {
        let (log, stable) = (self.log, self.stable);
        // Without the log's last batch, a consumer could never reach its end.
        let is_needed = || header.next_offset() >= stable || log.producers().ends_with(&header);
        if header.is_control() && (self.kept.get(header.producer_id).is_some() || is_needed()) {
            return Ok(Some(Filtered { header, is_changed: false, has_tombstone: false }));
        }
        let filtered = self.work(Sieve::sift, header, batch).await?;
        Ok((filtered.header.count > 0 || (!header.is_control() && is_needed())).then_some(filtered))
    }

    async fn work<T: Send + 'static>(&mut self, job: Job<T>, header: Header, batch: Bytes) -> Result<T, Halt> {
        let sieve = self.sieve();
        let cost = header.compression().map_or(1, |codec| Encoder::new(codec, &sieve.config).work_per_byte());
        let limit = INLINE_WORK / cost;
        let is_small = header.len <= limit && header.count <= INLINE_RECORDS;
        let result = match is_small.then(|| job(sieve, &header, &batch, limit)) {
            None | Some(Err(DecompressError::TooLarge { .. })) => {
                let mut sieve = self.sieve.take().expect("the sieve is back");
                let work = move || (job(&mut sieve, &header, &batch, MAX_STORED_LEN), sieve);
                let (result, sieve) = self.store.env.offload(work).await;
                self.sieve = Some(sieve);
                result
            }
            Some(result) => result,
        };
        result.map_err(|error| Halt::Failed(format!("at offset {}: {error}", header.base_offset)))
    }

    /// Settings that now keep records for longer end the pass, which would remove what they protect.
    fn check(&mut self) -> Result<(), Halt> {
        let (store, log) = (self.store, self.log);
        let (now, began) = (log.config(), &self.sieve().config);
        let is_wanted = store.may_change(log)
            && now.compacted
            && now.min_compaction_lag_ms <= began.min_compaction_lag_ms
            && now.delete_retention_ms <= began.delete_retention_ms;
        if is_wanted { Ok(()) } else { Err(Halt::Interrupted) }
    }

    /// Checks each batch of a segment as a consumer's read would, so that damage never gets a new checksum.
    async fn walk(
        &mut self,
        segment: &Segment,
        mut visit: impl AsyncFnMut(&mut Self, Header, Bytes) -> Result<ControlFlow<()>, Halt>,
    ) -> Result<ControlFlow<()>, Halt> {
        let (store, log, path) = (self.store, self.log, self.log.file(segment.base, LOG));
        let fail = |fault| {
            let _ = store.on_read_fault(log, segment.id(), fault);
            Halt::Failed(format!("{} cannot be read", path.display()))
        };
        self.sieve().aborted = AbortedBatches::new(store.aborted(log, segment.base..segment.next_offset).await?);
        // A shortage of descriptors is not waited out here, since a draft may be holding one.
        let file = store.env.open(&path).await.map_err(|e| fail(e.into()))?;
        let source = Direct(&file, store.tuning.clean_io_bytes);
        let mut scanner =
            Scanner::new(source, 0..segment.size, Some(segment.base)).with_gaps_until(log.gaps_until(segment));
        let mut digest = 0;
        while let Some(header) = log.peek_checked(&mut scanner, segment.largest_batch).await.map_err(fail)? {
            scanner.keep();
            scanner.verify(&header).await.map_err(fail)?;
            digest = digest_with(digest, &header);
            self.pace.count(header.len);
            if visit(self, header, scanner.take_kept().into_bytes()).await?.is_break() {
                return Ok(Break(()));
            }
            self.pace.step().await;
            self.check()?;
        }
        if digest != segment.offsets_digest {
            return Err(fail(Fault::wrong_digest(segment.size)));
        }
        Ok(Continue(()))
    }
}
