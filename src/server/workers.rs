//! The shard threads as seen from outside: the orders that they take, and what they report.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, mpsc};

use anyhow::{Result, anyhow};
use tokio::sync::oneshot;
use tracing::warn;

use super::worker::{Plan, Worker};
use crate::config::LiveConfig;
use crate::connection::{Accepted, Dispatcher, Permit, Permits};
use crate::metrics::Sheet;
use crate::protocol::peer::Hello;
use crate::runtime::{self, Tcp};
use crate::security::Security;
use crate::shard::{ShardSetup, inbox};
use crate::types::ShardId;

const MAX_FOLLOWERS: usize = 1 << 16;

/// An order that brings a connection has a permit, which bounds them. The admin listener asks one thing at a time of
/// each connection, and there is one of each other order.
pub enum Order {
    Start(Box<ShardSetup>),
    Serve(Box<Accepted<Tcp>>, Permit),
    ServeFollower(Box<Accepted<Tcp>>, Hello, Permit),
    Take(Step),
    Scrape(oneshot::Sender<Sheet>),
    // The rest are for the first shard.
    /// With the permits of its address and of the listeners.
    ServeController(Box<Accepted<Tcp>>, [Permit; 2]),
    ServeIfFollower(Box<Accepted<Tcp>>, Permit),
    /// Is told why the node is not ready, if it is not.
    Probe(oneshot::Sender<Option<String>>),
}

/// Of a node's start and stop, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Attach,
    HandOver,
    Drain,
    Close,
    Leave,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    Started,
    Done(Step),
}

pub enum Event {
    Report(Result<Report>),
    Limits(LiveConfig),
}

#[derive(Clone)]
pub struct Reporter {
    reports: mpsc::Sender<Event>,
    main_thread: Arc<mio::Waker>,
}

impl Reporter {
    pub fn new(main_thread: mio::Waker) -> (Self, mpsc::Receiver<Event>) {
        let (reports, receiver) = mpsc::channel();
        (Self { reports, main_thread: Arc::new(main_thread) }, receiver)
    }

    /// An error ends the process.
    pub fn send(&self, report: Result<Report>) {
        self.tell(Event::Report(report));
    }

    pub fn tell(&self, event: Event) {
        // These fail only once the main thread is on its way out.
        _ = self.reports.send(event);
        _ = self.main_thread.wake();
    }
}

#[derive(Clone)]
pub struct Workers {
    shards: Arc<[(inbox::Sender<Order>, Permits)]>,
    /// Other nodes are counted apart, so that no number of clients can cut them off.
    followers: Arc<Permits>,
    /// Connections that the acceptor has turned away.
    pub refused: Arc<AtomicU64>,
}

impl Workers {
    pub fn spawn(plan: &Plan, security: &Arc<Security>, reporter: &Reporter) -> io::Result<Self> {
        let (senders, receivers): (Vec<_>, Vec<_>) = plan.config.shard_cpus.iter().map(|_| inbox::channel()).unzip();
        let shards = senders.into_iter().map(|orders| (orders, Permits::default())).collect();
        let workers = Self { shards, followers: Arc::default(), refused: Arc::default() };
        for (number, (orders, &cpu)) in receivers.into_iter().zip(&plan.config.shard_cpus).enumerate() {
            let (plan, reporter, workers) = (plan.clone(), reporter.clone(), workers.clone());
            let (security, seed_users) = (security.clone(), security.seeds.as_ref().into());
            std::thread::Builder::new().name(format!("shard-{number}")).spawn(move || {
                let dirs = plan.data_dirs.clone();
                let its_reporter = reporter.clone();
                let failure = runtime::run_forever(cpu, plan.config.busy_poll, security, &dirs, async move |env| {
                    let worker = Worker::new(number, env, plan, workers, its_reporter.clone());
                    let Err(error) = worker.live(orders, seed_users).await;
                    its_reporter.send(Err(error));
                });
                let advice = "if memory cannot be locked, raise the memlock limit (ulimit -l) or lower shard.count";
                reporter.send(Err(anyhow!("cannot start shard {number} on CPU {cpu}: {failure}; {advice}")));
            })?;
        }
        Ok(workers)
    }

    pub fn count(&self) -> usize {
        self.shards.len()
    }

    /// Those of clients.
    pub fn connections(&self) -> usize {
        self.shards.iter().map(|(_, permits)| permits.taken()).sum()
    }

    /// On the shard that has the fewest.
    pub fn serve_anywhere(&self, client: Accepted<Tcp>) {
        let (orders, permits) = self.shards.iter().min_by_key(|(_, it)| it.taken()).expect("a node has a shard");
        orders.send(Order::Serve(Box::new(client), permits.take()));
    }

    pub fn tell(&self, shard: usize, order: Order) {
        self.shards[shard].0.send(order);
    }

    pub fn tell_first(&self, order: Order) {
        self.tell(0, order);
    }
}

impl Dispatcher<Tcp> for Workers {
    fn connections_on(&self, shard: ShardId) -> usize {
        self.shards[shard.index()].1.taken()
    }

    fn serve_client(&self, shard: ShardId, client: Accepted<Tcp>) {
        let (orders, permits) = &self.shards[shard.index()];
        orders.send(Order::Serve(Box::new(client), permits.take()));
    }

    fn serve_follower(&self, shard: ShardId, follower: Accepted<Tcp>, hello: Hello) {
        let Some(permit) = self.followers.take_within(MAX_FOLLOWERS) else {
            return warn!("refusing a follower of node {}: too many are connected", hello.node.0);
        };
        self.tell(shard.index() % self.count(), Order::ServeFollower(Box::new(follower), hello, permit));
    }
}
