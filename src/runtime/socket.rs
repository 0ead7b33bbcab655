//! A TCP connection on this shard's reactor.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use futures_lite::{AsyncRead, AsyncWrite};
use glommio::net::TcpStream;
use socket2::SockRef;

use crate::protocol::output::Output;

const SLICES_PER_SEND: usize = 128;

pub struct Socket(TcpStream);

impl Socket {
    pub fn adopt(stream: std::net::TcpStream) -> Self {
        // SAFETY: the descriptor is an open TCP socket, and its only owner has just given it up.
        Self(unsafe { TcpStream::from_raw_fd(stream.into_raw_fd()) })
    }

    pub(super) async fn connect(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect(address).await?;
        // Dialling a local port that nobody listens on can, rarely, connect a socket to itself.
        if stream.local_addr()? == address {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        stream.set_nodelay(true)?;
        Ok(Self(stream))
    }

    fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the stream keeps the descriptor open for as long as it is borrowed.
        unsafe { BorrowedFd::borrow_raw(self.0.as_raw_fd()) }
    }

    /// The same connection, for another shard to adopt. glommio does not give a descriptor back.
    pub fn duplicate(&self) -> io::Result<std::net::TcpStream> {
        self.fd().try_clone_to_owned().map(Into::into)
    }

    /// Tells the peer that nothing follows what has been sent.
    pub fn finish_sending(&self) -> io::Result<()> {
        SockRef::from(&self.fd()).shutdown(std::net::Shutdown::Write)
    }

    /// Appends up to `limit` bytes, within the buffer's capacity. Zero means that the peer has closed.
    pub fn poll_receive(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        let spare = buffer.spare_capacity_mut();
        // SAFETY: the memory is ours and in bounds. It may be uninitialised, but glommio only hands it to recv(2).
        let room = unsafe { std::slice::from_raw_parts_mut(spare.as_mut_ptr().cast::<u8>(), spare.len().min(limit)) };
        let received = ready!(Pin::new(&mut self.0).poll_read(cx, room))?;
        // SAFETY: the kernel has filled that many bytes of the spare capacity.
        unsafe { buffer.set_len(buffer.len() + received) };
        Poll::Ready(Ok(received))
    }

    /// Sends as much of `output` as one call takes. It must not be empty.
    pub fn poll_send(&mut self, cx: &mut Context<'_>, output: &mut Output) -> Poll<io::Result<()>> {
        let mut slices = [IoSlice::new(&[]); SLICES_PER_SEND];
        let count = output.io_slices(&mut slices);
        let sent = ready!(self.poll_send_slices(cx, &slices[..count]))?;
        output.advance(sent);
        Poll::Ready(Ok(()))
    }

    /// glommio's vectored write sends only the first slice, so it is used only to wait for room.
    fn poll_send_slices(&mut self, cx: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let sent = SockRef::from(&self.fd()).send_vectored_with_flags(slices, libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL);
        match sent {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Pin::new(&mut self.0).poll_write(cx, &slices[0]),
            result => Poll::Ready(result),
        }
    }
}
