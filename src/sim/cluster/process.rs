//! A node's process from start to stop, in the order that `server` keeps. All its shards share one simulated core.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_lite::FutureExt;
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;

use super::checks::{self, Audit};
use super::connection;
use super::shape::{BROKER_LISTENER, BROKER_PORT, CONTROLLER_PORT};
use crate::api::Api;
use crate::config::BrokerConfig;
use crate::env::{Env, Link, Priority, Signal, timeout};
use crate::metadata::Endpoint;
use crate::node::Node;
use crate::protocol::peer::Hello;
use crate::shard::Shard;
use crate::sim::executor::Sim;
use crate::sim::link::SimLink;
use crate::sim::network::Listener;
use crate::storage::Tuning;

const DRAIN_TIME: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Starting,
    Serving,
    Draining,
}

pub struct Process {
    sim: Sim,
    config: Arc<BrokerConfig>,
    tuning: Tuning,
    pub node: OnceCell<Rc<Node<Sim>>>,
    /// One for each shard, once all have started.
    pub apis: RefCell<Vec<Rc<Api<Sim>>>>,
    phase: Cell<Phase>,
    must_stop: Cell<bool>,
    clients: Cell<usize>,
    changed: Signal,
}

impl Process {
    pub fn new(sim: Sim, config: BrokerConfig, tuning: Tuning) -> Rc<Self> {
        let (config, phase) = (Arc::new(config), Cell::new(Phase::Starting));
        let (node, apis, must_stop, clients, changed) = Default::default();
        Rc::new(Self { sim, config, tuning, node, apis, phase, must_stop, clients, changed })
    }

    pub fn stop(&self) {
        self.must_stop.set(true);
        self.changed.notify();
    }

    pub fn is_told_to_stop(&self) -> bool {
        self.must_stop.get()
    }

    pub fn is_serving(&self) -> bool {
        self.phase.get() == Phase::Serving && !self.must_stop.get()
    }

    /// The process ends with this.
    pub async fn live(self: &Rc<Self>, audit: &Rc<Audit>) -> Result<()> {
        let roles = &self.config.cluster;
        let for_nodes = roles.is_controller.then(|| self.sim.listen(CONTROLLER_PORT));
        if roles.is_broker {
            self.sim.spawn(Priority::Control, self.clone().accept_clients(self.sim.listen(BROKER_PORT)));
        }
        let node = Node::open(self.sim.clone(), self.config.clone()).await?;
        let node = self.node.get_or_init(|| node);
        if let Some((listener, quorum)) = for_nodes.zip(node.quorum()) {
            self.sim.spawn(Priority::Control, accept_nodes(self.sim.clone(), node.clone(), listener));
            self.sim.spawn(Priority::Control, checks::watch_voter(audit.clone(), self.config.node_id, quorum.clone()));
        }
        let stopped_early = self.unless_stopped(std::future::pending());
        let started = async { Some(self.start_shards(node, audit).await) };
        let Some(started) = started.or(stopped_early).await else { return Ok(()) };
        started?;
        self.serve(node).or(async { Err(node.failed().await.into()) }).or(self.watch_disks()).await
    }

    async fn watch_disks(&self) -> Result<()> {
        let apis = self.apis.borrow().clone();
        let mut failures = FuturesUnordered::from_iter(apis.iter().map(|api| api.shard.failed()));
        match failures.next().await {
            Some(failure) => Err(failure.into()),
            None => std::future::pending().await,
        }
    }

    async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let stopped = async {
            self.changed.until(|| self.must_stop.get()).await;
            None
        };
        stopped.or(async { Some(work.await) }).await
    }

    async fn start_shards(&self, node: &Rc<Node<Sim>>, audit: &Rc<Audit>) -> Result<()> {
        if !self.config.cluster.is_broker {
            return Ok(());
        }
        let host = self.sim.process().host.to_string();
        let endpoint = Endpoint { listener: BROKER_LISTENER.into(), host, port: BROKER_PORT };
        let seeds = node.join(vec![endpoint], &self.tuning).await?;
        let shards = try_join_all(seeds.into_iter().map(|seed| Shard::start(self.sim.clone(), seed))).await?;
        self.apis.replace(shards.iter().map(|shard| Rc::new(Api::new(shard.clone()))).collect());
        node.attach(shards[0].clone());
        self.sim.spawn(Priority::Background, checks::watch_replicas(audit.clone(), shards));
        Ok(())
    }

    async fn serve(&self, node: &Node<Sim>) -> Result<()> {
        if self.unless_stopped(node.ready()).await.is_some() {
            self.enter(Phase::Serving);
        }
        self.changed.until(|| self.must_stop.get()).await;
        node.hand_over().await;
        self.enter(Phase::Draining);
        timeout(&self.sim, DRAIN_TIME, self.changed.until(|| self.clients.get() == 0)).await;
        let apis = self.apis.borrow().clone();
        try_join_all(apis.iter().map(|api| api.shard.close())).await?;
        node.leave().await;
        Ok(())
    }

    fn enter(&self, phase: Phase) {
        self.phase.set(phase);
        self.changed.notify();
    }

    async fn reaches(&self, phase: Phase) {
        self.changed.until(|| self.phase.get() >= phase).await;
    }

    async fn accept_clients(self: Rc<Self>, listener: Listener) {
        let accept = async {
            self.reaches(Phase::Serving).await;
            loop {
                let link = listener.accept().await;
                self.sim.spawn(Priority::Data, self.clone().greet(link));
            }
        };
        self.reaches(Phase::Draining).or(accept).await;
    }

    async fn greet(self: Rc<Self>, link: SimLink) {
        let Ok(first) = link.receive().await else { return };
        let apis = self.apis.borrow().clone();
        match Hello::parse(&first).map(Result::unwrap) {
            Some(hello) if let Some(shard) = hello.purpose.shard() => {
                apis[shard.index() % apis.len()].shard.clone().serve_broker(link, hello).await;
            }
            Some(hello) => panic!("{hello:?} came to a broker's listener"),
            None => {
                self.clients.update(|clients| clients + 1);
                connection::serve(&apis[self.sim.below(apis.len())], link, first, self.reaches(Phase::Draining)).await;
                self.clients.update(|clients| clients - 1);
                if self.phase.get() == Phase::Draining {
                    self.changed.notify();
                }
            }
        }
    }
}

async fn accept_nodes(sim: Sim, node: Rc<Node<Sim>>, listener: Listener) {
    loop {
        let (link, node) = (listener.accept().await, node.clone());
        sim.spawn(Priority::Control, async move {
            let Ok(()) = connection::tell_versions(node.controller().unwrap(), &link).await else { return };
            let Ok(first) = link.receive().await else { return };
            node.serve(link, Hello::parse(&first).expect("only nodes come here").unwrap()).await;
        });
    }
}
