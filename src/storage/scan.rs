//! Walks the batches of a segment file, trusting nothing in it.

use std::io;
use std::ops::Range;

use bytes::Bytes;

use super::records::{Records, header_across};
use crate::env::{BLOCK, File, align_down};
use crate::protocol::batch::{HEADER_LEN, Header};
use crate::protocol::marker::Marker;
use crate::types::{Offset, checksum};

/// A batch's checksum covers its bytes from here on.
const CHECKED_FROM: usize = 21;
/// Several times a marker's length, so that a damaged header cannot make us hold much.
const MAX_MARKER_LEN: usize = 1024;

pub const WRONG_DIGEST: &str = "a batch before it has the wrong offset";

pub trait Source {
    /// Some of the file's bytes from `position` on, or none if it ends there.
    async fn bytes_at(&mut self, position: u64) -> Result<Bytes, Fault>;
}

/// Reads a file past the caches, so many bytes at a time.
pub struct Direct<'a, F>(pub &'a F, pub usize);

impl<F: File> Direct<'_, F> {
    pub async fn read_from(&self, position: u64) -> io::Result<Bytes> {
        let blocks = self.0.read(align_down(position), self.1).await?;
        Ok(blocks.slice(((position % BLOCK) as usize).min(blocks.len())..))
    }
}

impl<F: File> Source for Direct<'_, F> {
    async fn bytes_at(&mut self, position: u64) -> Result<Bytes, Fault> {
        Ok(self.read_from(position).await?)
    }
}

#[derive(Debug)]
pub enum Fault {
    Io(io::Error),
    Invalid {
        position: u64,
        /// Where the intact batches before it end, if any was read.
        offset: Option<Offset>,
        why: &'static str,
    },
    /// The segment has been deleted or replaced.
    Gone,
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

pub struct Scanner<S> {
    source: S,
    /// The bytes that are left to walk.
    range: Range<u64>,
    window: Bytes,
    /// Where `range.start` lies in `window`.
    at: usize,
    following: Option<Bytes>,
    expected: Option<Offset>,
    gaps_until: Option<Offset>,
    /// Where the kept bytes start in `window`.
    kept_from: Option<usize>,
    kept: Records,
}

impl<S: Source> Scanner<S> {
    /// `expected` is the base offset of the first batch, if that is known.
    pub fn new(source: S, range: Range<u64>, expected: Option<Offset>) -> Self {
        let (window, kept) = (Bytes::new(), Records::default());
        Self { source, range, window, at: 0, following: None, expected, gaps_until: None, kept_from: None, kept }
    }

    /// For a compacted segment, whose offsets need only rise and stay below `end`.
    pub fn with_gaps_until(self, end: Option<Offset>) -> Self {
        Self { gaps_until: end, ..self }
    }

    pub fn position(&self) -> u64 {
        self.range.start
    }

    /// Where the batches so far end, if that is known.
    pub fn expected(&self) -> Option<Offset> {
        self.expected
    }

    pub fn source(&mut self) -> &mut S {
        &mut self.source
    }

    pub fn invalid(&self, why: &'static str) -> Fault {
        Fault::Invalid { position: self.position(), offset: self.expected, why }
    }

    /// The next batch's header, or `None` at the end of the range.
    pub async fn peek(&mut self) -> Result<Option<Header>, Fault> {
        if self.range.is_empty() {
            return Ok(None);
        }
        self.fill().await?;
        let rest = &self.window[self.at..];
        if rest.len() < HEADER_LEN && self.following.is_none() {
            self.following = Some(self.source.bytes_at(self.range.start + rest.len() as u64).await?);
        }
        let header = header_across(rest, self.following.as_deref().unwrap_or_default());
        let header = header.ok_or_else(|| self.invalid("no batch starts there"))?;
        if header.len as u64 > self.range.end - self.range.start {
            return Err(self.invalid("the batch there runs past the end"));
        }
        // The checksum does not cover the base offset.
        let is_in_place = match self.gaps_until {
            None => self.expected.is_none_or(|expected| expected == header.base_offset),
            Some(end) => self.expected <= Some(header.base_offset) && header.next_offset() <= end,
        };
        if !is_in_place {
            return Err(self.invalid("the batch there has the wrong offset"));
        }
        Ok(Some(header))
    }

    /// Moves past the batch that `peek` gave, checking it.
    pub async fn verify(&mut self, header: &Header) -> Result<(), Fault> {
        let position = self.position();
        let mut crc = 0;
        self.advance(CHECKED_FROM, |_| {}).await?;
        self.advance(header.len - CHECKED_FROM, |bytes| crc = checksum::append(crc, bytes)).await?;
        self.expected = Some(header.next_offset());
        let (offset, why) = (Some(header.base_offset), "the batch there fails its checksum");
        if crc == header.crc { Ok(()) } else { Err(Fault::Invalid { position, offset, why }) }
    }

    /// Moves past the batch that `peek` gave without checking it, if that spares a read. Nothing may be being kept.
    pub fn skip_unread(&mut self, header: &Header) -> bool {
        let is_unread = header.len > self.window.len() - self.at;
        if is_unread {
            (self.window, self.at, self.following) = (Bytes::new(), 0, None);
            self.range.start += header.len as u64;
            self.expected = Some(header.next_offset());
        }
        is_unread
    }

    /// As `verify`, and gives what the batch says if it is a marker. Nothing else may be being kept.
    pub async fn verify_for_replay(&mut self, header: &Header) -> Result<Option<Marker>, Fault> {
        if !header.is_control() || header.len > MAX_MARKER_LEN {
            return self.verify(header).await.map(|()| None);
        }
        self.keep();
        self.verify(header).await?;
        Ok(Marker::read(&self.take_kept().into_bytes()))
    }

    /// Keeps every byte that is passed from here on.
    pub fn keep(&mut self) {
        self.kept_from.get_or_insert(self.at);
    }

    /// Gives what was kept, and keeps no more.
    pub fn take_kept(&mut self) -> Records {
        if let Some(from) = self.kept_from.take() {
            self.kept.push(self.window.slice(from..self.at));
        }
        std::mem::take(&mut self.kept)
    }

    async fn advance(&mut self, mut len: usize, mut visit: impl FnMut(&[u8])) -> Result<(), Fault> {
        while len > 0 {
            self.fill().await?;
            let step = len.min(self.window.len() - self.at);
            visit(&self.window[self.at..self.at + step]);
            self.at += step;
            self.range.start += step as u64;
            len -= step;
        }
        Ok(())
    }

    async fn fill(&mut self) -> Result<(), Fault> {
        if self.at < self.window.len() {
            return Ok(());
        }
        if let Some(from) = &mut self.kept_from {
            self.kept.push(self.window.slice(*from..));
            *from = 0;
        }
        self.window = match self.following.take() {
            Some(window) => window,
            None => self.source.bytes_at(self.range.start).await?,
        };
        self.at = 0;
        if self.window.is_empty() { Err(self.invalid("the file ends there")) } else { Ok(()) }
    }
}
