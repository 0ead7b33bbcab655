//! The metadata log, run by raft-rs. Nothing else names that library.

mod bootstrap;
mod election;
mod links;
mod membership;
pub mod memory;
mod peers;
mod recovery;
mod restored;
mod status;
pub mod wal;
pub mod wire;
mod writer;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use raft::{RawNode, StateRole};

use self::election::Timer;
use self::memory::{Applied, Memory};
use self::peers::Peer;
pub use self::recovery::{Found, recover};
pub use self::status::{Member, Status};
use self::writer::Writer;
use crate::config::{Address, BrokerConfig, VoterAddress};
use crate::env::{Env, Priority, Signal};
use crate::metadata::{Image, Record, Voter};
use crate::storage::StorageError;
use crate::types::codec::Codec;
use crate::types::{Id, Level, NodeId};

pub struct Settings {
    pub node: NodeId,
    pub voters: Vec<VoterAddress>,
    pub bootstrap_servers: Vec<Address>,
    pub address: Option<Address>,
    pub joins_voters: bool,
    pub max_level: Level,
    pub cluster_id: Option<String>,
    pub root: PathBuf,
    pub election_timeout: Duration,
    pub fetch_timeout: Duration,
    /// Also how much of the log stays in memory, for voters and brokers that are behind.
    pub snapshot_slack: u64,
    /// The incarnation that this node's directories name, if any has been used.
    pub belongs_to: Option<Id>,
    /// In the `meta.properties` beside the log. Kafka's tools name a controller by it, and not by its log's own id.
    pub properties_id: Id,
}

impl Settings {
    pub fn new(config: &BrokerConfig, belongs_to: Option<Id>) -> Self {
        let cluster = &config.cluster;
        Self {
            node: config.node_id,
            voters: cluster.voters.clone(),
            bootstrap_servers: cluster.bootstrap.clone(),
            address: cluster.own_address.clone(),
            joins_voters: cluster.joins_voters,
            max_level: cluster.max_level,
            cluster_id: config.cluster_id.clone(),
            root: config.metadata_log_dir.clone(),
            election_timeout: cluster.election_timeout,
            fetch_timeout: cluster.fetch_timeout,
            snapshot_slack: cluster.snapshot_slack,
            belongs_to,
            properties_id: Id::default(),
        }
    }
}

/// The term is over. What was proposed in it may yet be committed by another leader.
#[derive(Debug)]
pub struct Deposed;

pub struct Quorum<E: Env> {
    env: E,
    settings: Settings,
    own: Cell<Voter>,
    /// Its log has gone back, and it has yet to take a new identity.
    is_outdated: Cell<bool>,
    /// `process_ready` follows every change.
    node: RefCell<RawNode<Memory>>,
    peers: RefCell<BTreeMap<NodeId, Rc<Peer>>>,
    /// Who has answered at each bootstrap server.
    introduced: RefCell<BTreeMap<Address, NodeId>>,
    writer: Writer,
    timer: Timer,
    is_resigning: Cell<bool>,
    failure: RefCell<Option<String>>,
    has_failed_disk: Cell<bool>,
    changed: Signal,
}

fn raft_node(own: Voter, memory: Memory) -> raft::Result<RawNode<Memory>> {
    let config = election::raft_config(membership::raft_id(&own), memory.applied.index);
    RawNode::new(&config, memory, &slog::Logger::root(slog::Discard, slog::o!()))
}

impl<E: Env> Quorum<E> {
    /// Opens the log, or makes one. A sole voter bootstraps its cluster here, and others once they have all met.
    pub async fn start(env: E, settings: Settings) -> Result<Rc<Self>, StorageError> {
        let (wal, own, memory) = bootstrap::open(&env, &settings).await?;
        let node = raft_node(own, memory).map_err(|error| wal.damaged(error))?;
        let quorum = Rc::new(Self {
            env,
            settings,
            own: Cell::new(own),
            is_outdated: Cell::new(false),
            node: RefCell::new(node),
            peers: RefCell::default(),
            introduced: RefCell::default(),
            writer: Writer::default(),
            timer: Timer::default(),
            is_resigning: Cell::new(false),
            failure: RefCell::default(),
            has_failed_disk: Cell::new(false),
            changed: Signal::default(),
        });
        quorum.env.spawn(Priority::Control, quorum.clone().write_until_failure(wal));
        quorum.add_expected_peers();
        quorum.env.spawn(Priority::Control, quorum.clone().keep_time());
        for server in &quorum.settings.bootstrap_servers {
            quorum.env.spawn(Priority::Control, quorum.clone().keep_introduced(server.clone()));
        }
        quorum.process_ready();
        Ok(quorum)
    }

    /// Notified after any change of what the methods below give.
    pub fn changed(&self) -> &Signal {
        &self.changed
    }

    /// Why this voter has stopped taking part.
    pub fn failure(&self) -> Option<String> {
        self.failure.borrow().clone()
    }

    /// Whether that is because its log cannot be written.
    pub fn has_failed_disk(&self) -> bool {
        self.has_failed_disk.get()
    }

    /// Holds committed records only.
    pub fn image(&self) -> Image {
        self.with_applied(|applied| applied.image.clone())
    }

    pub fn level(&self) -> Level {
        self.with_applied(|applied| applied.image.level)
    }

    /// The index of the last entry in the image.
    pub fn applied(&self) -> u64 {
        self.with_applied(|applied| applied.index)
    }

    /// What leads from the image at `index` to the present one, unless that has left memory.
    pub fn records_after(&self, index: u64) -> Option<Vec<Record>> {
        self.node.borrow().store().records_after(index)
    }

    pub fn leader(&self) -> Option<NodeId> {
        let node = self.node.borrow();
        node.store().applied.membership.node_of(node.raft.leader_id).filter(|_| !self.has_failed())
    }

    /// The term, if this voter leads and its image holds all that earlier leaders committed.
    pub fn active_term(&self) -> Option<u64> {
        let node = self.node.borrow();
        let leads = node.raft.state == StateRole::Leader && !self.is_resigning.get() && self.takes_part();
        (leads && node.store().applied.term == node.raft.term).then_some(node.raft.term)
    }

    /// Commits the records together, and returns once the image has them.
    pub async fn commit(&self, term: u64, records: &Vec<Record>) -> Result<(), Deposed> {
        let is_active = || self.active_term() == Some(term);
        if !is_active() {
            return Err(Deposed);
        }
        if self.node.borrow_mut().propose(Vec::new(), records.to_bytes()).is_err() {
            // The lead is being handed over. Should that fail, only a new term brings a controller back.
            election::step_down(&mut self.node.borrow_mut().raft);
            self.process_ready();
            return Err(Deposed);
        }
        let index = self.node.borrow().raft.raft_log.last_index();
        self.process_ready();
        self.changed.until(|| !is_active() || self.applied() >= index).await;
        if is_active() { Ok(()) } else { Err(Deposed) }
    }

    fn with_applied<T>(&self, look: impl FnOnce(&Applied) -> T) -> T {
        look(&self.node.borrow().store().applied)
    }

    fn has_failed(&self) -> bool {
        self.failure.borrow().is_some()
    }

    fn takes_part(&self) -> bool {
        !self.has_failed() && !self.is_outdated.get()
    }

    fn fail(&self, why: String) {
        self.failure.borrow_mut().get_or_insert(why);
        self.changed.notify();
    }
}
