//! The metadata log, run by raft-rs. Nothing else names that library.

mod election;
mod founding;
mod links;
mod memory;
mod roster;
mod status;
mod wal;
mod wire;
mod writer;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use raft::{RawNode, StateRole};

use self::election::Timer;
use self::links::Peer;
use self::memory::{Applied, Memory};
pub use self::status::{Member, Status};
use self::writer::Writer;
use crate::config::VoterAddress;
use crate::env::{Env, Rank, Signal};
use crate::metadata::{Image, Record, Voter};
use crate::storage::StorageError;
use crate::types::codec::Codec;
use crate::types::{Id, NodeId};

pub struct Settings {
    pub node: NodeId,
    pub voters: Vec<VoterAddress>,
    pub cluster_id: Option<String>,
    pub root: PathBuf,
    pub election_timeout: Duration,
    pub fetch_timeout: Duration,
    /// Also how much of the log stays in memory, for voters and brokers that are behind.
    pub snapshot_slack: u64,
    /// The incarnation that this node's directories name, if any has been used.
    pub belongs_to: Option<Id>,
}

/// The term is over. What was proposed in it may yet be committed by another leader.
#[derive(Debug)]
pub struct Deposed;

pub struct Quorum<E: Env> {
    env: E,
    settings: Settings,
    own: Voter,
    /// `pump` follows every change.
    node: RefCell<RawNode<Memory>>,
    peers: BTreeMap<NodeId, Peer>,
    writer: Writer,
    timer: Timer,
    is_resigning: Cell<bool>,
    failure: RefCell<Option<String>>,
    changed: Signal,
}

impl<E: Env> Quorum<E> {
    /// Opens the log, or makes one. A sole voter founds its cluster here, and others once they have all met.
    pub async fn start(env: E, settings: Settings) -> Result<Rc<Self>, StorageError> {
        let (wal, own, memory) = founding::open(&env, &settings).await?;
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let config = election::raft_config(roster::raft_id(&own), memory.applied.index);
        let node = RawNode::new(&config, memory, &logger).map_err(|error| wal.damaged(error))?;
        let others: Vec<_> = settings.voters.iter().filter(|voter| voter.node != settings.node).cloned().collect();
        let quorum = Rc::new(Self {
            env,
            settings,
            own,
            node: RefCell::new(node),
            peers: others.iter().map(|voter| (voter.node, Peer::default())).collect(),
            writer: Writer::default(),
            timer: Timer::default(),
            is_resigning: Cell::new(false),
            failure: RefCell::default(),
            changed: Signal::default(),
        });
        quorum.env.spawn(Rank::Control, quorum.clone().write_until_failure(wal));
        // A sole voter has nothing to time, and so costs nothing while idle.
        if others.is_empty() {
            quorum.env.spawn(Rank::Control, quorum.clone().campaign_alone());
        } else {
            quorum.env.spawn(Rank::Control, quorum.clone().keep_time());
        }
        others.into_iter().for_each(|voter| quorum.env.spawn(Rank::Control, quorum.clone().keep_linked(voter)));
        quorum.pump();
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

    /// Holds committed records only.
    pub fn image(&self) -> Image {
        self.with_applied(|applied| applied.image.clone())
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
        node.store().applied.roster.node_of(node.raft.leader_id).filter(|_| !self.has_failed())
    }

    /// The term, if this voter leads and its image holds all that earlier leaders committed.
    pub fn active_term(&self) -> Option<u64> {
        let node = self.node.borrow();
        let leads = node.raft.state == StateRole::Leader && !self.is_resigning.get() && !self.has_failed();
        (leads && node.store().applied.term == node.raft.term).then_some(node.raft.term)
    }

    /// Commits the records together, and returns once the image has them.
    pub async fn commit(&self, term: u64, records: &Vec<Record>) -> Result<(), Deposed> {
        let is_active = || self.active_term() == Some(term);
        if !is_active() {
            return Err(Deposed);
        }
        self.node.borrow_mut().propose(Vec::new(), records.to_bytes()).or(Err(Deposed))?;
        let index = self.node.borrow().raft.raft_log.last_index();
        self.pump();
        self.changed.until(|| !is_active() || self.applied() >= index).await;
        if is_active() { Ok(()) } else { Err(Deposed) }
    }

    fn with_applied<T>(&self, look: impl FnOnce(&Applied) -> T) -> T {
        look(&self.node.borrow().store().applied)
    }

    fn has_failed(&self) -> bool {
        self.failure.borrow().is_some()
    }

    fn fail(&self, why: String) {
        self.failure.borrow_mut().get_or_insert(why);
        self.changed.notify();
    }
}
