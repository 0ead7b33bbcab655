//! What the kernel says of a socket. One that will not say gives zeros, and so is lent nothing.

use std::mem::MaybeUninit;
use std::net::TcpStream;
use std::os::fd::AsRawFd;

/// The size of the send buffer, and how much of it is in use, the kernel's own overhead included.
pub fn send_queue(socket: &TcpStream) -> (usize, usize) {
    // SAFETY: any bits are an integer.
    let info: [u32; libc::SK_MEMINFO_WMEM_QUEUED as usize + 1] =
        unsafe { get(socket, libc::SOL_SOCKET, libc::SO_MEMINFO) };
    (info[libc::SK_MEMINFO_SNDBUF as usize] as usize, info[libc::SK_MEMINFO_WMEM_QUEUED as usize] as usize)
}

/// How many bytes the peer last said that it has room for.
pub fn peer_window(socket: &TcpStream) -> usize {
    // SAFETY: the struct has only integers.
    unsafe { get::<libc::tcp_info>(socket, libc::IPPROTO_TCP, libc::TCP_INFO) }.tcpi_snd_wnd as usize
}

/// # Safety
/// Any bits must be a `T`.
unsafe fn get<T>(socket: &TcpStream, level: libc::c_int, name: libc::c_int) -> T {
    let (mut value, mut len) = (MaybeUninit::<T>::zeroed(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the call writes at most `len` bytes, which `value` has.
    unsafe {
        libc::getsockopt(socket.as_raw_fd(), level, name, value.as_mut_ptr().cast(), &raw mut len);
        value.assume_init()
    }
}
