//! A connection to another node, on this shard's reactor.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};

use bytes::{Bytes, BytesMut};

use super::{Frames, ReadError, Runtime, Socket};
use crate::env::{Env, Link, MAX_FRAME_BYTES, Network};
use crate::protocol::output::Output;

pub struct PeerLink {
    socket: RefCell<Socket>,
    frames: RefCell<Frames>,
    arena: RefCell<BytesMut>,
}

impl PeerLink {
    /// `frames` holds whatever has been received already.
    pub fn new(socket: Socket, mut frames: Frames) -> Self {
        frames.raise_limit(MAX_FRAME_BYTES);
        Self { socket: RefCell::new(socket), frames: RefCell::new(frames), arena: RefCell::default() }
    }
}

impl Link for PeerLink {
    async fn send(&self, pieces: Vec<Bytes>) -> io::Result<()> {
        let mut output = Output::of_frame(pieces).ok_or(ErrorKind::InvalidInput)?;
        while !output.is_empty() {
            poll_fn(|cx| self.socket.borrow_mut().poll_send(cx, &mut output)).await?;
        }
        Ok(())
    }

    async fn receive(&self) -> io::Result<Bytes> {
        let next = poll_fn(|cx| {
            self.frames.borrow_mut().poll_next(cx, &mut self.socket.borrow_mut(), &mut self.arena.borrow_mut())
        });
        match next.await {
            Ok(frame) => frame.ok_or_else(|| io::Error::new(ErrorKind::UnexpectedEof, "the other end closed it")),
            Err(ReadError::Io(error)) => Err(error),
            Err(ReadError::BadSize { size, .. }) => {
                Err(io::Error::new(ErrorKind::InvalidData, format!("a frame claims {size} bytes")))
            }
        }
    }
}

impl Network for Runtime {
    type Link = PeerLink;

    async fn connect(&self, host: &str, port: u16) -> io::Result<PeerLink> {
        // glommio would look a name up on the reactor, and panic if it found nothing.
        let address = match host.parse::<IpAddr>() {
            Ok(ip) => SocketAddr::new(ip, port),
            Err(_) => {
                let name = (host.to_owned(), port);
                // A listener binds a name's IPv4 address, if it has one.
                let found = self.offload(move || name.to_socket_addrs().map(|all| all.min_by_key(SocketAddr::is_ipv6)));
                found.await?.ok_or(ErrorKind::AddrNotAvailable)?
            }
        };
        Ok(PeerLink::new(Socket::connect(address).await?, Frames::new(MAX_FRAME_BYTES)))
    }
}
