//! How a voter comes by its log. There is no format step: a new directory gets an identity and an empty log, and the
//! voter with the lowest id bootstraps the cluster once every other has told it that it, too, is new. The others then
//! get the bootstrap record as a snapshot, whenever that may be.

use std::path::Path;

use raft::eraftpb::HardState;
use tracing::{info, warn};

use super::membership::{self, Membership};
use super::memory::{Applied, Memory};
use super::wal::{Snapshot, Update, Vote, Wal};
use super::wire::Handshake;
use super::{Quorum, Settings};
use crate::env::Env;
use crate::metadata::{ClusterIdentity, Image, QuorumRole, Record, Voter};
use crate::storage::{METADATA_LOG, StorageError};
use crate::types::level::unsupported;
use crate::types::{Id, Level, NodeId};

pub async fn open<E: Env>(env: &E, settings: &Settings) -> Result<(Wal<E>, Voter, Memory), StorageError> {
    let dir = settings.root.join(METADATA_LOG);
    let (wal, Snapshot { own, state, rest }, updates) = loop {
        match Wal::open(env, &dir).await.map_err(|error| with_way_back(error, &dir))? {
            Some(opened) => break opened,
            None => {
                let (snapshot, level) = first_snapshot(env, settings)?;
                Wal::create(env, &dir, &snapshot, level).await?
            }
        }
    };
    let mut memory = Memory::new(Applied::unpack(state).map_err(|error| wal.damaged(error))?);
    for Update { vote, entries } in std::iter::once(rest).chain(updates) {
        memory.vote = HardState { term: vote.term, vote: vote.candidate, commit: vote.commit, ..HardState::default() };
        let follows = entries.into_iter().all(|entry| memory.append(entry));
        if !follows || !(memory.applied.index..=memory.last()).contains(&vote.commit) {
            return Err(wal.damaged("its entries do not follow each other"));
        }
    }
    if membership::raft_id(&own) == raft::INVALID_ID {
        return Err(wal.damaged("it names no directory"));
    }
    check(settings, own, &memory).map_err(StorageError::Mismatch)?;
    Ok((wal, own, memory))
}

fn with_way_back(error: StorageError, dir: &Path) -> StorageError {
    let StorageError::Damaged { path, what } = error else { return error };
    let what = format!(
        "{what}; if a majority of the voters is intact, move {} away and start again; a sole voter needs that \
         directory from a backup, and then `bobbin quorum recover`",
        dir.display()
    );
    StorageError::Damaged { path, what }
}

fn first_snapshot(env: &impl Env, settings: &Settings) -> Result<(Snapshot, Level), StorageError> {
    let own = Voter { node: settings.node, directory: Id::generate(|| env.random()) };
    let applied = match (settings.voters.len(), settings.belongs_to) {
        (1, None) => bootstrapped(env, settings.cluster_id.clone(), vec![own], settings.max_level),
        // A new cluster would know none of the topics in a directory that has been used.
        (1, Some(_)) => {
            return Err(StorageError::Mismatch(format!(
                "log.dirs belongs to a cluster whose metadata log is not in {}: restore it, or correct metadata.log.dir",
                settings.root.display()
            )));
        }
        _ => Applied::default(),
    };
    let rest = Update { vote: Vote { term: 1, candidate: 0, commit: applied.index }, entries: Vec::new() };
    let level = applied.image.level;
    Ok((Snapshot { own, state: applied.pack(), rest }, level))
}

fn bootstrapped(env: &impl Env, cluster_id: Option<String>, voters: Vec<Voter>, level: Level) -> Applied {
    let cluster_id = cluster_id.unwrap_or_else(|| Id::generate(|| env.random()).to_string());
    // Clients see ids that `random` gave, and must not be able to work this one out.
    let mut secret = std::iter::repeat_with(|| env.secret()).flatten();
    let incarnation = Id::generate(|| secret.next().expect("it has no end"));
    let (mut image, membership) = (Image::default(), Membership { voters: voters.clone(), learners: Vec::new() });
    image.replay(&Record::Bootstrapped { identity: ClusterIdentity { cluster_id, incarnation, voters } });
    image.replay(&Record::LevelFinalized { level });
    Applied { index: 1, term: 1, membership, image }
}

fn check(settings: &Settings, own: Voter, memory: &Memory) -> Result<(), String> {
    let (root, Applied { index, membership, image, .. }) = (settings.root.display(), &memory.applied);
    let ClusterIdentity { cluster_id, incarnation, .. } = &*image.identity;
    if let Some(wanted) = settings.cluster_id.as_ref().filter(|&wanted| *index > 0 && wanted != cluster_id) {
        return Err(format!("cluster.id is {wanted}, but {root} belongs to cluster {cluster_id}"));
    }
    if image.level > settings.max_level {
        return Err(format!("{root}: {}", unsupported(image.level, settings.max_level)));
    }
    if own.node != settings.node {
        return Err(format!("node.id is {}, but {root} belongs to node {}", settings.node.0, own.node.0));
    }
    if settings.belongs_to.is_some_and(|theirs| *index > 0 && theirs != *incarnation) {
        return Err(format!("log.dirs belongs to another cluster than the metadata log in {root} ({cluster_id})"));
    }
    let names_others = settings.voters.len() != 1;
    if !names_others && membership.voters.len() > 1 {
        warn!("the settings name no other voter, so this node would found a new cluster if it lost {root}: name them");
    }
    Ok(())
}

impl<E: Env> Quorum<E> {
    pub(super) fn handshake(&self) -> Handshake {
        let image = self.writer.incoming_image().unwrap_or_else(|| self.image());
        let (identity, recoveries) = (&image.identity, image.recoveries);
        let voters = image.controllers.iter().filter(|(_, controller)| controller.role == QuorumRole::Voter);
        let is_member = identity.incarnation != Id::default();
        Handshake {
            voter: self.own.get(),
            cluster_id: is_member.then(|| identity.cluster_id.clone()).or_else(|| self.settings.cluster_id.clone()),
            incarnation: is_member.then_some(identity.incarnation).or(self.settings.belongs_to),
            is_member,
            recoveries,
            initial_voters: self.initial_voters().unwrap_or_default(),
            address: self.settings.address.clone(),
            wants_vote: self.settings.joins_voters,
            known_voters: voters.map(|(&node, controller)| (node, controller.address.clone())).collect(),
        }
    }

    /// A voter that answers a handshake listens to no earlier process of the caller's node. So none that said it was
    /// new can still be drawn into a cluster that this node bootstrapped before it was wiped.
    pub(super) fn bootstrap_if_all_have_met(&self) {
        let is_ready = self.applied() == 0 && self.writer.takes_snapshot();
        let is_first = |voters: &Vec<NodeId>| is_ready && voters[0] == self.settings.node;
        let Some(initial_voters) = self.initial_voters().filter(is_first) else { return };
        let handshakes: Option<Vec<_>> = initial_voters[1..].iter().map(|&node| self.peer(node)?.handshake()).collect();
        let Some(mut handshakes) = handshakes else { return };
        handshakes.insert(0, self.handshake());
        let cluster_id = handshakes.iter().find_map(|handshake| handshake.cluster_id.clone());
        let agrees = |handshake: &Handshake| {
            let wants_same_id = handshake.cluster_id.is_none() || handshake.cluster_id == cluster_id;
            handshake.incarnation.is_none() && wants_same_id && handshake.initial_voters == initial_voters
        };
        let knows_a_member = self.peers.borrow().values().any(|peer| peer.handshake().is_some_and(|it| it.is_member));
        if knows_a_member || !handshakes.iter().all(agrees) {
            return;
        }
        let levels = initial_voters[1..].iter().filter_map(|&node| Some(self.peer(node)?.level.get()));
        let (level, voters) = (levels.fold(self.settings.max_level, Ord::min), handshakes.iter().map(|it| it.voter));
        let applied = bootstrapped(&self.env, cluster_id, voters.collect(), level);
        if applied.membership.is_sound() && self.node.borrow_mut().raft.restore(applied.for_raft()) {
            info!("all {} voters are new, and found cluster {}", handshakes.len(), applied.image.identity.cluster_id);
            self.writer.install(applied);
            self.campaign_if_leaderless();
        }
    }
}
