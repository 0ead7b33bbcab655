//! Reads what is intact of a log that may be damaged, for its own repair or for another replica's.

use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;

use crate::env::{Env, align_down, align_up};
use crate::protocol::batch::{HEADER_LEN, Header};
use crate::storage::context::Context;
use crate::storage::layout::LOG;
use crate::storage::reader::on_read_fault;
use crate::storage::reader::walk::{Start, Walk};
use crate::storage::scan::{Direct, Fault};
use crate::storage::segment::SegmentId;
use crate::storage::{Log, ReadLimit, Reader, Records, Store, patiently};
use crate::types::codec::stored_fields;
use crate::types::{LeaderEpoch, Offset};

/// The most that is asked for at a time, unless it is one batch.
pub const EXCERPT_BYTES: usize = 1 << 20;
/// Bounds the search for a batch behind damage, whatever the index interval is.
const LONGEST_SEARCH: u64 = 8 << 20;

/// All that a replica has from the offset that was asked for up to `end`, and what decides whether another may use it.
#[derive(Clone, Debug)]
pub struct Excerpt {
    pub(super) batches: Bytes,
    /// It is where the excerpt starts if the replica lacks what comes there, or cannot read it.
    pub(super) end: Offset,
    /// Of the offset before `end`.
    pub(super) epoch: Option<LeaderEpoch>,
    /// The log's start and its durable offset.
    pub(super) log: Range<Offset>,
    pub(super) committed: Offset,
    pub(super) cleaned_to: Offset,
    pub(super) is_lost: bool,
}
stored_fields!(Excerpt { batches, end, epoch, log, committed, cleaned_to, is_lost });

/// Reads past the caches.
pub struct IntactReader<'a, E: Env> {
    cx: &'a Context<E>,
    reader: &'a Reader<E>,
    log: &'a Rc<Log>,
}

impl<'a, E: Env> IntactReader<'a, E> {
    pub fn new(store: &'a Store<E>, log: &'a Rc<Log>) -> Self {
        Self::over(&store.cx, &store.reader, log)
    }

    pub(super) fn over(cx: &'a Context<E>, reader: &'a Reader<E>, log: &'a Rc<Log>) -> Self {
        Self { cx, reader, log }
    }

    /// For another replica. Damage that it meets takes this one offline too, as for any read.
    pub async fn excerpt(&self, offsets: Range<Offset>, max_bytes: usize) -> Option<Excerpt> {
        let log = self.log;
        let below = if log.has_doubtful_offsets() { log.state().committed } else { log.durable_offset() };
        self.excerpt_below(offsets, max_bytes, below).await
    }

    pub(super) async fn excerpt_below(
        &self,
        offsets: Range<Offset>,
        max_bytes: usize,
        below: Offset,
    ) -> Option<Excerpt> {
        let (log, _using) = (self.log, self.cx.using(self.log).ok()?);
        self.cx.progress.until(|| log.swaps.is_idle()).await;
        let (from, version) = (offsets.start, || (log.truncations(), log.swaps.count(), log.is_truncating()));
        let before = Some(version()).filter(|_| !log.is_truncating())?;
        let limit = ReadLimit { below, max_bytes: max_bytes.min(EXCERPT_BYTES), at_least_one: true };
        let reaching = {
            let state = log.state();
            state.segment_holding(from).and(state.segment_reaching(from)).map(|segment| segment.id())
        };
        let mut records = Records::default();
        if let Some(segment) = reaching {
            records = self.read(segment, from, limit).await;
            if records.is_empty() && !log.swaps.has_replaced(from) {
                records = log.tail_mut().read(from, limit).unwrap_or_default();
            }
        }
        let (mut len, mut end) = (0, from);
        for header in records.headers() {
            if header.next_offset() > offsets.end {
                end = if header.base_offset >= offsets.end { offsets.end } else { end };
                break;
            }
            (len, end) = (len + header.len, header.next_offset());
        }
        (version() == before).then(|| Excerpt {
            batches: records.into_bytes().slice(..len),
            end,
            epoch: log.state().epoch_before(end).map(|(epoch, _)| epoch),
            log: log.start_offset()..log.durable_offset(),
            committed: log.committed_offset(),
            cleaned_to: log.state().cleaned_to,
            is_lost: log.is_lost(),
        })
    }

    /// The batches of a segment's file from `from` up to the first that fails a check.
    pub(super) async fn read(&self, segment: SegmentId, from: Offset, limit: ReadLimit) -> Records {
        let log = self.log;
        let (mut intact, truncations, path) = (Records::default(), log.truncations(), log.file(segment.base, LOG));
        let report =
            |fault| _ = (log.truncations() == truncations).then(|| on_read_fault(self.cx, log, segment, fault));
        let outcome = async {
            // A segment whose batches are all in the journal or in memory may have no file yet.
            if log.written_len(segment)? == 0 {
                return Ok(());
            }
            let file = patiently(&self.cx.env, async || self.cx.env.open(&path).await).await?;
            let len = log.written_len(segment)?;
            // A wrong offset in the walk's first batch shows only at the second, so that must not be the wanted one.
            let before = if log.has_gaps_in(segment)? { from } else { (from + -1).max(segment.base) };
            let start = match self.reader.start_of_walk(log, segment, before, None).await {
                // The index is lost too, and the damage is in the way of making it again.
                Err(Fault::Invalid { .. }) => Start::at(0..len, Some(segment.base)),
                start => start?,
            };
            let fault = match self.collect(segment, (&file, start), (from, limit), &mut intact).await {
                Err(fault) if intact.is_empty() && !log.has_gaps_in(segment)? => fault,
                outcome => return outcome,
            };
            let position = match fault {
                Fault::Invalid { position, offset, .. } if offset != Some(from) => position,
                _ => return Err(fault),
            };
            report(fault);
            let Some(found) = self.find_behind(segment, &file, position..len, from).await? else { return Ok(()) };
            self.collect(segment, (&file, Start::at(found..len, Some(from))), (from, limit), &mut intact).await
        };
        outcome.await.unwrap_or_else(report);
        intact
    }

    async fn collect(
        &self,
        segment: SegmentId,
        (file, start): (&E::File, Start),
        (from, mut limit): (Offset, ReadLimit),
        intact: &mut Records,
    ) -> Result<(), Fault> {
        let indexed = start.expected.is_none().then_some(start.bytes.start);
        let mut walk = Walk::new(self.log, segment, Direct(file, self.cx.tuning.clean_io_bytes), start)?;
        let (mut unproven, mut is_full) = (Records::default(), false);
        while !(is_full && walk.is_proven())
            && let Some(header) = walk.peek().await?
        {
            let is_wanted = header.next_offset() > from;
            if is_wanted && indexed == Some(walk.scanner.position()) {
                return Err(walk.scanner.invalid("the batch there has the wrong offset"));
            }
            is_full |= is_wanted && !limit.admits(0, &header);
            if is_wanted && !is_full {
                limit = limit.after(&header);
                walk.scanner.keep();
            }
            walk.verify(&header).await?;
            unproven.append(walk.scanner.take_kept());
            if walk.is_proven() {
                intact.append(std::mem::take(&mut unproven));
            }
        }
        walk.finish(&self.reader.digests).await
    }

    /// The position of the batch at `offset`, if it comes soon after the damaged one at the start of `bytes`.
    async fn find_behind(
        &self,
        segment: SegmentId,
        file: &E::File,
        bytes: Range<u64>,
        offset: Offset,
    ) -> Result<Option<u64>, Fault> {
        let log = self.log;
        let reach = log.segment(segment).map(|it| u64::from(it.index_interval) + 2 * u64::from(it.largest_batch))?;
        let end = bytes.end.min(bytes.start + reach.min(LONGEST_SEARCH) + HEADER_LEN as u64).max(bytes.start + 1);
        let block = Direct(file, (align_up(end) - align_down(bytes.start)) as usize).read_from(bytes.start).await?;
        let (block, epoch) = (Bytes::copy_from_slice(&block), log.epoch_at(offset));
        let search = move || {
            let is_it = |header: Header| (header.base_offset, Some(header.leader_epoch)) == (offset, epoch);
            let mut found = (1..block.len()).filter(|&at| Header::parse(&block[at..]).is_some_and(is_it));
            // A record may hold what looks like a batch.
            found.next().filter(|_| found.next().is_none())
        };
        Ok(self.cx.env.offload(search).await.map(|at| bytes.start + at as u64))
    }
}
