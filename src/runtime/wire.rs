//! glommio's stream as a reader and writer that never blocks, which is what TLS is written against.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_lite::{AsyncRead, AsyncWrite};
use glommio::net::TcpStream;
use socket2::SockRef;

/// Gives `WouldBlock` only after it has arranged for the task to be woken.
pub struct Wire<'a, 'b> {
    stream: &'a mut TcpStream,
    cx: &'a mut Context<'b>,
}

impl<'a, 'b> Wire<'a, 'b> {
    pub fn poll<T>(
        stream: &'a mut TcpStream,
        cx: &'a mut Context<'b>,
        work: impl FnOnce(&mut Self) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        match work(&mut Self { stream, cx }) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Poll::Pending,
            result => Poll::Ready(result),
        }
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        descriptor(self.stream)
    }

    /// glommio's vectored write sends only the first slice, so it is used only to wait for room.
    pub fn write_with(&mut self, slices: &[IoSlice<'_>], flags: libc::c_int) -> io::Result<usize> {
        let flags = flags | libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        let sent = SockRef::from(&self.descriptor()).send_vectored_with_flags(slices, flags);
        match sent {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                unless_pending(Pin::new(&mut *self.stream).poll_write(self.cx, &slices[0]))
            }
            result => result,
        }
    }
}

impl Read for Wire<'_, '_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        unless_pending(Pin::new(&mut *self.stream).poll_read(self.cx, out))
    }
}

impl Write for Wire<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.write_with(slices, 0)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn descriptor(stream: &TcpStream) -> BorrowedFd<'_> {
    // SAFETY: the stream keeps the descriptor open for as long as it is borrowed.
    unsafe { BorrowedFd::borrow_raw(stream.as_raw_fd()) }
}

fn unless_pending(poll: Poll<io::Result<usize>>) -> io::Result<usize> {
    match poll {
        Poll::Ready(result) => result,
        Poll::Pending => Err(ErrorKind::WouldBlock.into()),
    }
}
