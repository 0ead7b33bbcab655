//! The leader's end of a link: takes a follower's subscriptions and reports, and sends what its taps have ready.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::rc::Rc;

use futures_lite::future;
use rustc_hash::FxHashMap;
use tracing::{debug, warn};

use super::tap::Tap;
use super::watchdog::Watchdog;
use crate::controller::BrokerRun;
use crate::env::{Env, Link, Signal};
use crate::protocol::peer::{self, Hello, Purpose};
use crate::replica::epochs::{Comparison, History};
use crate::replica::objection::Objection;
use crate::replica::stream::{Message, Notice, Parcel, Report, Stored, Subscription};
use crate::replica::{Progress, Subscribed};
use crate::shard::Shard;
use crate::storage::Records;
use crate::types::planted::{Fault, is_planted};
use crate::types::{NodeId, Offset, PartitionId};

/// A frame takes no further partition once it is this large.
pub const PARCEL_BYTES: usize = 1 << 20;
/// As many as a cluster can have partitions.
const MAX_EARLY_SUBSCRIPTIONS: usize = 200_000;
const MAX_FEEDS: usize = 16_384;
/// About a millisecond of work.
const WORK_PER_TURN: usize = 2 << 20;
const WORK_PER_MESSAGE: usize = 2 << 10;

#[derive(Default)]
pub struct Feed {
    pub follower: NodeId,
    broker_epoch: i64,
    was_active: Cell<bool>,
    pub taps: RefCell<FxHashMap<PartitionId, Rc<Tap>>>,
    /// From a follower that has heard of an election before this shard has. With whether it wants batches.
    early: RefCell<BTreeMap<PartitionId, (Message<Subscription>, bool)>>,
    /// They wait for the follower to be unfenced. Each is of a partition that this shard led.
    pub objections: RefCell<BTreeMap<PartitionId, Message<Objection>>>,
    /// Taps take turns, so that a busy partition cannot starve the others.
    pub ready: RefCell<VecDeque<Rc<Tap>>>,
    /// Taps with only marks to tell, which wait a tick for a parcel that goes anyway.
    pub unhurried: RefCell<Vec<Rc<Tap>>>,
    /// Taps whose next batches have left the cache, and the tasks that read for them.
    pub cold: RefCell<VecDeque<Rc<Tap>>>,
    pub readers: Cell<usize>,
    /// Taps that a throttle holds, each with its turn, and the tasks that serve them.
    pub paced: RefCell<VecDeque<(u32, Rc<Tap>)>>,
    pub pacers: Cell<usize>,
    /// An offer has been accepted, or a tap is no longer held.
    pub turn_changed: Signal,
    pub parcel: RefCell<Parcel>,
    pub has_work: Signal,
    pub has_room: Signal,
    watchdog: Watchdog,
}

impl Feed {
    pub fn post(&self, notice: Message<Notice>, batches: Records) {
        self.parcel.borrow_mut().push(notice, batches);
        self.has_work.notify();
    }

    pub fn wake_unhurried(&self) {
        self.unhurried.borrow_mut().drain(..).for_each(|tap| tap.wake());
    }

    pub fn is_full(&self) -> bool {
        self.parcel.borrow().weight() >= PARCEL_BYTES
    }

    pub fn run(&self) -> BrokerRun {
        BrokerRun { node: self.follower, epoch: self.broker_epoch }
    }

    fn tap(&self, id: PartitionId) -> Option<Rc<Tap>> {
        self.taps.borrow().get(&id).cloned()
    }
}

/// Lets other tasks run now and then, since a busy link is always ready.
#[derive(Default)]
pub struct Turn(usize);

impl Turn {
    pub async fn spend(&mut self, env: &impl Env, bytes: usize) {
        self.0 += WORK_PER_MESSAGE + bytes;
        if self.0 >= WORK_PER_TURN {
            self.0 = 0;
            env.yield_now().await;
        }
    }
}

impl<E: Env> Shard<E> {
    pub(in crate::shard) async fn serve_follower(self: Rc<Self>, link: E::Link, hello: Hello) {
        let Purpose::Replicate { broker_epoch, .. } = hello.purpose else { return };
        if self.replication.feeds.borrow().len() >= MAX_FEEDS {
            return warn!("refusing to replicate to node {}: a shard serves {MAX_FEEDS} links at most", hello.node.0);
        }
        let feed = Rc::new(Feed { follower: hello.node, broker_epoch, ..Feed::default() });
        let place = self.replication.feeds.borrow_mut().insert(feed.clone());
        let watch = feed.watchdog.watch(&self.env, self.config.cluster.replica_lag_time, || feed.has_work.notify());
        let end = future::or(future::or(self.take_reports(&feed, &link), self.send_parcels(&feed, &link)), watch).await;
        debug!("the link from follower {} has ended: {end:?}", hello.node.0);

        self.replication.feeds.borrow_mut().remove(place);
        feed.taps.take().into_values().for_each(|tap| self.remove_tap(&tap));
        feed.parcel.take();
        feed.has_room.notify();
    }

    async fn take_reports(self: &Rc<Self>, feed: &Rc<Feed>, link: &E::Link) -> io::Result<()> {
        let mut turn = Turn::default();
        loop {
            let reports: Vec<Message<Report>> = peer::receive(link).await?;
            feed.watchdog.note_heard();
            turn.spend(&self.env, 0).await;
            for report in reports {
                self.take_report(feed, report);
                turn.spend(&self.env, 0).await;
                // Subscriptions are answered, so a follower that does not read must not be able to send more.
                feed.has_room.until(|| feed.parcel.borrow().weight() < 64 * PARCEL_BYTES).await;
                if feed.early.borrow().len() > MAX_EARLY_SUBSCRIPTIONS {
                    return Err(io::Error::other("it subscribes to more partitions than there can be"));
                }
            }
        }
    }

    fn take_report(self: &Rc<Self>, feed: &Rc<Feed>, Message { id, serial, body }: Message<Report>) {
        if let Report::Accept {} = body {
            feed.tap(id).filter(|tap| tap.serial == serial).inspect(|tap| tap.is_accepted.set(true));
            return feed.turn_changed.notify();
        }
        if let Report::Progress { stored: stored @ Stored { synced: held, .. } } | Report::Holds { stored, held } = body
        {
            if let Some(tap) = feed.tap(id).filter(|tap| tap.serial == serial) {
                self.note_stored(feed, &tap, stored, held);
            } else if let Some((early, _)) = feed.early.borrow_mut().get_mut(&id).filter(|it| it.0.serial == serial) {
                early.body.stored = stored;
            }
            return;
        }
        feed.early.borrow_mut().remove(&id);
        feed.objections.borrow_mut().remove(&id);
        feed.tap(id).iter().for_each(|old| self.remove_tap(old));
        if let Report::Object { objection } = body {
            self.judge(feed, Message { id, serial, body: objection });
        }
        if let Report::Subscribe { subscription } | Report::SubscribeToMarks { subscription } = body {
            self.subscribe(feed, Message { id, serial, body: subscription }, matches!(body, Report::Subscribe { .. }));
        }
    }

    fn note_stored(self: &Rc<Self>, feed: &Feed, tap: &Tap, Stored { start, synced }: Stored, held: Offset) {
        let (synced, held) = (synced.min(tap.sent()), held.max(synced).min(tap.sent()));
        let progress = Progress { broker_epoch: feed.broker_epoch, synced, held, log_start: start };
        self.on_progress(tap, feed.follower, progress);
    }

    /// One for an epoch that is over gets no answer: the follower will hear of the next from the controller.
    fn subscribe(self: &Rc<Self>, feed: &Rc<Feed>, message: Message<Subscription>, wants_batches: bool) {
        let Message { id, serial, body: Subscription { leader_epoch, received, stored, .. } } = message;
        let answer = |body| feed.post(Message { id, serial, body }, Records::default());
        if let Some(owner) = self.view().route(id).ok().filter(|route| route.shard != self.id) {
            return answer(Notice::Elsewhere { shard: owner.shard });
        }
        let tap = Rc::new(Tap::new(feed, message, wants_batches));
        let comparison = self.with_partition(id, |partition| {
            let is_replica = partition.state.replicas.contains(&feed.follower);
            let is_counted_on = partition.state.counts_on(feed.follower);
            let leading = partition.leading().filter(|leading| leading.leader.epoch == leader_epoch && is_replica)?;
            let log = &leading.leader.log;
            let comparison = History { epochs: &log.epochs(), end: log.next_offset() }.compare(received);
            let is_trusted = is_planted(Fault::NoEpochTruncation) && received.offset <= log.next_offset();
            // After an unclean election, the offsets before an empty follower's start may hold other records.
            let skips_records = received.epoch.is_none() && received.offset > log.start_offset() && !is_counted_on;
            let comparison = match comparison {
                _ if is_trusted => Comparison::Prefix,
                _ if skips_records => Comparison::Forgotten(log.start_offset()),
                comparison => comparison,
            };
            if comparison == Comparison::Prefix {
                let stopped_at = (!wants_batches).then_some(received.offset);
                let subscribed = Subscribed { broker_epoch: feed.broker_epoch, serial, stopped_at };
                leading.leader.isr.iter_mut().for_each(|isr| isr.on_subscription(feed.follower, subscribed));
                leading.taps.push(tap.clone());
            }
            Some(comparison)
        });
        match comparison.flatten() {
            None if self.cluster().partition(id).is_some_and(|known| known.leader_epoch > leader_epoch) => {}
            None => drop(feed.early.borrow_mut().insert(id, (message, wants_batches))),
            Some(Comparison::Diverged(end)) => answer(Notice::Diverged { end }),
            Some(Comparison::Forgotten(at)) => answer(Notice::StartOver { at }),
            Some(Comparison::Prefix) => {
                feed.taps.borrow_mut().insert(id, tap.clone());
                tap.wake();
                self.note_stored(feed, &tap, stored, stored.synced);
            }
        }
    }

    /// After a change of the metadata, or of a role, an early subscription may fit and a follower may join the ISR.
    pub(in crate::shard) fn review_feeds(self: &Rc<Self>) {
        let feeds: Vec<_> = self.replication.feeds.borrow().iter().map(|(_, feed)| feed.clone()).collect();
        for feed in feeds {
            feed.early
                .take()
                .into_values()
                .for_each(|(early, wants_batches)| self.subscribe(&feed, early, wants_batches));
            feed.objections.take().into_values().for_each(|objection| self.judge(&feed, objection));
            let is_active = self.cluster().active_epoch(feed.follower) == Some(feed.broker_epoch);
            if feed.was_active.replace(is_active) != is_active {
                let ids: Vec<_> = feed.taps.borrow().keys().copied().collect();
                ids.into_iter().for_each(|id| self.advance(id, |_| {}));
            }
        }
    }

    /// For a replica that leads later than the metadata said, because it was mending.
    pub(super) fn review_early(self: &Rc<Self>, id: PartitionId) {
        let take = |(_, feed): (_, &Rc<Feed>)| Some((feed.clone(), feed.early.borrow_mut().remove(&id)?));
        let early: Vec<_> = self.replication.feeds.borrow().iter().filter_map(take).collect();
        early.into_iter().for_each(|(feed, (early, wants_batches))| self.subscribe(&feed, early, wants_batches));
    }

    async fn send_parcels(self: &Rc<Self>, feed: &Rc<Feed>, link: &E::Link) -> io::Result<()> {
        let mut turn = Turn::default();
        loop {
            let is_due = || !feed.parcel.borrow().is_empty() || feed.watchdog.owes_beat();
            feed.has_work.until(|| is_due() || !feed.ready.borrow().is_empty()).await;
            feed.wake_unhurried();
            for tap in std::iter::from_fn(|| feed.ready.borrow_mut().pop_front()) {
                self.draw(feed, tap);
                if feed.is_full() {
                    break;
                }
            }
            if is_due() {
                let parcel = feed.parcel.take();
                feed.has_room.notify();
                feed.watchdog.note_sent();
                let weight = parcel.weight();
                link.send(parcel.into_pieces()).await?;
                turn.spend(&self.env, weight).await;
            }
        }
    }
}
