//! The shard threads, and the orders that the main thread gives them.

use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result, anyhow};

use super::boot::{Booted, boot};
use super::connections::{Client, Connections};
use super::preflight::Lock;
use crate::api::Api;
use crate::config::BrokerConfig;
use crate::env::{Env, Rank};
use crate::metadata::Endpoint;
use crate::runtime::{self, Runtime};
use crate::shard::{Seed, Shard, inbox};
use crate::storage::Tuning;
use crate::types::ShardId;

/// There is one `Serve` for each connection, which `max.connections` bounds, and one of each other order.
pub enum Order {
    Start(Box<Seed>),
    Serve(Box<Client>, Seat),
    Drain,
    Close,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Report {
    Serving,
    Drained,
    Closed,
}

type Reporter = mpsc::Sender<Result<Report>>;

#[derive(Clone)]
pub struct Plan {
    pub config: Arc<BrokerConfig>,
    endpoints: Vec<Endpoint>,
    lock_files: Vec<PathBuf>,
    tuning: Tuning,
}

impl Plan {
    pub fn new(config: Arc<BrokerConfig>, endpoints: Vec<Endpoint>, locks: &[Lock], files_per_shard: usize) -> Self {
        let memory = config.memory_budget / config.shard_cpus.len();
        let (dirs, cleaner) = (config.log_dirs.len(), config.cleaner.shared_by(config.shard_cpus.len()));
        let mut tuning = Tuning::new(memory, files_per_shard, dirs, config.producer_id_expiration_ms, cleaner);
        let log_dirs = locks.iter().filter(|lock| config.log_dirs.iter().any(|dir| lock.path.parent() == Some(dir)));
        if let Some(smallest) = log_dirs.filter_map(|lock| lock.disk_bytes).min() {
            tuning.fit_disk(smallest / config.shard_cpus.len() as u64);
        }
        Self { config, endpoints, lock_files: locks.iter().map(|lock| lock.path.clone()).collect(), tuning }
    }
}

/// Each connection holds a clone of its shard's seat, so the reference counts are the connection counts.
pub type Seat = Arc<()>;

#[derive(Clone)]
pub struct Workers(Arc<[(inbox::Sender<Order>, Seat)]>);

impl Workers {
    pub fn spawn(plan: &Plan, reporter: &Reporter) -> io::Result<Self> {
        let (senders, receivers): (Vec<_>, Vec<_>) = plan.config.shard_cpus.iter().map(|_| inbox::channel()).unzip();
        let workers = Self(senders.into_iter().map(|orders| (orders, Seat::default())).collect());
        for (number, (mut orders, &cpu)) in receivers.into_iter().zip(&plan.config.shard_cpus).enumerate() {
            let (plan, reporter, workers) = (plan.clone(), reporter.clone(), workers.clone());
            std::thread::Builder::new().name(format!("shard-{number}")).spawn(move || {
                let failure = runtime::run_forever(cpu, async |env| {
                    if let Err(error) = live(env, &plan, &workers, number == 0, &mut orders, &reporter).await {
                        let _ = reporter.send(Err(error));
                    }
                });
                let advice = "if memory cannot be locked, raise the memlock limit (ulimit -l) or lower shard.count";
                let _ = reporter.send(Err(anyhow!("cannot start shard {number} on CPU {cpu}: {failure}; {advice}")));
            })?;
        }
        Ok(workers)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn connections_on(&self, shard: usize) -> usize {
        Arc::strong_count(&self.0[shard].1) - 1
    }

    pub fn hand_over(&self, shard: usize, client: Client) {
        self.tell(shard, Order::Serve(Box::new(client), self.0[shard].1.clone()));
    }

    fn tell(&self, shard: usize, order: Order) {
        self.0[shard].0.send(order);
    }

    pub fn tell_all(&self, order: impl Fn() -> Order) {
        (0..self.count()).for_each(|shard| self.tell(shard, order()));
    }
}

/// One shard's life. The first shard also boots the node and runs its controller.
async fn live(
    env: Runtime,
    plan: &Plan,
    workers: &Workers,
    is_first: bool,
    orders: &mut inbox::Receiver<Order>,
    reporter: &Reporter,
) -> Result<()> {
    for file in &plan.lock_files {
        env.meet_device(file).await.with_context(|| format!("cannot open {} for direct I/O", file.display()))?;
    }
    let mut quorum = None;
    if is_first {
        let Booted { quorum: booted, view, shares } =
            boot(&env, &plan.config, plan.endpoints.clone(), &plan.tuning).await?;
        quorum = Some(booted);
        let (peers, inboxes): (Vec<_>, Vec<_>) = shares.iter().map(|_| inbox::channel()).unzip();
        let view = Arc::new(view);
        for (number, ((changes, recovered), inbox)) in shares.into_iter().zip(inboxes).enumerate() {
            let (config, tuning, view, peers) = (plan.config.clone(), plan.tuning.clone(), view.clone(), peers.clone());
            let seed = Seed { id: ShardId(number as u16), config, tuning, view, changes, recovered, peers, inbox };
            workers.tell(number, Order::Start(Box::new(seed)));
        }
    }

    let Order::Start(seed) = orders.next().await else { unreachable!("no order comes before the start") };
    let shard = Shard::start(env.clone(), *seed).await?;
    if let Some(quorum) = quorum {
        env.spawn(Rank::Control, shard.clone().control_forever(quorum));
    }
    let connections = Connections::start(Rc::new(Api::new(shard.clone())), workers.clone());
    let report = |report| reporter.send(Ok(report)).context("the main thread has gone");
    report(Report::Serving)?;
    loop {
        match orders.next().await {
            Order::Serve(client, seat) => connections.adopt(*client, seat),
            Order::Drain => {
                connections.drain().await;
                report(Report::Drained)?;
            }
            Order::Close => {
                shard.close().await.context("cannot stop cleanly")?;
                report(Report::Closed)?;
            }
            Order::Start(_) => unreachable!("a shard starts once"),
        }
    }
}
