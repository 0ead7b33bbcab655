//! Accepts connections on the main thread. A client goes to the shard that has the fewest, and another node's link
//! to the first.

use std::collections::{HashMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use signal_hook::consts::{SIGINT, SIGTERM};
use tracing::warn;

use super::listener::{Bound, Purpose};
use super::workers::{Order, Workers};
use crate::config::{BrokerConfig, LiveConfig};
use crate::connection::{Accepted, MAX_GREETING_BYTES, Permit, Permits};
use crate::env::MemoryUse;
use crate::runtime::{Tcp, memory_use};

const SIGNAL: Token = Token(usize::MAX);
const OTHER: Token = Token(0);
const RETRY_ACCEPT: Duration = Duration::from_millis(100);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);
/// A client of a broker that is not ready by then is let go, so that it tries another.
const WAIT_FOR_READY_TIME: Duration = Duration::from_secs(2);
const MAX_CONTROLLER_CONNECTIONS: usize = 4096;
const MAX_CONTROLLER_CONNECTIONS_PER_ADDRESS: usize = 256;
const MAX_POSSIBLE_FOLLOWERS: usize = 16;

/// Of the memory budget. An idle connection takes much less, and one with TLS and a request more.
const BYTES_PER_CONNECTION: usize = 16 << 10;
const BYTES_PER_CONNECTION_WHEN_OVER: usize = 256 << 10;

pub struct Acceptor {
    poll: Poll,
    events: Events,
    listeners: Vec<Bound>,
    /// Clients that came before the broker was ready, each with the end of its wait. `None` once it is.
    waiting: Option<VecDeque<(Instant, Accepted<Tcp>)>>,
    must_retry: bool,
    /// What the limit on open files leaves for clients.
    most_files: usize,
    memory_budget: usize,
    pub limits: LiveConfig,
    client_permits: PermitsByAddress,
    controller_permits: PermitsByAddress,
    /// The controller listeners are counted apart, so that no number of clients can cut the nodes off.
    to_controller: Permits,
    /// Connections past max.connections that may yet turn out to be followers.
    possible_followers: Permits,
    max_request_bytes: usize,
    complained: Option<Instant>,
    _signals: UnixStream,
}

impl Acceptor {
    pub fn new(listeners: Vec<Bound>, config: &BrokerConfig, most_files: usize) -> io::Result<Self> {
        let poll = Poll::new()?;
        let (signals, raised) = UnixStream::pair()?;
        for signal in [SIGTERM, SIGINT] {
            signal_hook::low_level::pipe::register(signal, raised.try_clone()?)?;
        }
        poll.registry().register(&mut SourceFd(&signals.as_raw_fd()), SIGNAL, Interest::READABLE)?;
        for listener in &listeners {
            poll.registry().register(&mut SourceFd(&listener.socket.as_raw_fd()), OTHER, Interest::READABLE)?;
        }
        Ok(Self {
            poll,
            events: Events::with_capacity(16),
            listeners,
            waiting: Some(VecDeque::new()),
            must_retry: false,
            most_files,
            memory_budget: config.memory_budget,
            limits: config.live.clone(),
            client_permits: PermitsByAddress::default(),
            controller_permits: PermitsByAddress::default(),
            to_controller: Permits::default(),
            possible_followers: Permits::default(),
            max_request_bytes: config.socket_request_max_bytes.min(config.shard_memory() / 4),
            complained: None,
            _signals: signals,
        })
    }

    /// Ends a `turn` from another thread.
    pub fn waker(&self) -> io::Result<Waker> {
        Waker::new(self.poll.registry(), OTHER)
    }

    pub fn admit_clients(&mut self, workers: &Workers) {
        self.waiting.take().into_iter().flatten().for_each(|(_, client)| workers.serve_anywhere(client));
    }

    /// The quorum needs this node's controller listeners to the last.
    pub fn close_broker_listeners(&mut self) {
        self.listeners.retain(|listener| listener.purpose == Purpose::Controller);
        self.waiting.take();
    }

    /// Waits for something to happen, and accepts whoever has come. Says whether a signal has come too.
    pub fn turn(&mut self, workers: &Workers) -> Result<bool> {
        let is_timed = self.must_retry || self.waiting.as_ref().is_some_and(|waiting| !waiting.is_empty());
        match self.poll.poll(&mut self.events, is_timed.then_some(RETRY_ACCEPT)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(false),
            result => result.context("cannot wait for connections")?,
        }
        if let Some(waiting) = &mut self.waiting {
            waiting.retain(|(until, _)| *until > Instant::now());
        }
        self.must_retry = false;
        for listener in 0..self.listeners.len() {
            if let Err(error) = self.accept_all(listener, workers) {
                self.complain(format_args!("cannot accept a connection: {error}"));
                self.must_retry = true;
            }
        }
        Ok(self.events.iter().any(|event| event.token() == SIGNAL))
    }

    fn accept_all(&mut self, listener: usize, workers: &Workers) -> io::Result<()> {
        loop {
            let Bound { purpose, authenticator, socket } = &self.listeners[listener];
            let (stream, peer) = match socket.accept() {
                Ok(accepted) => accepted,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                Err(error) => return Err(error),
            };
            let (purpose, authenticator, address) = (*purpose, authenticator.clone(), peer.ip().to_canonical());
            let accepted = |limit, permit| Accepted::new(stream.into(), peer, authenticator, limit, permit);
            if purpose == Purpose::Controller {
                let Some(permits) = self.controller_permits_for(address) else {
                    self.complain(format_args!("refusing connections: the controller listeners are full for {peer}"));
                    continue;
                };
                workers.tell_first(Order::ServeController(Box::new(accepted(MAX_GREETING_BYTES, None)), permits));
            } else if let Some(permit) = self.permit_for(address, workers) {
                let client = accepted(self.max_request_bytes, Some(permit));
                match &mut self.waiting {
                    Some(waiting) => waiting.push_back((Instant::now() + WAIT_FOR_READY_TIME, client)),
                    None => workers.serve_anywhere(client),
                }
            } else {
                workers.refused.fetch_add(1, Ordering::Relaxed);
                // Only its first request tells a follower from one client too many.
                if purpose == Purpose::ClientsAndBrokers
                    && let Some(permit) = self.possible_followers.take_within(MAX_POSSIBLE_FOLLOWERS)
                {
                    workers.tell_first(Order::ServeIfFollower(Box::new(accepted(MAX_GREETING_BYTES, None)), permit));
                }
            }
        }
    }

    fn permit_for(&mut self, address: IpAddr, workers: &Workers) -> Option<Permit> {
        let open = workers.connections() + self.waiting.as_ref().map_or(0, VecDeque::len);
        if open >= self.most_files.min(self.limits.max_connections) {
            self.complain(format_args!("refusing connections: {open} are open (max.connections, ulimit -n)"));
            return None;
        }
        let is_over = memory_use().0 == MemoryUse::Over;
        if open >= self.memory_budget / if is_over { BYTES_PER_CONNECTION_WHEN_OVER } else { BYTES_PER_CONNECTION } {
            self.complain(format_args!("refusing connections: {open} are open (memory.budget.bytes)"));
            return None;
        }
        if self.client_permits.addresses() > 2 * open {
            self.client_permits.forget_absent();
        }
        let permit = self.client_permits.take(address, self.limits.max_connections_from(address));
        if let Err(taken) = permit {
            self.complain(format_args!(
                "refusing connections from {address}: {taken} are open (max.connections.per.ip)"
            ));
        }
        permit.ok()
    }

    /// Permits are taken before authentication, so one host must not get them all.
    fn controller_permits_for(&mut self, address: IpAddr) -> Option<[Permit; 2]> {
        self.controller_permits.forget_absent();
        let of_address = self.controller_permits.take(address, MAX_CONTROLLER_CONNECTIONS_PER_ADDRESS).ok()?;
        Some([of_address, self.to_controller.take_within(MAX_CONTROLLER_CONNECTIONS)?])
    }

    fn complain(&mut self, message: std::fmt::Arguments<'_>) {
        if self.complained.is_none_or(|last| last.elapsed() > COMPLAINT_INTERVAL) {
            self.complained = Some(Instant::now());
            warn!("{message}");
        }
    }
}

#[derive(Default)]
struct PermitsByAddress(HashMap<IpAddr, Permits>);

impl PermitsByAddress {
    /// Fails with the number that the address has.
    fn take(&mut self, address: IpAddr, limit: usize) -> Result<Permit, usize> {
        let permits = self.0.entry(address).or_default();
        permits.take_within(limit).ok_or_else(|| permits.taken())
    }

    fn addresses(&self) -> usize {
        self.0.len()
    }

    fn forget_absent(&mut self) {
        self.0.retain(|_, permits| permits.taken() > 0);
    }
}
