//! The links between voters. Each dials every other and sends its messages that way. All that comes back is a
//! handshake, and then a sign of life now and then.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::time::Duration;

use futures_lite::FutureExt;
use raft::SnapshotStatus;
use raft::eraftpb::{Message, MessageType};
use tracing::debug;

use super::Quorum;
use super::membership::raft_id;
use super::memory::Applied;
use super::peers::Peer;
use super::wire::{self, Handshake};
use crate::config::Address;
use crate::env::{Backoff, Env, Link, timeout};
use crate::metadata::Voter;
use crate::protocol::peer::{self, Hello, Mismatch, Purpose};
use crate::types::{Level, NodeId};

const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const REDIAL: Backoff = Backoff::new(SHORTEST_PAUSE, Duration::from_millis(250));
/// A controller that is not expected is dialled for this long after its link has ended.
const UNEXPECTED_PEER_TIME: Duration = Duration::from_secs(10);
/// Raft sends again what is dropped.
const MAX_QUEUED_MESSAGES: usize = 256;
/// A larger frame is decoded on an ordinary thread.
const INLINE_BYTES: usize = 256 << 10;

/// Counts in `Peer::open_calls` while it lives.
struct OpenCall<'a>(&'a Peer);

impl<'a> OpenCall<'a> {
    fn new(peer: &'a Peer) -> Self {
        peer.open_calls.update(|calls| calls + 1);
        peer.changed.notify();
        Self(peer)
    }
}

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        self.0.open_calls.update(|calls| calls - 1);
    }
}

impl<E: Env> Quorum<E> {
    pub(super) fn post(&self, message: Message, applied: &Applied) {
        let is_addressee = |peer: &&Rc<Peer>| peer.voter().is_some_and(|voter| raft_id(&voter) == message.to);
        let Some(peer) = self.peers.borrow().values().find(is_addressee).cloned() else { return };
        // Raft waits to hear how a snapshot has fared, so one is never dropped from a link that lives.
        let snapshot = (message.msg_type == MessageType::MsgSnapshot).then(|| applied.clone());
        if snapshot.is_some() || peer.outbox.borrow().len() < MAX_QUEUED_MESSAGES {
            peer.outbox.borrow_mut().push_back((message, snapshot));
            peer.changed.notify();
        }
    }

    async fn until_failure(&self) -> io::Result<Infallible> {
        let own = self.own.get();
        self.changed.until(|| !self.takes_part() || self.own.get() != own).await;
        Err(io::Error::other("this voter has failed, or given up its identity"))
    }

    pub(super) async fn with_timeout<T>(&self, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        timeout(&self.env, self.settings.fetch_timeout, work).await.ok_or(ErrorKind::TimedOut)?
    }

    pub(super) async fn keep_linked(self: Rc<Self>, node: NodeId, peer: Rc<Peer>) {
        let (mut backoff, mut attempt, mut last_good) = (REDIAL, 0, None);
        while !self.has_failed()
            && (self.is_expected(node) || self.env.now() < peer.unlinked_at.get() + UNEXPECTED_PEER_TIME)
        {
            let (calls, addresses) = (peer.calls.get(), self.addresses_of(node, &peer));
            let Some(address) = addresses.get(attempt % addresses.len().max(1)) else { break };
            let Err(error) = self.until_failure().or(self.run_link(node, address, &peer)).await;
            debug!("the link to voter {} has ended: {error}", node.0);
            peer.outbox.take();
            if peer.handshake.take().is_some() {
                (backoff, last_good) = (REDIAL, Some(address.clone()));
                peer.unlinked_at.set(self.env.now());
            } else {
                attempt += 1;
            }
            if error.kind() == ErrorKind::ConnectionRefused
                && (addresses.len() == 1 || last_good.as_ref() == Some(address))
            {
                self.note_dead(node);
            }
            self.env.sleep(SHORTEST_PAUSE).await;
            // A call from it shows that it is back.
            let rest = backoff.next_pause() - SHORTEST_PAUSE;
            timeout(&self.env, rest, peer.changed.until(|| peer.calls.get() != calls)).await;
        }
        self.peers.borrow_mut().remove(&node);
        // Ends the link that it has made to us, so that it calls again.
        peer.calls.update(|calls| calls + 1);
        peer.changed.notify();
        self.changed.notify();
    }

    pub(super) async fn dial(&self, address: &Address, purpose: Purpose) -> io::Result<(E::Link, Level)> {
        let (at, levels) = ((&*address.host, address.port), self.level()..=self.settings.max_level);
        peer::dial_controller(&self.env, at, self.settings.node, purpose, levels).await.inspect_err(|error| {
            // Only a newcomer gives up. A stray node must not bring down a running cluster.
            if let Some(why @ Mismatch::WeAreOlder(_)) = Mismatch::behind(error).filter(|_| self.applied() == 0) {
                self.fail(why.to_string());
            }
        })
    }

    async fn run_link(self: &Rc<Self>, node: NodeId, address: &Address, peer: &Peer) -> io::Result<Infallible> {
        let (link, level) = self.with_timeout(self.dial(address, Purpose::Quorum {})).await.inspect_err(|error| {
            Mismatch::behind(error).inspect(|why| peer.complain(&format!("no link to controller {}: {why}", node.0)));
        })?;
        self.with_timeout(peer::send(&link, &self.handshake())).await?;
        let handshake: Handshake = self.with_timeout(peer::receive(&link)).await?;
        self.check_handshake(node, address, peer, &handshake)
            .inspect_err(|why| peer.complain(why))
            .map_err(io::Error::other)?;
        if self.applied() == 0 && !handshake.is_member && handshake.initial_voters.is_empty() {
            return Err(io::Error::other("it does not know yet with whom it would found a cluster"));
        }
        if level >= Level::Four {
            self.with_timeout(peer::send(&link, &self.known_position(handshake.voter))).await?;
            self.with_timeout(peer::send(&link, &self.settings.properties_id)).await?;
        }
        self.add_peers_named_by(&handshake);
        let id = raft_id(&handshake.voter);
        peer.handshake.replace(Some(handshake));
        peer.level.set(level);
        {
            // What was sent before may have been lost.
            let mut node = self.node.borrow_mut();
            node.report_snapshot(id, SnapshotStatus::Failure);
            node.report_unreachable(id);
            node.ping();
        }
        self.changed.notify();
        self.campaign_if_leaderless();
        self.bootstrap_if_all_have_met();
        self.process_ready();
        let signs_of_life = async {
            loop {
                self.with_timeout(link.receive()).await?;
            }
        };
        self.send_messages(&link, peer).or(signs_of_life).await
    }

    fn check_handshake(
        &self,
        expected: NodeId,
        address: &Address,
        peer: &Peer,
        theirs: &Handshake,
    ) -> Result<(), String> {
        let Voter { node, directory } = theirs.voter;
        if node != expected {
            let (expected, node) = (expected.0, node.0);
            return Err(format!(
                "controller.quorum.voters or the metadata has {expected}@{address}, but node {node} answers there"
            ));
        }
        if [raft::INVALID_ID, raft_id(&self.own.get())].contains(&raft_id(&theirs.voter)) {
            return Err(format!("voter {} has the metadata directory {directory}: is it a copy?", node.0));
        }
        self.check_cluster_of(theirs)?;
        let ours = self.handshake().initial_voters;
        if !ours.is_empty() && !theirs.initial_voters.is_empty() && ours != theirs.initial_voters {
            peer.complain(&format!("node {} has other controller.quorum.voters than this one", node.0));
        }
        Ok(())
    }

    pub(super) fn check_cluster_of(&self, theirs: &Handshake) -> Result<(), String> {
        let ours = self.handshake();
        // Only a newcomer gives up, or one that was left out. A stray node must not bring down a running cluster.
        ours.check(theirs).inspect_err(|why| {
            let is_left_out = ours.incarnation == theirs.incarnation && ours.recoveries < theirs.recoveries;
            if theirs.is_member && (!ours.is_member || is_left_out) {
                self.fail(why.clone());
            }
        })
    }

    async fn send_messages(&self, link: &E::Link, peer: &Peer) -> io::Result<Infallible> {
        loop {
            // One that may not link to us, such as for want of ClusterAction, must not be sent the log either.
            peer.changed.until(|| !peer.outbox.borrow().is_empty() && peer.open_calls.get() > 0).await;
            let (message, snapshot) = peer.outbox.borrow_mut().pop_front().expect("one is waiting");
            let (to, is_snapshot) = (message.to, snapshot.is_some());
            let is_large = snapshot.as_ref().is_some_and(|applied| applied.image.is_large());
            let frame = self.env.offload_if(is_large, move || wire::encode(message, snapshot)).await;
            link.send(vec![frame.into()]).await?;
            if is_snapshot {
                self.node.borrow_mut().report_snapshot(to, SnapshotStatus::Finish);
                self.process_ready();
            }
        }
    }

    /// Serves a link that another voter has made.
    pub async fn serve(self: Rc<Self>, link: E::Link, hello: Hello) {
        let Err(error) = self.until_failure().or(self.listen(&link, hello.level)).await;
        debug!("the link from voter {} has ended: {error}", hello.node.0);
    }

    async fn listen(self: &Rc<Self>, link: &E::Link, level: Level) -> io::Result<Infallible> {
        let (theirs, ours): (Handshake, _) = (self.with_timeout(peer::receive(link)).await?, self.handshake());
        let is_of_this_cluster = ours.check(&theirs).is_ok();
        let is_rival = |voter: &Voter| voter.node == theirs.voter.node && *voter != theirs.voter;
        if is_of_this_cluster && self.linked().iter().any(is_rival) {
            return Err(io::Error::other("another process with its node id is linked"));
        }
        let peer = is_of_this_cluster.then(|| self.add_peer(theirs.voter.node, theirs.address.as_ref())).flatten();
        // It comes before the answer, which promises that no earlier link will be heeded.
        let call = peer.as_deref().map(|peer| (peer, peer.calls.replace(peer.calls.get() + 1) + 1));
        // A stranger is answered too, so that it can say what is wrong.
        self.with_timeout(peer::send(link, &ours)).await?;
        let (peer, call) = call.ok_or_else(|| io::Error::other("it is no voter of this cluster"))?;
        peer.changed.notify();
        if level >= Level::Four {
            self.check_position(self.with_timeout(peer::receive(link)).await?);
            peer.properties_id.set(Some(self.with_timeout(peer::receive(link)).await?));
        }
        let _open = OpenCall::new(peer);
        let replaced = async {
            peer.changed.until(|| peer.calls.get() != call).await;
            Err(io::Error::other("it has made another"))
        };
        let signs_of_life = async {
            loop {
                self.env.sleep(self.settings.fetch_timeout / 3).await;
                peer::send(link, &0_u8).await?;
            }
        };
        let end = replaced.or(self.take_messages(link, peer, theirs.voter)).or(signs_of_life).await;
        if peer.calls.get() == call {
            self.note_hung_up(theirs.voter.node);
        }
        end
    }

    async fn take_messages(&self, link: &E::Link, peer: &Peer, from: Voter) -> io::Result<Infallible> {
        loop {
            let frame = link.receive().await?;
            let (mut message, snapshot) =
                self.env.offload_if(frame.len() > INLINE_BYTES, move || wire::decode(&frame)).await?;
            let writer = &self.writer;
            self.changed
                .until(|| if snapshot.is_some() { writer.takes_snapshot() } else { writer.takes_message() })
                .await;
            peer.heard.set(Some((from, self.env.now())));
            (message.from, message.to) = (raft_id(&from), raft_id(&self.own.get()));
            self.step(message, snapshot).map_err(io::Error::other)?;
            self.process_ready();
        }
    }

    fn step(&self, message: Message, snapshot: Option<Applied>) -> Result<(), String> {
        let Message { msg_type: kind, from, term, .. } = message;
        let (last, own_term, role) = {
            let raft = &self.node.borrow().raft;
            (raft.raft_log.last_index(), raft.term, raft.state)
        };
        let ours = snapshot.as_ref().and_then(|_| self.handshake().incarnation);
        match kind {
            _ if from == raft::INVALID_ID || from == message.to => return Err("it has no identity of its own".into()),
            _ if self.is_outdated.get() => return Err("this voter is giving up its identity".into()),
            // Its acknowledgement may have made a majority, so this voter must not help to elect anyone.
            MessageType::MsgHeartbeat if term >= own_term && message.commit > last => {
                self.give_up_identity();
                return Ok(());
            }
            MessageType::MsgAppend if term >= own_term && self.contradicts_committed(&message) => {
                self.fail(format!(
                    "the quorum's leader lacks entries that are committed in {}, so a voter was put back from an \
                     older copy: remove this metadata log to follow the others, or run `bobbin quorum recover` here",
                    self.settings.root.display()
                ));
                return Ok(());
            }
            MessageType::MsgAppendResponse if term == own_term && message.index > last => {
                return Err("it acknowledges entries that were never sent".into());
            }
            _ if ours.is_some() && ours != snapshot.as_ref().map(|theirs| theirs.image.identity.incarnation) => {
                return Err("its snapshot is of another cluster".into());
            }
            MessageType::MsgRequestPreVote => self.on_rival_pre_vote(&message),
            _ => {}
        }
        // It refuses only the answers of nodes that have left the membership.
        let _ = self.node.borrow_mut().step(message);
        if let Some(snapshot) = snapshot.filter(|_| self.node.borrow().snap().is_some()) {
            self.writer.install(snapshot);
        }
        self.note_message(kind, from, term, role);
        Ok(())
    }
}
