//! Makes a lost log whole again with batches from the partition's other replicas, which may be damaged elsewhere.
//!
//! A damaged segment is written again as a draft, from its own intact batches and from theirs. Its file stays until the
//! draft is whole and synced, and the log stays lost until all segments are, so a crash only repeats work.

mod ending;
mod excerpt;
mod rules;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use tracing::{info, warn};

use self::excerpt::EXCERPT_BYTES;
pub use self::excerpt::{Excerpt, IntactReader};
use self::rules::Compacted;
use super::cleaner::draft::{self, Draft, Drafted};
use super::cleaner::{CleanError, swap};
use super::context::Context;
use super::index::Kind;
use super::layout::{self, LOG};
use super::segment::Segment;
use super::transactions::Open;
use super::{At, Log, ReadLimit, Reader, Store, if_present, patiently};
use crate::env::Env;
use crate::types::Offset;

/// After so many excerpts in a row from others, the damaged file is tried ever more rarely.
const EAGER_TRIES: u32 = 32;

impl Log {
    /// Whether it may have taken records past the end that it knows of, as when its journal is damaged.
    pub fn may_be_short(&self) -> bool {
        self.state().lost.as_ref().is_some_and(|loss| !loss.has_known_end())
    }

    /// Recovery may have taken a damaged offset for a gap, before it met the damage that stopped it.
    fn has_doubtful_offsets(&self) -> bool {
        let state = self.state();
        self.may_be_short() && state.gaps_below > state.committed
    }
}

/// Another replica of the partition.
pub trait Peer {
    /// What `IntactReader::excerpt` gives there, or `None` if it does not answer.
    async fn read(&mut self, offsets: Range<Offset>, max_bytes: usize) -> Option<Excerpt>;
}

/// Whether a replica that is in service can read all that it has from `from` on.
pub async fn is_whole_from(peer: &mut impl Peer, mut from: Offset) -> bool {
    let mut goal = None;
    while let Some(Excerpt { end, log, is_lost: false, .. }) = peer.read(from..Offset(i64::MAX), EXCERPT_BYTES).await {
        let reached = end.max(log.start);
        if reached >= *goal.get_or_insert(log.end) {
            return true;
        }
        if reached <= from {
            break;
        }
        from = reached;
    }
    false
}

/// The repair of one log, over as many attempts as it takes.
pub struct Repair<E: Env> {
    cx: Rc<Context<E>>,
    reader: Rc<Reader<E>>,
    log: Rc<Log>,
    /// The bases of the segments that have been read whole, or written again.
    whole: BTreeSet<Offset>,
    /// The files that no checkpoint knows of.
    drafts: Vec<PathBuf>,
    /// The highest start of another replica. A lost log hears of no deletions, and its retention rests.
    others_start: Offset,
}

impl<E: Env> Repair<E> {
    pub fn new(store: Rc<Store<E>>, log: Rc<Log>) -> Self {
        let (cx, reader) = (store.cx.clone(), store.reader.clone());
        Self { cx, reader, log, whole: BTreeSet::new(), drafts: Vec::new(), others_start: Offset(0) }
    }

    /// Repairs each segment that it can. Once all are whole, `Store::resume` may follow.
    pub async fn attempt(&mut self, peers: &mut [impl Peer]) -> Result<(), String> {
        let (cx, log) = (self.cx.clone(), self.log.clone());
        let _using = cx.using(&log).map_err(|_| CleanError::Interrupted.to_string())?;
        let lengths = self.settle().await.map_err(|error| error.to_string())?;
        if log.state().segments.is_empty() {
            return Err("nothing is known of its segments".to_owned());
        }
        let (compacted, mut outcome) = (self.compacted(), Ok(()));
        for (segment, end) in self.spans() {
            if self.whole.contains(&segment.base) || self.is_whole(&segment, lengths.get(&segment.base)).await {
                self.whole.insert(segment.base);
                continue;
            }
            let mut mended = self.mend(&segment, end, compacted, peers).await;
            self.remove_drafts().await;
            for peer in peers.iter_mut().filter(|_| log.is_compacted()) {
                if matches!(mended, Err(CleanError::Failed(_))) {
                    match self.copy_below(end.max(compacted.complete_from), peer).await {
                        Err(CleanError::Failed(_)) => {}
                        // An error of the disk may leave committed swaps undone, and no later one may displace those.
                        copied => mended = copied,
                    }
                    self.remove_drafts().await;
                }
            }
            match mended {
                Ok(()) => _ = self.whole.insert(segment.base),
                Err(CleanError::Failed(why)) => outcome = outcome.and(Err(why)),
                Err(error) => return Err(error.to_string()),
            }
        }
        outcome
    }

    fn compacted(&self) -> Compacted {
        Compacted::of(&self.log.state(), self.cx.env.wall_ms().saturating_sub(self.log.config().delete_retention_ms))
    }

    fn spans(&self) -> Vec<(Segment, Offset)> {
        self.log.state().spans().map(|(segment, end)| (segment.clone(), end)).collect()
    }

    fn check(&self) -> Result<(), CleanError> {
        if self.cx.has_stopped_for(&self.log) { Err(CleanError::Interrupted) } else { Ok(()) }
    }

    /// Ends all writing to the log. Gives the length of each segment's file.
    async fn settle(&self) -> Result<BTreeMap<Offset, u64>, CleanError> {
        let Self { cx, log, .. } = self;
        self.check()?;
        if log.has_doubtful_offsets() {
            return Err(CleanError::Failed("its last offsets may be wrong".to_owned()));
        }
        cx.progress.until(|| !log.cleaning.is_compacting()).await;
        if !log.is_halted() || !log.state().swaps.is_empty() {
            cx.checkpoint_for(log).await?;
        }
        log.halt();
        cx.progress.until(|| !log.is_flushing()).await;
        swap::finish(cx, &self.reader, log, Vec::new()).await?;
        let (env, dir) = (&cx.env, &log.dir);
        let listing = if_present(patiently(env, async || env.list(dir).await).await).at(dir)?;
        if listing.is_none() {
            patiently(env, async || layout::create_partition_dir(env, dir, log.id.topic).await).await.at(dir)?;
        }
        Ok(listing.iter().flatten().filter_map(|file| Some((layout::segment_base(&file.name)?, file.len))).collect())
    }

    async fn is_whole(&self, segment: &Segment, file_len: Option<&u64>) -> bool {
        let limit = ReadLimit { below: segment.next_offset, max_bytes: EXCERPT_BYTES, at_least_one: true };
        let fits = |&len: &u64| len == segment.size || (len > segment.size && !segment.is_compacted());
        let (mut from, mut len) = (segment.base, 0);
        while len < segment.size && self.check().is_ok() {
            let records = IntactReader::over(&self.cx, &self.reader, &self.log).read(segment.id(), from, limit).await;
            let Some(last) = records.headers().last() else { break };
            (from, len) = (last.next_offset(), len + records.len() as u64);
        }
        len == segment.size && file_len.is_some_and(fits)
    }

    async fn begin<'a>(&mut self, cx: &'a Context<E>, old: &Segment, open: &Open) -> Result<Draft<'a, E>, CleanError> {
        if cx.space.would_be_filled_by(old.size) {
            return Err(CleanError::Failed(format!("a draft of {} bytes might fill the disk", old.size)));
        }
        let segment = draft::segment_for(&cx.env, (old, old), old.index_interval, open);
        self.drafts.push(draft::path(&self.log, segment.id()));
        Ok(Draft::create(cx, &self.log, segment).await?)
    }

    async fn remove_drafts(&mut self) {
        for path in self.drafts.drain(..) {
            if let Err(error) = if_present(self.cx.env.remove(&path).await).at(&path) {
                warn!("a draft stays until the next start: {error}");
            }
        }
    }

    /// A deletion or a stop does not wait for the answer.
    async fn ask(&mut self, peer: &mut impl Peer, offsets: Range<Offset>, max_bytes: usize) -> Option<Excerpt> {
        let stop = async {
            self.cx.progress.until(|| self.check().is_err()).await;
            None
        };
        let excerpt = futures_lite::future::or(stop, peer.read(offsets.clone(), max_bytes)).await?;
        self.others_start = self.others_start.max(excerpt.log.start);
        (offsets.start < excerpt.end && excerpt.end <= offsets.end).then_some(excerpt)
    }

    /// Writes a segment again, taking from others only what its own file cannot give.
    async fn mend(
        &mut self,
        old: &Segment,
        end: Offset,
        compacted: Compacted,
        peers: &mut [impl Peer],
    ) -> Result<(), CleanError> {
        let (cx, log) = (self.cx.clone(), self.log.clone());
        let (path, mut open) = (log.file(old.base, LOG), Open::from_list(&old.aborts.open_at_base));
        let mut draft = self.begin(&cx, old, &open).await?;
        let (mut from, mut in_a_row, mut fetched, mut is_safe) = (old.base, 0_u32, 0, true);
        let (mut start, reader) = (log.start_offset(), self.reader.clone());
        let intact = IntactReader::over(&cx, &reader, &log);
        while from < old.next_offset {
            self.check()?;
            let (offsets, next) = (from..old.next_offset, draft.segment.next_offset);
            let own = async || {
                let excerpt = intact.excerpt_below(offsets.clone(), EXCERPT_BYTES, offsets.end).await?;
                Some((rules::batches_of(&log, &excerpt, next)?, excerpt.end)).filter(|&(_, end)| end > from)
            };
            let tries_own = in_a_row < EAGER_TRIES || in_a_row.is_power_of_two();
            let mut found = if tries_own { own().await } else { None };
            in_a_row = if found.is_some() { 0 } else { in_a_row + 1 };
            let mut is_admitted = found.is_some();
            for peer in peers.iter_mut() {
                // Damage is mostly small, so the first request is for one batch.
                let max_bytes = 2_usize.saturating_pow(in_a_row).min(EXCERPT_BYTES);
                if !is_admitted
                    && let Some(excerpt) = self.ask(peer, offsets.clone(), max_bytes).await
                    && let Some(batches) = rules::batches_of(&log, &excerpt, next)
                {
                    is_admitted = compacted.admits(old, from, &excerpt, &batches);
                    found = Some((batches, excerpt.end));
                }
            }
            if found.is_none() && !tries_own {
                (found, in_a_row, is_admitted) = (own().await, 0, true);
            }
            let Some((batches, reached)) = found else {
                start = start.max(self.others_start);
                if from >= start || start > log.next_offset() {
                    return Err(CleanError::Failed(format!("no replica that answers has offset {from} intact")));
                }
                from = start;
                continue;
            };
            for (header, batch) in &batches {
                draft.push(header, batch, &mut open).await?;
            }
            fetched += if in_a_row > 0 { batches.iter().map(|(header, _)| header.len).sum() } else { 0 };
            (from, is_safe) = (reached, is_safe && is_admitted);
        }
        let drafted = draft.finish(end).await?;
        self.check()?;
        if is_same(old, &drafted.swap.segment) {
            let draft = draft::path(&log, drafted.swap.segment.id());
            cx.env.rename(&draft, &path).await.at(&draft)?;
            reader.files.close(&log, old.base);
            log.invalidate_caches();
            patiently(&cx.env, async || cx.env.sync_dir(&log.dir).await).await.at(&log.dir)?;
        } else if is_safe && rules::ends_transactions(&log.state(), start..end, &open) {
            self.swap_in(vec![drafted], start).await?;
        } else {
            return Err(CleanError::Failed(format!(
                "the other replicas have compacted {} differently",
                path.display()
            )));
        }
        info!(fetched_bytes = fetched, "repaired {}", path.display());
        Ok(())
    }

    /// Replaces the segments below `bound` with what one replica has there. All that follows must be as it was
    /// written. The result is a log that this replica's compaction could have left.
    async fn copy_below(&mut self, bound: Offset, peer: &mut impl Peer) -> Result<(), CleanError> {
        let (cx, log) = (self.cx.clone(), self.log.clone());
        let (mut drafts, mut open, mut cleaned_to) = (Vec::new(), Open::default(), None);
        let refusal = || CleanError::Failed("the replica cannot give all that has been compacted".to_owned());
        for (old, end) in self.spans().into_iter().filter(|(old, end)| old.base < bound.min(*end)) {
            let (mut draft, mut from) = (self.begin(&cx, &old, &open).await?, old.base.max(log.start_offset()));
            while from < end {
                let excerpt = self.ask(peer, from..end, EXCERPT_BYTES).await.ok_or_else(refusal)?;
                let batches = rules::batches_of(&log, &excerpt, draft.segment.next_offset);
                // A pass in between might drop the tombstone of a key that has been fetched.
                let is_unchanged = *cleaned_to.get_or_insert(excerpt.cleaned_to) == excerpt.cleaned_to;
                for (header, batch) in batches.filter(|_| is_unchanged).ok_or_else(refusal)? {
                    draft.push(&header, &batch, &mut open).await?;
                }
                from = excerpt.end;
            }
            drafts.push(draft.finish(end).await?);
        }
        let end = drafts.last().ok_or_else(refusal)?.swap.end;
        if !rules::ends_transactions(&log.state(), Offset(0)..end, &open) {
            return Err(refusal());
        }
        let bases = Vec::from_iter(drafts.iter().map(|drafted| drafted.swap.segment.base));
        self.swap_in(drafts, Offset(0)).await?;
        self.whole.extend(bases);
        info!("repaired {} with another replica's compaction of the offsets below {end}", log.dir.display());
        Ok(())
    }

    /// As compaction does, since the drafts hold other batches than the segments did.
    async fn swap_in(&mut self, drafts: Vec<Drafted>, start: Offset) -> Result<(), CleanError> {
        let Self { cx, log, .. } = &*self;
        cx.mark_gaps(log).await?;
        self.check()?;
        let (first, end) = (drafts[0].swap.segment.base, drafts[drafts.len() - 1].swap.end);
        log.edit(|state| {
            (state.cleaned_to, state.start_offset) = (state.cleaned_to.min(first), state.start_offset.max(start));
            if end > state.active_base() {
                state.roll(log.config().index_interval_bytes, cx.env.wall_ms());
            }
        });
        self.drafts.clear();
        swap::commit(&self.cx, &self.reader, &self.log, drafts, Offset(0)).await
    }
}

/// Whether all that the log knows of `old` is true of `new`.
fn is_same(old: &Segment, new: &Segment) -> bool {
    let has_entries = |kind| {
        let (old, new) = (old.index(kind), &new.index(kind).pending);
        old.is_stored_in(new) && new[old.stored_len as usize..].starts_with(&old.pending)
    };
    (old.size, old.next_offset, old.offsets_digest) == (new.size, new.next_offset, new.offsets_digest)
        && old.largest_batch >= new.largest_batch
        && Kind::ALL.into_iter().all(has_entries)
}
