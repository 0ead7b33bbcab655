//! A connection's receive buffer, kept small so that bytes are still in the CPU's cache when they are checked.

use std::io::{ErrorKind, Read};

use anyhow::{Result, bail};
use mio::event::Event;

use super::link::Socket;

/// From this size on, a read stops just after the piece that is wanted, so that little is left over to move.
const LARGE_PIECE: usize = 32 << 10;
/// Enough for the headers that say how large the next piece is.
const LOOKAHEAD: usize = 1 << 10;
/// `wanted` is only what the broker claims, so the buffer grows no further than this beyond what has arrived.
const MAX_GROWTH: usize = 32 << 20;

pub struct Inbox {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    read_size: usize,
    readable: bool,
    closing: bool,
}

impl Inbox {
    pub fn new(read_size: usize) -> Self {
        Self { buffer: Vec::new(), start: 0, end: 0, read_size, readable: false, closing: false }
    }

    pub fn on_event(&mut self, event: &Event) {
        self.closing |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.closing;
    }

    pub fn readable(&self) -> bool {
        self.readable
    }

    /// Reads once, making room for `wanted` unread bytes in one piece, which must be more than are here.
    pub fn fill(&mut self, socket: &mut Socket, wanted: usize) -> Result<()> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let limit = if wanted >= LARGE_PIECE { wanted + LOOKAHEAD } else { self.read_size.max(wanted + LOOKAHEAD) };
        let limit = limit.min(self.end + MAX_GROWTH);
        if self.buffer.len() < limit {
            self.buffer.resize(limit, 0);
        }
        match socket.read(&mut self.buffer[self.end..limit]) {
            Ok(0) => bail!("the broker closed the connection"),
            Ok(count) => {
                self.end += count;
                // A short read emptied the socket. More bytes bring a new event; a close already seen does not.
                // TLS gives whole records only, so its reads are short whatever the socket holds.
                self.readable = self.end == limit || self.closing || socket.has_tls();
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.readable = false,
            Err(error) => bail!("the connection failed: {error}"),
        }
        Ok(())
    }

    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Drops all but the last `left` unread bytes.
    pub fn keep(&mut self, left: usize) {
        self.start = self.end - left;
    }
}
