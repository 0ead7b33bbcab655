//! The leader's end of links: takes each follower's subscriptions and reports, and sends what its streams have ready.

mod slow;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::rc::Rc;

use futures_lite::FutureExt;
use rustc_hash::FxHashSet;
use tracing::{debug, warn};

use self::slow::SlowStreams;
use super::link::{Watchdog, WorkBudget};
use crate::env::{Env, Link, Signal};
use crate::protocol::peer::{self, Hello, Purpose};
use crate::replica::messages::{FRAME_BYTES, Frame, Message, Notice, Report, Stored, Subscription};
use crate::replica::truncation::TruncationCheck;
use crate::replica::{FollowerRun, LinkId, Partition, StreamEffect, StreamId};
use crate::shard::Shard;
use crate::storage::Records;
use crate::types::PartitionId;

/// As many as a cluster can have partitions.
const MAX_EARLY_SUBSCRIPTIONS: usize = 200_000;
const MAX_LINKS: usize = 16_384;

#[derive(Default)]
pub struct FollowerLinks {
    links: RefCell<BTreeMap<LinkId, Rc<FollowerLink>>>,
    opened: Cell<u64>,
}

#[derive(Default)]
struct FollowerLink {
    id: LinkId,
    follower: FollowerRun,
    was_active: Cell<bool>,
    /// The partitions that have a stream on it.
    streaming: RefCell<FxHashSet<PartitionId>>,
    /// From a follower that has heard of an election before this shard has. With whether it wants batches.
    early: RefCell<BTreeMap<PartitionId, (StreamId, Subscription, bool)>>,
    /// They wait for the follower to be unfenced. Each is of a partition that this shard led.
    checks: RefCell<BTreeMap<PartitionId, (StreamId, TruncationCheck)>>,
    /// Streams take turns, so that a busy partition cannot starve the others.
    ready: RefCell<VecDeque<StreamId>>,
    /// Streams with only watermarks to send, which wait a tick for a frame that goes anyway.
    owing_marks: RefCell<VecDeque<StreamId>>,
    slow: SlowStreams,
    frame: RefCell<Frame>,
    has_work: Signal,
    has_room: Signal,
    watchdog: Watchdog,
}

impl FollowerLinks {
    pub async fn serve<E: Env>(&self, shard: &Rc<Shard<E>>, wire: E::Link, hello: Hello) {
        let Purpose::Replicate { broker_epoch, .. } = hello.purpose else { return };
        if self.links.borrow().len() >= MAX_LINKS {
            return warn!("refusing to replicate to node {}: a shard serves {MAX_LINKS} links at most", hello.node.0);
        }
        let id = LinkId(self.opened.replace(self.opened.get() + 1));
        let follower = FollowerRun { node: hello.node, broker_epoch };
        let link = Rc::new(FollowerLink { id, follower, ..FollowerLink::default() });
        self.links.borrow_mut().insert(id, link.clone());
        let watch = link.watchdog.watch(&shard.env, shard.config.cluster.replica_lag_time, || link.has_work.notify());
        let end = link.receive(shard, &wire).or(link.send(shard, &wire)).or(watch).await;
        debug!("the link from follower {} has ended: {end:?}", hello.node.0);

        link.streaming.take().into_iter().for_each(|partition| link.close_stream(shard, partition));
        self.links.borrow_mut().remove(&id);
        link.frame.take();
        link.has_room.notify();
    }

    pub fn carry_out<E: Env>(&self, shard: &Rc<Shard<E>>, stream: StreamId, effect: StreamEffect) {
        let links = self.links.borrow();
        let Some(link) = links.get(&stream.link) else { return };
        match effect {
            StreamEffect::Opened => _ = link.streaming.borrow_mut().insert(stream.partition),
            StreamEffect::Closed => {
                link.streaming.borrow_mut().remove(&stream.partition);
                link.slow.note_change();
            }
            StreamEffect::Ready => {
                link.ready.borrow_mut().push_back(stream);
                link.has_work.notify();
            }
            StreamEffect::ReadySoon => link.owing_marks.borrow_mut().push_back(stream),
            StreamEffect::Send(notice, batches) => link.post(stream, notice, batches),
            StreamEffect::ReadFromDisk => slow::read_from_disk(shard, link, stream),
            StreamEffect::Throttled(wait) => slow::throttle(shard, link, stream, wait),
            StreamEffect::Unthrottled => link.slow.note_change(),
        }
    }

    /// An early subscription may now fit, and a follower may join the ISR.
    pub fn on_metadata<E: Env>(&self, shard: &Rc<Shard<E>>) {
        for link in self.links.borrow().values() {
            link.early.take().into_values().for_each(|early| link.subscribe(shard, early));
            link.checks.take().into_values().for_each(|(stream, check)| link.check_truncation(shard, stream, check));
            let is_active = shard.cluster().active_epoch(link.follower.node) == Some(link.follower.broker_epoch);
            if link.was_active.replace(is_active) != is_active {
                let ids = link.streaming.borrow().clone();
                ids.into_iter().for_each(|id| _ = shard.update(id, Partition::advance));
            }
        }
    }

    pub fn retry_subscriptions_to<E: Env>(&self, shard: &Rc<Shard<E>>, id: PartitionId) {
        for link in self.links.borrow().values() {
            let early = link.early.borrow_mut().remove(&id);
            early.into_iter().for_each(|early| link.subscribe(shard, early));
        }
    }

    pub(super) fn owe_marks(&self) -> bool {
        self.links.borrow().values().any(|link| !link.owing_marks.borrow().is_empty())
    }

    pub(super) fn send_owed_marks<E: Env>(&self, shard: &Rc<Shard<E>>) {
        self.links.borrow().values().for_each(|link| link.send_owed_marks(shard));
    }
}

impl FollowerLink {
    async fn receive<E: Env>(&self, shard: &Rc<Shard<E>>, wire: &E::Link) -> io::Result<()> {
        let mut budget = WorkBudget::default();
        loop {
            let reports: Vec<Message<Report>> = peer::receive(wire).await?;
            self.watchdog.note_heard();
            budget.spend(&shard.env, 0).await;
            for Message { id, serial, body } in reports {
                self.on_report(shard, StreamId { link: self.id, partition: id, serial }, body);
                budget.spend(&shard.env, 0).await;
                // Subscriptions are answered, so a follower that does not read must not be able to send more.
                self.has_room.until(|| self.frame.borrow().weight() < 64 * FRAME_BYTES).await;
                if self.early.borrow().len() > MAX_EARLY_SUBSCRIPTIONS {
                    return Err(io::Error::other("it subscribes to more partitions than there can be"));
                }
            }
        }
    }

    fn on_report<E: Env>(&self, shard: &Rc<Shard<E>>, stream: StreamId, report: Report) {
        let id = stream.partition;
        if !matches!(report, Report::Progress { .. } | Report::Holds { .. } | Report::Accept {}) {
            self.early.borrow_mut().remove(&id);
            self.checks.borrow_mut().remove(&id);
            self.close_stream(shard, id);
        }
        match report {
            Report::Progress { stored: stored @ Stored { synced: held, .. } } | Report::Holds { stored, held } => {
                if shard.update(id, |partition, cx| partition.on_progress(stream, stored, held, cx)) != Some(true)
                    && let Some((_, early, _)) = self.early.borrow_mut().get_mut(&id).filter(|it| it.0 == stream)
                {
                    early.stored = stored;
                }
            }
            Report::Subscribe { subscription } => self.subscribe(shard, (stream, subscription, true)),
            Report::SubscribeToWatermarks { subscription } => self.subscribe(shard, (stream, subscription, false)),
            Report::CheckTruncation { check } => self.check_truncation(shard, stream, check),
            Report::Accept {} => self.slow.on_accept(stream),
            Report::Forget {} => {}
        }
    }

    /// One for an epoch that is over gets no answer: the follower will hear of the next from the controller.
    fn subscribe<E: Env>(&self, shard: &Rc<Shard<E>>, asked: (StreamId, Subscription, bool)) {
        let (stream @ StreamId { partition: id, .. }, subscription, wants_batches) = asked;
        if let Some(owner) = shard.view().route(id).ok().filter(|route| route.shard != shard.id) {
            return self.post(stream, Notice::Elsewhere { shard: owner.shard }, Records::default());
        }
        let is_answered =
            shard.update(id, |it, cx| it.on_subscription(stream, self.follower, subscription, wants_batches, cx));
        let is_over = || shard.cluster().partition(id).is_some_and(|it| it.leader_epoch > subscription.leader_epoch);
        if is_answered != Some(true) && !is_over() {
            self.early.borrow_mut().insert(id, asked);
        }
    }

    fn check_truncation<E: Env>(&self, shard: &Rc<Shard<E>>, stream: StreamId, check: TruncationCheck) {
        let id = stream.partition;
        if shard.update(id, |it, cx| it.on_truncation_check(stream, self.follower, check, cx)) == Some(false) {
            self.checks.borrow_mut().insert(id, (stream, check));
        }
    }

    fn close_stream<E: Env>(&self, shard: &Rc<Shard<E>>, id: PartitionId) {
        shard.update_streams(id, |streams, cx| streams.close(|stream| stream.link == self.id, cx));
    }

    async fn send<E: Env>(&self, shard: &Rc<Shard<E>>, wire: &E::Link) -> io::Result<()> {
        let mut budget = WorkBudget::default();
        loop {
            let is_due = || !self.frame.borrow().is_empty() || self.watchdog.owes_beat();
            self.has_work.until(|| is_due() || !self.ready.borrow().is_empty()).await;
            self.send_owed_marks(shard);
            for stream in std::iter::from_fn(|| self.ready.borrow_mut().pop_front()) {
                shard.update_streams(stream.partition, |streams, cx| streams.send(stream, cx));
                if self.is_full() {
                    break;
                }
            }
            if is_due() {
                let frame = self.frame.take();
                self.has_room.notify();
                self.watchdog.note_sent();
                let weight = frame.weight();
                wire.send(frame.into_pieces()).await?;
                budget.spend(&shard.env, weight).await;
            }
        }
    }

    fn send_owed_marks<E: Env>(&self, shard: &Rc<Shard<E>>) {
        for stream in std::iter::from_fn(|| self.owing_marks.borrow_mut().pop_front()) {
            shard.update_streams(stream.partition, |streams, cx| streams.wake(stream, cx));
        }
    }

    fn post(&self, stream: StreamId, body: Notice, batches: Records) {
        self.frame.borrow_mut().push(Message { id: stream.partition, serial: stream.serial, body }, batches);
        self.has_work.notify();
    }

    fn is_full(&self) -> bool {
        self.frame.borrow().weight() >= FRAME_BYTES
    }
}
