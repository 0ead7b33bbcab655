//! A TCP connection on this shard's reactor, with or without TLS.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::task::{Context, Poll, Waker, ready};

use bytes::BytesMut;
use glommio::net::TcpStream;
use socket2::SockRef;

use super::Runtime;
use super::splice::Splicer;
use super::wire::{Wire, descriptor};
use crate::env::Env;
use crate::protocol::output::Output;
use crate::security::tls::Session;

const SLICES_PER_SEND: usize = 128;

pub struct Socket {
    stream: TcpStream,
    tls: Option<Box<Session>>,
    splicer: Splicer,
}

/// A connection that belongs to no reactor, and may go to another thread.
pub struct LooseSocket {
    stream: std::net::TcpStream,
    tls: Option<Box<Session>>,
}

impl From<std::net::TcpStream> for LooseSocket {
    fn from(stream: std::net::TcpStream) -> Self {
        Self { stream, tls: None }
    }
}

impl Socket {
    pub fn adopt(LooseSocket { stream, tls }: LooseSocket) -> Self {
        // SAFETY: the descriptor is an open TCP socket, and its only owner has just given it up.
        Self { stream: unsafe { TcpStream::from_raw_fd(stream.into_raw_fd()) }, tls, splicer: Splicer::default() }
    }

    pub(super) async fn connect(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect(address).await?;
        // Dialling a local port that nobody listens on can, rarely, connect a socket to itself.
        if stream.local_addr()? == address {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        stream.set_nodelay(true)?;
        Ok(Self { stream, tls: None, splicer: Splicer::default() })
    }

    /// Does the TLS handshake, with its arithmetic on a helper thread. After an error the socket is of no more use.
    pub async fn secure(&mut self, env: &Runtime, mut session: Box<Session>) -> io::Result<&Session> {
        loop {
            poll_fn(|cx| Wire::poll(&mut self.stream, cx, |wire| session.flush(wire))).await?;
            if !session.is_handshaking() {
                return Ok(self.tls.insert(session));
            }
            let mut outcome = poll_fn(|cx| Wire::poll(&mut self.stream, cx, |wire| session.listen(wire))).await;
            if outcome.is_ok() {
                (outcome, session) = env.offload(move || (session.digest(), session)).await;
            }
            if let Err(error) = outcome {
                say_goodbye(&mut self.stream, &mut session);
                return Err(error);
            }
        }
    }

    /// The same connection, for another shard to adopt; this end must then be dropped. After an error it is unchanged.
    /// glommio does not give a descriptor back.
    pub fn release(&mut self) -> io::Result<LooseSocket> {
        if self.holds_pages() {
            return Err(io::Error::other("the peer has yet to take pages that this shard answers for"));
        }
        Ok(LooseSocket { stream: descriptor(&self.stream).try_clone_to_owned()?.into(), tls: self.tls.take() })
    }

    /// Whether closing it now would reset it.
    pub fn holds_pages(&mut self) -> bool {
        self.splicer.holds_pages(descriptor(&self.stream))
    }

    /// For when the process ends, and with it the need to count.
    pub fn leave_pages_to_kernel(&mut self) {
        self.splicer.forget();
    }

    /// Tells the peer that nothing follows what has been sent.
    pub fn finish_sending(&mut self) -> io::Result<()> {
        if let Some(session) = &mut self.tls {
            say_goodbye(&mut self.stream, session);
        }
        SockRef::from(&descriptor(&self.stream)).shutdown(std::net::Shutdown::Write)
    }

    /// Appends up to `limit` bytes, within the buffer's capacity. Zero means that the peer has closed.
    pub fn poll_receive(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        let spare = buffer.spare_capacity_mut();
        // SAFETY: the memory is ours and in bounds. It may be uninitialised, but recv(2) and rustls only write to it.
        let room = unsafe { std::slice::from_raw_parts_mut(spare.as_mut_ptr().cast::<u8>(), spare.len().min(limit)) };
        let received = ready!(Wire::poll(&mut self.stream, cx, |wire| match &mut self.tls {
            Some(session) => session.read(wire, room),
            None => io::Read::read(wire, room),
        }))?;
        // A request shows that the response before it has arrived, and its pages can go to other connections.
        self.holds_pages();
        // SAFETY: that many bytes of the spare capacity have been filled.
        unsafe { buffer.set_len(buffer.len() + received) };
        Poll::Ready(Ok(received))
    }

    /// Sends as much of `output` as one call takes. It must not be empty, and while this is pending it may only grow.
    pub fn poll_send(&mut self, cx: &mut Context<'_>, output: &mut Output) -> Poll<io::Result<()>> {
        let mut slices = [IoSlice::new(&[]); SLICES_PER_SEND];
        let count = output.io_slices(&mut slices);
        let sent = ready!(Wire::poll(&mut self.stream, cx, |wire| match &mut self.tls {
            Some(session) => session.write(wire, &slices[..count]),
            None => self.splicer.send(wire, &slices[..count]),
        }))?;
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

impl Drop for Socket {
    fn drop(&mut self) {
        if let Some(session) = &mut self.tls {
            say_goodbye(&mut self.stream, session);
        }
        self.splicer.close(descriptor(&self.stream));
    }
}

/// Clients take a close without TLS's own alert for a fault. It is sent only if the socket has room.
fn say_goodbye(stream: &mut TcpStream, session: &mut Session) {
    _ = Wire::poll(stream, &mut Context::from_waker(Waker::noop()), |wire| session.close(wire));
}
