//! The buffer that a thread decompresses into. It grows with what a codec produces, not with what a stream claims.

use std::cell::Cell;

use super::DecompressError;

const FIRST_LEN: usize = 64 << 10;
/// Holds the batches of a client with default settings. Anything larger is freed after use.
const MAX_KEPT_LEN: usize = 1 << 20;

thread_local! {
    static KEPT: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

pub struct Scratch {
    /// Initialised throughout, so that reuse costs no zeroing.
    buffer: Vec<u8>,
    filled: usize,
    limit: usize,
}

impl Scratch {
    pub fn new(limit: usize) -> Self {
        let mut buffer = KEPT.take();
        if buffer.is_empty() {
            buffer = vec![0; FIRST_LEN];
        }
        Self { buffer, filled: 0, limit }
    }

    pub fn filled(&self) -> &[u8] {
        &self.buffer[..self.filled]
    }

    /// The space after what is filled, up to the limit.
    pub fn room(&mut self) -> &mut [u8] {
        let end = self.buffer.len().min(self.limit);
        &mut self.buffer[self.filled..end]
    }

    pub fn advance(&mut self, written: usize) {
        self.filled += written;
    }

    /// Fails if `len` more bytes would pass the limit.
    pub fn allows(&self, len: usize) -> Result<(), DecompressError> {
        if len <= self.limit - self.filled { Ok(()) } else { Err(DecompressError::TooLarge { limit: self.limit }) }
    }

    /// Doubles the buffer, so that a codec which starts again each time repeats a bounded share of its work.
    pub fn grow(&mut self) -> Result<(), DecompressError> {
        let len = self.buffer.len();
        if len >= self.limit {
            return Err(DecompressError::TooLarge { limit: self.limit });
        }
        let more = len.min(self.limit - len);
        self.buffer.reserve_exact(more);
        self.buffer.resize(len + more, 0);
        Ok(())
    }

    /// The next `len` bytes, which count as filled.
    pub fn extend(&mut self, len: usize) -> Result<&mut [u8], DecompressError> {
        self.allows(len)?;
        while self.room().len() < len {
            self.grow()?;
        }
        self.filled += len;
        Ok(&mut self.buffer[self.filled - len..self.filled])
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.buffer.len() <= MAX_KEPT_LEN {
            KEPT.set(std::mem::take(&mut self.buffer));
        }
    }
}
