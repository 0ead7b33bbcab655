//! The shard threads as seen from outside: the orders that they take, and what they report.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, mpsc};

use anyhow::{Result, anyhow};
use tokio::sync::oneshot;

use super::connections::Client;
use super::worker::{Plan, Worker};
use crate::config::LiveConfig;
use crate::metrics::Sheet;
use crate::protocol::peer::Hello;
use crate::runtime;
use crate::security::Security;
use crate::shard::{Seed, inbox};

/// An order that brings a connection has a seat, which bounds them. The admin listener asks one thing at a time of
/// each connection, and there is one of each other order.
pub enum Order {
    Start(Box<Seed>),
    Serve(Box<Client>, Seat),
    ServeFollower(Box<Client>, Hello, Seat),
    Drain,
    Close,
    Scrape(oneshot::Sender<Sheet>),
    // The rest are for the first shard.
    Attach,
    ServeController(Box<Client>, Seat),
    ServeIfFollower(Box<Client>, Seat),
    /// Is told why the node is not ready, if it is not.
    Probe(oneshot::Sender<Option<String>>),
    HandOver,
    Leave,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    Started,
    Ready,
    HandedOver,
    Drained,
    Closed,
    Left,
}

pub enum News {
    Report(Result<Report>),
    Limits(LiveConfig),
}

#[derive(Clone)]
pub struct Reporter {
    reports: mpsc::Sender<News>,
    main_thread: Arc<mio::Waker>,
}

impl Reporter {
    pub fn new(main_thread: mio::Waker) -> (Self, mpsc::Receiver<News>) {
        let (reports, receiver) = mpsc::channel();
        (Self { reports, main_thread: Arc::new(main_thread) }, receiver)
    }

    /// An error ends the process.
    pub fn send(&self, report: Result<Report>) {
        self.tell(News::Report(report));
    }

    pub fn tell(&self, news: News) {
        // These fail only once the main thread is on its way out.
        _ = self.reports.send(news);
        _ = self.main_thread.wake();
    }
}

/// Each connection holds a clone, so a reference count is a count of connections.
pub type Seat = Arc<()>;

pub struct Seats {
    seat: Seat,
    limit: usize,
}

impl Seats {
    fn new(limit: usize) -> Self {
        Self { seat: Seat::default(), limit }
    }

    pub fn take(&self) -> Option<Seat> {
        Some(self.seat.clone()).filter(|seat| Arc::strong_count(seat) - 1 <= self.limit)
    }
}

/// Other nodes have seats of their own, so that no crowd of clients can cut them off.
pub struct NodeSeats {
    pub controller: Seats,
    pub follower: Seats,
    /// For connections past max.connections that may yet turn out to be followers.
    pub unproven: Seats,
}

#[derive(Clone)]
pub struct Workers {
    shards: Arc<[(inbox::Sender<Order>, Seat)]>,
    pub seats: Arc<NodeSeats>,
    /// Connections that the acceptor has turned away.
    pub refused: Arc<AtomicU64>,
}

impl Workers {
    pub fn spawn(plan: &Plan, security: &Arc<Security>, reporter: &Reporter) -> io::Result<Self> {
        let (senders, receivers): (Vec<_>, Vec<_>) = plan.config.shard_cpus.iter().map(|_| inbox::channel()).unzip();
        let shards = senders.into_iter().map(|orders| (orders, Seat::default())).collect();
        let seats = NodeSeats { controller: Seats::new(4096), follower: Seats::new(1 << 16), unproven: Seats::new(16) };
        let workers = Self { shards, seats: Arc::new(seats), refused: Arc::default() };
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
        (0..self.count()).map(|shard| self.connections_on(shard)).sum()
    }

    pub fn connections_on(&self, shard: usize) -> usize {
        Arc::strong_count(&self.shards[shard].1) - 1
    }

    pub fn seat(&self, shard: usize, client: Client) {
        self.tell(shard, Order::Serve(Box::new(client), self.shards[shard].1.clone()));
    }

    pub fn seat_anywhere(&self, client: Client) {
        self.seat((0..self.count()).min_by_key(|&shard| self.connections_on(shard)).unwrap_or(0), client);
    }

    pub fn tell(&self, shard: usize, order: Order) {
        self.shards[shard].0.send(order);
    }

    pub fn tell_first(&self, order: Order) {
        self.tell(0, order);
    }

    pub fn tell_all(&self, order: impl Fn() -> Order) {
        (0..self.count()).for_each(|shard| self.tell(shard, order()));
    }
}
