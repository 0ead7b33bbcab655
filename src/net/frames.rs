//! Cuts a connection's bytes into requests. Memory is taken as bytes arrive, never as a frame claims.

use std::io;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};

use super::Socket;
use crate::env::Stream;
use crate::security::tls::looks_like_tls;

const PREFIX_LEN: usize = 4;
const ARENA_LEN: usize = 128 << 10;
const RECEIVE_LEN: usize = 32 << 10;
/// After a large frame another is likely, and all of it that lands in the arena must be copied out again. The
/// read that ends one also takes this much of the next, which spares a read and its acknowledgement.
const PEEK_LEN: usize = 256;
/// A frame gets a buffer of its whole size at once only if the client has already delivered one about as large.
const FIRST_CAPACITY: usize = 16 << 10;
const MAX_TRUSTED_CAPACITY: usize = 2 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(
        "a request claims {size} bytes, but socket.request.max.bytes, a shard's part of memory.budget.bytes, \
         or before authentication sasl.server.max.receive.size, allows {limit}; is this a Kafka client?"
    )]
    BadSize { size: i32, limit: usize },
    #[error("the other end speaks TLS, and this end does not; check security.protocol")]
    Tls,
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct Frames {
    limit: usize,
    /// Received, and not yet cut.
    pending: Bytes,
    pending_is_in_arena: bool,
    /// A frame that did not arrive in one piece, and its size.
    partial: Option<(BytesMut, usize)>,
    last_len: usize,
    largest_len: usize,
}

impl Frames {
    pub fn new(limit: usize) -> Self {
        Self { limit, pending: Bytes::new(), pending_is_in_arena: false, partial: None, last_len: 0, largest_len: 0 }
    }

    /// Gives the limit as it was.
    pub fn lower_limit(&mut self, limit: usize) -> usize {
        let lower = self.limit.min(limit);
        std::mem::replace(&mut self.limit, lower)
    }

    pub fn raise_limit(&mut self, limit: usize) {
        self.limit = self.limit.max(limit);
    }

    /// The next request without its size prefix, or `None` once the peer has closed.
    pub fn poll_next(
        &mut self,
        cx: &Context<'_>,
        socket: &mut Socket<impl Stream>,
        arena: &mut BytesMut,
    ) -> Poll<Result<Option<Bytes>, ReadError>> {
        loop {
            if let Some(frame) = self.take()? {
                return Poll::Ready(Ok(Some(frame)));
            }
            if ready!(self.poll_receive(cx, socket, arena))? == 0 {
                return Poll::Ready(Ok(None));
            }
        }
    }

    /// The next request, if all of it has been received.
    pub fn take(&mut self) -> Result<Option<Bytes>, ReadError> {
        let frame = self.cut()?;
        if let Some(frame) = &frame {
            (self.last_len, self.largest_len) = (frame.len(), self.largest_len.max(frame.len()));
        }
        Ok(frame)
    }

    /// How much has been received and not taken.
    pub fn held_len(&self) -> usize {
        self.pending.len() + self.partial.as_ref().map_or(0, |(buffer, _)| buffer.len())
    }

    /// The size of the frame that has partly arrived, or 0.
    pub fn announced_len(&self) -> usize {
        self.partial.as_ref().map_or(0, |&(_, len)| len)
    }

    /// Whether the peer has delivered a frame about as large as the one that it has announced.
    pub fn is_size_usual(&self) -> bool {
        self.announced_len() <= 2 * self.largest_len
    }

    /// Stops holding the arena, which is shared, before a wait that may be long.
    pub fn detach(&mut self) {
        if std::mem::take(&mut self.pending_is_in_arena) {
            self.pending = Bytes::copy_from_slice(&self.pending);
        }
    }

    fn cut(&mut self) -> Result<Option<Bytes>, ReadError> {
        if self.partial.is_some() {
            let Some((mut buffer, len)) = self.partial.take_if(|(buffer, len)| buffer.len() >= *len) else {
                return Ok(None);
            };
            self.pending = Bytes::copy_from_slice(&buffer[len..]);
            buffer.truncate(len);
            return Ok(Some(buffer.freeze()));
        }
        let Some(&prefix) = self.pending.first_chunk::<PREFIX_LEN>() else { return Ok(None) };
        let (size, limit) = (i32::from_be_bytes(prefix), self.limit);
        let refusal = || if looks_like_tls(prefix) { ReadError::Tls } else { ReadError::BadSize { size, limit } };
        let len = usize::try_from(size).ok().filter(|&len| len <= limit).ok_or_else(refusal)?;
        self.pending.advance(PREFIX_LEN);
        if self.pending.len() >= len {
            return Ok(Some(self.pending.split_to(len)));
        }
        let trusted = (2 * self.largest_len).clamp(FIRST_CAPACITY, MAX_TRUSTED_CAPACITY).max(2 * self.pending.len());
        let mut buffer = BytesMut::with_capacity((len + PEEK_LEN).min(trusted));
        buffer.extend_from_slice(&std::mem::take(&mut self.pending));
        self.partial = Some((buffer, len));
        Ok(None)
    }

    /// One read from the socket, for when `take` has nothing. Zero means that the peer has closed.
    pub fn poll_receive(
        &mut self,
        cx: &Context<'_>,
        socket: &mut Socket<impl Stream>,
        arena: &mut BytesMut,
    ) -> Poll<io::Result<usize>> {
        if let Some((buffer, len)) = &mut self.partial {
            if buffer.len() == buffer.capacity() {
                let mut larger = BytesMut::with_capacity((*len + PEEK_LEN).min(2 * buffer.len()));
                larger.extend_from_slice(buffer);
                *buffer = larger;
            }
            return socket.poll_receive(cx, buffer, *len + PEEK_LEN - buffer.len());
        }
        self.detach();
        if arena.capacity() < RECEIVE_LEN && !arena.try_reclaim(RECEIVE_LEN) {
            *arena = BytesMut::with_capacity(ARENA_LEN);
        }
        // At most three bytes of a size prefix are left over.
        arena.extend_from_slice(&self.pending);
        let received = socket.poll_receive(cx, arena, if self.last_len > RECEIVE_LEN { PEEK_LEN } else { RECEIVE_LEN });
        if let Poll::Ready(Ok(1..)) = received {
            (self.pending, self.pending_is_in_arena) = (arena.split().freeze(), true);
        }
        arena.clear();
        received
    }
}
