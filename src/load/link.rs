//! What producing and consuming connections share: the socket, its buffers and a watch for stalls.

use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use kafka_protocol::protocol::Request;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

use super::inbox::Inbox;
use crate::client::{Blocking, Stream};
use crate::protocol::exchange::encode_request;

/// For the handshakes of a connection that replaces another, which hold up the event loop.
const REDIAL_TIME: Duration = Duration::from_secs(1);

pub type Socket = Stream<TcpStream>;

pub struct Link {
    pub address: String,
    pub socket: Socket,
    pub inbox: Inbox,
    pub stall: Stall,
    /// Requests for `flush` to write, of which the first `written` bytes have gone.
    pub unsent: Vec<u8>,
    written: usize,
    correlation_id: i32,
}

impl Link {
    pub fn open(driver: &Blocking, address: &str, read_size: usize) -> Result<Self> {
        let socket = driver.open(address)?.transport.stream;
        socket.wire.set_nonblocking(true)?;
        Ok(Self::new(address, socket.map(TcpStream::from_std), read_size))
    }

    /// In plaintext it does not wait: a failure to connect shows at a later read or write.
    pub fn dial(driver: &Blocking, address: &str, resolved: SocketAddr, read_size: usize) -> Result<Self> {
        if !driver.access.is_plaintext() {
            return Self::open(&Blocking { timeout: REDIAL_TIME, ..driver.clone() }, address, read_size);
        }
        let socket = TcpStream::connect(resolved)?;
        socket.set_nodelay(true)?;
        Ok(Self::new(address, Stream::plain(socket), read_size))
    }

    fn new(address: &str, socket: Socket, read_size: usize) -> Self {
        let (inbox, stall) = (Inbox::new(read_size), Stall::default());
        Self { address: address.to_owned(), socket, inbox, stall, unsent: Vec::new(), written: 0, correlation_id: 0 }
    }

    pub fn register(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        registry.register(&mut self.socket.wire, token, Interest::READABLE | Interest::WRITABLE)
    }

    /// Encodes a request for `flush` to write, and gives its correlation id.
    pub fn queue<R: Request>(&mut self, request: &R, version: i16) -> Result<i32> {
        let correlation_id = self.next_correlation_id();
        encode_request(request, version, correlation_id, &mut self.unsent).map(|()| correlation_id)
    }

    /// Writes until all has gone or the socket is full.
    pub fn flush(&mut self) -> Result<()> {
        while self.written < self.unsent.len() {
            match self.socket.write(&self.unsent[self.written..]) {
                Ok(count) => self.written += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => bail!("the connection failed: {error}"),
            }
        }
        // Waiting for half keeps the cost of moving the rest in proportion to what was sent.
        if 2 * self.written >= self.unsent.len() {
            self.unsent.drain(..std::mem::take(&mut self.written));
        }
        Ok(())
    }

    pub fn next_correlation_id(&mut self) -> i32 {
        self.correlation_id = self.correlation_id.wrapping_add(1) & i32::MAX;
        self.correlation_id
    }
}

/// How long something has been waited for. It is looked at now and then, which keeps the clock off each request's path.
#[derive(Default)]
pub struct Stall {
    since: Option<Instant>,
}

impl Stall {
    pub fn end(&mut self) {
        self.since = None;
    }

    pub fn length(&mut self, waiting: bool, now: Instant) -> Duration {
        self.since = waiting.then(|| self.since.unwrap_or(now));
        self.since.map_or(Duration::ZERO, |since| now - since)
    }

    pub fn check(&mut self, waiting: bool, now: Instant, timeout: Duration) -> Result<()> {
        ensure!(self.length(waiting, now) < timeout, "stalled: no progress for {timeout:?}");
        Ok(())
    }
}
