//! A damaged replica while it is repaired, and the links over which replicas give each other batches for that. They
//! need no leader, and the replica that gives may be damaged itself.

use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tracing::{debug, info, warn};

use super::link;
use crate::env::{Backoff, Env, Priority, timeout};
use crate::protocol::peer::{self, Purpose};
use crate::replica::Recovery;
use crate::replica::follower::Truncation;
use crate::shard::Shard;
use crate::storage::repair::{self, Excerpt, IntactReader, Peer, Repair};
use crate::storage::{Log, Store};
use crate::types::codec::{stored_fields, stored_variants};
use crate::types::{NodeId, Offset, PartitionId, ShardId};

const ATTEMPTS_AT_ONCE: usize = 4;
const ANSWERS_AT_ONCE: usize = 4;
const RETRY: Backoff = Backoff::from_millis(50, 2000);
/// An attempt may write a large draft before it fails, so a longer rest follows a slow one.
const LONGEST_REST: Duration = Duration::from_secs(60);
const NEEDS_LEADER: &str = "its end may be missing, which only an intact leader can make up for";

/// Bounds a shard's memory for repairs. Answers have turns of their own, or two damaged shards would wait for ever.
pub struct Repairs {
    attempts: Semaphore,
    answers: Semaphore,
}

impl Default for Repairs {
    fn default() -> Self {
        Self { attempts: Semaphore::new(ATTEMPTS_AT_ONCE), answers: Semaphore::new(ANSWERS_AT_ONCE) }
    }
}

struct Request {
    id: PartitionId,
    offsets: Range<Offset>,
    max_bytes: u32,
}
stored_fields!(Request { id, offsets, max_bytes });

enum Response {
    Read(Option<Excerpt>),
    Elsewhere(ShardId),
}
stored_variants!(Response { 1 => Read(excerpt), 2 => Elsewhere(shard) });

/// Another replica, for one attempt. It is not asked again once it has failed to answer.
struct Remote<'a, E: Env> {
    shard: &'a Shard<E>,
    id: PartitionId,
    node: NodeId,
    /// A guess, which the other node corrects.
    owner: ShardId,
    link: Option<E::Link>,
    has_failed: bool,
}

impl<E: Env> Remote<'_, E> {
    async fn ask(&mut self, request: &Request) -> io::Result<Option<Excerpt>> {
        for _ in 0..2 {
            let incarnation = self.shard.cluster().identity.incarnation;
            let purpose = Purpose::Repair { to: self.node, incarnation, shard: self.owner };
            let link = match self.link.take() {
                Some(link) => link,
                None => self.shard.dial_broker(self.node, purpose).await?,
            };
            peer::send(&link, request).await?;
            match peer::receive(&link).await? {
                Response::Elsewhere(owner) => self.owner = owner,
                Response::Read(excerpt) => {
                    self.link = Some(link);
                    return Ok(excerpt);
                }
            }
        }
        Ok(None)
    }
}

impl<E: Env> Peer for Remote<'_, E> {
    async fn read(&mut self, offsets: Range<Offset>, max_bytes: usize) -> Option<Excerpt> {
        let (shard, request) = (self.shard, Request { id: self.id, offsets, max_bytes: max_bytes as u32 });
        while !self.has_failed {
            // The other end closes a link that has been idle, so that one gets a second chance.
            let was_open = self.link.is_some();
            let answer = timeout(&shard.env, silence_limit(shard), self.ask(&request)).await;
            match answer.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into())) {
                Ok(excerpt) => return excerpt,
                Err(cause) => debug!("broker {} gives nothing for a repair: {cause}", self.node.0),
            }
            self.has_failed = !was_open;
        }
        None
    }
}

/// What lies past the known end of a log is cut once it resumes, so the leader must first show that it can read that.
async fn attempt<E: Env>(
    repair: &mut Repair<E>,
    log: &Log,
    peers: &mut [impl Peer],
    leader: Option<usize>,
) -> Result<(), String> {
    let found = repair.find_end(peers).await;
    if log.may_be_short() {
        let why = || found.clone().err().unwrap_or_else(|| NEEDS_LEADER.to_owned());
        if !repair::is_whole_from(&mut peers[leader.ok_or_else(why)?], log.next_offset()).await {
            return Err(why());
        }
    }
    repair.attempt(peers).await
}

fn silence_limit<E: Env>(shard: &Shard<E>) -> Duration {
    link::silence_limit(shard.config.cluster.replica_lag_time)
}

/// The other replicas that are up, and the leader if nobody counts on this one. `None` once the log is not in use.
fn sources_for<E: Env>(shard: &Shard<E>, log: &Rc<Log>) -> Option<(Vec<NodeId>, Option<NodeId>)> {
    let own = shard.config.node_id;
    shard.partitions.with(log.id, |partition| {
        let state = partition.state();
        let is_up = |&node: &NodeId| node != own && shard.cluster().is_active(node);
        let mut others = Vec::from_iter(state.replicas.iter().copied().filter(is_up));
        others.sort_by_key(|&node| !state.counts_on(node));
        let leader = state.leader.filter(|_| !state.counts_on(own));
        (Rc::ptr_eq(partition.log(), log) && !shard.partitions.is_closing()).then_some((others, leader))
    })?
}

pub fn start<E: Env>(shard: &Rc<Shard<E>>, id: PartitionId) {
    let Some((store, log)) = shard.partitions.log(id) else { return };
    let (env, shard) = (&shard.env, shard.clone());
    env.spawn(Priority::Background, async move { run(&shard, store, log).await });
}

/// Goes on until the replica is whole or gone.
async fn run<E: Env>(shard: &Rc<Shard<E>>, store: Rc<Store<E>>, log: Rc<Log>) {
    let (id, name, mut repair) = (log.id, shard.cluster().name_of(log.id), Repair::new(store.clone(), log.clone()));
    warn!("repairing the damaged partition {name} from its other replicas");
    let (mut backoff, mut reported, mut whole_leader) = (RETRY, None, None);
    while let Some((others, leader)) = sources_for(shard, &log) {
        let turn = shard.replication.repairs.attempts.acquire().await;
        let began = shard.env.now();
        let remote = |node| Remote::<E> { shard, id, node, owner: shard.id, link: None, has_failed: false };
        let mut peers = Vec::from_iter(others.into_iter().map(remote));
        let leader = peers.iter().position(|peer| Some(peer.node) == leader);
        let outcome = attempt(&mut repair, &log, &mut peers, leader).await;
        // A log is given up only if the leader can read all of its own, and an attempt after that has failed too.
        let (leader, was_whole) = (leader.map(|at| &mut peers[at]).filter(|_| outcome.is_err()), whole_leader.take());
        let gives_up = leader.as_ref().is_some_and(|leader| was_whole == Some(leader.node));
        if let Some(leader) = leader.filter(|_| !gives_up) {
            whole_leader = repair::is_whole_from(leader, Offset(0)).await.then_some(leader.node);
        }
        drop((peers, turn));
        let has_leader = sources_for(shard, &log).is_some_and(|(_, leader)| leader.is_some());
        let may_be_short = log.may_be_short();
        let why = match outcome {
            Err(why) if gives_up && has_leader => {
                warn!("copying the damaged partition {name} from its leader, which has read all of its own: {why}");
                shard.update(id, |partition, cx| partition.truncate(Truncation::ALL, None, cx));
                return;
            }
            Err(why) => why,
            Ok(()) if may_be_short && !has_leader => NEEDS_LEADER.to_owned(),
            Ok(()) if store.truncator.resume(&log).await.is_err() => "its directory takes no writes".to_owned(),
            Ok(()) => {
                info!("partition {name} is repaired, up to offset {}", log.next_offset());
                return shard.end_recovery(id, Recovery::Repaired { may_be_short });
            }
        };
        if reported.replace(why.clone()).is_none_or(|reported| reported != why) {
            warn!("partition {name} cannot be repaired yet: {why}");
        }
        let pause = backoff.next_pause().max(4 * (shard.env.now() - began));
        let rest = if whole_leader.is_some() { RETRY.after(0) } else { pause };
        shard.env.sleep(rest.min(LONGEST_REST)).await;
    }
}

pub async fn serve<E: Env>(shard: &Rc<Shard<E>>, link: E::Link) {
    let silence_limit = silence_limit(shard);
    while let Some(Ok(Request { id, offsets, max_bytes })) =
        timeout(&shard.env, silence_limit, peer::receive(&link)).await
    {
        let _turn = shard.replication.repairs.answers.acquire().await;
        let answer = match shard.partitions.log(id) {
            Some((store, log)) => {
                Response::Read(IntactReader::new(&store, &log).excerpt(offsets, max_bytes as usize).await)
            }
            None => shard.view().route(id).map_or(Response::Read(None), |route| Response::Elsewhere(route.shard)),
        };
        if !matches!(timeout(&shard.env, silence_limit, peer::send(&link, &answer)).await, Some(Ok(()))) {
            return;
        }
    }
}
