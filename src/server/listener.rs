//! Accepts connections on the main thread, and gives each to the shard that has the fewest.
//!
//! glommio's listener is not used: it sets SO_REUSEPORT, with which a second broker would share the port in silence.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use signal_hook::consts::{SIGINT, SIGTERM};
use socket2::{Domain, Socket, Type};
use tracing::{info, warn};

use super::affinity::Affinity;
use super::connections::Client;
use super::worker::Workers;
use crate::config::{BrokerConfig, Listener};
use crate::metadata::Endpoint;
use crate::runtime::Frames;

const SIGNAL: Token = Token(usize::MAX);
const RETRY_ACCEPT: Duration = Duration::from_millis(100);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

pub struct Acceptor {
    poll: Poll,
    listeners: Vec<(Arc<str>, TcpListener)>,
    max_connections: usize,
    max_request_bytes: usize,
    complained: Option<Instant>,
    _signals: UnixStream,
}

impl Acceptor {
    /// Also gives the addresses to tell clients.
    pub fn bind(config: &BrokerConfig, max_connections: usize) -> Result<(Self, Vec<Endpoint>)> {
        let poll = Poll::new()?;
        let (signals, raised) = UnixStream::pair()?;
        for signal in [SIGTERM, SIGINT] {
            signal_hook::low_level::pipe::register(signal, raised.try_clone()?)?;
        }
        poll.registry().register(&mut SourceFd(&signals.as_raw_fd()), SIGNAL, Interest::READABLE)?;

        let (mut listeners, mut endpoints) = (Vec::new(), Vec::new());
        for (listener, advertised) in config.listeners.iter().zip(&config.advertised) {
            let socket = listen(listener, config).map_err(|error| explain(listener, &error))?;
            poll.registry().register(&mut SourceFd(&socket.as_raw_fd()), Token(listeners.len()), Interest::READABLE)?;
            let bound = socket.local_addr()?;
            let host = if advertised.host.is_empty() { host_name()? } else { advertised.host.clone() };
            let port = if advertised.port == 0 { bound.port() } else { advertised.port };
            info!("listener {} is on {bound}, advertised as {host}:{port}", listener.name);
            endpoints.push(Endpoint { listener: listener.name.clone(), host, port });
            listeners.push((listener.name.as_str().into(), socket));
        }
        Ok((
            Self {
                poll,
                listeners,
                max_connections,
                max_request_bytes: config.socket_request_max_bytes,
                complained: None,
                _signals: signals,
            },
            endpoints,
        ))
    }

    pub fn run_until_signal(&mut self, workers: &Workers) -> Result<()> {
        let (mut events, mut retry) = (Events::with_capacity(16), None);
        loop {
            match self.poll.poll(&mut events, retry) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => result.context("cannot wait for connections")?,
            }
            if events.iter().any(|event| event.token() == SIGNAL) {
                return Ok(());
            }
            retry = None;
            for listener in 0..self.listeners.len() {
                if let Err(error) = self.accept_all(listener, workers) {
                    self.complain(format_args!("cannot accept a connection: {error}"));
                    retry = Some(RETRY_ACCEPT);
                }
            }
        }
    }

    fn accept_all(&mut self, listener: usize, workers: &Workers) -> io::Result<()> {
        loop {
            let (stream, peer) = match self.listeners[listener].1.accept() {
                Ok(accepted) => accepted,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                Err(error) => return Err(error),
            };
            let open: usize = (0..workers.count()).map(|shard| workers.connections_on(shard)).sum();
            if open >= self.max_connections {
                self.complain(format_args!("refusing connections: {open} are open (max.connections, ulimit -n)"));
                continue;
            }
            let shard = (0..workers.count()).min_by_key(|&shard| workers.connections_on(shard)).unwrap_or(0);
            let (listener, frames) = (self.listeners[listener].0.clone(), Frames::new(self.max_request_bytes));
            workers.hand_over(shard, Client { stream, peer, listener, frames, affinity: Affinity::default() });
        }
    }

    fn complain(&mut self, message: std::fmt::Arguments<'_>) {
        if self.complained.is_none_or(|last| last.elapsed() > COMPLAINT_INTERVAL) {
            self.complained = Some(Instant::now());
            warn!("{message}");
        }
    }
}

fn listen(listener: &Listener, config: &BrokerConfig) -> io::Result<TcpListener> {
    let port = listener.port;
    if listener.host.is_empty() {
        return match listen_on((Ipv6Addr::UNSPECIFIED, port).into(), config) {
            Err(error) if error.kind() != ErrorKind::AddrInUse => {
                listen_on((Ipv4Addr::UNSPECIFIED, port).into(), config)
            }
            result => result,
        };
    }
    // As in Java, a name that has both kinds of address stands for its IPv4 one.
    let address = (listener.host.as_str(), port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    listen_on(address.ok_or(ErrorKind::AddrNotAvailable)?, config)
}

/// Accepted sockets inherit these options.
fn listen_on(address: SocketAddr, config: &BrokerConfig) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_keepalive(true)?;
    socket.set_nonblocking(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    config.socket_send_buffer_bytes.map_or(Ok(()), |size| socket.set_send_buffer_size(size))?;
    config.socket_receive_buffer_bytes.map_or(Ok(()), |size| socket.set_recv_buffer_size(size))?;
    socket.bind(&address.into())?;
    socket.listen(config.socket_listen_backlog)?;
    Ok(socket.into())
}

fn explain(listener: &Listener, error: &io::Error) -> anyhow::Error {
    let advice = match error.kind() {
        ErrorKind::AddrInUse => "stop the process that has this port, or choose another in `listeners`",
        ErrorKind::PermissionDenied => "choose a port above 1023 in `listeners`",
        _ => "`listeners` must name an address of this machine",
    };
    anyhow!("cannot listen on {listener}: {error}; {advice}")
}

fn host_name() -> Result<String> {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname");
    Ok(name.context("cannot read this machine's name: set advertised.listeners")?.trim().to_owned())
}
