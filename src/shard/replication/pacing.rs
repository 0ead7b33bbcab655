//! The two throttles of replication. A follower that the high watermark waits for is never held to either.
//!
//! The follower cannot slow its link down, which in-sync partitions share. So the leader offers each portion, and the
//! follower accepts it when its own throttle allows.

use std::io;
use std::rc::Rc;

use futures_lite::FutureExt;

use super::Leading;
use super::feed::{Feed, PARCEL_BYTES};
use super::tap::{RETRY_READ, Tap, pour};
use super::upstream::Upstream;
use crate::env::{Env, Priority, Promise};
use crate::replica::stream::{Message, Notice, Report};
use crate::shard::Shard;
use crate::shard::partitions::Partition;
use crate::shard::quotas::{Throttle, portion_at};
use crate::storage::{ReadLimit, Records};

/// One reads while the other waits.
const READERS: usize = 2;

impl<E: Env> Shard<E> {
    fn leader_rate_for(&self, leading: &Leading<E>) -> Option<u64> {
        let log = &leading.leader.log;
        self.live()
            .live
            .leader_rate
            .filter(|_| log.config().throttled_leaders.contains(log.id.index, self.config.node_id))
    }

    /// How much a tap may take at a time, if a throttle holds it.
    pub(super) fn portion_for(&self, feed: &Feed, tap: &Tap, leading: &Leading<E>) -> Option<usize> {
        let portion = self.leader_rate_for(leading).map(portion_at).into_iter().chain(tap.portion).min()?;
        let is_waited_for = leading.leader.isr.as_ref()?.waits_for(feed.follower, &self.cluster());
        (!is_waited_for).then_some((portion as usize).clamp(1, PARCEL_BYTES))
    }

    pub(super) fn portion_wanted(&self, partition: &Partition<E>) -> Option<u32> {
        let (node, log) = (self.config.node_id, &partition.log);
        let rate = self.live().live.follower_rate.filter(|_| !partition.state.isr.contains(&node))?;
        let is_throttled = log.config().throttled_followers.contains(log.id.index, node);
        is_throttled.then(|| portion_at(rate))
    }

    pub(super) fn pace(self: &Rc<Self>, feed: &Rc<Feed>, tap: Rc<Tap>) {
        feed.paced.borrow_mut().push_back((tap.hold(), tap));
        if feed.pacers.get() < READERS {
            feed.pacers.update(|pacers| pacers + 1);
            let (shard, feed) = (self.clone(), feed.clone());
            self.env.spawn(Priority::Background, async move {
                for (turn, tap) in std::iter::from_fn(|| feed.paced.borrow_mut().pop_front()) {
                    let is_void = || !tap.is_held_for(turn);
                    feed.turn_changed.until(is_void).or(shard.send_portion(&feed, &tap, is_void)).await;
                    // Unless it has been sent its portion, the tap must look again.
                    if !is_void() {
                        tap.let_go();
                    }
                }
                feed.pacers.update(|pacers| pacers - 1);
            });
        }
    }

    async fn send_portion(self: &Rc<Self>, feed: &Rc<Feed>, tap: &Rc<Tap>, is_void: impl Fn() -> bool) {
        let found = self.with_tapped(tap, |leading| {
            let portion = self.portion_for(feed, tap, leading)?;
            Some((leading.leader.store.clone(), leading.leader.log.clone(), portion))
        });
        let Some((store, log, max_bytes)) = found.flatten() else { return };
        let (from, limit) = tap.next_read(&log);
        // In a task of its own, since a read from the disk must not be dropped midway.
        let (read, limit) = (Rc::new(Promise::default()), ReadLimit { max_bytes, ..limit });
        let result = read.clone();
        self.env.spawn(Priority::Background, async move { result.keep(store.reader.read(&log, from, limit).await) });
        let Ok(batches) = read.wait().await.clone() else { return self.env.sleep(RETRY_READ).await };
        if tap.portion.is_some() {
            let body = Notice::Offer { len: batches.len() as u32 };
            tap.is_accepted.set(false);
            feed.post(Message { id: tap.id, serial: tap.serial, body }, Records::default());
            feed.turn_changed.until(|| tap.is_accepted.get()).await;
        }
        let rate = || self.with_tapped(tap, |leading| self.leader_rate_for(leading)).flatten();
        self.throttles.acquire(self, Throttle::Leader, batches.len(), rate).await;
        feed.has_room.until(|| !feed.is_full()).await;
        if !is_void() {
            self.with_tapped(tap, |leading| pour(feed, tap, leading, from, batches));
        }
    }

    pub(super) async fn accept_offers(self: &Rc<Self>, upstream: &Rc<Upstream>) -> io::Result<()> {
        loop {
            upstream.offered.until(|| !upstream.offers.borrow().is_empty()).await;
            let Message { id, serial, body: len } = upstream.offers.borrow_mut().pop_front().expect("one is waiting");
            let is_open =
                || self.with_follower(upstream, id, |following, _| following.serial == Some(serial)) == Some(true);
            let rate = || self.live().live.follower_rate.filter(|_| is_open());
            self.throttles.acquire(self, Throttle::Follower, len as usize, rate).await;
            upstream.tell(Message { id, serial, body: Report::Accept {} });
        }
    }
}
