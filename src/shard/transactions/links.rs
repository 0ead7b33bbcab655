//! Carries errands between nodes. A shard keeps one link to each node that it has errands for, and all that it has
//! for that node in one turn travels in one frame. Verdicts come back in any order.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tracing::debug;

use super::errands::{Errand, Verdict};
use crate::env::{Env, Link, Priority, Promise, Signal, timeout};
use crate::protocol::peer::{self, Hello, Purpose};
use crate::shard::Shard;
use crate::types::{ErrorCode, LeaderEpoch, NodeId, PartitionId, ShardId};

/// On one link, at either end.
const MAX_UNANSWERED: usize = 16_384;
const ERRANDS_PER_FRAME: usize = 1024;
const BEAT: Duration = Duration::from_millis(250);
/// A link that owes verdicts is given up after this many beats in silence, and one that owes none after more.
const SILENT_BEATS: u32 = 20;
const IDLE_BEATS: u32 = 240;
/// The serving end waits longer, so that it never closes a link that is about to be used.
const LONGEST_IDLENESS: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Links {
    outgoing: RefCell<BTreeMap<NodeId, Rc<Outgoing>>>,
    dialled: Cell<u64>,
    /// The broker epoch and the serial of the last link from each shard of each broker.
    newest: RefCell<BTreeMap<(NodeId, ShardId), (i64, u64)>>,
}

#[derive(Default)]
struct Outgoing {
    unsent: RefCell<Vec<(u64, Errand)>>,
    unanswered: RefCell<BTreeMap<u64, Rc<Awaited>>>,
    issued: Cell<u64>,
    silent_beats: Cell<u32>,
    has_work: Signal,
}

struct Awaited {
    partition: PartitionId,
    leader_epoch: LeaderEpoch,
    verdict: Promise<Verdict>,
}

impl Outgoing {
    fn queue(&self, errand: Errand, awaited: Rc<Awaited>) {
        let (mut unsent, mut unanswered) = (self.unsent.borrow_mut(), self.unanswered.borrow_mut());
        if unanswered.len().max(unsent.len()) >= MAX_UNANSWERED {
            return awaited.verdict.keep(Err(ErrorCode::NetworkException));
        }
        if unanswered.is_empty() {
            self.silent_beats.set(0);
        }
        let number = self.issued.replace(self.issued.get() + 1);
        unanswered.insert(number, awaited);
        unsent.push((number, errand));
        self.has_work.notify();
    }

    async fn send_errands(&self, env: &impl Env, link: &impl Link) -> io::Result<()> {
        loop {
            self.has_work.until(|| !self.unsent.borrow().is_empty()).await;
            let count = self.unsent.borrow().len().min(ERRANDS_PER_FRAME);
            let frame: Vec<_> = self.unsent.borrow_mut().drain(..count).collect();
            peer::send(link, &frame).await?;
            if count == ERRANDS_PER_FRAME {
                env.yield_now().await;
            }
        }
    }

    async fn take_verdicts(&self, link: &impl Link) -> io::Result<()> {
        loop {
            for (number, verdict) in peer::receive::<Vec<(u64, Verdict)>>(link).await? {
                if let Some(awaited) = self.unanswered.borrow_mut().remove(&number) {
                    awaited.verdict.keep(verdict);
                }
            }
            self.silent_beats.set(0);
            future::yield_now().await;
        }
    }
}

impl<E: Env> Shard<E> {
    pub(super) fn forward(self: &Rc<Self>, node: NodeId, errand: Errand) -> impl Future<Output = Verdict> + use<E> {
        let Errand { partition, leader_epoch, .. } = errand;
        let awaited = Rc::new(Awaited { partition, leader_epoch, verdict: Promise::default() });
        let mut all = self.traffic.links.outgoing.borrow_mut();
        let outgoing = all.entry(node).or_insert_with(|| {
            let outgoing = Rc::<Outgoing>::default();
            self.env.spawn(Priority::Data, self.clone().carry(node, outgoing.clone()));
            outgoing
        });
        outgoing.queue(errand, awaited.clone());
        async move { awaited.verdict.wait().await.clone() }
    }

    /// One link's life. The next errand makes another.
    async fn carry(self: Rc<Self>, node: NodeId, outgoing: Rc<Outgoing>) {
        let work = async {
            let links = &self.traffic.links;
            let (incarnation, serial) =
                (self.cluster().founding.incarnation, links.dialled.replace(links.dialled.get() + 1));
            let purpose =
                Purpose::Transact { to: node, incarnation, broker_epoch: self.broker_epoch, shard: self.id, serial };
            let link = self.dial_broker(node, purpose).await?;
            future::or(outgoing.send_errands(&self.env, &link), outgoing.take_verdicts(&link)).await
        };
        let end = future::or(work, self.watch(&outgoing)).await;
        debug!("the link for transactions to broker {} has ended: {end:?}", node.0);
        self.traffic.links.outgoing.borrow_mut().remove(&node);
        outgoing.unanswered.take().values().for_each(|awaited| awaited.verdict.keep(Err(ErrorCode::NetworkException)));
    }

    /// Frees the errands of a leader that has been replaced, since it may never answer.
    async fn watch(&self, outgoing: &Outgoing) -> io::Result<()> {
        loop {
            self.env.sleep(BEAT).await;
            outgoing.silent_beats.update(|beats| beats + 1);
            let mut unanswered = outgoing.unanswered.borrow_mut();
            let stale =
                unanswered.extract_if(.., |_, awaited| !self.is_led_in(awaited.partition, awaited.leader_epoch));
            stale.for_each(|(_, awaited)| awaited.verdict.keep(Err(ErrorCode::NotLeaderOrFollower)));
            if outgoing.silent_beats.get() > if unanswered.is_empty() { IDLE_BEATS } else { SILENT_BEATS } {
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
    }

    pub(in crate::shard) async fn serve_errands(self: Rc<Self>, link: E::Link, hello: Hello) {
        let Purpose::Transact { broker_epoch, shard, serial, .. } = hello.purpose else { return };
        // One that has only just registered tries again.
        if !self.cluster().brokers.contains_key(&hello.node) {
            return;
        }
        // Errands that were given up with an older link have been sent again, and must not arrive late as well.
        let is_newest = || {
            let mut all = self.traffic.links.newest.borrow_mut();
            let newest = all.entry((hello.node, shard)).or_default();
            *newest = (broker_epoch, serial).max(*newest);
            *newest == (broker_epoch, serial)
        };
        let end = self.answer_errands(&link, is_newest).await;
        debug!("the link for transactions from broker {} has ended: {end:?}", hello.node.0);
    }

    async fn answer_errands(self: &Rc<Self>, link: &E::Link, is_newest: impl Fn() -> bool) -> io::Result<()> {
        enum Event {
            Frame(io::Result<Vec<(u64, Errand)>>),
            Done(Option<(u64, Verdict)>),
        }
        let mut running = FuturesUnordered::new();
        loop {
            let frame = async { Event::Frame(peer::receive(link).await) };
            let event = match running.len() {
                0 => timeout(&self.env, LONGEST_IDLENESS, frame).await.ok_or(io::ErrorKind::TimedOut)?,
                MAX_UNANSWERED.. => Event::Done(running.next().await),
                _ => future::or(running.next().map(Event::Done), frame).await,
            };
            match event {
                Event::Frame(errands) => {
                    let errands = errands?;
                    if errands.len() > ERRANDS_PER_FRAME {
                        return Err(io::ErrorKind::InvalidData.into());
                    }
                    if !is_newest() {
                        return Ok(());
                    }
                    for (number, errand) in errands {
                        running.push(self.run_errand(errand).map(move |verdict| (number, verdict)));
                    }
                    future::yield_now().await;
                }
                Event::Done(first) => {
                    let more = std::iter::from_fn(|| running.next().now_or_never().flatten());
                    let verdicts: Vec<_> = first.into_iter().chain(more).collect();
                    timeout(&self.env, LONGEST_IDLENESS, peer::send(link, &verdicts))
                        .await
                        .ok_or(io::ErrorKind::TimedOut)??;
                }
            }
        }
    }
}
