//! One shard thread's life. The first also holds the node: its voter, and its broker's session.

use std::cell::OnceCell;
use std::convert::Infallible;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::node_links::NodeLinks;
use super::preflight::Lock;
use super::workers::{Event, Order, Report, Reporter, Step, Workers};
use crate::api::Api;
use crate::config::BrokerConfig;
use crate::connection::{self, Accepted, Connections, Permit};
use crate::controller::SeedUsers;
use crate::env::{Env, Priority};
use crate::metadata::{Endpoint, Image};
use crate::metrics::Sheet;
use crate::node::Node;
use crate::protocol::peer::Hello;
use crate::runtime::{Runtime, Tcp};
use crate::shard::{Shard, ShardSetup, inbox};
use crate::storage::Tuning;

#[derive(Clone)]
pub struct Plan {
    pub config: Arc<BrokerConfig>,
    endpoints: Vec<Endpoint>,
    pub data_dirs: Vec<PathBuf>,
    tuning: Tuning,
}

impl Plan {
    pub fn new(config: Arc<BrokerConfig>, endpoints: Vec<Endpoint>, locks: &[Lock], files_per_shard: usize) -> Self {
        let memory = config.shard_memory();
        let (dirs, cleaner) = (config.log_dirs.len(), config.live.cleaner.shared_by(config.shard_cpus.len()));
        let mut tuning = Tuning::new(memory, files_per_shard, dirs, config.live.producer_id_expiration_ms, cleaner);
        (tuning.shards, tuning.stall_timeout) = (config.shard_cpus.len() as u64, config.stall_timeout);
        if let Some(bytes) = config.min_cache_bytes {
            tuning.least_tail_cache_bytes = bytes / config.shard_cpus.len() / dirs;
        }
        let log_dirs = locks.iter().filter(|lock| config.log_dirs.iter().any(|dir| lock.path.parent() == Some(dir)));
        if let Some(smallest) = log_dirs.filter_map(|lock| lock.disk_bytes).min() {
            tuning.fit_disk(smallest / config.shard_cpus.len() as u64);
        }
        let data_dirs = locks.iter().filter_map(|lock| Some(lock.path.parent()?.to_owned())).collect();
        Self { config, endpoints, data_dirs, tuning }
    }
}

pub struct Worker {
    number: usize,
    env: Runtime,
    plan: Plan,
    workers: Workers,
    reporter: Reporter,
    node: OnceCell<Rc<Node<Runtime>>>,
    /// On a broker, once this shard has started.
    connections: OnceCell<Rc<Connections<Runtime>>>,
    broker_links: Rc<NodeLinks>,
    controller_links: Rc<NodeLinks>,
}

impl Worker {
    pub fn new(number: usize, env: Runtime, plan: Plan, workers: Workers, reporter: Reporter) -> Rc<Self> {
        let [broker_links, controller_links] = [(); 2].map(|()| NodeLinks::new(plan.config.clone()));
        let (node, connections) = Default::default();
        Rc::new(Self { number, env, plan, workers, reporter, node, connections, broker_links, controller_links })
    }

    pub async fn live(self: Rc<Self>, mut orders: inbox::Receiver<Order>, seed_users: SeedUsers) -> Result<Infallible> {
        if self.number == 0 {
            let node = Node::open(self.env.clone(), self.plan.config.clone()).await?;
            if let Some(controller) = node.controller() {
                controller.seed_users(seed_users);
                let (links, quorum) = (self.controller_links.clone(), controller.quorum.clone());
                self.env
                    .spawn(Priority::Control, async move { links.watch(quorum.changed(), || quorum.image()).await });
            }
            self.node.get_or_init(|| node);
            self.spawn(async |worker| worker.run_node().await.map(|never| match never {}));
        }
        // Each order gets a task, so that a slow start or stop never keeps the quorum's links waiting.
        loop {
            match orders.next().await {
                Order::Serve(client, permit) => self.connections().adopt(*client, permit),
                Order::ServeFollower(client, hello, permit) => self.serve_follower(*client, hello, permit),
                Order::ServeController(accepted, permits) => self.spawn(async move |worker| {
                    worker.serve_as_controller(*accepted).await;
                    drop(permits);
                    Ok(())
                }),
                Order::ServeIfFollower(client, permit) => self.spawn(async move |worker| {
                    connection::serve_if_follower(&worker.env, worker.node(), &worker.workers, *client).await;
                    drop(permit);
                    Ok(())
                }),
                // The admin thread may have given up on either.
                Order::Scrape(asker) => {
                    let worker = self.clone();
                    self.env.spawn(Priority::Background, async move { _ = asker.send(worker.scrape().await) });
                }
                Order::Probe(asker) => _ = asker.send(self.node.get().and_then(|node| node.unreadiness())),
                Order::Start(setup) => self.report_after(Report::Started, async |it| it.start(*setup).await),
                Order::Take(step) => self.report_after(Report::Done(step), async move |it| it.take(step).await),
            }
        }
    }

    /// An error ends the process.
    fn spawn(self: &Rc<Self>, work: impl AsyncFnOnce(&Self) -> Result<()> + 'static) {
        let worker = self.clone();
        self.env.spawn(Priority::Control, async move {
            if let Err(error) = work(&worker).await {
                worker.reporter.send(Err(error));
            }
        });
    }

    fn report_after(self: &Rc<Self>, done: Report, work: impl AsyncFnOnce(&Self) -> Result<()> + 'static) {
        self.spawn(async move |worker| work(worker).await.map(|()| worker.reporter.send(Ok(done))));
    }

    fn node(&self) -> &Rc<Node<Runtime>> {
        self.node.get().expect("only the first shard gets the node's orders")
    }

    fn connections(&self) -> &Rc<Connections<Runtime>> {
        self.connections.get().expect("clients are admitted once all shards have started")
    }

    fn shard(&self) -> Option<Rc<Shard<Runtime>>> {
        self.connections.get().map(|connections| connections.api().shard().clone())
    }

    async fn run_node(&self) -> Result<Infallible> {
        if self.plan.config.cluster.is_broker {
            for setup in self.node().join(self.plan.endpoints.clone(), &self.plan.tuning).await? {
                self.workers.tell(setup.id.index(), Order::Start(Box::new(setup)));
            }
        } else {
            self.reporter.send(Ok(Report::Started));
        }
        Err(self.node().failed().await.into())
    }

    async fn start(&self, setup: ShardSetup) -> Result<()> {
        let shard = Shard::start(self.env.clone(), setup).await?;
        let (links, watched) = (self.broker_links.clone(), shard.clone());
        self.env.spawn(Priority::Control, async move {
            links.watch(&watched.view_changed, || Image::clone(&watched.view().image)).await;
        });
        let (watched, reporter) = (shard.clone(), self.reporter.clone());
        self.env.spawn(Priority::Control, async move { reporter.send(Err(watched.failed().await.into())) });
        self.connections.get_or_init(|| Connections::start(Rc::new(Api::new(shard)), self.workers.clone()));
        Ok(())
    }

    async fn take(&self, step: Step) -> Result<()> {
        match (step, self.shard()) {
            (Step::Attach, shard) => {
                if let Some(shard) = shard {
                    self.node().attach(shard.clone());
                    self.env.spawn(Priority::Control, pass_limits_on(shard, self.reporter.clone()));
                }
                self.node().ready().await;
            }
            (Step::HandOver, _) => self.node().hand_over().await,
            (Step::Drain, Some(_)) => self.connections().drain().await,
            (Step::Close, Some(shard)) => shard.close().await.context("cannot stop cleanly")?,
            (Step::Drain | Step::Close, None) => {}
            (Step::Leave, _) => self.node().leave().await,
        }
        Ok(())
    }

    async fn scrape(&self) -> Sheet {
        let mut sheet = Sheet::default();
        self.env.report(&self.number.to_string(), &mut sheet);
        self.node.get().inspect(|node| node.report(&mut sheet));
        let Some(connections) = self.connections.get() else { return sheet };
        connections.api().report(&mut sheet);
        connections.api().shard().report(&mut sheet).await;
        if self.number == 0 {
            connections.api().shard().report_lag(&mut sheet).await;
        }
        sheet
    }

    async fn serve_as_controller(&self, accepted: Accepted<Tcp>) {
        let node = self.node();
        let Some((channel, hello)) = connection::greet_as_controller(&self.env, node, accepted).await else { return };
        let Some(link) = self.controller_links.admit(channel, &node.image()) else { return };
        node.clone().serve(link, hello).await;
    }

    fn serve_follower(&self, follower: Accepted<Tcp>, hello: Hello, permit: Permit) {
        let Some(shard) = self.shard() else { return };
        let Some(link) = self.broker_links.admit(follower.adopt(), &shard.view().image) else { return };
        self.env.spawn(Priority::Data, async move {
            shard.serve_broker(link, hello).await;
            drop(permit);
        });
    }
}

/// The acceptor has no view of its own.
async fn pass_limits_on(shard: Rc<Shard<Runtime>>, reporter: Reporter) {
    loop {
        let config = shard.view().config.clone();
        reporter.tell(Event::Limits(config.live.clone()));
        shard.view_changed.until(|| !Arc::ptr_eq(&shard.view().config, &config)).await;
    }
}
