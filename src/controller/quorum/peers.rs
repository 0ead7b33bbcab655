//! The other controllers: which there are, and where. They come from the settings, from the metadata, and from what
//! those that call or answer say of themselves.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::rc::Rc;
use std::time::Duration;

use raft::eraftpb::Message;
use tracing::{debug, warn};

use super::Quorum;
use super::memory::Applied;
use super::wire::Handshake;
use crate::config::Address;
use crate::env::{Env, Priority, Signal};
use crate::metadata::{QuorumRole, Voter};
use crate::protocol::peer::{self, Purpose};
use crate::types::{Id, Level, NodeId};

const MAX_PEERS: usize = 64;
const INTRODUCTION_PAUSE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Peer {
    /// Where it last said that it is, or was said to be.
    pub announced: RefCell<Option<Address>>,
    /// While our link to it is up.
    pub handshake: RefCell<Option<Handshake>>,
    /// The newest that both ends of that link support.
    pub level: Cell<Level>,
    pub unlinked_at: Cell<Duration>,
    pub outbox: RefCell<VecDeque<(Message, Option<Applied>)>>,
    /// Counts the links that it has made to us. Only the latest is listened to.
    pub calls: Cell<u64>,
    /// How many of them are open.
    pub open_calls: Cell<usize>,
    /// Its `Settings::properties_id`, which it says from level 4 on.
    pub properties_id: Cell<Option<Id>>,
    pub heard: Cell<Option<(Voter, Duration)>>,
    /// What was last logged against it.
    complaint: RefCell<String>,
    pub changed: Signal,
}

impl Peer {
    pub fn handshake(&self) -> Option<Handshake> {
        self.handshake.borrow().clone()
    }

    pub fn voter(&self) -> Option<Voter> {
        self.handshake.borrow().as_ref().map(|handshake| handshake.voter)
    }

    pub fn heard_at(&self, voter: &Voter) -> Option<Duration> {
        self.heard.get().filter(|(speaker, _)| speaker == voter).map(|(_, at)| at)
    }

    pub fn complain(&self, why: &str) {
        if self.complaint.replace(why.to_owned()) != why {
            warn!("{why}");
        }
    }
}

impl<E: Env> Quorum<E> {
    pub(super) fn peer(&self, node: NodeId) -> Option<Rc<Peer>> {
        self.peers.borrow().get(&node).cloned()
    }

    /// Those to whom our link is up.
    pub(super) fn linked(&self) -> Vec<Voter> {
        self.peers.borrow().values().filter_map(|peer| peer.voter()).collect()
    }

    /// Whether `id` is that of its log or, as far as it has said, that of its `meta.properties`.
    pub fn has_directory(&self, voter: Voter, id: Id) -> bool {
        let peer = self.peer(voter.node).filter(|peer| peer.voter() == Some(voter));
        let own = (voter == self.own.get()).then_some(self.settings.properties_id);
        id == voter.directory || own.or_else(|| peer?.properties_id.get()) == Some(id)
    }

    /// As `has_directory`, of the process that is linked. One of an earlier release cannot be held to it.
    pub fn may_have_directory(&self, node: NodeId, id: Id) -> bool {
        match self.peer(node) {
            Some(peer) => peer.level.get() < Level::Four || peer.voter().is_some_and(|it| self.has_directory(it, id)),
            None => node == self.settings.node && self.has_directory(self.own.get(), id),
        }
    }

    /// What this controller supports, then each that is linked, and `None` for each voter that is not.
    pub fn levels(&self) -> Vec<(NodeId, Option<Level>)> {
        let peers = self.peers.borrow();
        let linked = peers.values().filter_map(|peer| Some((peer.voter()?.node, Some(peer.level.get()))));
        let voters = self.with_applied(|applied| applied.membership.voters.clone());
        let absent = voters.iter().filter(|voter| !self.is_linked(voter.node)).map(|voter| (voter.node, None));
        [(self.settings.node, Some(self.settings.max_level))].into_iter().chain(linked).chain(absent).collect()
    }

    pub(super) fn add_peer(self: &Rc<Self>, node: NodeId, announced: Option<&Address>) -> Option<Rc<Peer>> {
        let announced = announced.filter(|address| address.can_be_dialled());
        let has_room = || announced.is_some() && self.peers.borrow().len() < MAX_PEERS;
        if node != self.settings.node && self.peer(node).is_none() && (self.is_expected(node) || has_room()) {
            let peer = Rc::new(Peer::default());
            peer.unlinked_at.set(self.env.now());
            self.peers.borrow_mut().insert(node, peer.clone());
            self.env.spawn(Priority::Control, self.clone().keep_linked(node, peer));
            self.changed.notify();
        }
        self.peer(node)
            .inspect(|peer| announced.into_iter().for_each(|at| drop(peer.announced.replace(Some(at.clone())))))
    }

    pub(super) fn add_expected_peers(self: &Rc<Self>) {
        let listed = self.settings.voters.iter().map(|voter| voter.node);
        for node in listed.chain(self.image().controllers.keys().copied()).filter(|&node| self.is_expected(node)) {
            self.add_peer(node, None);
        }
    }

    /// Whether it is dialled even if it never calls.
    pub(super) fn is_expected(&self, node: NodeId) -> bool {
        self.with_applied(|applied| match applied.image.controllers.get(&node) {
            Some(controller) => controller.role == QuorumRole::Voter || applied.membership.has(node),
            None => self.settings.voters.iter().any(|voter| voter.node == node),
        })
    }

    /// All that are worth trying, the likeliest first.
    pub(super) fn addresses_of(&self, node: NodeId, peer: &Peer) -> Vec<Address> {
        let listed = self.settings.voters.iter().find(|voter| voter.node == node).map(|voter| voter.address.clone());
        let introduced = self.introduced.borrow().iter().find(|(_, found)| **found == node).map(|(at, _)| at.clone());
        let stored = self.with_applied(|applied| applied.image.controllers.get(&node).map(|it| it.address.clone()));
        let all = [listed, introduced, peer.announced.borrow().clone(), stored];
        indexmap::IndexSet::<_>::from_iter(all.into_iter().flatten()).into_iter().collect()
    }

    /// The nodes that bootstrap a cluster together if all are new, once it is known that this is one of them.
    pub(super) fn initial_voters(&self) -> Option<Vec<NodeId>> {
        let (introduced, listed) = (self.introduced.borrow(), self.settings.voters.iter().map(|voter| voter.node));
        let all: BTreeSet<_> = listed.chain(introduced.values().copied()).collect();
        // One name may stand for several controllers, and then each could take itself for the only one.
        let servers = self.settings.bootstrap_servers.len();
        let is_whole = servers == 0 || servers > 1 && all.len() == servers;
        (is_whole && all.contains(&self.settings.node)).then(|| Vec::from_iter(all))
    }

    pub(super) async fn keep_introduced(self: Rc<Self>, server: Address) {
        loop {
            self.changed.until(|| self.leader().is_none()).await;
            if self.has_failed() {
                return;
            }
            if let Err(error) = self.with_timeout(self.ask_introduction(&server)).await {
                debug!("the bootstrap server {server} does not say who it is: {error}");
            }
            self.env.sleep(INTRODUCTION_PAUSE).await;
        }
    }

    async fn ask_introduction(self: &Rc<Self>, server: &Address) -> io::Result<()> {
        let theirs: Handshake = peer::receive(&self.dial(server, Purpose::Introduction {}).await?.0).await?;
        self.check_cluster_of(&theirs).map_err(io::Error::other)?;
        if theirs.voter.node == self.settings.node && theirs.voter != self.own.get() {
            return Err(io::Error::other("it has this node's id"));
        }
        self.introduced.borrow_mut().insert(server.clone(), theirs.voter.node);
        self.add_peer(theirs.voter.node, theirs.address.as_ref().or(Some(server)));
        self.add_peers_named_by(&theirs);
        Ok(())
    }

    /// A newcomer must reach the leader, which need not be among its bootstrap servers.
    pub(super) fn add_peers_named_by(self: &Rc<Self>, theirs: &Handshake) {
        for (node, address) in theirs.known_voters.iter().filter(|(node, _)| self.peer(*node).is_none()) {
            self.add_peer(*node, Some(address));
        }
    }

    pub async fn introduce(&self, link: E::Link) {
        _ = self.with_timeout(peer::send(&link, &self.handshake())).await;
    }
}
