//! The bytes that a connection has yet to send, laid out for vectored writes.

mod fetch;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io::IoSlice;

use anyhow::Context;
use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::protocol::{Encodable, HeaderVersion};

pub use self::fetch::{FetchHead, FetchWriter, PartitionBody, PartitionHead};
use crate::env::{Part, Unsent};

/// A smaller piece is cheaper to copy than to give a slice of its own.
const MIN_HELD_LEN: usize = 2 << 10;
/// What an idle connection may keep for its next response.
const MAX_IDLE_BYTES: usize = 4 << 10;
const MAX_IDLE_PIECES: usize = 32;

/// One run of copied bytes, with large pieces spliced into it by reference.
#[derive(Default)]
pub struct Output {
    copied: Vec<u8>,
    /// How much of `copied` has been sent.
    sent: usize,
    held: VecDeque<Held>,
    held_len: usize,
    /// The length of a last piece that many connections share.
    shared_len: usize,
    /// The first error code of a response that is alone in here, for the metrics.
    pub error: i16,
}

struct Held {
    /// The piece goes out just before this byte of `copied`.
    at: usize,
    piece: Bytes,
    is_detached: bool,
}

impl Output {
    /// The size prefix and the pieces, unless they are too long for a frame.
    pub fn of_frame(pieces: Vec<Bytes>) -> Option<Self> {
        let mut out = Self::default();
        out.copied.reserve(4 + pieces.iter().map(Bytes::len).filter(|&len| len < MIN_HELD_LEN).sum::<usize>());
        out.copied.put_i32(pieces.iter().map(Bytes::len).sum::<usize>().try_into().ok()?);
        pieces.into_iter().for_each(|piece| out.push_piece(piece));
        Some(out)
    }

    /// Adds the size prefix, the response header and `body`, or nothing if it fails.
    pub fn push_response<R: Encodable + HeaderVersion>(
        &mut self,
        correlation_id: i32,
        version: i16,
        body: &R,
    ) -> anyhow::Result<()> {
        self.push_frame(correlation_id, R::header_version(version), |out| body.encode(&mut out.copied, version))
    }

    /// As `push_response`, for a body that `write` adds to the bytes that it is given.
    pub fn push_written<R: HeaderVersion>(
        &mut self,
        correlation_id: i32,
        version: i16,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> anyhow::Result<()> {
        self.push_frame(correlation_id, R::header_version(version), |out| {
            write(&mut out.copied);
            Ok(())
        })
    }

    /// As `push_response`, for a body that is `head` and then `rest`. With `is_shared`, `own_len` leaves `rest` out.
    pub fn push_encoded<R: HeaderVersion>(
        &mut self,
        correlation_id: i32,
        version: i16,
        head: &[u8],
        rest: Bytes,
        is_shared: bool,
    ) -> anyhow::Result<()> {
        self.shared_len = if is_shared { rest.len() } else { 0 };
        self.push_frame(correlation_id, R::header_version(version), |out| {
            out.copied.extend_from_slice(head);
            out.push_piece(rest);
            Ok(())
        })
    }

    fn push_frame(
        &mut self,
        correlation_id: i32,
        header_version: i16,
        push_body: impl FnOnce(&mut Self) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (start, pieces, held_len) = (self.copied.len(), self.held.len(), self.held_len);
        self.copied.put_i32(0);
        let len_before = self.len();
        self.copied.put_i32(correlation_id);
        if header_version >= 1 {
            self.copied.put_u8(0); // No tagged fields.
        }
        let size = push_body(self).and_then(|()| i32::try_from(self.len() - len_before).context("response too large"));
        match size {
            Ok(size) => self.copied[start..start + 4].copy_from_slice(&size.to_be_bytes()),
            Err(_) => {
                self.copied.truncate(start);
                self.held.truncate(pieces);
                self.held_len = held_len;
                self.reclaim();
            }
        }
        size.map(drop)
    }

    fn push_piece(&mut self, piece: Bytes) {
        if piece.len() < MIN_HELD_LEN {
            self.copied.extend_from_slice(&piece);
        } else {
            self.held_len += piece.len();
            self.held.push_back(Held { at: self.copied.len(), piece, is_detached: false });
        }
    }

    pub fn len(&self) -> usize {
        self.copied.len() - self.sent + self.held_len
    }

    /// What is unsent, apart from bytes whose memory is counted elsewhere.
    pub fn own_len(&self) -> usize {
        self.len() - self.shared_len.min(self.held_len)
    }

    /// Copies the pieces, since each may keep a much larger buffer that the cache has let go of.
    pub fn detach(&mut self) {
        for held in self.held.iter_mut().filter(|held| !held.is_detached && self.shared_len == 0) {
            (held.piece, held.is_detached) = (Bytes::copy_from_slice(&held.piece), true);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Fills the start of `into` with the first parts, and returns how many slices that took.
    pub fn io_slices<'a>(&'a self, into: &mut [IoSlice<'a>]) -> usize {
        into.iter_mut().zip(self.parts()).map(|(slice, part)| *slice = IoSlice::new(part.bytes)).count()
    }

    /// Drops the first `sent` bytes.
    pub fn advance(&mut self, mut sent: usize) {
        assert!(sent <= self.len(), "{sent} bytes sent out of {}", self.len());
        while let Some(held) = self.held.front_mut()
            && sent > held.at - self.sent
        {
            sent -= held.at - self.sent;
            self.sent = held.at;
            let of_piece = sent.min(held.piece.len());
            sent -= of_piece;
            self.held_len -= of_piece;
            held.piece.advance(of_piece);
            if held.piece.is_empty() {
                self.held.pop_front();
            }
        }
        self.sent += sent;
        self.reclaim();
    }

    fn reclaim(&mut self) {
        if self.is_empty() {
            (self.sent, self.shared_len) = (0, 0);
            self.copied.clear();
            if self.copied.capacity() > MAX_IDLE_BYTES {
                self.copied = Vec::new();
            }
            if self.held.capacity() > MAX_IDLE_PIECES {
                self.held = VecDeque::new();
            }
        } else if self.sent > MAX_IDLE_BYTES && self.sent / 4 >= self.copied.len() - self.sent {
            // A connection that never quite catches up must not keep all that it has ever sent.
            self.copied.drain(..self.sent);
            self.held.iter_mut().for_each(|held| held.at -= self.sent);
            self.sent = 0;
        }
    }
}

impl Unsent for Output {
    fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        let copied = |from, to| Part { bytes: &self.copied[from..to], owner: None };
        let mut from = self.sent;
        let up_to_last_piece = self.held.iter().flat_map(move |held| {
            [
                copied(std::mem::replace(&mut from, held.at), held.at),
                Part { bytes: &held.piece, owner: Some(&held.piece) },
            ]
        });
        let rest = copied(self.held.back().map_or(self.sent, |held| held.at), self.copied.len());
        up_to_last_piece.chain([rest]).filter(|part| !part.bytes.is_empty())
    }

    fn total_len(&self) -> usize {
        self.len()
    }

    fn held_len(&self) -> usize {
        self.held_len
    }
}
