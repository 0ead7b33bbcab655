//! The driver for commands: blocking sockets, and a thread for each wait that must overlap with another.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures_lite::future::block_on;
use tokio::sync::oneshot;

use super::connection::{Connection, Transport};
use super::failure::Silent;
use super::layout::host_and_port;
use super::routing::{Driver, race};
use super::{Access, Stream};
use crate::env::Clock;
use crate::security::tls::looks_like_tls;

/// Below what the first four bytes of an HTTP or TLS answer would claim.
const MAX_RESPONSE_BYTES: u32 = 256 << 20;
/// An answer that takes longer raises the question whether the broker still runs.
const PROBE_AFTER: Duration = Duration::from_secs(2);
const MIN_GREETING_TIME: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Blocking {
    pub access: Access,
    pub timeout: Duration,
}

pub struct Socket {
    pub stream: Stream<TcpStream>,
    /// What it takes to ask whether the broker still runs, once it has greeted us.
    probe: Option<(Blocking, String, SocketAddr)>,
}

impl Driver for Blocking {
    type Transport = Socket;

    fn clock(&self) -> &impl Clock {
        self
    }

    fn timeout(&self) -> Duration {
        self.timeout
    }

    /// To the first of the name's addresses that answers. The attempts that lose run on until their own time is up.
    async fn connect(&self, address: &str) -> Result<Connection<Socket>> {
        let name = address.to_owned();
        let peers = on_thread(move || Ok(name.to_socket_addrs()?)).await;
        let attempt = |peer| {
            let (driver, address) = (self.clone(), address.to_owned());
            on_thread(move || driver.open_peer(&address, peer))
        };
        race(self, peers.with_context(|| format!("cannot connect to {address}"))?.map(attempt)).await
    }
}

impl Clock for Blocking {
    fn now(&self) -> Duration {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed()
    }

    fn wall_ms(&self) -> i64 {
        UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
    }

    async fn sleep(&self, time: Duration) {
        let sleep = move || {
            thread::sleep(time);
            anyhow::Ok(())
        };
        _ = on_thread(sleep).await;
    }
}

impl Blocking {
    /// For a caller that drives the socket itself.
    pub fn open(&self, address: &str) -> Result<Connection<Socket>> {
        block_on(self.connect(address))
    }

    fn open_peer(&self, address: &str, peer: SocketAddr) -> Result<Connection<Socket>> {
        let mut connection = self.greet(address, peer)?;
        connection.transport.probe = Some((self.clone(), address.to_owned(), peer));
        if let Some(login) = self.access.dialer.sasl.clone() {
            block_on(connection.log_in(login, self.now())).with_context(|| format!("cannot log in to {address}"))?;
        }
        set_timeouts(&connection.transport.stream.wire, self.timeout)?;
        Ok(connection)
    }

    /// The steps before a login, which a running broker does at once.
    fn greet(&self, address: &str, peer: SocketAddr) -> Result<Connection<Socket>> {
        let timeout = (self.timeout / 6).max(MIN_GREETING_TIME).min(self.timeout);
        let wire = TcpStream::connect_timeout(&peer, timeout).map_err(explain);
        let wire = wire.with_context(|| format!("cannot connect to {address}"))?;
        wire.set_nodelay(true)?;
        set_timeouts(&wire, timeout)?;
        let stream = match &self.access.dialer.tls {
            Some(connector) => Stream::secure(wire, connector, host_and_port(address)?.0)
                .map_err(explain)
                .with_context(|| format!("cannot set up TLS with {address}"))?,
            None => Stream::plain(wire),
        };
        block_on(Connection::greet(Socket { stream, probe: None }, address, self.access.client_id()))
    }
}

impl Transport for Socket {
    async fn send(&mut self, frame: Bytes) -> Result<()> {
        self.stream.write_all(&[&i32::try_from(frame.len())?.to_be_bytes(), &frame[..]].concat()).map_err(explain)
    }

    async fn receive(&mut self) -> Result<Bytes> {
        self.await_answer()?;
        let (mut size, mut frame) = ([0; 4], Vec::new());
        self.stream.read_exact(&mut size).map_err(explain)?;
        ensure!(!looks_like_tls(size), "the listener speaks TLS; set security.protocol to SSL or SASL_SSL");
        let size = u32::from_be_bytes(size);
        ensure!(size <= MAX_RESPONSE_BYTES, "the answer is not in Kafka's plaintext protocol");
        // The buffer grows with what arrives, and not with what is claimed.
        (&mut self.stream).take(size.into()).read_to_end(&mut frame).map_err(explain)?;
        ensure!(frame.len() == size as usize, explain(ErrorKind::UnexpectedEof.into()));
        Ok(frame.into())
    }
}

impl Socket {
    /// A slow answer is worth the whole timeout, but a frozen broker is not. A new connection tells them apart.
    fn await_answer(&self) -> Result<()> {
        let (Some((driver, address, peer)), wire) = (&self.probe, &self.stream.wire) else { return Ok(()) };
        let deadline = Instant::now() + driver.timeout;
        loop {
            let left = deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
            wire.set_read_timeout(Some(left.ok_or(Silent)?.min(PROBE_AFTER)))?;
            match wire.peek(&mut [0]) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) if is_timeout(&error) => {}
                _ => return Ok(wire.set_read_timeout(Some(driver.timeout))?),
            }
            // A refusal may only mean that the broker has enough connections.
            if driver.greet(address, *peer).is_err_and(|error| error.is::<Silent>()) {
                return Err(Silent.into());
            }
        }
    }
}

async fn on_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let (sender, outcome) = oneshot::channel();
    thread::Builder::new().spawn(move || _ = sender.send(work()))?;
    outcome.await?
}

fn set_timeouts(wire: &TcpStream, timeout: Duration) -> io::Result<()> {
    wire.set_read_timeout(Some(timeout)).and(wire.set_write_timeout(Some(timeout)))
}

fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut)
}

fn explain(error: io::Error) -> anyhow::Error {
    match error.kind() {
        _ if is_timeout(&error) => Silent.into(),
        ErrorKind::UnexpectedEof => anyhow!("the broker closed the connection"),
        _ => error.into(),
    }
}
