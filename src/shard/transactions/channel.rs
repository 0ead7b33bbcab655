//! Takes requests to the leaders of partitions, on this node or another. A shard keeps one link to each node that it
//! has requests for.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use futures_lite::future;
use futures_util::FutureExt;
use futures_util::future::{Either, ready};
use tracing::debug;

use super::link::{self, Outgoing};
use super::{LeaderRequest, LeaderResponse, Operation};
use crate::coordinator::transaction::{Request, Response, Transactions};
use crate::env::{Env, Priority};
use crate::protocol::peer::{Hello, Purpose};
use crate::shard::{Coordinate, Mark, Shard};
use crate::types::{ErrorCode, LeaderEpoch, NodeId, PartitionId, ShardId};

#[derive(Default)]
pub struct LeaderChannel {
    outgoing: RefCell<BTreeMap<NodeId, Rc<Outgoing>>>,
    dialled: Cell<u64>,
    /// The broker epoch and the serial of the last link from each shard of each broker.
    newest: RefCell<BTreeMap<(NodeId, ShardId), (i64, u64)>>,
}

impl LeaderChannel {
    /// Sends it now, once. What one shard sends to one partition arrives in order, or not at all.
    pub fn send<E: Env>(
        &self,
        shard: &Rc<Shard<E>>,
        partition: PartitionId,
        operation: Operation,
    ) -> impl Future<Output = LeaderResponse> + use<E> {
        let found = shard.cluster().partition(partition).map(|state| (state.leader, state.leader_epoch));
        let refuse = |code| Either::Left(ready(Err(code)));
        let Some((leader, leader_epoch)) = found else { return refuse(ErrorCode::UnknownTopicOrPartition) };
        let request = LeaderRequest { partition, leader_epoch, operation };
        match leader {
            None => refuse(ErrorCode::LeaderNotAvailable),
            Some(node) if node == shard.config.node_id => Either::Right(Either::Left(deliver(shard, request))),
            Some(node) => Either::Right(Either::Right(self.link_to(shard, node).queue(request))),
        }
    }

    /// Answers the requests on a link that another broker has made.
    pub async fn serve<E: Env>(&self, shard: &Rc<Shard<E>>, link: E::Link, hello: Hello) {
        let Purpose::Transact { broker_epoch, shard: sender, serial, .. } = hello.purpose else { return };
        // One that has only just registered tries again.
        if !shard.cluster().brokers.contains_key(&hello.node) {
            return;
        }
        // Requests that were given up with an older link have been sent again, and must not arrive late as well.
        let is_newest = || {
            let mut all = self.newest.borrow_mut();
            let newest = all.entry((hello.node, sender)).or_default();
            *newest = (broker_epoch, serial).max(*newest);
            *newest == (broker_epoch, serial)
        };
        let end = link::answer(&shard.env, &link, is_newest, |request| deliver(shard, request)).await;
        debug!("the link for transactions from broker {} has ended: {end:?}", hello.node.0);
    }

    fn link_to<E: Env>(&self, shard: &Rc<Shard<E>>, node: NodeId) -> Rc<Outgoing> {
        let open = || {
            let outgoing = Rc::<Outgoing>::default();
            shard.env.spawn(Priority::Data, Self::run_link(shard.clone(), node, outgoing.clone()));
            outgoing
        };
        self.outgoing.borrow_mut().entry(node).or_insert_with(open).clone()
    }

    /// One link's life. The next request makes another.
    async fn run_link<E: Env>(shard: Rc<Shard<E>>, node: NodeId, outgoing: Rc<Outgoing>) {
        let (channel, broker_epoch) = (&shard.leader_channel, shard.broker_epoch);
        let work = async {
            let incarnation = shard.cluster().identity.incarnation;
            let serial = channel.dialled.replace(channel.dialled.get() + 1);
            let purpose = Purpose::Transact { to: node, incarnation, broker_epoch, shard: shard.id, serial };
            outgoing.exchange(&shard.env, &shard.dial_broker(node, purpose).await?).await
        };
        let end = future::or(work, outgoing.watch(&shard.env, |id, epoch| is_led_in(&shard, id, epoch))).await;
        debug!("the link for transactions to broker {} has ended: {end:?}", node.0);
        channel.outgoing.borrow_mut().remove(&node);
        outgoing.fail_all();
    }
}

fn is_led_in<E: Env>(shard: &Shard<E>, partition: PartitionId, epoch: LeaderEpoch) -> bool {
    shard.cluster().partition(partition).is_some_and(|state| state.leader_epoch == epoch)
}

/// To the shard of this node that owns the partition.
fn deliver<E: Env>(shard: &Rc<Shard<E>>, request: LeaderRequest) -> impl Future<Output = LeaderResponse> + use<E> {
    let LeaderRequest { partition, leader_epoch, operation } = request;
    let route = shard.view().route(partition).ok().filter(|_| is_led_in(shard, partition, leader_epoch));
    let response = route.map(|route| match operation {
        Operation::WriteMarker(marker) => {
            let reply = shard.ask(route.shard, Mark(partition, marker));
            Either::Left(reply.map(|reply| reply.or_timed_out().map(|_| Vec::new())))
        }
        Operation::AddPartitions(id, request) => {
            let request = Coordinate::<Transactions>(partition, Request::AddPartitions(id, request));
            Either::Right(shard.ask(route.shard, request).map(|answer| match answer? {
                Response::Added(results) => Ok(results),
                _ => Err(ErrorCode::UnknownServerError),
            }))
        }
    });
    async { response.ok_or(ErrorCode::NotLeaderOrFollower)?.await }
}
