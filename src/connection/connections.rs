//! What the connections of one shard share: a receive buffer, budgets of memory, and their end.

use std::cell::{Cell, RefCell, RefMut};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use bytes::BytesMut;
use futures_lite::future;
use slab::Slab;
use tokio::sync::{Semaphore, SemaphorePermit};
use tracing::warn;

use super::budget::{Budget, SMALL_BYTES};
use super::status::{SWEEPS_PER_IDLE_TIME, Status};
use super::{Accepted, LOG, Permit, requests};
use crate::api::{Api, PoolId};
use crate::env::{Env, MemoryUse, Priority, Signal, Stream, timeout};
use crate::protocol::peer::Hello;
use crate::types::ShardId;

/// How long a stopping broker waits for clients to take their last answers.
const DRAIN_TIME: Duration = Duration::from_secs(5);
/// Over the limit on held bytes, a connection that has stalled for this long is closed.
const STALL_TIME: Duration = Duration::from_secs(1);
const DETACH_EVERY: Duration = Duration::from_millis(100);
const DECOMPRESSING_AT_ONCE: usize = 2;
const SPARE_CONNECTIONS: usize = 8;

/// Takes a connection to another shard of the process.
pub trait Dispatcher<S: Stream> {
    /// Those of clients.
    fn connections_on(&self, shard: ShardId) -> usize;

    fn serve_client(&self, shard: ShardId, client: Accepted<S>);

    /// The other broker chose `shard`, so it may be past the last one.
    fn serve_follower(&self, shard: ShardId, follower: Accepted<S>, hello: Hello);
}

pub struct Connections<E: Env> {
    api: Rc<Api<E>>,
    dispatcher: Box<dyn Dispatcher<E::Stream>>,
    arena: RefCell<BytesMut>,
    budget: Budget,
    decompressing: Semaphore,
    open: RefCell<Slab<Rc<Status>>>,
    closed: Signal,
    is_draining: Cell<bool>,
}

impl<E: Env> Connections<E> {
    pub fn start(api: Rc<Api<E>>, dispatcher: impl Dispatcher<E::Stream> + 'static) -> Rc<Self> {
        let shard = api.shard().clone();
        let connections = Rc::new(Self {
            budget: Budget::new(shard.config.shard_memory(), api.responses().clone()),
            api,
            dispatcher: Box::new(dispatcher),
            arena: RefCell::default(),
            decompressing: Semaphore::new(DECOMPRESSING_AT_ONCE),
            open: RefCell::default(),
            closed: Signal::default(),
            is_draining: Cell::new(false),
        });
        shard.env.spawn(Priority::Background, connections.clone().evict_forever());
        shard.env.spawn(Priority::Control, connections.clone().follow_memory_forever());
        if let Some(idle_time) = shard.config.connections_max_idle {
            shard.env.spawn(Priority::Background, connections.clone().sweep_forever(idle_time));
        }
        connections
    }

    /// Serves the client in a task of its own, and keeps `permit` for as long.
    pub fn adopt(self: &Rc<Self>, client: Accepted<E::Stream>, permit: Permit) {
        let (connections, status) = (self.clone(), Rc::new(Status::default()));
        let place = self.open.borrow_mut().insert(status.clone());
        self.env().spawn(Priority::Background, async move {
            requests::serve(&connections, &status, client).await;
            connections.budget.forget(&status);
            connections.open.borrow_mut().remove(place);
            connections.closed.notify();
            drop(permit);
        });
    }

    pub fn api(&self) -> &Api<E> {
        &self.api
    }

    #[cfg(test)]
    pub fn in_flight_bytes(&self) -> usize {
        self.budget.in_flight()
    }

    pub(super) fn env(&self) -> &E {
        &self.api.shard().env
    }

    pub(super) fn budget(&self) -> &Budget {
        &self.budget
    }

    pub(super) fn dispatcher(&self) -> &dyn Dispatcher<E::Stream> {
        &*self.dispatcher
    }

    /// Small requests are received here, so that an idle connection has no buffer.
    pub(super) fn arena(&self) -> RefMut<'_, BytesMut> {
        self.arena.borrow_mut()
    }

    /// Many producers of one hot partition stay spread out, so that its shard need not do all their reading too.
    pub(super) fn may_move_to(&self, shard: ShardId) -> bool {
        let here = self.dispatcher.connections_on(self.api.shard().id);
        self.dispatcher.connections_on(shard) < 2 * here + SPARE_CONNECTIONS
    }

    /// For a produce that is decompressed on another thread. A few bytes may be rewritten as megabytes, so room is
    /// looked for only once those before it are counted.
    pub(super) async fn room_to_decompress(&self, status: &Status) -> SemaphorePermit<'_> {
        let permit = self.decompressing.acquire().await.expect("the semaphore is never closed");
        poll_fn(|cx| if self.budget.has_room(status, cx.waker()) { Poll::Ready(()) } else { Poll::Pending }).await;
        permit
    }

    pub(super) fn is_draining(&self) -> bool {
        self.is_draining.get()
    }

    /// Lets each connection finish the requests that it has begun, and begin no more.
    pub async fn drain(&self) {
        self.is_draining.set(true);
        self.open.borrow().iter().for_each(|(_, status)| status.wake());
        if timeout(self.env(), DRAIN_TIME, self.closed.until(|| self.open.borrow().is_empty())).await.is_none() {
            warn!(target: LOG, "{} connections did not take their last answers", self.open.borrow().len());
        }
    }

    pub fn note_memory_use(&self, memory: MemoryUse) {
        let before = self.api.responses().memory_use();
        self.api.note_memory_use(memory);
        if memory != before {
            self.budget.review();
        }
    }

    async fn follow_memory_forever(self: Rc<Self>) {
        let mut detached_at = Duration::ZERO;
        loop {
            let (memory, pause) = self.env().memory_use();
            self.note_memory_use(memory);
            if memory > MemoryUse::Normal && self.env().now() > detached_at + DETACH_EVERY {
                detached_at = self.env().now();
                self.open
                    .borrow()
                    .iter()
                    .filter(|(_, it)| it.holding().unsent > 0)
                    .for_each(|(_, it)| it.ask_to_detach());
            }
            self.env().sleep(pause).await;
        }
    }

    /// Closes stalled connections, the largest first. Making others wait for them would let them stop the shard.
    async fn evict_forever(self: Rc<Self>) {
        loop {
            future::or(self.budget.until_over_limit(), self.api.pools().until_queue()).await;
            self.look_for_stalls();
            while self.budget.excess() > 0 || self.api.pools().has_queue() {
                self.env().sleep(STALL_TIME).await;
                let stalled = self.look_for_stalls();
                PoolId::ALL.into_iter().for_each(|pool| self.evict_readers(pool, &stalled));
                self.evict(stalled);
            }
        }
    }

    fn evict_readers(&self, pool: PoolId, stalled: &[Rc<Status>]) {
        let held = |status: &Status| status.fetch_memory_in(pool);
        let total: usize = stalled.iter().map(|status| held(status)).sum();
        evict_largest(stalled.to_vec(), held, total.saturating_sub(self.api.pools().spare_for_stalled(pool)));
    }

    /// One that holds little may be a client's next request behind a long poll. Those go only if there are many.
    fn evict(&self, mut stalled: Vec<Rc<Status>>) {
        let held = |status: &Status| status.holding().total();
        let is_small = |status: &Status| held(status) <= SMALL_BYTES && !status.reservation.is_granted();
        let small: usize = stalled.iter().filter(|it| is_small(it)).map(|it| held(it)).sum();
        stalled.retain(|it| !is_small(it) || it.holding().unsent > 0 || small > self.budget.limit() / 2);
        evict_largest(stalled, held, self.budget.excess());
    }

    fn look_for_stalls(&self) -> Vec<Rc<Status>> {
        self.open.borrow().iter().map(|(_, status)| status).filter(|it| it.look_for_stall()).cloned().collect()
    }

    async fn sweep_forever(self: Rc<Self>, idle_time: Duration) {
        // The cap keeps a setting that stands for "never" from overflowing the clock.
        let interval =
            (idle_time / SWEEPS_PER_IDLE_TIME).clamp(Duration::from_millis(10), Duration::from_secs(1 << 30));
        loop {
            self.env().sleep(interval).await;
            for (_, status) in self.open.borrow().iter() {
                status.note_sweep();
                if status.has_idled_out() {
                    status.wake();
                }
            }
        }
    }
}

fn evict_largest(mut stalled: Vec<Rc<Status>>, held: impl Fn(&Status) -> usize, mut excess: usize) {
    stalled.sort_by_key(|status| held(status));
    while excess > 0
        && let Some(status) = stalled.pop()
    {
        excess = excess.saturating_sub(held(&status));
        status.evict();
    }
}
