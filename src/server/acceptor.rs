//! Accepts connections on the main thread. A client goes to the shard that has the fewest, and another node's link
//! to the first.

use std::collections::{HashMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use signal_hook::consts::{SIGINT, SIGTERM};
use tracing::warn;

use super::affinity::Affinity;
use super::authentication::Authentication;
use super::connections::Client;
use super::links::MAX_GREETING_BYTES;
use super::listener::{Audience, Bound};
use super::workers::{Order, Seat, Workers};
use crate::config::{BrokerConfig, LiveConfig};
use crate::env::MemoryUse;
use crate::runtime::{Frames, memory_use};

const SIGNAL: Token = Token(usize::MAX);
const OTHER: Token = Token(0);
const RETRY_ACCEPT: Duration = Duration::from_millis(100);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);
/// A client of a broker that is not ready by then is let go, so that it tries another.
const LOBBY_TIME: Duration = Duration::from_secs(2);
const MAX_CONTROLLER_SEATS_PER_ADDRESS: usize = 256;

/// Of the memory budget. An idle connection takes much less, and one with TLS and a request more.
const BYTES_PER_CONNECTION: usize = 16 << 10;
const BYTES_PER_CONNECTION_WHEN_OVER: usize = 256 << 10;

pub struct Acceptor {
    poll: Poll,
    events: Events,
    listeners: Vec<Bound>,
    /// Clients that came before the broker was ready, each with the end of its wait. `None` once it is.
    lobby: Option<VecDeque<(Instant, Client)>>,
    must_retry: bool,
    /// What the limit on open files leaves for clients.
    most_files: usize,
    memory_budget: usize,
    pub limits: LiveConfig,
    client_seats: SeatsByAddress,
    controller_seats: SeatsByAddress,
    max_request_bytes: usize,
    complained: Option<Instant>,
    _signals: UnixStream,
}

pub struct Turn {
    pub is_signalled: bool,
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
            lobby: Some(VecDeque::new()),
            must_retry: false,
            most_files,
            memory_budget: config.memory_budget,
            limits: config.live.clone(),
            client_seats: SeatsByAddress::default(),
            controller_seats: SeatsByAddress::default(),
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
        self.lobby.take().into_iter().flatten().for_each(|(_, client)| workers.seat_anywhere(client));
    }

    /// The quorum needs this node's controller listeners to the last.
    pub fn close_broker_listeners(&mut self) {
        self.listeners.retain(|listener| listener.audience == Audience::Controller);
        self.lobby.take();
    }

    /// Waits for something to happen, and accepts whoever has come.
    pub fn turn(&mut self, workers: &Workers) -> Result<Turn> {
        let is_timed = self.must_retry || self.lobby.as_ref().is_some_and(|lobby| !lobby.is_empty());
        match self.poll.poll(&mut self.events, is_timed.then_some(RETRY_ACCEPT)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(Turn { is_signalled: false }),
            result => result.context("cannot wait for connections")?,
        }
        if let Some(lobby) = &mut self.lobby {
            lobby.retain(|(until, _)| *until > Instant::now());
        }
        self.must_retry = false;
        for listener in 0..self.listeners.len() {
            if let Err(error) = self.accept_all(listener, workers) {
                self.complain(format_args!("cannot accept a connection: {error}"));
                self.must_retry = true;
            }
        }
        Ok(Turn { is_signalled: self.events.iter().any(|event| event.token() == SIGNAL) })
    }

    fn accept_all(&mut self, listener: usize, workers: &Workers) -> io::Result<()> {
        loop {
            let Bound { name, audience, guard, socket } = &self.listeners[listener];
            let (stream, peer) = match socket.accept() {
                Ok(accepted) => accepted,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                Err(error) => return Err(error),
            };
            let (listener, audience, affinity) = (name.clone(), *audience, Affinity::default());
            let authentication = Authentication::new(guard.clone());
            let client = |limit| Client {
                stream: stream.into(),
                peer,
                listener,
                authentication,
                address_seat: None,
                frames: Frames::new(limit),
                affinity,
            };
            if audience == Audience::Controller {
                match self.controller_seat_for(peer.ip().to_canonical()).zip(workers.seats.controller.take()) {
                    Some((address_seat, seat)) => {
                        let client = Client { address_seat: Some(address_seat), ..client(MAX_GREETING_BYTES) };
                        workers.tell_first(Order::ServeController(Box::new(client), seat))
                    }
                    None => self
                        .complain(format_args!("refusing connections: the controller listeners are full for {peer}")),
                }
            } else if let Some(seat) = self.seat_for(peer.ip().to_canonical(), workers) {
                let client = Client { address_seat: Some(seat), ..client(self.max_request_bytes) };
                match &mut self.lobby {
                    Some(lobby) => lobby.push_back((Instant::now() + LOBBY_TIME, client)),
                    None => workers.seat_anywhere(client),
                }
            } else {
                workers.refused.fetch_add(1, Ordering::Relaxed);
                // Only its first request tells a follower from one client too many.
                if let Some(seat) = workers.seats.unproven.take().filter(|_| audience == Audience::ClientsAndBrokers) {
                    workers.tell_first(Order::ServeIfFollower(Box::new(client(MAX_GREETING_BYTES)), seat));
                }
            }
        }
    }

    fn seat_for(&mut self, address: IpAddr, workers: &Workers) -> Option<Seat> {
        let open = workers.connections() + self.lobby.as_ref().map_or(0, VecDeque::len);
        if open >= self.most_files.min(self.limits.max_connections) {
            self.complain(format_args!("refusing connections: {open} are open (max.connections, ulimit -n)"));
            return None;
        }
        let is_over = memory_use().0 == MemoryUse::Over;
        if open >= self.memory_budget / if is_over { BYTES_PER_CONNECTION_WHEN_OVER } else { BYTES_PER_CONNECTION } {
            self.complain(format_args!("refusing connections: {open} are open (memory.budget.bytes)"));
            return None;
        }
        if self.client_seats.addresses() > 2 * open {
            self.client_seats.forget_absent();
        }
        let seat = self.client_seats.take(address, self.limits.max_connections_from(address));
        if let Err(taken) = seat {
            self.complain(format_args!(
                "refusing connections from {address}: {taken} are open (max.connections.per.ip)"
            ));
        }
        seat.ok()
    }

    /// Seats are taken before authentication, so one host must not get them all.
    fn controller_seat_for(&mut self, address: IpAddr) -> Option<Seat> {
        self.controller_seats.forget_absent();
        self.controller_seats.take(address, MAX_CONTROLLER_SEATS_PER_ADDRESS).ok()
    }

    fn complain(&mut self, message: std::fmt::Arguments<'_>) {
        if self.complained.is_none_or(|last| last.elapsed() > COMPLAINT_INTERVAL) {
            self.complained = Some(Instant::now());
            warn!("{message}");
        }
    }
}

#[derive(Default)]
struct SeatsByAddress(HashMap<IpAddr, Seat>);

impl SeatsByAddress {
    /// Fails with the number that the address has.
    fn take(&mut self, address: IpAddr, limit: usize) -> Result<Seat, usize> {
        let seat = self.0.entry(address).or_default();
        let taken = Arc::strong_count(seat) - 1;
        if taken < limit { Ok(seat.clone()) } else { Err(taken) }
    }

    fn addresses(&self) -> usize {
        self.0.len()
    }

    fn forget_absent(&mut self) {
        self.0.retain(|_, seat| Arc::strong_count(seat) > 1);
    }
}
