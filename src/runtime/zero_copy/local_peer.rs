//! Asks the kernel how much a peer on this host has yet to read, through sock_diag(7).
//!
//! Such a peer acknowledges lent pages while they still lie in its receive queue, where 64 KiB can keep a whole huge
//! page alive. Only the queue's length tells when they have gone.

use std::cell::OnceCell;
use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};

use bytes::BufMut;
use socket2::{Domain, Socket, Type};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// An `nlmsghdr` and an `inet_diag_req_v2`.
const REQUEST_LEN: usize = 72;
/// Where an answer has its type, and then either an error or `idiag_rqueue`.
const TYPE_AT: usize = 4;
const ERROR_AT: usize = 16;
const UNREAD_AT: usize = 72;

thread_local! {
    static NETLINK: OnceCell<Socket> = const { OnceCell::new() };
}

/// The socket at the other end of a connection.
#[derive(Clone, Copy)]
pub struct LocalPeer {
    there: SocketAddr,
    here: SocketAddr,
}

impl LocalPeer {
    /// `None` unless the peer is in this network namespace, and the kernel will tell of it.
    pub fn of(socket: &TcpStream) -> Option<Self> {
        let peer = Self { there: socket.peer_addr().ok()?, here: socket.local_addr().ok()? };
        let is_local = peer.there.ip() == peer.here.ip() || peer.there.ip().to_canonical().is_loopback();
        (is_local && matches!(peer.unread_bytes(), Ok(Some(_)))).then_some(peer)
    }

    /// `None` once its socket has gone.
    pub fn unread_bytes(&self) -> io::Result<Option<u32>> {
        NETLINK.with(|netlink| {
            if netlink.get().is_none() {
                let protocol = Some(libc::NETLINK_SOCK_DIAG.into());
                _ = netlink.set(Socket::new(Domain::from(libc::AF_NETLINK), Type::DGRAM.nonblocking(), protocol)?);
            }
            let mut netlink = netlink.get().expect("it was just opened");
            // The kernel answers within the send. What does not fit the buffer is dropped.
            netlink.send(&self.request())?;
            let mut answer = [0; UNREAD_AT + 4];
            let len = netlink.read(&mut answer)?;
            let field = |at: usize| i32::from_ne_bytes(std::array::from_fn(|byte| answer[at + byte]));
            if len == answer.len() && answer[TYPE_AT..].starts_with(&SOCK_DIAG_BY_FAMILY.to_ne_bytes()) {
                return Ok(Some(field(UNREAD_AT) as u32));
            }
            match -field(ERROR_AT) {
                libc::ENOENT => Ok(None),
                code => Err(io::Error::from_raw_os_error(code)),
            }
        })
    }

    fn request(&self) -> [u8; REQUEST_LEN] {
        let family = if self.there.ip().to_canonical().is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
        let mut request = [0; REQUEST_LEN];
        let mut out = request.as_mut_slice();
        out.put_u32_ne(REQUEST_LEN as u32);
        out.put_u16_ne(SOCK_DIAG_BY_FAMILY);
        out.put_u16_ne(libc::NLM_F_REQUEST as u16);
        out.put_bytes(0, 8); // No sequence number or sender.
        out.put_slice(&[family as u8, libc::IPPROTO_TCP as u8, 0, 0]);
        out.put_u32(u32::MAX); // In any state.
        out.put_u16(self.there.port());
        out.put_u16(self.here.port());
        for address in [self.there, self.here] {
            match address.ip().to_canonical() {
                IpAddr::V4(ip) => out.put_u128(u128::from(ip.to_bits()) << 96),
                IpAddr::V6(ip) => out.put_u128(ip.to_bits()),
            }
        }
        out.put_u32(0); // On any interface.
        out.put_u64(u64::MAX); // With any cookie.
        request
    }
}

/// The first question may load a module, which no shard should wait for.
pub fn warm_up() {
    let nobody = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    _ = LocalPeer { there: nobody, here: nobody }.unread_bytes();
}
