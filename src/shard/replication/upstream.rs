//! The follower's end of a link: dials a leader's shard for as long as any partition follows it there.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::rc::Rc;

use futures_lite::future;
use tracing::{debug, warn};

use super::feed::Turn;
use super::watchdog::{self, Watchdog};
use crate::env::{Backoff, Env, Link, Priority, Signal, timeout};
use crate::protocol::peer::{self, Purpose};
use crate::replica::stream::{Message, Parcel, Report, Serial};
use crate::shard::Shard;
use crate::types::{NodeId, PartitionId, ShardId};

const RETRY: Backoff = Backoff::from_millis(10, 500);
/// A link that has failed for this long is worth a warning. A leader's death is settled sooner.
const FAILURES_BEFORE_WARNING: u32 = 12;
const REPORTS_PER_FRAME: usize = 2048;
const MAX_OFFERS: usize = 1024;
const MAX_UNSYNCED_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Upstream {
    pub leader: NodeId,
    shard: ShardId,
    members: RefCell<BTreeSet<PartitionId>>,
    /// Members with something to report.
    due: RefCell<VecDeque<PartitionId>>,
    /// For the present link: subscriptions that have ended, and offers that are accepted.
    unsent: RefCell<Vec<Message<Report>>>,
    /// Each with its length.
    pub offers: RefCell<VecDeque<Message<u32>>>,
    pub offered: Signal,
    has_work: Signal,
    failures: Cell<u32>,
}

impl Upstream {
    pub fn queue(&self, id: PartitionId) {
        self.due.borrow_mut().push_back(id);
        self.has_work.notify();
    }

    pub fn leave(&self, id: PartitionId, serial: Option<Serial>) {
        self.members.borrow_mut().remove(&id);
        self.unsent.borrow_mut().extend(serial.map(|serial| Message { id, serial, body: Report::Forget {} }));
        self.has_work.notify();
    }

    pub fn tell(&self, report: Message<Report>) {
        self.unsent.borrow_mut().push(report);
        self.has_work.notify();
    }

    pub fn note_offer(&self, offer: Message<u32>) -> io::Result<()> {
        let mut offers = self.offers.borrow_mut();
        offers.retain(|earlier| earlier.id != offer.id);
        offers.push_back(offer);
        self.offered.notify();
        if offers.len() <= MAX_OFFERS { Ok(()) } else { Err(io::Error::other("it makes too many offers")) }
    }

    fn is_needed(&self) -> bool {
        !self.members.borrow().is_empty()
    }
}

impl<E: Env> Shard<E> {
    pub(super) fn join_upstream(self: &Rc<Self>, leader: NodeId, shard: ShardId, id: PartitionId) -> Rc<Upstream> {
        let mut upstreams = self.replication.upstreams.borrow_mut();
        let upstream = upstreams.entry((leader, shard)).or_insert_with(|| {
            let upstream = Rc::new(Upstream { leader, shard, ..Upstream::default() });
            self.env.spawn(Priority::Data, self.clone().keep_linked(upstream.clone()));
            upstream
        });
        upstream.members.borrow_mut().insert(id);
        upstream.queue(id);
        upstream.clone()
    }

    async fn keep_linked(self: Rc<Self>, upstream: Rc<Upstream>) {
        while upstream.is_needed() {
            let outcome = self.run_link(&upstream).await;
            upstream.due.take();
            upstream.offers.take();
            upstream.unsent.take();
            for &id in upstream.members.borrow().iter() {
                self.with_follower(&upstream, id, |following, _| following.subscribe_again(id));
            }
            let Err(cause) = outcome else { continue };
            let failures = upstream.failures.replace(upstream.failures.get().saturating_add(1));
            if failures == FAILURES_BEFORE_WARNING || cause.kind() == io::ErrorKind::InvalidData {
                warn!("cannot replicate from broker {}: {cause}", upstream.leader.0);
            } else {
                debug!("the link to broker {} has ended: {cause}", upstream.leader.0);
            }
            self.env.sleep(RETRY.after(failures)).await;
        }
        self.replication.upstreams.borrow_mut().remove(&(upstream.leader, upstream.shard));
    }

    /// Ends well when nobody needs the link any more.
    async fn run_link(self: &Rc<Self>, upstream: &Rc<Upstream>) -> io::Result<()> {
        let (max_lag, incarnation) = (self.config.cluster.replica_lag_time, self.cluster().identity.incarnation);
        let (to, shard) = (upstream.leader, upstream.shard);
        let purpose = Purpose::Replicate { to, incarnation, broker_epoch: self.broker_epoch, shard };
        let dialling = self.dial_broker(to, purpose);
        let link = timeout(&self.env, watchdog::patience(max_lag), dialling).await.ok_or(io::ErrorKind::TimedOut)??;

        let watchdog = Watchdog::default();
        let work =
            future::or(self.send_reports(upstream, &link, &watchdog), self.take_parcels(upstream, &link, &watchdog));
        let work = future::or(work, self.accept_offers(upstream));
        future::or(work, watchdog.watch(&self.env, max_lag, || upstream.has_work.notify())).await
    }

    async fn send_reports(&self, upstream: &Rc<Upstream>, link: &E::Link, watchdog: &Watchdog) -> io::Result<()> {
        loop {
            let has_reports = || !upstream.due.borrow().is_empty() || !upstream.unsent.borrow().is_empty();
            upstream.has_work.until(|| has_reports() || watchdog.owes_beat()).await;
            if watchdog.owes_beat() && !upstream.is_needed() {
                return Ok(());
            }
            // What has ended goes first, since the same partition may have subscribed again.
            let mut reports = upstream.unsent.take();
            let due = std::iter::from_fn(|| upstream.due.borrow_mut().pop_front());
            reports.extend(due.take(REPORTS_PER_FRAME).filter_map(|id| self.next_report(upstream, id)));
            watchdog.note_sent();
            peer::send(link, &reports).await?;
            if reports.len() >= REPORTS_PER_FRAME {
                self.env.yield_now().await;
            }
        }
    }

    async fn take_parcels(
        self: &Rc<Self>,
        upstream: &Rc<Upstream>,
        link: &E::Link,
        watchdog: &Watchdog,
    ) -> io::Result<()> {
        let window = MAX_UNSYNCED_BYTES.min(self.config.shard_memory() / 8);
        let mut turn = Turn::default();
        loop {
            self.replication.until_unsynced_below(window).await;
            let notices = Parcel::open(link.receive().await?)?;
            watchdog.note_heard();
            turn.spend(&self.env, 0).await;
            for (notice, batches) in notices {
                let len = batches.len();
                self.take_notice(upstream, notice, batches)?;
                turn.spend(&self.env, len).await;
            }
            upstream.failures.set(0);
        }
    }
}
