//! What the connections of one shard share: a receive buffer, budgets of memory, and their end.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bytes::BytesMut;
use slab::Slab;
use tracing::warn;

use super::affinity::Affinity;
use super::authentication::Authentication;
use super::connection::Connection;
use super::presence::{Presence, SWEEPS_PER_IDLE_TIME};
use super::workers::{Seat, Workers};
use crate::api::Api;
use crate::env::{Clock, Env, Rank, Signal, timeout};
use crate::runtime::{Frames, LooseSocket, Runtime};
use crate::types::ShardId;

/// How long a stopping broker waits for clients to take their last answers.
const DRAIN_TIME: Duration = Duration::from_secs(5);
/// Over the limit on held bytes, a connection that has stalled for this long is closed.
const STALL_TIME: Duration = Duration::from_secs(1);
const SPARE_SEATS: usize = 8;

/// A connection on its way to a shard.
pub struct Client {
    pub stream: LooseSocket,
    pub peer: SocketAddr,
    pub listener: Arc<str>,
    pub authentication: Authentication,
    /// Counts it against `max.connections.per.ip`.
    pub address_seat: Option<Seat>,
    pub frames: Frames,
    pub affinity: Affinity,
}

pub struct Connections {
    pub api: Rc<Api<Runtime>>,
    /// Small requests are received here, so that an idle connection has no buffer.
    pub arena: RefCell<BytesMut>,
    pub workers: Workers,
    pub draining: Cell<bool>,
    open: RefCell<Slab<Rc<Presence>>>,
    closed: Signal,
    in_flight: Cell<usize>,
    max_in_flight: usize,
    room: Signal,
    /// The sum of `Presence::held`.
    held: Cell<usize>,
    max_held: usize,
    crowded: Signal,
}

impl Connections {
    pub fn start(api: Rc<Api<Runtime>>, workers: Workers) -> Rc<Self> {
        let shard = api.shard.clone();
        let memory = shard.config.memory_budget / shard.shard_count();
        let connections = Rc::new(Self {
            api,
            workers,
            arena: RefCell::default(),
            draining: Cell::new(false),
            open: RefCell::default(),
            closed: Signal::default(),
            in_flight: Cell::new(0),
            max_in_flight: (memory / 8).min(64 << 20),
            room: Signal::default(),
            held: Cell::new(0),
            max_held: memory / 4,
            crowded: Signal::default(),
        });
        shard.env.spawn(Rank::Background, connections.clone().evict_forever());
        if let Some(idle_time) = shard.config.connections_max_idle {
            shard.env.spawn(Rank::Background, connections.clone().sweep_forever(idle_time));
        }
        connections
    }

    pub fn env(&self) -> &Runtime {
        &self.api.shard.env
    }

    pub fn adopt(self: &Rc<Self>, client: Client, seat: Seat) {
        let (connections, presence) = (self.clone(), Rc::new(Presence::default()));
        let place = self.open.borrow_mut().insert(presence.clone());
        self.env().spawn(Rank::Data, async move {
            Connection::new(&connections, &presence, client).serve().await;
            connections.hold(&presence, 0);
            connections.open.borrow_mut().remove(place);
            connections.closed.notify();
            drop(seat);
        });
    }

    /// Many producers of one hot partition stay spread out, so that its shard need not do all their reading too.
    pub fn may_move_to(&self, shard: ShardId) -> bool {
        let here = self.workers.connections_on(self.api.shard.id.index());
        self.workers.connections_on(shard.index()) < 2 * here + SPARE_SEATS
    }

    /// Lets each connection finish the requests that it has begun, and begin no more.
    pub async fn drain(&self) {
        self.draining.set(true);
        self.open.borrow().iter().for_each(|(_, presence)| presence.wake());
        if timeout(self.env(), DRAIN_TIME, self.closed.until(|| self.open.borrow().is_empty())).await.is_none() {
            warn!("{} connections did not take their last answers", self.open.borrow().len());
        }
    }

    /// Whether another produce may start. If not, `waker` is told when that may have changed.
    pub fn has_room(&self, waker: &Waker) -> bool {
        let has_room = self.in_flight.get() < self.max_in_flight;
        if !has_room {
            self.room.register(waker);
        }
        has_room
    }

    pub fn charge(&self, bytes: usize) {
        self.in_flight.set(self.in_flight.get() + bytes);
    }

    pub fn refund(&self, bytes: usize) {
        self.in_flight.set(self.in_flight.get() - bytes);
        if self.in_flight.get() < self.max_in_flight {
            self.room.notify();
        }
    }

    pub fn hold(&self, presence: &Presence, bytes: usize) {
        self.held.set(self.held.get() - presence.held.replace(bytes) + bytes);
        if self.held.get() > self.max_held {
            self.crowded.notify();
        }
    }

    /// Closes stalled connections, the greediest first. Making others wait for them would let them stop the shard.
    async fn evict_forever(self: Rc<Self>) {
        loop {
            self.crowded.until(|| self.held.get() > self.max_held).await;
            let look = || -> Vec<_> {
                self.open
                    .borrow()
                    .iter()
                    .map(|(_, presence)| presence)
                    .filter(|p| p.look_for_stall())
                    .cloned()
                    .collect()
            };
            look();
            self.env().sleep(STALL_TIME).await;
            let (mut stalled, mut held) = (look(), self.held.get());
            stalled.sort_by_key(|presence| presence.held.get());
            while held > self.max_held
                && let Some(presence) = stalled.pop()
            {
                held -= presence.held.get();
                presence.evicted.set(true);
                presence.wake();
            }
        }
    }

    async fn sweep_forever(self: Rc<Self>, idle_time: Duration) {
        // The cap keeps a setting that stands for "never" from overflowing the clock.
        let interval =
            (idle_time / SWEEPS_PER_IDLE_TIME).clamp(Duration::from_millis(10), Duration::from_secs(1 << 30));
        loop {
            self.env().sleep(interval).await;
            for (_, presence) in self.open.borrow().iter() {
                presence.note_sweep();
                if presence.has_idled_out() {
                    presence.wake();
                }
            }
        }
    }
}
