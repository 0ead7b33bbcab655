//! A node's process from start to stop, in the order that `server` keeps. All its shards share one simulated core.

use std::cell::{Cell, OnceCell, RefCell};
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use anyhow::Result;
use futures_lite::FutureExt;
use futures_util::StreamExt;
use futures_util::future::{join_all, try_join_all};
use futures_util::stream::FuturesUnordered;
use tracing::info;

use super::checks::{self, Audit};
use super::shape::{BROKER_LISTENER, BROKER_PORT, CONTROLLER_LISTENER, CONTROLLER_PORT};
use crate::api::Api;
use crate::config::BrokerConfig;
use crate::connection::{Accepted, Connections, Dispatcher, MAX_GREETING_BYTES, Permits, greet_as_controller};
use crate::env::{Env, MemoryUse, Priority, Signal};
use crate::metadata::Endpoint;
use crate::node::Node;
use crate::protocol::peer::Hello;
use crate::security::Security;
use crate::shard::Shard;
use crate::sim::executor::Sim;
use crate::sim::network::Listener;
use crate::sim::stream::SimStream;
use crate::storage::Tuning;
use crate::types::ShardId;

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
    connections: OnceCell<Vec<(Rc<Connections<Sim>>, Permits)>>,
    security: Arc<Security>,
    phase: Cell<Phase>,
    must_stop: Cell<bool>,
    changed: Signal,
}

impl Process {
    pub fn new(sim: Sim, config: BrokerConfig, tuning: Tuning) -> Rc<Self> {
        let (config, phase) = (Arc::new(config), Cell::new(Phase::Starting));
        let security = Security::load(&config.security).unwrap();
        let (node, apis, connections, must_stop, changed) = Default::default();
        Rc::new(Self { sim, config, tuning, node, apis, connections, security, phase, must_stop, changed })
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

    /// The shards notice at once.
    pub fn set_memory_use(&self, memory: MemoryUse) {
        self.sim.set_memory_use(memory);
        self.connections().iter().for_each(|(shard, _)| shard.note_memory_use(memory));
    }

    pub fn has_produces_in_flight(&self) -> bool {
        self.connections().iter().any(|(shard, _)| shard.in_flight_bytes() > 0)
    }

    /// Those of each shard, with their count.
    fn connections(&self) -> &[(Rc<Connections<Sim>>, Permits)] {
        self.connections.get().map_or(&[], Vec::as_slice)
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
            self.sim.spawn(Priority::Control, self.clone().accept_nodes(node.clone(), listener));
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
        let mut failures = FuturesUnordered::from_iter(apis.iter().map(|api| api.shard().failed()));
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

    async fn start_shards(self: &Rc<Self>, node: &Rc<Node<Sim>>, audit: &Rc<Audit>) -> Result<()> {
        if !self.config.cluster.is_broker {
            return Ok(());
        }
        let host = self.sim.process().host.to_string();
        let endpoint = Endpoint { listener: BROKER_LISTENER.into(), host, port: BROKER_PORT };
        let seeds = node.join(vec![endpoint], &self.tuning).await?;
        let shards = try_join_all(seeds.into_iter().map(|seed| Shard::start(self.sim.clone(), seed))).await?;
        self.apis.replace(shards.iter().map(|shard| Rc::new(Api::new(shard.clone()))).collect());
        let serve = |api| (Connections::start(api, Rc::downgrade(self)), Permits::default());
        self.connections.get_or_init(|| self.apis.borrow().iter().cloned().map(serve).collect());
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
        join_all(self.connections().iter().map(|(shard, _)| shard.drain())).await;
        let apis = self.apis.borrow().clone();
        try_join_all(apis.iter().map(|api| api.shard().close())).await?;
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

    async fn accept(&self, listener: &Listener, name: &str, max_request_bytes: usize) -> Accepted<SimStream> {
        let peer = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        Accepted::new(listener.accept().await, peer, self.security.authenticator(name), max_request_bytes, None)
    }

    async fn accept_clients(self: Rc<Self>, listener: Listener) {
        let accept = async {
            self.reaches(Phase::Serving).await;
            loop {
                let client = self.accept(&listener, BROKER_LISTENER, self.config.socket_request_max_bytes).await;
                let (shard, permits) = &self.connections()[self.sim.below(self.connections().len())];
                shard.adopt(client, permits.take());
            }
        };
        self.reaches(Phase::Draining).or(accept).await;
    }

    async fn accept_nodes(self: Rc<Self>, node: Rc<Node<Sim>>, listener: Listener) {
        loop {
            let accepted = self.accept(&listener, CONTROLLER_LISTENER, MAX_GREETING_BYTES).await;
            let (sim, node) = (self.sim.clone(), node.clone());
            self.sim.spawn(Priority::Control, async move {
                if let Some((channel, hello)) = greet_as_controller(&sim, &node, accepted).await {
                    node.serve(channel.into_link(), hello).await;
                }
            });
        }
    }
}

/// Weak, since the process holds its connections.
impl Dispatcher<SimStream> for Weak<Process> {
    fn connections_on(&self, shard: ShardId) -> usize {
        self.upgrade().unwrap().connections()[shard.index()].1.taken()
    }

    fn serve_client(&self, shard: ShardId, client: Accepted<SimStream>) {
        info!("SIM a connection moves to shard {}", shard.0);
        let process = self.upgrade().unwrap();
        let (shard, permits) = &process.connections()[shard.index()];
        shard.adopt(client, permits.take());
    }

    fn serve_follower(&self, shard: ShardId, follower: Accepted<SimStream>, hello: Hello) {
        let process = self.upgrade().unwrap();
        let shard = process.connections()[shard.index() % process.connections().len()].0.api().shard().clone();
        process.sim.spawn(Priority::Data, shard.serve_broker(follower.adopt().into_link(), hello));
    }
}
