//! Streams of bytes, as TCP gives them.

use std::io::{self, ErrorKind, IoSlice};
use std::net::Shutdown;
use std::task::{Context, Poll};

use bytes::{BufMut, Bytes};

/// One end of a connection, on one core. Dropping it closes it.
pub trait Stream: Sized + 'static {
    /// The same end while it belongs to no core.
    type Released;

    fn adopt(released: Self::Released) -> Self;

    /// For another core to adopt. This value must then be dropped. After an error it is unchanged.
    fn release(&mut self) -> io::Result<Self::Released>;

    /// Adds what has arrived to `into`, which must have room. Zero means that the peer has closed.
    fn poll_receive(&mut self, cx: &Context<'_>, into: &mut impl BufMut) -> Poll<io::Result<usize>>;

    /// Copies as much of `slices` as there is room for, and says how much that was. TLS sends its records so.
    fn poll_write(&mut self, cx: &Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>>;

    /// As `poll_write`, but it may keep parts of `unsent` in place of copying them. `slices` are the first parts.
    fn poll_send(&mut self, cx: &Context<'_>, slices: &[IoSlice<'_>], _: &impl Unsent) -> Poll<io::Result<usize>> {
        self.poll_write(cx, slices)
    }

    fn shut_down(&self, how: Shutdown) -> io::Result<()>;
}

/// For a call that gives `WouldBlock` only after it has arranged for the task to be woken.
pub fn pending_if_blocked<T>(result: io::Result<T>) -> Poll<io::Result<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Poll::Pending,
        result => Poll::Ready(result),
    }
}

/// The bytes that are queued for a stream.
pub trait Unsent {
    /// In order. None is empty.
    fn parts(&self) -> impl Iterator<Item = Part<'_>>;

    fn total_len(&self) -> usize;

    /// Of the parts that have an owner.
    fn held_len(&self) -> usize;
}

#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub bytes: &'a [u8],
    /// What keeps the bytes as they are after the queue has gone on. Copied ones have none.
    pub owner: Option<&'a Bytes>,
}
