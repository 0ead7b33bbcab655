//! What producing and consuming connections share: the socket, its receive buffer and a watch for stalls.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

use super::inbox::Inbox;
use super::stall::Stall;
use crate::client::Connection;

pub struct Link {
    pub address: String,
    pub socket: TcpStream,
    pub inbox: Inbox,
    pub stall: Stall,
    correlation_id: i32,
}

impl Link {
    pub fn open(address: &str, timeout: Duration, read_size: usize) -> Result<Self> {
        let socket = Connection::open(address, timeout)?.into_socket();
        socket.set_nonblocking(true)?;
        Ok(Self::new(address, TcpStream::from_std(socket), read_size))
    }

    /// Does not wait: a failure to connect shows at a later read or write.
    pub fn dial(address: &str, resolved: SocketAddr, read_size: usize) -> io::Result<Self> {
        let socket = TcpStream::connect(resolved)?;
        socket.set_nodelay(true)?;
        Ok(Self::new(address, socket, read_size))
    }

    fn new(address: &str, socket: TcpStream, read_size: usize) -> Self {
        let (inbox, stall) = (Inbox::new(read_size), Stall::default());
        Self { address: address.to_owned(), socket, inbox, stall, correlation_id: 0 }
    }

    pub fn register(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        registry.register(&mut self.socket, token, Interest::READABLE | Interest::WRITABLE)
    }

    pub fn next_correlation_id(&mut self) -> i32 {
        self.correlation_id = self.correlation_id.wrapping_add(1) & i32::MAX;
        self.correlation_id
    }
}
