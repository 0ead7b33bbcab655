//! Streams that wait for the disk or for a throttle. They have tasks apart from their link's, so that partitions which
//! are caught up never wait for them.
//!
//! A follower cannot slow its link down, which in-sync partitions share. So under its throttle the leader offers each
//! portion, and the follower accepts it when the throttle allows.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::FutureExt;

use super::FollowerLink;
use crate::env::{Env, Priority, Promise, Signal};
use crate::replica::StreamId;
use crate::replica::messages::Notice;
use crate::shard::Shard;
use crate::shard::quotas::Throttle;
use crate::storage::Records;

const DISK_READERS: usize = 4;
/// One reads while the other waits.
const THROTTLED_READERS: usize = 2;
const RETRY_READ: Duration = Duration::from_millis(500);

/// A stream, and the number of its wait for a throttle.
type Wait = (StreamId, u32);

#[derive(Default)]
pub struct SlowStreams {
    on_disk: WorkQueue<StreamId>,
    throttled: WorkQueue<Wait>,
    /// Those that the follower has yet to accept.
    offers: RefCell<Vec<Wait>>,
    /// An offer has been accepted, or a wait has ended.
    changed: Signal,
}

impl SlowStreams {
    pub fn on_accept(&self, stream: StreamId) {
        self.offers.borrow_mut().retain(|offer| offer.0 != stream);
        self.changed.notify();
    }

    pub fn note_change(&self) {
        self.changed.notify();
    }
}

/// Its workers end when it is empty.
#[derive(Default)]
struct WorkQueue<T> {
    waiting: RefCell<VecDeque<T>>,
    workers: Cell<usize>,
}

impl<T> WorkQueue<T> {
    /// Says whether another worker must be started.
    fn push(&self, item: T, most_workers: usize) -> bool {
        self.waiting.borrow_mut().push_back(item);
        self.workers.replace(most_workers.min(self.workers.get() + 1)) < most_workers
    }

    /// A worker that gets `None` must end.
    fn pop(&self) -> Option<T> {
        let next = self.waiting.borrow_mut().pop_front();
        self.workers.update(|workers| workers - usize::from(next.is_none()));
        next
    }
}

pub fn read_from_disk<E: Env>(shard: &Rc<Shard<E>>, link: &Rc<FollowerLink>, stream: StreamId) {
    if link.slow.on_disk.push(stream, DISK_READERS) {
        shard.env.spawn(Priority::Background, link.clone().send_from_disk(shard.clone()));
    }
}

pub fn throttle<E: Env>(shard: &Rc<Shard<E>>, link: &Rc<FollowerLink>, stream: StreamId, wait: u32) {
    if link.slow.throttled.push((stream, wait), THROTTLED_READERS) {
        shard.env.spawn(Priority::Background, link.clone().send_throttled(shard.clone()));
    }
}

impl FollowerLink {
    async fn send_from_disk<E: Env>(self: Rc<Self>, shard: Rc<Shard<E>>) {
        while let Some(stream) = self.slow.on_disk.pop() {
            let read = shard.update_streams(stream.partition, |streams, _| {
                Some((streams.store.clone(), streams.log.clone(), streams.next_read(stream)?))
            });
            let Some((store, log, (from, limit))) = read.flatten() else { continue };
            match store.reader.read(&log, from, limit).await {
                Ok(batches) => {
                    self.has_room.until(|| !self.is_full()).await;
                    shard.update_streams(stream.partition, |streams, cx| streams.on_read(stream, from, batches, cx));
                }
                Err(_) => {
                    // Unless retention has overtaken the follower, the log is lost and another will lead.
                    if from >= log.start_offset() {
                        shard.env.sleep(RETRY_READ).await;
                    }
                    self.slow.on_disk.waiting.borrow_mut().push_back(stream);
                }
            }
        }
    }

    async fn send_throttled<E: Env>(self: Rc<Self>, shard: Rc<Shard<E>>) {
        while let Some((stream, wait)) = self.slow.throttled.pop() {
            let id = stream.partition;
            let is_over = || shard.update_streams(id, |streams, _| streams.awaits_portion(stream, wait)) != Some(true);
            self.slow.changed.until(is_over).or(self.send_portion(&shard, (stream, wait), is_over)).await;
            self.slow.offers.borrow_mut().retain(|&offer| offer != (stream, wait));
            shard.update_streams(id, |streams, cx| streams.end_wait(stream, wait, cx));
        }
    }

    async fn send_portion<E: Env>(&self, shard: &Rc<Shard<E>>, wait @ (stream, _): Wait, is_over: impl Fn() -> bool) {
        let id = stream.partition;
        let portion =
            shard.update_streams(id, |it, cx| Some((it.store.clone(), it.log.clone(), it.next_portion(stream, cx)?)));
        let Some((store, log, (from, limit, needs_offer))) = portion.flatten() else { return };
        // In a task of its own, since a read from the disk must not be dropped midway.
        let read = Rc::new(Promise::default());
        let result = read.clone();
        shard.env.spawn(Priority::Background, async move { result.keep(store.reader.read(&log, from, limit).await) });
        let Ok(batches) = read.wait().await.clone() else { return shard.env.sleep(RETRY_READ).await };
        if needs_offer {
            self.slow.offers.borrow_mut().push(wait);
            self.post(stream, Notice::Offer { len: batches.len() as u32 }, Records::default());
            self.slow.changed.until(|| !self.slow.offers.borrow().contains(&wait)).await;
        }
        let is_throttled = || shard.update_streams(id, |it, cx| it.is_throttled(cx.settings.node)) == Some(true);
        let rate = || shard.live().live.leader_rate.filter(|_| is_throttled());
        shard.throttles.acquire(shard, Throttle::Leader, batches.len(), rate).await;
        self.has_room.until(|| !self.is_full()).await;
        if !is_over() {
            shard.update_streams(id, |streams, cx| streams.on_read(stream, from, batches, cx));
        }
    }
}
