//! Reads a fetch's partitions on the shards that own them, and waits until there is enough.
//!
//! A look takes only what is cached, which costs no memory. The disk is read once there is a reservation. A fetch holds
//! no records while it waits, for a reservation or for more of them.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;

use super::fetched;
use super::pools::{Demand, Reservation};
use super::subscription::{Reading, Subscription};
use crate::api::{Api, Caller};
use crate::env::{Env, Priority, timeout};
use crate::shard::{Fetched, Message, PartitionRead, Read, Shard, Ticket, Updates};
use crate::storage::Records;
use crate::types::ShardId;

/// So many cached bytes need no reservation.
const SMALL_BYTES: usize = 16 << 10;
const BYTES_PER_PARTITION: usize = 256;
/// Keeps a client whose fetch found no room to wait from asking again at once.
const NO_ROOM_PAUSE: Duration = Duration::from_millis(100);
/// Then a fetch is answered without records, well before its client gives up.
const LONGEST_WAIT_FOR_MEMORY: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
pub struct Limits {
    pub max_bytes: usize,
    pub min_bytes: usize,
    pub max_wait: Duration,
}

/// One shard's part of a read under a reservation.
struct OwnerRead {
    owner: ShardId,
    partitions: Vec<PartitionRead>,
    /// Where each of them stands among the readings.
    places: Vec<usize>,
    /// The place of its first partition that needs the disk, and the largest batch that may be there.
    first_miss: Option<(usize, usize)>,
    /// The most that it could read if it had the disk.
    most_bytes: usize,
}

struct PendingFetch<'a, E: Env> {
    asker: &'a Rc<Shard<E>>,
    subscription: &'a mut Subscription,
    limits: Limits,
    /// In their turns.
    readings: Vec<Reading>,
    /// An owner has run out of bytes while it read partitions out of their turns.
    is_unfair: bool,
    reads: Vec<Ticket<<Read as Message>::Reply>>,
    reservation: Option<Reservation>,
}

/// A fetch also ends when its client goes away. Reads of the disk then keep their memory until they are over.
impl<E: Env> Drop for PendingFetch<'_, E> {
    fn drop(&mut self) {
        if let Some(reservation) = self.reservation.take() {
            let reads = join_all(self.reads.drain(..));
            self.asker.env.spawn(Priority::Background, async move { drop((reads.await, reservation)) });
        }
    }
}

impl<E: Env> Api<E> {
    /// Gives the partitions that are not quiet, `refused` among them.
    pub(super) async fn gather(
        &self,
        subscription: &mut Subscription,
        refused: Vec<Reading>,
        limits: Limits,
        caller: &Caller,
    ) -> (Vec<Reading>, Option<Reservation>) {
        let (asker, env, user) = (&self.shard, &self.shard.env, &caller.fetches);
        let mut deadline = (!limits.max_wait.is_zero()).then(|| env.recent() + limits.max_wait);
        let (readings, reads) = (refused, Vec::new());
        let mut fetch =
            PendingFetch { asker, subscription, limits, readings, is_unfair: false, reads, reservation: None };
        fetch.refresh().await;
        let room = loop {
            while let Some(end) = deadline.filter(|_| !fetch.is_enough()) {
                let parked = self.responses.park(fetch.uncounted_bytes());
                if parked.is_none() && fetch.len() == 0 {
                    caller.mute_until(end.min(env.now() + NO_ROOM_PAUSE));
                }
                if parked.is_none() || !fetch.wait_for_more(end).await {
                    deadline = None;
                }
            }
            if fetch.is_unfair {
                fetch.look_again().await;
            }
            let planned = fetch.needs_disk().then(|| fetch.plan());
            let demand = fetch.demand(planned.as_deref().unwrap_or_default());
            if !demand.needs_disk {
                if demand.most > SMALL_BYTES {
                    fetch.reservation = self.pools.try_reserve(user, demand);
                }
                match &fetch.reservation {
                    Some(reservation) => break reservation.bytes(),
                    None if demand.least <= SMALL_BYTES => break SMALL_BYTES,
                    None => {}
                }
            }
            let plan = planned.unwrap_or_else(|| fetch.plan());
            fetch.drop_records();
            fetch.reservation = timeout(env, LONGEST_WAIT_FOR_MEMORY, self.pools.reserve(user, demand)).await;
            let Some(room) = fetch.reservation.as_ref().map(Reservation::bytes) else { break 0 };
            fetch.read(plan, room).await;
            let has_left_cache = !demand.needs_disk && fetch.needs_disk();
            let is_limited = room < demand.most && fetch.has_left_records();
            if !has_left_cache && (deadline.is_none() || is_limited || fetch.is_enough()) {
                break room;
            }
            fetch.reservation = None;
        };
        fetch.shorten(limits.max_bytes.min(room));
        (std::mem::take(&mut fetch.readings), fetch.reservation.take())
    }
}

impl<E: Env> PendingFetch<'_, E> {
    async fn refresh(&mut self) {
        self.subscription.subscriber().refresh(self.asker, self.limits.min_bytes, self.limits.max_bytes);
        self.take_all_updates().await;
    }

    async fn look_again(&mut self) {
        for reading in &self.readings {
            if !self.subscription.is_quiet(reading.slot) {
                self.subscription.read_again(reading.slot);
            }
        }
        self.is_unfair = false;
        self.refresh().await;
    }

    /// Says whether it ended before `deadline`.
    async fn wait_for_more(&mut self, deadline: Duration) -> bool {
        let (env, missing) = (&self.asker.env, self.limits.min_bytes - self.len());
        let was_quiet = self.readings.iter().all(|reading| self.subscription.is_quiet(reading.slot));
        self.drop_records();
        let subscriber = self.subscription.subscriber();
        subscriber.start_waiting(self.asker, missing);
        let updates = timeout(env, deadline.saturating_sub(env.recent()), subscriber.next_updates()).await.flatten();
        subscriber.stop_waiting();
        let is_early = updates.map(|updates| self.take_updates(updates)).is_some();
        self.take_all_updates().await;
        // One batch is enough for most consumers, and then the owner's answer is all that it takes.
        let lacks_nothing = self.limits.min_bytes <= 1 || !self.subscription.subscriber().has_changes();
        if !(was_quiet && lacks_nothing && self.is_enough()) {
            self.look_again().await;
        }
        is_early
    }

    async fn take_all_updates(&mut self) {
        while let Some(updates) = self.subscription.subscriber().next_updates().await {
            self.take_updates(updates);
        }
    }

    fn take_updates(&mut self, updates: Updates) {
        let (known, mut left, mut last_turn) = (self.readings.len(), self.limits.max_bytes, 0);
        let (mut is_out_of_turn, mut has_run_out) = (false, false);
        for update in updates {
            let next = update.next;
            let Some(reading) = self.subscription.on_update(update) else { continue };
            is_out_of_turn |= std::mem::replace(&mut last_turn, reading.turn) > reading.turn;
            if let Ok(fetched @ Fetched { on_disk: None, .. }) = &reading.result {
                has_run_out |= next.from < fetched.end() && (fetched.records.is_empty() || left < next.max_bytes);
                left = left.saturating_sub(fetched.records.len());
            }
            match self.readings[..known].binary_search_by_key(&reading.turn, |known| known.turn) {
                Ok(place) => self.readings[place] = reading,
                Err(_) => self.readings.push(reading),
            }
        }
        self.is_unfair |= is_out_of_turn && has_run_out;
        self.readings.sort_by_key(|reading| reading.turn);
    }

    fn plan(&self) -> Vec<OwnerRead> {
        let mut plan = Vec::<OwnerRead>::new();
        for (place, Reading { source, result, .. }) in self.readings.iter().enumerate() {
            let Some((owner, part)) = *source else { continue };
            let at = plan.iter().position(|owned| owned.owner == owner).unwrap_or_else(|| {
                let (partitions, places) = Default::default();
                plan.push(OwnerRead { owner, partitions, places, first_miss: None, most_bytes: 0 });
                plan.len() - 1
            });
            let owned = &mut plan[at];
            owned.partitions.push(part);
            owned.places.push(place);
            if let Ok(fetched) = result {
                owned.first_miss = owned.first_miss.or(fetched.on_disk.map(|batch| (place, batch)));
                owned.most_bytes += if fetched.on_disk.is_some() { part.max_bytes } else { fetched.records.len() };
            }
        }
        for owned in &mut plan {
            let batch = owned.first_miss.map_or(0, |(_, batch)| batch);
            owned.most_bytes = owned.most_bytes.min(self.limits.max_bytes).max(batch);
        }
        plan
    }

    /// Reads again, and from the disk as much as `room` allows.
    async fn read(&mut self, mut plan: Vec<OwnerRead>, room: usize) {
        for (from_disk, owned) in divide(room, &plan).into_iter().zip(&mut plan) {
            let (reader, partitions) =
                (self.subscription.subscriber().reader().clone(), std::mem::take(&mut owned.partitions));
            let max_bytes = self.limits.max_bytes.min(from_disk.unwrap_or(usize::MAX));
            let read = Read { reader, partitions, max_bytes, may_use_disk: from_disk.is_some() };
            self.reads.push(self.asker.ask(owned.owner, read));
        }
        for owned in plan.iter().rev() {
            let found = self.reads.last_mut().expect("every owner has been asked").await;
            self.reads.pop();
            owned.places.iter().zip(found).for_each(|(&place, result)| self.readings[place].result = result);
        }
    }

    fn drop_records(&mut self) {
        let fetched = self.readings.iter_mut().flat_map(|reading| &mut reading.result);
        fetched.for_each(|fetched| fetched.records = Records::default());
    }

    fn len(&self) -> usize {
        fetched(&self.readings).map(|fetched| fetched.records.len()).sum()
    }

    /// A subscription that is kept has been counted, and a larger request is counted with its connection.
    fn uncounted_bytes(&self) -> usize {
        let bytes = self.subscription.len() * BYTES_PER_PARTITION;
        if self.subscription.charge.is_none() && bytes <= SMALL_BYTES { bytes } else { 0 }
    }

    fn needs_disk(&self) -> bool {
        fetched(&self.readings).any(|fetched| fetched.on_disk.is_some())
    }

    fn is_enough(&self) -> bool {
        self.subscription.len() == 0
            || self.readings.iter().any(|reading| reading.result.is_err())
            || self.len() >= self.limits.min_bytes
            || fetched(&self.readings).any(|it| it.on_disk.is_some() || it.redirect.is_some())
            // Waiting cannot add to a partition that a limit has cut short, or has left no room for.
            || (self.len() > 0 && self.has_left_records())
    }

    /// Whether a partition has records beyond those that it got.
    fn has_left_records(&self) -> bool {
        self.readings.iter().any(|reading| match (&reading.result, reading.source) {
            (Ok(fetched), Some((_, part))) => {
                fetched.records.headers().last().map_or(part.from, |last| last.next_offset()) < fetched.end()
            }
            _ => false,
        })
    }

    /// `plan` is given if the disk is needed.
    fn demand(&self, plan: &[OwnerRead]) -> Demand {
        let first_cached =
            fetched(&self.readings).find_map(|it| it.records.headers().next()).map_or(0, |batch| batch.len);
        match fetched(&self.readings).find_map(|fetched| fetched.on_disk) {
            None => {
                let most = self.len().min(self.limits.max_bytes).max(first_cached);
                Demand { needs_disk: false, least: first_cached, most }
            }
            Some(batch) => {
                let most = plan.iter().map(|owned| owned.most_bytes).sum();
                Demand { needs_disk: true, least: batch.max(first_cached), most }
            }
        }
    }

    /// Each shard read as if it were alone, so the limit of the whole is applied here, in the request's order.
    fn shorten(&mut self, max_bytes: usize) {
        let mut taken = 0;
        for reading in &mut self.readings {
            if let (Ok(fetched), Some((_, part))) = (&mut reading.result, reading.source) {
                fetched.records.shorten(part.max_bytes.min(max_bytes.saturating_sub(taken)), taken == 0);
                taken += fetched.records.len();
            }
        }
    }
}

/// Divides a reservation among the owners that need the disk. If it is too small for a batch from each, those that come
/// first in the request get it.
fn divide(mut room: usize, plan: &[OwnerRead]) -> Vec<Option<usize>> {
    let misses = plan.iter().enumerate().filter_map(|(at, owned)| Some((owned.first_miss?, at)));
    let (mut misses, mut parts) = (Vec::from_iter(misses), vec![None; plan.len()]);
    misses.sort_unstable();
    let (mut wanted, count) = (misses.iter().map(|&(_, at)| plan[at].most_bytes).sum::<usize>(), misses.len());
    for (done, ((_, batch), at)) in misses.into_iter().enumerate() {
        let most = plan[at].most_bytes;
        let part = if wanted <= room { most } else { (room / (count - done)).min(most).max(batch) };
        wanted -= most;
        if part <= room {
            (parts[at], room) = (Some(part), room - part);
        }
    }
    parts
}
