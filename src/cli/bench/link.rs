//! What producing and consuming connections share: the socket, its receive buffer and a watch for stalls.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use mio::net::TcpStream;

use super::inbox::Inbox;
use crate::client::Connection;

pub struct Link {
    pub address: String,
    pub socket: TcpStream,
    pub inbox: Inbox,
    correlation_id: i32,
    waiting_since: Option<Instant>,
}

impl Link {
    pub fn open(address: &str, timeout: Duration, read_size: usize) -> Result<Self> {
        let socket = Connection::open(address, timeout)?.into_socket();
        socket.set_nonblocking(true)?;
        let (socket, inbox) = (TcpStream::from_std(socket), Inbox::new(read_size));
        Ok(Self { address: address.to_owned(), socket, inbox, correlation_id: 0, waiting_since: None })
    }

    pub fn next_correlation_id(&mut self) -> i32 {
        self.correlation_id = self.correlation_id.wrapping_add(1) & i32::MAX;
        self.correlation_id
    }

    pub fn progressed(&mut self) {
        self.waiting_since = None;
    }

    /// Called now and then, which keeps the clock off the path of each request.
    pub fn watch(&mut self, waiting: bool, now: Instant, timeout: Duration) -> Result<()> {
        self.waiting_since = waiting.then(|| self.waiting_since.unwrap_or(now));
        let stalled = self.waiting_since.is_some_and(|since| now - since >= timeout);
        ensure!(!stalled, "stalled: no progress for {timeout:?}");
        Ok(())
    }
}
