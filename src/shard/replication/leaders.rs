//! The follower's end of links: dials a leader's shard for as long as any partition follows it there.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::rc::Rc;

use futures_lite::FutureExt;
use tracing::{debug, warn};

use super::link::{self, Watchdog, WorkBudget};
use crate::env::{Backoff, Env, Link, Priority, Signal, timeout};
use crate::protocol::peer::{self, Purpose};
use crate::replica::messages::{Frame, Message, Report, Serial};
use crate::replica::{FollowerEffect, LeaderShard};
use crate::shard::Shard;
use crate::shard::quotas::Throttle;
use crate::storage::Log;
use crate::types::{Offset, PartitionId};

const RETRY: Backoff = Backoff::from_millis(10, 500);
/// A link that has failed for this long is worth a warning. A leader's death is settled sooner.
const FAILURES_BEFORE_WARNING: u32 = 12;
const REPORTS_PER_FRAME: usize = 2048;
const MAX_OFFERS: usize = 1024;
const MAX_UNSYNCED_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct LeaderLinks {
    links: RefCell<BTreeMap<LeaderShard, Rc<LeaderLink>>>,
    subscriptions_made: Cell<u32>,
    /// Copied batches, oldest first, until they are synced: their log, their end and their size.
    unsynced: RefCell<VecDeque<(Rc<Log>, Offset, usize)>>,
    unsynced_bytes: Cell<usize>,
}

#[derive(Default)]
struct LeaderLink {
    leader: LeaderShard,
    members: RefCell<BTreeSet<PartitionId>>,
    /// Members with something to report.
    due: RefCell<VecDeque<PartitionId>>,
    /// For the present connection: subscriptions that have ended, checks, and offers that are accepted.
    unsent: RefCell<Vec<Message<Report>>>,
    /// Each with its length.
    offers: RefCell<VecDeque<Message<u32>>>,
    offered: Signal,
    has_work: Signal,
    failures: Cell<u32>,
}

impl LeaderLinks {
    pub fn carry_out<E: Env>(
        &self,
        shard: &Rc<Shard<E>>,
        leader: LeaderShard,
        id: PartitionId,
        effect: FollowerEffect,
    ) {
        let mut links = self.links.borrow_mut();
        let link = links.entry(leader).or_insert_with(|| {
            let link = Rc::new(LeaderLink { leader, ..LeaderLink::default() });
            shard.env.spawn(Priority::Data, link.clone().run(shard.clone()));
            link
        });
        match effect {
            FollowerEffect::Join => _ = link.members.borrow_mut().insert(id),
            FollowerEffect::Leave(serial) => {
                link.members.borrow_mut().remove(&id);
                serial.into_iter().for_each(|serial| link.post(Message { id, serial, body: Report::Forget {} }));
            }
            FollowerEffect::ReportDue => {
                link.due.borrow_mut().push_back(id);
                link.has_work.notify();
            }
            FollowerEffect::Send(serial, body) => link.post(Message { id, serial, body }),
            FollowerEffect::Offered(serial, len) => {
                link.offers.borrow_mut().retain(|earlier| earlier.id != id);
                link.offers.borrow_mut().push_back(Message { id, serial, body: len });
                link.offered.notify();
            }
            FollowerEffect::Copied(log, bytes) => {
                let end = log.next_offset();
                shard.replication.restore.note_write();
                self.unsynced.borrow_mut().push_back((log, end, bytes));
                self.unsynced_bytes.update(|total| total + bytes);
            }
        }
    }

    fn unsynced_bytes(&self) -> usize {
        let is_settled = |(log, end, _): &mut (Rc<Log>, Offset, usize)| {
            log.durable_offset() >= log.next_offset().min(*end) || !log.makes_progress()
        };
        while let Some((.., bytes)) = self.unsynced.borrow_mut().pop_front_if(is_settled) {
            self.unsynced_bytes.update(|total| total - bytes);
        }
        self.unsynced_bytes.get()
    }

    fn new_serial(&self) -> Serial {
        Serial(self.subscriptions_made.replace(self.subscriptions_made.get().wrapping_add(1)))
    }
}

impl LeaderLink {
    async fn run<E: Env>(self: Rc<Self>, shard: Rc<Shard<E>>) {
        while self.is_needed() {
            let outcome = self.connect(&shard).await;
            self.due.take();
            self.offers.take();
            self.unsent.take();
            for &id in self.members.borrow().iter() {
                shard.update(id, |partition, cx| partition.on_link_lost(self.leader, cx));
            }
            let Err(cause) = outcome else { continue };
            let failures = self.failures.replace(self.failures.get().saturating_add(1));
            if failures == FAILURES_BEFORE_WARNING || cause.kind() == io::ErrorKind::InvalidData {
                warn!("cannot replicate from broker {}: {cause}", self.leader.node.0);
            } else {
                debug!("the link to broker {} has ended: {cause}", self.leader.node.0);
            }
            shard.env.sleep(RETRY.after(failures)).await;
        }
        shard.replication.leaders.links.borrow_mut().remove(&self.leader);
    }

    /// Ends well when nobody needs the link any more.
    async fn connect<E: Env>(&self, shard: &Rc<Shard<E>>) -> io::Result<()> {
        let (max_lag, incarnation) = (shard.config.cluster.replica_lag_time, shard.cluster().identity.incarnation);
        let (to, broker_epoch) = (self.leader.node, shard.broker_epoch);
        let purpose = Purpose::Replicate { to, incarnation, broker_epoch, shard: self.leader.shard };
        let dialling = shard.dial_broker(to, purpose);
        let wire =
            timeout(&shard.env, link::silence_limit(max_lag), dialling).await.ok_or(io::ErrorKind::TimedOut)??;

        let watchdog = Watchdog::default();
        let work = self.send(shard, &wire, &watchdog).or(self.receive(shard, &wire, &watchdog));
        work.or(self.accept_offers(shard)).or(watchdog.watch(&shard.env, max_lag, || self.has_work.notify())).await
    }

    async fn send<E: Env>(&self, shard: &Rc<Shard<E>>, wire: &E::Link, watchdog: &Watchdog) -> io::Result<()> {
        let new_serial = || shard.replication.leaders.new_serial();
        loop {
            let has_reports = || !self.due.borrow().is_empty() || !self.unsent.borrow().is_empty();
            self.has_work.until(|| has_reports() || watchdog.owes_beat()).await;
            if watchdog.owes_beat() && !self.is_needed() {
                return Ok(());
            }
            // What has ended goes first, since the same partition may have subscribed again.
            let mut reports = self.unsent.take();
            let due = std::iter::from_fn(|| self.due.borrow_mut().pop_front()).take(REPORTS_PER_FRAME);
            reports.extend(due.filter_map(|id| shard.update(id, |it, _| it.next_report(self.leader, new_serial))?));
            watchdog.note_sent();
            peer::send(wire, &reports).await?;
            if reports.len() >= REPORTS_PER_FRAME {
                shard.env.yield_now().await;
            }
        }
    }

    async fn receive<E: Env>(&self, shard: &Rc<Shard<E>>, wire: &E::Link, watchdog: &Watchdog) -> io::Result<()> {
        let window = MAX_UNSYNCED_BYTES.min(shard.config.shard_memory() / 8);
        let mut budget = WorkBudget::default();
        loop {
            // While this waits no link is read, which holds the leaders back.
            shard.dirs.until(|| shard.replication.leaders.unsynced_bytes() < window).await;
            let notices = Frame::open(wire.receive().await?)?;
            watchdog.note_heard();
            budget.spend(&shard.env, 0).await;
            for (notice, batches) in notices {
                let len = batches.len();
                if let Some(Err(fault)) =
                    shard.update(notice.id, |it, cx| it.on_notice(self.leader, notice, batches, cx))
                {
                    let name = shard.cluster().name_of(notice.id);
                    return Err(io::Error::new(io::ErrorKind::InvalidData, format!("{name}: {fault}")));
                }
                if self.offers.borrow().len() > MAX_OFFERS {
                    return Err(io::Error::other("it makes too many offers"));
                }
                budget.spend(&shard.env, len).await;
            }
            self.failures.set(0);
        }
    }

    async fn accept_offers<E: Env>(&self, shard: &Rc<Shard<E>>) -> io::Result<()> {
        loop {
            self.offered.until(|| !self.offers.borrow().is_empty()).await;
            let Message { id, serial, body: len } = self.offers.borrow_mut().pop_front().expect("one is waiting");
            let is_open =
                || shard.partitions.is(id, |it| it.follower().is_some_and(|it| it.is_subscribed(self.leader, serial)));
            let rate = || shard.live().live.follower_rate.filter(|_| is_open());
            shard.throttles.acquire(shard, Throttle::Follower, len as usize, rate).await;
            self.post(Message { id, serial, body: Report::Accept {} });
        }
    }

    fn post(&self, report: Message<Report>) {
        self.unsent.borrow_mut().push(report);
        self.has_work.notify();
    }

    fn is_needed(&self) -> bool {
        !self.members.borrow().is_empty()
    }
}
