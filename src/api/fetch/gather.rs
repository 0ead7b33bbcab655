//! Reads a fetch's partitions on the shards that own them, and waits until there is enough.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use super::{Key, Position, Right};
use crate::api::{Api, Backlog};
use crate::env::{Env, timeout};
use crate::shard::{Fetched, PartitionRead, Read, Reader, Reply, Request, Shard, Ticket};
use crate::types::{ErrorCode, ShardId};

type Results = Vec<Result<Fetched, ErrorCode>>;

#[derive(Clone, Copy)]
pub struct Limits {
    pub max_bytes: usize,
    pub min_bytes: usize,
    pub max_wait: Duration,
}

/// One shard's part of a fetch.
struct Share<E: Env> {
    asker: Rc<Shard<E>>,
    owner: ShardId,
    read: Read,
    /// Where each of its partitions stands in the fetch.
    places: Vec<usize>,
    ticket: Option<Ticket>,
}

impl<E: Env> Share<E> {
    fn ask(&mut self, read: Read) {
        self.ticket = Some(self.asker.ask(self.owner, Request::Read(read)));
    }

    fn fill(&mut self, reply: Reply, results: &mut Results) {
        let Reply::Read(found) = reply else { unreachable!("a read that is not cancelled gets records") };
        self.ticket = None;
        self.places.iter().zip(found).for_each(|(&place, result)| results[place] = result);
    }
}

/// A fetch also ends when its time is up or its client goes away, and the owner must not keep it parked.
impl<E: Env> Drop for Share<E> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket.take() {
            self.asker.cancel(self.owner, ticket);
        }
    }
}

impl<E: Env> Api<E> {
    pub(super) async fn gather(
        &self,
        partitions: &[(Key, Position)],
        right: Right<'_>,
        reader: Reader,
        limits: Limits,
    ) -> Results {
        let (mut shares, mut results) = self.split(partitions, right, &reader, limits.max_bytes);
        shares.iter_mut().for_each(|share| share.ask(share.read.clone()));
        for share in &mut shares {
            let reply = share.ticket.as_mut().expect("every share has been asked").await;
            share.fill(reply, &mut results);
        }
        if !limits.max_wait.is_zero() && !is_enough(&results, limits.min_bytes) {
            timeout(
                &self.shard.env,
                limits.max_wait,
                wait_for_more(&mut shares, &mut results, limits.min_bytes, &self.backlog),
            )
            .await;
        }
        // Each shard read as if it were alone, so the limit of the whole is applied here, in the request's order.
        let (max_bytes, may_exceed) = (limits.max_bytes.min(self.backlog.max_fetch_bytes()), !self.backlog.is_full());
        let mut taken = 0;
        for (result, (_, position)) in results.iter_mut().zip(partitions) {
            if let Ok(fetched) = result {
                fetched
                    .records
                    .shorten(position.max_bytes.min(max_bytes.saturating_sub(taken)), may_exceed && taken == 0);
                taken += fetched.records.len();
            }
        }
        results
    }

    /// Also gives the results so far: the errors of partitions that have no owner.
    fn split(
        &self,
        partitions: &[(Key, Position)],
        right: Right,
        reader: &Reader,
        max_bytes: usize,
    ) -> (Vec<Share<E>>, Results) {
        let (view, mut shares, mut results) = (self.shard.view(), Vec::<Share<E>>::new(), Vec::new());
        for (place, ((topic, index), position)) in partitions.iter().enumerate() {
            let route = right.topic(&view, topic).and_then(|topic| topic.route(*index));
            results.push(Err(route.err().unwrap_or(ErrorCode::NotLeaderOrFollower)));
            let Ok(route) = route else { continue };
            let at = shares.iter().position(|share| share.owner == route.shard).unwrap_or_else(|| {
                let read = Read { reader: reader.clone(), partitions: Vec::new(), max_bytes, after: None };
                shares.push(Share {
                    asker: self.shard.clone(),
                    owner: route.shard,
                    read,
                    places: Vec::new(),
                    ticket: None,
                });
                shares.len() - 1
            });
            let Position { from, max_bytes, leader_epoch, last_epoch } = *position;
            shares[at].read.partitions.push(PartitionRead { id: route.id, from, max_bytes, leader_epoch, last_epoch });
            shares[at].places.push(place);
        }
        (shares, results)
    }
}

/// Each owner answers with its records as soon as one of its partitions has moved.
async fn wait_for_more<E: Env>(shares: &mut [Share<E>], results: &mut Results, min_bytes: usize, backlog: &Backlog) {
    while !is_enough(results, min_bytes)
        && let Some(_parked) = backlog.park(results.iter().flatten().map(|fetched| fetched.records.len()).sum())
    {
        for share in shares.iter_mut().filter(|share| share.ticket.is_none()) {
            let seen = share.places.iter().flat_map(|&place| &results[place]).map(|fetched| fetched.high_watermark);
            share.ask(Read { after: Some(seen.collect()), ..share.read.clone() });
        }
        poll_fn(|cx| {
            let mut outcome = Poll::Pending;
            for share in shares.iter_mut() {
                if let Some(Poll::Ready(reply)) = share.ticket.as_mut().map(|ticket| Pin::new(ticket).poll(cx)) {
                    share.fill(reply, results);
                    outcome = Poll::Ready(());
                }
            }
            outcome
        })
        .await;
    }
}

fn is_enough(results: &Results, min_bytes: usize) -> bool {
    let fetched = || results.iter().flatten();
    // Waiting cannot add to a partition that a limit has cut short.
    let is_cut_short =
        |fetched: &Fetched| fetched.records.headers().last().is_some_and(|last| last.next_offset() < fetched.end());
    results.is_empty()
        || results.iter().any(Result::is_err)
        || fetched().map(|fetched| fetched.records.len()).sum::<usize>() >= min_bytes
        || fetched().any(|fetched| is_cut_short(fetched) || fetched.redirect.is_some())
}
