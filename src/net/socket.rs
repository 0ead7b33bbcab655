//! A stream, with or without TLS.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::Shutdown;
use std::task::{Context, Poll, Waker, ready};

use bytes::{BufMut, BytesMut};

use crate::env::{Env, Stream, pending_if_blocked};
use crate::protocol::output::Output;
use crate::security::tls::Session;

const SLICES_PER_SEND: usize = 128;

pub struct Socket<S: Stream> {
    stream: S,
    tls: Option<Box<Session>>,
}

/// A socket that belongs to no shard, and may go to another thread.
pub struct ReleasedSocket<S: Stream> {
    stream: S::Released,
    tls: Option<Box<Session>>,
}

impl<S: Stream> ReleasedSocket<S> {
    pub fn new(stream: S::Released) -> Self {
        Self { stream, tls: None }
    }

    pub fn adopt(self) -> Socket<S> {
        Socket { stream: S::adopt(self.stream), tls: self.tls }
    }
}

impl<S: Stream> Socket<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, tls: None }
    }

    /// Does the TLS handshake, with its arithmetic on a helper thread. After an error the socket is of no more use.
    pub async fn secure(&mut self, env: &impl Env, mut session: Box<Session>) -> io::Result<&Session> {
        loop {
            poll_fn(|cx| poll_io(&mut self.stream, cx, |io| session.flush(io))).await?;
            if !session.is_handshaking() {
                return Ok(self.tls.insert(session));
            }
            let mut outcome = poll_fn(|cx| poll_io(&mut self.stream, cx, |io| session.listen(io))).await;
            if outcome.is_ok() {
                (outcome, session) = env.offload(move || (session.digest(), session)).await;
            }
            if let Err(error) = outcome {
                close_tls(&mut self.stream, &mut session);
                return Err(error);
            }
        }
    }

    /// The same connection, for another shard to adopt; this end must then be dropped. After an error it is unchanged.
    pub fn release(&mut self) -> io::Result<ReleasedSocket<S>> {
        Ok(ReleasedSocket { stream: self.stream.release()?, tls: self.tls.take() })
    }

    /// Tells the peer that nothing follows what has been sent.
    pub fn finish_sending(&mut self) -> io::Result<()> {
        if let Some(session) = &mut self.tls {
            close_tls(&mut self.stream, session);
        }
        self.stream.shut_down(Shutdown::Write)
    }

    /// Ends both directions. It fails only if they have ended already.
    pub(super) fn shut_down(&self) {
        _ = self.stream.shut_down(Shutdown::Both);
    }

    /// Appends up to `limit` bytes, within the buffer's capacity. Zero means that the peer has closed.
    pub fn poll_receive(&mut self, cx: &Context<'_>, buffer: &mut BytesMut, limit: usize) -> Poll<io::Result<usize>> {
        let limit = limit.min(buffer.capacity() - buffer.len());
        let room = &mut buffer.limit(limit);
        match &mut self.tls {
            Some(session) => poll_io(&mut self.stream, cx, |io| session.read(io, room)),
            None => self.stream.poll_receive(cx, room),
        }
    }

    /// Sends as much of `output` as one call takes. It must not be empty, and while this is pending it may only grow.
    pub fn poll_send(&mut self, cx: &Context<'_>, output: &mut Output) -> Poll<io::Result<()>> {
        let mut slices = [IoSlice::new(&[]); SLICES_PER_SEND];
        let count = output.io_slices(&mut slices);
        let sent = ready!(match &mut self.tls {
            Some(session) => poll_io(&mut self.stream, cx, |io| session.write(io, &slices[..count])),
            None => self.stream.poll_send(cx, &slices[..count], output),
        })?;
        output.advance(sent);
        Poll::Ready(Ok(()))
    }

    pub async fn send(&mut self, mut output: Output) -> io::Result<()> {
        while !output.is_empty() {
            poll_fn(|cx| self.poll_send(cx, &mut output)).await?;
        }
        Ok(())
    }
}

impl<S: Stream> Drop for Socket<S> {
    fn drop(&mut self) {
        if let Some(session) = &mut self.tls {
            close_tls(&mut self.stream, session);
        }
    }
}

/// Clients take a close without TLS's own alert for a fault. It is sent only if the stream has room.
fn close_tls(stream: &mut impl Stream, session: &mut Session) {
    _ = poll_io(stream, &Context::from_waker(Waker::noop()), |io| session.close(io));
}

/// A stream as the reader and writer that TLS is written against. It gives `WouldBlock` where the stream is pending.
struct NonBlocking<'a, S>(&'a mut S, &'a Context<'a>);

fn poll_io<S: Stream, T>(
    stream: &mut S,
    cx: &Context<'_>,
    work: impl FnOnce(&mut NonBlocking<'_, S>) -> io::Result<T>,
) -> Poll<io::Result<T>> {
    pending_if_blocked(work(&mut NonBlocking(stream, &Context::from_waker(cx.waker()))))
}

fn unless_pending(polled: Poll<io::Result<usize>>) -> io::Result<usize> {
    if let Poll::Ready(result) = polled { result } else { Err(ErrorKind::WouldBlock.into()) }
}

impl<S: Stream> Read for NonBlocking<'_, S> {
    fn read(&mut self, mut out: &mut [u8]) -> io::Result<usize> {
        unless_pending(self.0.poll_receive(self.1, &mut out))
    }
}

impl<S: Stream> Write for NonBlocking<'_, S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        unless_pending(self.0.poll_write(self.1, slices))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
