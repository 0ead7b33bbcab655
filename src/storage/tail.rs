//! The end of a log that is in memory. In order, it holds batches that are
//!
//! 1. written to their segment, and kept as cache;
//! 2. staged: copied into a journal commit or a segment write, which may still be in flight;
//! 3. fresh: still slices of the requests that brought them, unless they were acknowledged from memory.

use std::collections::VecDeque;

use bytes::Bytes;

use super::reader::tail_limit::RecentWrites;
use super::records::{ReadLimit, Records};
use super::segment::Place;
use crate::env::Buffer;
use crate::protocol::batch::{self, Header};
use crate::types::{LeaderEpoch, Offset};

/// A run this long goes to memory that was last used long ago. Fetching that into the core's cache only to overwrite it
/// costs as much as a reader could gain from finding it there.
const UNCACHED_FROM: usize = 64 << 10;

/// Where a run of whole batches lies in a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub place: Place,
    pub len: usize,
    /// Where the batch before them ended, so that a gap belongs to the span after it.
    pub first: Offset,
    pub next: Offset,
}

impl Span {
    pub fn end(&self) -> Place {
        self.place.after(self.len)
    }
}

struct Piece {
    span: Span,
    bytes: Bytes,
}

struct Fresh {
    piece: Piece,
    base_offset: Offset,
    epoch: LeaderEpoch,
}

impl Fresh {
    /// The batch with its offset and epoch, which takes a copy unless it came with them.
    fn stamped(&mut self) -> &Bytes {
        let is_stamped = |header: Header| (header.base_offset, header.leader_epoch) == (self.base_offset, self.epoch);
        if !Header::parse(&self.piece.bytes).is_some_and(is_stamped) {
            self.detach();
        }
        &self.piece.bytes
    }

    fn detach(&mut self) {
        let mut copy = self.piece.bytes.to_vec();
        batch::stamp(&mut copy, self.base_offset, self.epoch);
        self.piece.bytes = copy.into();
    }
}

/// The next batches of one segment, chosen for a write.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub span: Span,
    staged: usize,
    fresh: usize,
}

impl Run {
    pub fn has_fresh(&self) -> bool {
        self.fresh > 0
    }
}

#[derive(Default)]
pub struct Tail {
    pieces: VecDeque<Piece>,
    /// How many leading pieces are written.
    written: usize,
    /// Written pieces that a truncation has dropped, and that the cache has yet to evict.
    cleared: usize,
    fresh: VecDeque<Fresh>,
    staged_bytes: usize,
    fresh_bytes: usize,
    recent_writes: RecentWrites,
    /// The bytes of the last written block, if it is partly filled and still cached.
    partial_block: Option<Bytes>,
}

impl Tail {
    pub fn fresh_bytes(&self) -> usize {
        self.fresh_bytes
    }

    pub fn staged_bytes(&self) -> usize {
        self.staged_bytes
    }

    pub fn unwritten_bytes(&self) -> usize {
        self.staged_bytes + self.fresh_bytes
    }

    /// Lets go of the request that brought the last batch.
    pub fn detach_last(&mut self) {
        self.fresh.back_mut().into_iter().for_each(Fresh::detach);
    }

    pub fn push(&mut self, place: Place, first: Offset, header: &Header, bytes: Bytes) {
        let span = Span { place, len: bytes.len(), first, next: header.next_offset() };
        self.fresh_bytes += span.len;
        let (base_offset, epoch) = (header.base_offset, header.leader_epoch);
        self.fresh.push_back(Fresh { piece: Piece { span, bytes }, base_offset, epoch });
    }

    /// The fresh batches, as one run for each segment that they lie in.
    pub fn fresh_runs(&self) -> impl Iterator<Item = Run> {
        let mut taken = 0;
        std::iter::from_fn(move || {
            let (span, fresh) = join(self.fresh.range(taken..).map(|fresh| fresh.piece.span), usize::MAX)?;
            taken += fresh;
            Some(Run { span, staged: 0, fresh })
        })
    }

    /// What the next segment write should hold. It passes `enough` bytes by at most one piece.
    pub fn unwritten_run(&self, enough: usize) -> Option<Run> {
        let pieces = self.pieces.range(self.written..).chain(self.fresh.iter().map(|fresh| &fresh.piece));
        let (span, count) = join(pieces.map(|piece| piece.span), enough)?;
        let staged = count.min(self.pieces.len() - self.written);
        Some(Run { span, staged, fresh: count - staged })
    }

    /// Moves a run's bytes to `out`, giving fresh batches their offsets. `restage` must follow before any await.
    pub fn copy_out(&mut self, run: &Run, out: &mut impl Buffer) {
        let put = if run.span.len < UNCACHED_FROM { Buffer::put } else { Buffer::put_past_cache };
        if run.staged > 0 {
            for piece in self.pieces.drain(self.written..self.written + run.staged) {
                put(out, &piece.bytes);
                self.staged_bytes -= piece.span.len;
            }
        }
        for Fresh { piece, base_offset, epoch } in self.fresh.drain(..run.fresh) {
            batch::stamp(put(out, &piece.bytes), base_offset, epoch);
            self.fresh_bytes -= piece.span.len;
        }
    }

    /// Puts back what `copy_out` took, as one piece of the buffer that it went to.
    pub fn restage(&mut self, run: &Run, bytes: Bytes) {
        let piece = Piece { span: run.span, bytes };
        self.staged_bytes += run.span.len;
        if run.staged > 0 { self.pieces.insert(self.written, piece) } else { self.pieces.push_back(piece) }
    }

    /// The first staged piece has reached its segment.
    pub fn mark_written(&mut self, partial_block: Bytes) {
        self.staged_bytes -= self.pieces[self.written].span.len;
        self.written += 1;
        self.partial_block = Some(partial_block);
    }

    pub fn take_partial_block(&mut self) -> Option<Bytes> {
        self.partial_block.take()
    }

    /// Follows `mark_written`.
    pub fn note_period(&mut self, period: u64) {
        self.recent_writes.note(period, self.pieces[self.written - 1].span.first);
    }

    pub fn recent_writes(&self) -> &RecentWrites {
        &self.recent_writes
    }

    /// Drops the oldest written piece.
    pub fn evict_oldest(&mut self) {
        if self.cleared > 0 {
            self.cleared -= 1;
        } else {
            self.written -= 1;
            self.pieces.pop_front();
            self.shrink();
        }
        if self.written == 0 {
            self.partial_block = None;
        }
    }

    pub fn clear(&mut self) {
        *self = Self { cleared: self.cleared + self.written, ..Self::default() };
    }

    /// Gives back the room that a burst of small batches left behind.
    pub fn shrink(&mut self) {
        if self.pieces.capacity() > 4 * self.pieces.len() {
            self.pieces.shrink_to_fit();
        }
        if self.fresh.is_empty() {
            self.fresh.shrink_to_fit();
        }
    }

    /// Where the first batch lies, unless it is fresh.
    pub fn first_place(&self) -> Option<Place> {
        self.pieces.front().map(|piece| piece.span.place)
    }

    pub fn holds(&self, offset: Offset) -> bool {
        let first = self.pieces.front().or(self.fresh.front().map(|fresh| &fresh.piece));
        first.is_some_and(|piece| piece.span.first <= offset)
    }

    /// The batches from the one that holds `from`, or `None` if that has been evicted.
    pub fn read(&mut self, from: Offset, limit: ReadLimit) -> Option<Records> {
        if !self.holds(from) {
            return None;
        }
        let mut records = Records::default();
        for Piece { span, bytes } in self.pieces.range(self.pieces.partition_point(|piece| piece.span.next <= from)..) {
            if from <= span.first && span.next <= limit.below && records.len() + span.len <= limit.max_bytes {
                records.push(bytes.clone());
                continue;
            }
            let (mut start, mut end) = (0, 0);
            while let Some(header) = Header::parse(&bytes[end..]) {
                if header.next_offset() <= from {
                    start += header.len;
                } else if !limit.admits(records.len() + end - start, &header) {
                    break;
                }
                end += header.len;
            }
            records.push(bytes.slice(start..end));
            if end < span.len {
                return Some(records);
            }
        }
        let passed = self.fresh.partition_point(|fresh| fresh.piece.span.next <= from);
        for fresh in self.fresh.range_mut(passed..) {
            let Span { len, next, .. } = fresh.piece.span;
            if !limit.admits_span(records.len(), len, next) {
                break;
            }
            records.push(fresh.stamped().clone());
        }
        Some(records)
    }
}

/// Joins the leading spans that share a segment, and counts them.
fn join(mut spans: impl Iterator<Item = Span>, enough: usize) -> Option<(Span, usize)> {
    let (mut joined, mut count) = (spans.next()?, 1);
    while joined.len < enough
        && let Some(span) = spans.next().filter(|span| span.place == joined.end())
    {
        joined.len += span.len;
        joined.next = span.next;
        count += 1;
    }
    Some((joined, count))
}
