//! Whole batches, held as references to the buffers that they lie in.

use bytes::Bytes;

use crate::protocol::batch::{HEADER_LEN, Header};
use crate::types::Offset;

#[derive(Clone, Copy, Debug)]
pub struct ReadLimit {
    /// No record at or past this offset is read.
    pub below: Offset,
    pub max_bytes: usize,
    /// Whether a first batch that is larger than `max_bytes` is read all the same.
    pub at_least_one: bool,
}

impl ReadLimit {
    /// The limit on what follows `batch`. Some clients stall on a response with only batches that compaction emptied.
    pub fn after(self, batch: &Header) -> Self {
        let at_least_one = self.at_least_one && batch.count == 0;
        Self { max_bytes: self.max_bytes.saturating_sub(batch.len), at_least_one, ..self }
    }

    pub fn admits(&self, taken: usize, batch: &Header) -> bool {
        self.admits_span(taken, batch.len, batch.next_offset())
    }

    pub(super) fn admits_span(&self, taken: usize, len: usize, next: Offset) -> bool {
        next <= self.below && (taken + len <= self.max_bytes || (taken == 0 && self.at_least_one))
    }
}

/// A batch may lie across pieces.
#[derive(Clone, Debug, Default)]
pub struct Records {
    pieces: Vec<Bytes>,
    len: usize,
}

impl Records {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn pieces(&self) -> &[Bytes] {
        &self.pieces
    }

    pub fn into_pieces(self) -> Vec<Bytes> {
        self.pieces
    }

    pub fn push(&mut self, piece: Bytes) {
        if !piece.is_empty() {
            self.len += piece.len();
            self.pieces.push(piece);
        }
    }

    pub fn append(&mut self, later: Self) {
        self.len += later.len;
        self.pieces.extend(later.pieces);
    }

    pub fn headers(&self) -> impl Iterator<Item = Header> {
        let (mut pieces, mut skip) = (&self.pieces[..], 0);
        std::iter::from_fn(move || {
            while skip >= pieces.first()?.len() {
                skip -= pieces.split_off_first()?.len();
            }
            let header = header_across(&pieces[0][skip..], pieces.get(1).map_or(&[], |next| next))?;
            skip += header.len;
            Some(header)
        })
    }

    /// All the bytes in one piece, which is a copy only if it has to be.
    pub fn into_bytes(mut self) -> Bytes {
        if self.pieces.len() == 1 { self.pieces.remove(0) } else { self.pieces.concat().into() }
    }

    /// A copy of `len` bytes from `start`.
    pub fn copy(&self, mut start: usize, len: usize) -> Vec<u8> {
        let mut out = Vec::with_capacity(len);
        for piece in &self.pieces {
            let rest = piece.get(start..).unwrap_or_default();
            out.extend_from_slice(&rest[..rest.len().min(len - out.len())]);
            start = start.saturating_sub(piece.len());
        }
        out
    }

    /// The same batches, in memory of their own.
    pub fn copied(mut self) -> Self {
        self.pieces.iter_mut().for_each(|piece| *piece = Bytes::copy_from_slice(piece));
        self
    }

    /// Keeps the batches that fit in `max_bytes`.
    pub fn shorten(&mut self, max_bytes: usize, at_least_one: bool) {
        if self.len <= max_bytes {
            return;
        }
        let mut limit = ReadLimit { below: Offset(i64::MAX), max_bytes, at_least_one };
        let mut kept = 0;
        for header in self.headers() {
            if !limit.admits(0, &header) {
                break;
            }
            (kept, limit) = (kept + header.len, limit.after(&header));
        }
        self.len = kept;
        self.pieces.retain_mut(|piece| {
            piece.truncate(kept);
            kept -= piece.len();
            !piece.is_empty()
        });
    }
}

/// The header that starts in `first` and may end in `second`.
pub fn header_across(first: &[u8], second: &[u8]) -> Option<Header> {
    if first.len() >= HEADER_LEN {
        return Header::parse(first);
    }
    let mut joined = [0; HEADER_LEN];
    let (head, rest) = joined.split_at_mut(first.len());
    head.copy_from_slice(first);
    rest.copy_from_slice(second.get(..rest.len())?);
    Header::parse(&joined)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::testing::BatchBuilder;

    #[test]
    fn shortening_keeps_whole_batches_wherever_the_pieces_split() {
        let batch = BatchBuilder::new().record(None, &[7; 40], 1).build();
        let all = Bytes::from(batch.repeat(3));
        for split in 0..all.len() {
            for (max_bytes, at_least_one, kept) in [(1, false, 0), (1, true, 1), (all.len() - 1, false, 2)] {
                let mut records = Records::default();
                records.push(all.slice(..split));
                records.push(all.slice(split..));
                assert_eq!(records.copy(batch.len(), batch.len()), batch);
                records.shorten(max_bytes, at_least_one);
                assert_eq!(records.len(), kept * batch.len());
                assert_eq!(records.into_pieces().concat(), batch.repeat(kept));
            }
        }
    }
}
