//! The calls on a socket. None of them blocks.

use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use socket2::SockRef;

use super::readiness::Watch;

/// A socket, in blocking mode or not, on this thread.
pub struct Stream {
    /// Shared with the account of its lent pages, which may outlast this.
    socket: Rc<TcpStream>,
    watch: Watch,
}

impl From<TcpStream> for Stream {
    fn from(socket: TcpStream) -> Self {
        Self { socket: Rc::new(socket), watch: Watch::default() }
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Stream {
    pub fn socket(&self) -> &Rc<TcpStream> {
        &self.socket
    }

    pub fn poll<T>(&mut self, cx: &Context<'_>, work: impl FnOnce(&mut Wire) -> io::Result<T>) -> Poll<io::Result<T>> {
        match work(&mut Wire { stream: self, waker: cx.waker() }) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Poll::Pending,
            result => Poll::Ready(result),
        }
    }
}

/// Gives `WouldBlock` only after it has arranged for the task to be woken.
pub struct Wire<'a> {
    stream: &'a mut Stream,
    waker: &'a Waker,
}

impl Wire<'_> {
    pub fn socket(&self) -> &Rc<TcpStream> {
        self.stream.socket()
    }

    /// For a socket that is not in blocking mode. A call after the first gives the outcome, once there is one.
    pub fn connect(&mut self, address: SocketAddr) -> io::Result<()> {
        let Stream { socket, watch } = &mut *self.stream;
        match SockRef::from(&*socket).connect(&address.into()) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EINPROGRESS | libc::EALREADY)) => {
                watch.wake_to_write(socket.as_fd(), self.waker);
                Err(ErrorKind::WouldBlock.into())
            }
            result => result,
        }
    }

    pub fn write_with(&mut self, slices: &[IoSlice<'_>], flags: libc::c_int) -> io::Result<usize> {
        let (Stream { socket, watch }, flags) = (&mut *self.stream, flags | libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL);
        let sent = match slices {
            [only] => SockRef::from(&*socket).send_with_flags(only, flags),
            _ => SockRef::from(&*socket).send_vectored_with_flags(slices, flags),
        };
        if sent.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            watch.wake_to_write(socket.as_fd(), self.waker);
        }
        sent
    }

    pub fn receive(&mut self, out: &mut [MaybeUninit<u8>]) -> io::Result<usize> {
        let Stream { socket, watch } = &mut *self.stream;
        if !watch.is_drained() {
            match SockRef::from(&*socket).recv_with_flags(out, libc::MSG_DONTWAIT) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Ok(len) if (1..out.len()).contains(&len) => {
                    watch.note_short_read();
                    return Ok(len);
                }
                result => return result,
            }
        }
        watch.wake_to_read(socket.as_fd(), self.waker);
        Err(ErrorKind::WouldBlock.into())
    }
}
