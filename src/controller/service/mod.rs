//! The controller at work. On the voter that leads the quorum it serves the brokers' sessions, commits what the rules
//! decide, and fences brokers that have gone.

mod commit;
mod liveness;
pub mod messages;
mod session;
mod summary;
mod unclean;
mod voters;
mod watchdog;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future;
use tracing::{debug, info};

use self::commit::CommandQueue;
use self::liveness::Liveness;
use self::messages::{STANDBY_TIME, ToBroker};
use self::session::Session;
use self::summary::Summary;
use self::unclean::LogEndQueries;
use super::quorum::{Deposed, Quorum, Status};
use super::{Command, Rejection, SeedUsers, VoterChange};
use crate::config::BrokerConfig;
use crate::env::{Env, Link, Priority, Signal, timeout};
use crate::metadata::{Image, Record};
use crate::protocol::peer;
use crate::types::{ErrorCode, Id, Level, NodeId};

pub struct Service<E: Env> {
    pub env: E,
    pub config: Arc<BrokerConfig>,
    pub quorum: Rc<Quorum<E>>,
    active: RefCell<Option<Rc<Term<E>>>>,
    activated: Signal,
    swept_at: Cell<Duration>,
    seeds: RefCell<Option<SeedUsers>>,
}

/// All that the controller holds while it is active. None of it outlives the quorum's term.
struct Term<E: Env> {
    env: E,
    config: Arc<BrokerConfig>,
    /// `config` under the dynamic settings that were last looked at.
    live_config: RefCell<Arc<BrokerConfig>>,
    quorum: Rc<Quorum<E>>,
    number: u64,
    is_over: Cell<bool>,
    /// By node and run: two processes may claim one node id until the rules have refused one of them.
    sessions: RefCell<BTreeMap<(NodeId, Id), Rc<Session>>>,
    queue: CommandQueue,
    summary: RefCell<Summary>,
    liveness: RefCell<Liveness>,
    log_end_queries: LogEndQueries,
    voter_changes: voters::Requests,
    /// After a commit, when a session opens or answers a question, and at the end.
    changed: Signal,
}

impl<E: Env> Service<E> {
    pub fn start(env: E, config: Arc<BrokerConfig>, quorum: Rc<Quorum<E>>) -> Rc<Self> {
        let (active, activated, swept_at, seeds) = Default::default();
        let service = Rc::new(Self { env, config, quorum, active, activated, swept_at, seeds });
        service.env.spawn(Priority::Control, service.clone().lead_when_elected());
        service
    }

    /// Has the users of `sasl.scram.seed.users` stored, whenever this is the active controller.
    pub fn seed_users(&self, seeds: SeedUsers) {
        self.active.borrow().iter().for_each(|term| term.queue.add(Command::SeedUsers(seeds.clone()), None));
        self.seeds.replace(Some(seeds));
    }

    /// Of the quorum and its observers, if this is the active controller.
    pub fn status(&self) -> Option<Status> {
        self.active.borrow().as_ref().map(|term| term.status())
    }

    pub async fn change_voters(&self, change: VoterChange) -> Result<(), Rejection> {
        let standby = || Rejection::new(ErrorCode::NotLeaderOrFollower, "This controller does not lead the quorum.");
        let term = self.active.borrow().clone().ok_or_else(standby)?;
        term.change_voters(change).await
    }

    /// Serves a broker's link until either end has done with it.
    pub async fn serve(self: Rc<Self>, link: impl Link, node: NodeId, level: Level) {
        if let Err(error) = self.receive_broker(&link, node, level).await {
            debug!("the session of broker {} has ended: {error}", node.0);
        }
    }

    async fn receive_broker(&self, link: &impl Link, node: NodeId, level: Level) -> io::Result<()> {
        // A signal holds on to those who have given up waiting until it is next notified, which may be never.
        if self.env.now() > self.swept_at.get() + STANDBY_TIME {
            self.swept_at.set(self.env.now());
            self.activated.notify();
        }
        timeout(&self.env, STANDBY_TIME, self.activated.until(|| self.active.borrow().is_some())).await;
        let active = self.active.borrow().clone();
        match active {
            Some(term) => term.serve(link, node, level).await,
            None => {
                let leader = self.quorum.leader();
                let address = leader.and_then(|node| Some(self.quorum.image().controllers.get(&node)?.address.clone()));
                peer::send(link, &ToBroker::Standby { leader, address }).await
            }
        }
    }

    async fn lead_when_elected(self: Rc<Self>) {
        let (quorum, node) = (&self.quorum, self.config.node_id);
        loop {
            let mut predecessor = None;
            let is_elected = || {
                predecessor = quorum.leader().filter(|&leader| leader != node).or(predecessor);
                quorum.active_term().is_some()
            };
            quorum.changed().until(is_elected).await;
            let Some(number) = quorum.active_term() else { continue };
            if self.raise_to_oldest_level(number).await.is_ok() {
                info!(term = number, "node {} is the active controller", node.0);
                let term = self.begin_term(number, predecessor);
                self.active.replace(Some(term.clone()));
                self.activated.notify();

                term.commit_until_deposed().await;
                self.active.take();
                term.end();
                info!(term = number, "node {} is no longer the active controller", node.0);
            }
            quorum.changed().until(|| quorum.active_term() != Some(number)).await;
        }
    }

    /// For a cluster that an earlier release held lower. No node is asked: the voters that commit it support it, and
    /// nodes that do not cannot link to this release at all.
    async fn raise_to_oldest_level(&self, term: u64) -> Result<(), Deposed> {
        let (found, level) = (self.quorum.level(), Level::OLDEST);
        if found < level {
            self.quorum.commit(term, &vec![Record::LevelFinalized { level }]).await?;
            info!("finalized {level}, since this release does not write {found}");
        }
        Ok(())
    }

    fn begin_term(&self, number: u64, predecessor: Option<NodeId>) -> Rc<Term<E>> {
        let term = Rc::new(Term {
            env: self.env.clone(),
            config: self.config.clone(),
            live_config: RefCell::new(self.config.clone()),
            quorum: self.quorum.clone(),
            number,
            is_over: Cell::new(false),
            sessions: RefCell::default(),
            queue: CommandQueue::default(),
            summary: RefCell::default(),
            liveness: RefCell::new(Liveness::new(self.config.cluster.session_timeout)),
            log_end_queries: LogEndQueries::default(),
            voter_changes: RefCell::default(),
            changed: Signal::default(),
        });
        // Its death is the likely cause of this term. The others get time to connect, since a firewall may refuse too.
        predecessor.into_iter().for_each(|node| term.probe(node, Duration::ZERO));
        term.watch_brokers();
        self.seeds.borrow().iter().for_each(|seeds| term.queue.add(Command::SeedUsers(seeds.clone()), None));
        if let Some(predecessor) = predecessor {
            term.backdate_silence(predecessor);
        }
        term.spawn(term.clone().fence_the_silent());
        term.spawn(term.clone().elect_uncleanly());
        term.spawn(term.clone().record_controllers());
        term.spawn(term.clone().draw_decoy_key());
        term.spawn(term.clone().publish_common_settings());
        if let Some(interval) = self.config.cluster.leader_rebalance_interval {
            term.spawn(term.clone().rebalance_leaders(interval));
        }
        term
    }
}

impl<E: Env> Term<E> {
    /// Runs `work` until the term is over.
    fn spawn(self: &Rc<Self>, work: impl Future<Output = ()> + 'static) {
        let term = self.clone();
        self.env
            .spawn(Priority::Control, async move { future::or(term.changed.until(|| term.is_over.get()), work).await });
    }

    fn end(&self) {
        self.is_over.set(true);
        self.log_summary();
        self.sessions.take().values().for_each(|session| session.close());
        self.changed.notify();
    }

    fn settings_under(&self, image: &Image) -> Arc<BrokerConfig> {
        let config = image.settings_over(&self.live_config.borrow());
        self.live_config.replace(config.clone());
        config
    }

    fn session(&self, node: NodeId, run: Id) -> Option<Rc<Session>> {
        self.sessions.borrow().get(&(node, run)).cloned()
    }

    async fn publish_common_settings(self: Rc<Self>) {
        let settings = self.config.common_settings_in_file();
        self.changed.until(|| self.quorum.level() >= Level::Four).await;
        if self.quorum.image().lacks_common_settings(None, &settings) {
            self.queue.add(Command::PublishCommonSettings { node: None, settings }, None);
        }
    }

    async fn draw_decoy_key(self: Rc<Self>) {
        self.changed.until(|| self.quorum.level() >= Level::Four).await;
        if self.quorum.image().users.decoy_key.is_none() {
            self.queue.add(Command::OfferDecoyKey(self.env.secret().into()), None);
        }
    }

    async fn rebalance_leaders(self: Rc<Self>, interval: Duration) {
        loop {
            self.env.sleep(interval).await;
            self.queue.add_rebalance();
        }
    }
}
