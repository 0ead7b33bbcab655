//! sendmsg(2) with MSG_ZEROCOPY, and its notifications in the socket's error queue.
//!
//! io_uring's SEND_ZC is the same mechanism in the kernel. This form also works before Linux 6.0, and returns at once
//! with what the socket took, as every other send here does.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::task::Waker;

use bytes::Bytes;
use socket2::{MsgHdrMut, SockRef};

use super::run::Run;
use crate::runtime::wire::Wire;

// The libc crate lacks these.
const SO_ZEROCOPY: libc::c_int = 60;
const SO_EE_ORIGIN_ZEROCOPY: u8 = 5;
const SO_EE_CODE_ZEROCOPY_COPIED: u8 = 1;

/// The kernel is done with the sends from `first` to `last`.
#[derive(Clone, Copy)]
pub struct Notification {
    pub first: u32,
    pub last: u32,
    pub was_copied: bool,
}

impl Notification {
    pub fn covers(&self, number: u32) -> bool {
        number.wrapping_sub(self.first) <= self.last.wrapping_sub(self.first)
    }
}

pub fn allow(socket: &TcpStream) -> io::Result<()> {
    let on: libc::c_int = 1;
    let (value, len) = ((&raw const on).cast(), size_of_val(&on) as libc::socklen_t);
    // SAFETY: the call reads `len` bytes, which `on` has.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, SO_ZEROCOPY, value, len) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Gives the length that was sent, and the memory that must be kept until this send's notification.
pub fn send(wire: &Wire, waker: &Waker, run: &Run<'_>) -> io::Result<(usize, Vec<Bytes>)> {
    // The kernel borrows the headers too, and the output is about to write over its own.
    let headers: Vec<&[u8]> = run.pieces().iter().filter(|it| it.owner.is_none()).map(|it| it.bytes).collect();
    let headers = Bytes::from(headers.concat());
    let mut rest = &headers[..];
    let slices: Vec<IoSlice<'_>> = (run.pieces().iter())
        .map(|piece| match piece.owner {
            Some(_) => piece.bytes,
            None => rest.split_off(..piece.bytes.len()).expect("it has all that is not lent"),
        })
        .map(IoSlice::new)
        .collect();
    let sent = wire.send(waker, &slices, libc::MSG_ZEROCOPY)?;
    Ok((sent, run.start(sent).filter_map(|piece| piece.owner.cloned()).chain([headers]).collect()))
}

pub fn next_notification(socket: &TcpStream) -> Option<Notification> {
    #[repr(C)]
    struct Control {
        header: libc::cmsghdr,
        error: libc::sock_extended_err,
        offender: libc::sockaddr_in6,
    }
    loop {
        let mut control = MaybeUninit::<Control>::zeroed();
        // SAFETY: the slice is that struct's memory.
        let room = unsafe { std::slice::from_raw_parts_mut(control.as_mut_ptr().cast(), size_of::<Control>()) };
        let flags = libc::MSG_ERRQUEUE | libc::MSG_DONTWAIT;
        SockRef::from(socket).recvmsg(&mut MsgHdrMut::new().with_control(room), flags).ok()?;
        // SAFETY: it has only integers, and began as zeros.
        let Control { header, error, .. } = unsafe { control.assume_init() };
        let kind = (header.cmsg_level, header.cmsg_type);
        if matches!(kind, (libc::SOL_IP, libc::IP_RECVERR) | (libc::SOL_IPV6, libc::IPV6_RECVERR))
            && error.ee_origin == SO_EE_ORIGIN_ZEROCOPY
        {
            let was_copied = error.ee_code & SO_EE_CODE_ZEROCOPY_COPIED != 0;
            return Some(Notification { first: error.ee_info, last: error.ee_data, was_copied });
        }
    }
}
