//! What the connections of one shard share: a receive buffer, budgets of memory, and their end.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use futures_lite::future;
use slab::Slab;
use tokio::sync::Semaphore;
use tracing::warn;

use super::affinity::Affinity;
use super::authentication::Authentication;
use super::budget::{Budget, SMALL_BYTES};
use super::connection::Connection;
use super::presence::{Presence, SWEEPS_PER_IDLE_TIME};
use super::workers::{Seat, Workers};
use crate::api::{Api, PoolId};
use crate::env::{Clock, Env, MemoryUse, Priority, Signal, timeout};
use crate::runtime::{Frames, LooseSocket, Runtime, memory_use};
use crate::types::ShardId;

/// How long a stopping broker waits for clients to take their last answers.
const DRAIN_TIME: Duration = Duration::from_secs(5);
/// Over the limit on held bytes, a connection that has stalled for this long is closed.
const STALL_TIME: Duration = Duration::from_secs(1);
const DETACH_EVERY: Duration = Duration::from_millis(100);
const INFLATING_AT_ONCE: usize = 2;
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
    pub budget: Budget,
    /// For produces that are decompressed on other threads.
    pub inflating: Semaphore,
}

impl Connections {
    pub fn start(api: Rc<Api<Runtime>>, workers: Workers) -> Rc<Self> {
        let shard = api.shard.clone();
        let budget = Budget::new(shard.config.shard_memory(), api.backlog.clone());
        let connections = Rc::new(Self {
            api,
            workers,
            arena: RefCell::default(),
            draining: Cell::new(false),
            open: RefCell::default(),
            closed: Signal::default(),
            budget,
            inflating: Semaphore::new(INFLATING_AT_ONCE),
        });
        shard.env.spawn(Priority::Background, connections.clone().evict_forever());
        shard.env.spawn(Priority::Control, connections.clone().follow_memory_forever());
        if let Some(idle_time) = shard.config.connections_max_idle {
            shard.env.spawn(Priority::Background, connections.clone().sweep_forever(idle_time));
        }
        connections
    }

    pub fn env(&self) -> &Runtime {
        &self.api.shard.env
    }

    pub fn adopt(self: &Rc<Self>, client: Client, seat: Seat) {
        let (connections, presence) = (self.clone(), Rc::new(Presence::default()));
        let place = self.open.borrow_mut().insert(presence.clone());
        self.env().spawn(Priority::Background, async move {
            Connection::new(&connections, &presence, client).serve().await;
            connections.budget.forget(&presence);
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

    async fn follow_memory_forever(self: Rc<Self>) {
        let mut detached_at = Duration::ZERO;
        loop {
            let (memory, pause) = memory_use();
            let before = self.api.backlog.memory_use();
            self.api.note_memory_use(memory);
            if memory != before {
                self.budget.review();
            }
            if memory > MemoryUse::Normal && self.env().now() > detached_at + DETACH_EVERY {
                detached_at = self.env().now();
                for (_, presence) in self.open.borrow().iter().filter(|(_, it)| it.holding.get().unsent > 0) {
                    presence.must_detach.set(true);
                    presence.wake();
                }
            }
            self.env().sleep(pause).await;
        }
    }

    /// Closes stalled connections, the greediest first. Making others wait for them would let them stop the shard.
    async fn evict_forever(self: Rc<Self>) {
        loop {
            future::or(self.budget.crowded(), self.api.pools.until_queue()).await;
            self.look_for_stalls();
            while self.budget.excess() > 0 || self.api.pools.has_queue() {
                self.env().sleep(STALL_TIME).await;
                let stalled = self.look_for_stalls();
                PoolId::ALL.into_iter().for_each(|pool| self.evict_readers(pool, &stalled));
                self.evict(stalled);
            }
        }
    }

    fn evict_readers(&self, pool: PoolId, stalled: &[Rc<Presence>]) {
        let held = |presence: &Presence| presence.reserved.get().filter(|it| it.0 == pool).map_or(0, |it| it.1);
        let total: usize = stalled.iter().map(|presence| held(presence)).sum();
        evict_largest(stalled.to_vec(), held, total.saturating_sub(self.api.pools.spare_for_stalled(pool)));
    }

    /// One that holds little may be a client's next request behind a long poll. Those go only if they are a crowd.
    fn evict(&self, mut stalled: Vec<Rc<Presence>>) {
        let held = |presence: &Presence| presence.holding.get().total();
        let is_slight = |presence: &Presence| held(presence) <= SMALL_BYTES && presence.loan.get().is_none();
        let slight: usize = stalled.iter().filter(|it| is_slight(it)).map(|it| held(it)).sum();
        stalled.retain(|it| !is_slight(it) || it.holding.get().unsent > 0 || slight > self.budget.share() / 2);
        evict_largest(stalled, held, self.budget.excess());
    }

    fn look_for_stalls(&self) -> Vec<Rc<Presence>> {
        self.open.borrow().iter().map(|(_, presence)| presence).filter(|it| it.look_for_stall()).cloned().collect()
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

fn evict_largest(mut stalled: Vec<Rc<Presence>>, held: impl Fn(&Presence) -> usize, mut excess: usize) {
    stalled.sort_by_key(|presence| held(presence));
    while excess > 0
        && let Some(presence) = stalled.pop()
    {
        excess = excess.saturating_sub(held(&presence));
        presence.evicted.set(true);
        presence.wake();
    }
}
