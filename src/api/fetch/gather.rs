//! Reads a fetch's partitions on the shards that own them, and waits until there is enough.
//!
//! The first look takes only what is cached, which costs no memory. The disk is read once there is a reservation,
//! and a fetch holds no records while it waits for one.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::join_all;

use super::pools::{Demand, Reservation};
use super::{Key, Position, Right};
use crate::api::{Api, Backlog, Caller};
use crate::env::{Env, Rank, timeout};
use crate::shard::{Fetched, PartitionRead, Read, Reader, Reply, Request, Shard, Ticket};
use crate::storage::Records;
use crate::types::{ErrorCode, ShardId};

/// So many cached bytes need no reservation.
const SMALL_BYTES: usize = 16 << 10;
const BYTES_PER_PARTITION: usize = 256;
/// Keeps a client whose fetch found no room to wait from asking again at once.
const CROWDED_PAUSE: Duration = Duration::from_millis(100);
/// Then a fetch is answered without records, well before its client gives up.
const LONGEST_WAIT_FOR_MEMORY: Duration = Duration::from_secs(15);

type Results = Vec<Result<Fetched, ErrorCode>>;

#[derive(Clone, Copy)]
pub struct Limits {
    pub max_bytes: usize,
    pub min_bytes: usize,
    pub max_wait: Duration,
}

/// One shard's part of a fetch.
struct Share {
    owner: ShardId,
    read: Read,
    /// Where each of its partitions stands in the fetch.
    places: Vec<usize>,
    ticket: Option<Ticket>,
}

impl Share {
    fn fill(&mut self, reply: Reply, results: &mut Results) {
        let Reply::Read(found) = reply else { unreachable!("a read that is not cancelled gets records") };
        self.ticket = None;
        self.places.iter().zip(found).for_each(|(&place, result)| results[place] = result);
    }

    /// The place of its first partition that needs the disk, and the largest batch that may be there.
    fn first_miss(&self, results: &Results) -> Option<(usize, usize)> {
        self.places.iter().find_map(|&place| Some((place, results[place].as_ref().ok()?.on_disk?)))
    }

    /// The most that it could read if it had the disk.
    fn most_bytes(&self, results: &Results) -> usize {
        let of_partition = |(&place, part): (&usize, &PartitionRead)| match &results[place] {
            Ok(Fetched { on_disk: Some(_), .. }) => part.max_bytes,
            other => other.as_ref().map_or(0, |fetched| fetched.records.len()),
        };
        let most = self.places.iter().zip(&self.read.partitions).map(of_partition).sum::<usize>();
        most.min(self.read.max_bytes).max(self.first_miss(results).map_or(0, |(_, batch)| batch))
    }
}

struct Gathering<'a, E: Env> {
    asker: &'a Rc<Shard<E>>,
    partitions: &'a [(Key, Position)],
    shares: Vec<Share>,
    results: Results,
    reservation: Option<Reservation>,
}

/// A fetch also ends when its client goes away. Reads of the disk then keep their memory until they are over.
impl<E: Env> Drop for Gathering<'_, E> {
    fn drop(&mut self) {
        let Some(reservation) = self.reservation.take() else { return self.unpark() };
        let reads = join_all(self.shares.iter_mut().filter_map(|share| share.ticket.take()));
        self.asker.env.spawn(Rank::Background, async move { drop((reads.await, reservation)) });
    }
}

impl<E: Env> Api<E> {
    pub(super) async fn gather(
        &self,
        partitions: &[(Key, Position)],
        right: Right<'_>,
        reader: Reader,
        limits: Limits,
        caller: &Caller,
    ) -> (Results, Option<Reservation>) {
        let (env, recipient) = (&self.shard.env, &caller.fetches);
        let mut deadline = (!limits.max_wait.is_zero()).then(|| env.recent() + limits.max_wait);
        let mut fetch = self.split(partitions, right, &reader, limits.max_bytes);
        fetch.read(&[]).await;
        let room = loop {
            if let Some(end) = deadline.filter(|_| !fetch.is_enough(limits.min_bytes)) {
                let more = fetch.wait_for_more(limits.min_bytes, &self.backlog);
                let is_early = timeout(env, end.saturating_sub(env.recent()), more).await.is_some();
                if deadline.take_if(|_| !fetch.is_enough(limits.min_bytes)).is_some() && is_early && fetch.len() == 0 {
                    caller.rest_until(end.min(env.now() + CROWDED_PAUSE));
                }
                fetch.unpark();
            }
            let demand = fetch.demand(limits.max_bytes);
            if !demand.needs_disk {
                if demand.most > SMALL_BYTES {
                    fetch.reservation = self.pools.try_reserve(recipient, demand);
                }
                match &fetch.reservation {
                    Some(reservation) => break reservation.bytes(),
                    None if demand.least <= SMALL_BYTES => break SMALL_BYTES,
                    None => {}
                }
            }
            let most_of_each = Vec::from_iter(fetch.shares.iter().map(|share| share.most_bytes(&fetch.results)));
            fetch.results.iter_mut().flatten().for_each(|fetched| fetched.records = Records::default());
            fetch.reservation = timeout(env, LONGEST_WAIT_FOR_MEMORY, self.pools.reserve(recipient, demand)).await;
            let Some(room) = fetch.reservation.as_ref().map(Reservation::bytes) else { break 0 };
            fetch.read(&fetch.divide(room, &most_of_each)).await;
            let has_left_cache = !demand.needs_disk && fetch.needs_disk();
            let is_limited = room < demand.most && fetch.has_left_records();
            if !has_left_cache && (deadline.is_none() || is_limited || fetch.is_enough(limits.min_bytes)) {
                break room;
            }
            fetch.reservation = None;
        };
        fetch.shorten(limits.max_bytes.min(room));
        (std::mem::take(&mut fetch.results), fetch.reservation.take())
    }

    /// The results so far are the errors of partitions that have no owner.
    fn split<'a>(
        &'a self,
        partitions: &'a [(Key, Position)],
        right: Right,
        reader: &Reader,
        max_bytes: usize,
    ) -> Gathering<'a, E> {
        let (view, mut shares, mut results) = (self.shard.view(), Vec::<Share>::new(), Vec::new());
        for (place, ((topic, index), position)) in partitions.iter().enumerate() {
            let route = right.topic(&view, topic).and_then(|topic| topic.route(*index));
            results.push(Err(route.err().unwrap_or(ErrorCode::NotLeaderOrFollower)));
            let Ok(route) = route else { continue };
            let at = shares.iter().position(|share| share.owner == route.shard).unwrap_or_else(|| {
                let (reader, partitions) = (reader.clone(), Vec::new());
                let read = Read { reader, partitions, max_bytes, may_use_disk: false, after: None };
                shares.push(Share { owner: route.shard, read, places: Vec::new(), ticket: None });
                shares.len() - 1
            });
            let Position { from, max_bytes, leader_epoch, last_epoch } = *position;
            shares[at].read.partitions.push(PartitionRead { id: route.id, from, max_bytes, leader_epoch, last_epoch });
            shares[at].places.push(place);
        }
        Gathering { asker: &self.shard, partitions, shares, results, reservation: None }
    }
}

impl<E: Env> Gathering<'_, E> {
    /// A share that has an entry in `from_disk` may use the disk, and reads that many bytes at most.
    async fn read(&mut self, from_disk: &[Option<usize>]) {
        for (at, share) in self.shares.iter_mut().enumerate() {
            let mut read = share.read.clone();
            if let Some(&Some(bytes)) = from_disk.get(at) {
                (read.may_use_disk, read.max_bytes) = (true, read.max_bytes.min(bytes));
            }
            share.ticket = Some(self.asker.ask(share.owner, Request::Read(read)));
        }
        for share in &mut self.shares {
            let reply = share.ticket.as_mut().expect("every share has been asked").await;
            share.fill(reply, &mut self.results);
        }
    }

    /// Each owner answers with its records as soon as one of its partitions has moved.
    async fn wait_for_more(&mut self, min_bytes: usize, backlog: &Backlog) {
        while !self.is_enough(min_bytes)
            && let Some(_parked) = backlog.park(self.len() + self.uncounted_bytes())
        {
            let Self { asker, shares, results, .. } = self;
            for share in shares.iter_mut().filter(|share| share.ticket.is_none()) {
                let seen = share.places.iter().flat_map(|&place| &results[place]).map(|fetched| fetched.high_watermark);
                let read = Read { after: Some(seen.collect()), ..share.read.clone() };
                share.ticket = Some(asker.ask(share.owner, Request::Read(read)));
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

    fn unpark(&mut self) {
        for share in &mut self.shares {
            share.ticket.take().into_iter().for_each(|ticket| self.asker.cancel(share.owner, ticket));
        }
    }

    fn fetched(&self) -> impl Iterator<Item = &Fetched> {
        self.results.iter().flatten()
    }

    fn len(&self) -> usize {
        self.fetched().map(|fetched| fetched.records.len()).sum()
    }

    /// A larger request is counted with its connection.
    fn uncounted_bytes(&self) -> usize {
        Some(self.partitions.len() * BYTES_PER_PARTITION).filter(|&bytes| bytes <= SMALL_BYTES).unwrap_or(0)
    }

    fn needs_disk(&self) -> bool {
        self.fetched().any(|fetched| fetched.on_disk.is_some())
    }

    fn is_enough(&self, min_bytes: usize) -> bool {
        // Waiting cannot add to a partition that a limit has cut short.
        let is_cut_short =
            |fetched: &Fetched| fetched.records.headers().last().is_some_and(|last| last.next_offset() < fetched.end());
        self.results.is_empty()
            || self.results.iter().any(Result::is_err)
            || self.len() >= min_bytes
            || self.fetched().any(|it| it.on_disk.is_some() || is_cut_short(it) || it.redirect.is_some())
    }

    /// Whether a partition has records and got none.
    fn has_left_records(&self) -> bool {
        self.results.iter().zip(self.partitions).any(|(result, (_, position))| {
            result.as_ref().is_ok_and(|fetched| fetched.records.is_empty() && position.from < fetched.end())
        })
    }

    fn demand(&self, max_bytes: usize) -> Demand {
        let first_cached = self.fetched().find_map(|it| it.records.headers().next()).map_or(0, |batch| batch.len);
        match self.fetched().find_map(|fetched| fetched.on_disk) {
            None => {
                Demand { needs_disk: false, least: first_cached, most: self.len().min(max_bytes).max(first_cached) }
            }
            Some(batch) => {
                let most = self.shares.iter().map(|share| share.most_bytes(&self.results)).sum();
                Demand { needs_disk: true, least: batch.max(first_cached), most }
            }
        }
    }

    /// Divides a reservation among the shares that need the disk. If it is too small for a batch from each, those
    /// that come first in the request get it.
    fn divide(&self, mut room: usize, most_of_each: &[usize]) -> Vec<Option<usize>> {
        let misses = self.shares.iter().enumerate().filter_map(|(at, it)| Some((it.first_miss(&self.results)?, at)));
        let (mut misses, mut parts) = (Vec::from_iter(misses), vec![None; self.shares.len()]);
        misses.sort_unstable();
        let (mut wanted, count) = (misses.iter().map(|&(_, at)| most_of_each[at]).sum::<usize>(), misses.len());
        for (done, ((_, batch), at)) in misses.into_iter().enumerate() {
            let most = most_of_each[at];
            let part = if wanted <= room { most } else { (room / (count - done)).min(most).max(batch) };
            wanted -= most;
            if part <= room {
                (parts[at], room) = (Some(part), room - part);
            }
        }
        parts
    }

    /// Each shard read as if it were alone, so the limit of the whole is applied here, in the request's order.
    fn shorten(&mut self, max_bytes: usize) {
        let mut taken = 0;
        for (result, (_, position)) in self.results.iter_mut().zip(self.partitions) {
            if let Ok(fetched) = result {
                fetched.records.shorten(position.max_bytes.min(max_bytes.saturating_sub(taken)), taken == 0);
                taken += fetched.records.len();
            }
        }
    }
}
