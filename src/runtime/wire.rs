//! The calls on a socket. None of them blocks, and each gives `WouldBlock` only after it has arranged to wake `waker`.

use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::rc::Rc;
use std::task::Waker;

use socket2::SockRef;

use super::readiness::Watch;

/// A socket, in blocking mode or not, on this thread.
pub struct Wire {
    /// Shared with the account of its lent pages, which may outlast this.
    socket: Rc<TcpStream>,
    watch: Watch,
}

impl Wire {
    pub fn new(socket: TcpStream) -> Self {
        Self { socket: Rc::new(socket), watch: Watch::default() }
    }

    pub fn socket(&self) -> &Rc<TcpStream> {
        &self.socket
    }

    /// For a socket that is not in blocking mode. A call after the first gives the outcome, once there is one.
    pub fn connect(&self, waker: &Waker, address: SocketAddr) -> io::Result<()> {
        match SockRef::from(&self.socket).connect(&address.into()) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EINPROGRESS | libc::EALREADY)) => {
                self.watch.wake_to_write(self.socket.as_fd(), waker);
                Err(ErrorKind::WouldBlock.into())
            }
            result => result,
        }
    }

    pub fn send(&self, waker: &Waker, slices: &[IoSlice<'_>], flags: libc::c_int) -> io::Result<usize> {
        let (socket, flags) = (SockRef::from(&self.socket), flags | libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL);
        let sent = match slices {
            [only] => socket.send_with_flags(only, flags),
            _ => socket.send_vectored_with_flags(slices, flags),
        };
        if sent.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            self.watch.wake_to_write(self.socket.as_fd(), waker);
        }
        sent
    }

    pub fn receive(&self, waker: &Waker, out: &mut [MaybeUninit<u8>]) -> io::Result<usize> {
        if !self.watch.is_drained() {
            match SockRef::from(&self.socket).recv_with_flags(out, libc::MSG_DONTWAIT) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Ok(len) if (1..out.len()).contains(&len) => {
                    self.watch.note_short_read();
                    return Ok(len);
                }
                result => return result,
            }
        }
        self.watch.wake_to_read(self.socket.as_fd(), waker);
        Err(ErrorKind::WouldBlock.into())
    }
}
