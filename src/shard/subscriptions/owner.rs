//! Subscriptions, on a shard that owns some of their partitions.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Notice, Refresh, Slot, SubscriptionId, Update, Updates, WaitSignals};
use crate::env::{Env, Signal};
use crate::shard::envelope::AnyMessage;
use crate::shard::mailbox::{Message, ReplyTo};
use crate::shard::{Fetched, PartitionRead, Reader, Shard, reads};
use crate::storage::{ReadLimit, Records};
use crate::types::{ErrorCode, Offset, PartitionId, ShardId};

const ANSWERS_PER_TURN: usize = 256;
/// LogMismatch the end of more records than this costs more than being told of it by the next fetch.
const FOLLOWED_BYTES: usize = 32 << 10;

struct Watched {
    part: PartitionRead,
    is_changed: bool,
    is_uncounted: bool,
    /// How far its bytes have been counted towards a fetch's least size, and how many those are.
    counted: (Offset, usize),
}

struct Subscription {
    reader: Reader,
    signals: Arc<WaitSignals>,
    watched: FxHashMap<Slot, Watched>,
    /// Since they were last read.
    changed: Vec<Slot>,
    /// Those of them that have changed since they were last counted.
    uncounted: Vec<Slot>,
    is_due: bool,
}

/// The subscribers' shards count these in their memory, and so bound them.
#[derive(Default)]
pub struct Subscriptions {
    all: RefCell<FxHashMap<SubscriptionId, Subscription>>,
    /// Those to tell of a partition's next change. Each is told once, so one that has stopped fetching costs appends
    /// nothing. Only partitions that are here have an entry.
    watchers: RefCell<FxHashMap<PartitionId, BTreeSet<(SubscriptionId, Slot)>>>,
    /// Those that have changed while a fetch waits.
    due: RefCell<Vec<SubscriptionId>>,
    became_due: Signal,
    /// How many this shard has begun as a subscriber.
    begun: Cell<u64>,
    #[cfg(test)]
    answered: Cell<(usize, usize)>,
}

impl Subscriptions {
    pub(super) fn next_number(&self) -> u64 {
        self.begun.replace(self.begun.get() + 1)
    }

    fn make_due(&self, id: SubscriptionId, subscription: &mut Subscription) {
        if !std::mem::replace(&mut subscription.is_due, true) {
            self.due.borrow_mut().push(id);
            self.became_due.notify();
        }
    }
}

impl Message for Box<Refresh> {
    type Reply = Updates;

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        let Refresh { id, registration, forgotten, named } = *self;
        let mut all = shard.subscriptions.all.borrow_mut();
        let subscription = all.entry(id).or_insert_with(|| {
            let (reader, signals) = registration.expect("the first refresh registers");
            let (watched, changed, uncounted) = Default::default();
            Subscription { reader, signals, watched, changed, uncounted, is_due: false }
        });
        for slot in forgotten {
            if let Some(old) = subscription.watched.remove(&slot) {
                shard.subscriptions.unwatch(old.part.id, id, slot);
            }
        }
        for &(slot, part) in &named {
            let watched = Watched { part, is_changed: false, is_uncounted: false, counted: (part.from, 0) };
            subscription.watched.insert(slot, watched);
        }
        shard.reply(to, shard.subscriptions.read_updates(shard, id, subscription, named));
    }

    fn seal<E: Env>(self) -> AnyMessage {
        AnyMessage::Refresh(self)
    }
}

impl Subscriptions {
    /// For any change that a fetch of the partition could show. `owner` is this shard.
    pub fn on_change(&self, owner: ShardId, partition: PartitionId) {
        let mut watchers = self.watchers.borrow_mut();
        let Some(watchers) = watchers.get_mut(&partition) else { return };
        let mut all = self.all.borrow_mut();
        // Unlike `take`, this keeps the set's node for the next watcher.
        while let Some((id, slot)) = watchers.pop_first() {
            let subscription = all.get_mut(&id).expect("a subscription leaves its partitions when it ends");
            let watched = subscription.watched.get_mut(&slot).expect("a forgotten partition is left");
            subscription.changed.extend((!std::mem::replace(&mut watched.is_changed, true)).then_some(slot));
            subscription.uncounted.extend((!std::mem::replace(&mut watched.is_uncounted, true)).then_some(slot));
            if subscription.signals.note_change(owner) {
                self.make_due(id, subscription);
            }
        }
    }

    /// After its last `on_change`.
    pub fn on_dropped(&self, partition: PartitionId) {
        self.watchers.borrow_mut().remove(&partition);
    }

    pub fn on_notice(&self, notice: Notice) {
        let mut all = self.all.borrow_mut();
        match notice {
            Notice::Waiting(id) => all.get_mut(&id).into_iter().for_each(|it| self.make_due(id, it)),
            Notice::Ended(id) => {
                for (slot, watched) in all.remove(&id).into_iter().flat_map(|ended| ended.watched) {
                    self.unwatch(watched.part.id, id, slot);
                }
            }
        }
    }

    /// Runs after the task that made the changes, so one answer has all the partitions of a commit.
    pub async fn run<E: Env>(shard: Rc<Shard<E>>) {
        let (subscriptions, mut due) = (&shard.subscriptions, Vec::new());
        loop {
            subscriptions.became_due.until(|| !subscriptions.due.borrow().is_empty()).await;
            std::mem::swap(&mut due, &mut subscriptions.due.borrow_mut());
            for (count, id) in (1..).zip(due.drain(..)) {
                subscriptions.answer_if_enough(&shard, id);
                if count % ANSWERS_PER_TURN == 0 {
                    shard.env.yield_now().await;
                }
            }
        }
    }

    fn answer_if_enough<E: Env>(&self, shard: &Shard<E>, id: SubscriptionId) {
        let mut all = self.all.borrow_mut();
        let Some(subscription) = all.get_mut(&id) else { return };
        subscription.is_due = false;
        if subscription.signals.has_ticket(shard.id)
            && self.count_new_bytes(shard, id, subscription)
            && let Some(to) = subscription.signals.take_ticket(shard.id)
        {
            shard.reply(to, self.read_updates(shard, id, subscription, Vec::new()));
        }
    }

    /// Says whether the wait is over: there are enough bytes, or a partition has more than it may give, or something
    /// that is answered at once.
    fn count_new_bytes<E: Env>(&self, shard: &Shard<E>, id: SubscriptionId, subscription: &mut Subscription) -> bool {
        let Subscription { reader, signals, watched, uncounted, .. } = subscription;
        while let Some(&slot) = uncounted.last() {
            let Watched { part, counted, is_uncounted, .. } = watched.get_mut(&slot).expect("it has been marked");
            let may_wait = shard.partitions.with_fetchable(part, reader, |partition, redirect| {
                let (log, from) = (partition.log(), counted.0);
                let below = reader.isolation.end_of(log);
                if from < log.start_offset() || redirect.is_some() {
                    return Ok(false);
                }
                if from >= below || signals.takes_any_batch() {
                    return Ok(from >= below);
                }
                let limit = ReadLimit { below, max_bytes: part.max_bytes, at_least_one: true };
                let Some(new) = log.read_cached(from, limit) else { return Ok(false) };
                *counted = (new.headers().last().map_or(from, |last| last.next_offset()), counted.1 + new.len());
                Ok(!signals.count(new.len()) && counted.0 >= below && counted.1 <= part.max_bytes)
            });
            if may_wait != Ok(true) {
                return true;
            }
            (*is_uncounted, _) = (false, uncounted.pop());
            self.watch(shard, part.id, id, slot);
        }
        false
    }

    /// Reads `named` and then the other partitions that have changed, and watches each from the end of what it gave.
    fn read_updates<E: Env>(
        &self,
        shard: &Shard<E>,
        id: SubscriptionId,
        subscription: &mut Subscription,
        named: Vec<(Slot, PartitionRead)>,
    ) -> Updates {
        let Subscription { reader, signals, watched, changed, uncounted, .. } = subscription;
        signals.note_read(shard.id);
        uncounted.clear();
        let others =
            changed.drain(..).filter_map(|slot| Some((slot, watched.get(&slot).filter(|it| it.is_changed)?.part)));
        let (slots, partitions): (Vec<_>, _) = named.into_iter().chain(others).unzip();
        #[cfg(test)]
        self.answered.update(|(answers, read)| (answers + 1, read + slots.len()));
        let results = reads::read_without_disk(shard, reader.clone(), partitions, signals.max_bytes());
        let follow = |(slot, result): (Slot, Result<Fetched, ErrorCode>)| {
            let Watched { part, is_changed, is_uncounted, counted } = watched.get_mut(&slot).expect("it has been read");
            let records = result.as_ref().ok().map(|fetched| &fetched.records);
            let followed = records.filter(|records| records.len() <= FOLLOWED_BYTES.max(signals.min_bytes()));
            if let Some(last) = followed.and_then(|records| records.headers().last()) {
                (part.from, part.last_epoch) = (last.next_offset(), part.last_epoch.and(Some(last.leader_epoch)));
            }
            (*is_changed, *is_uncounted, *counted) = (false, false, (part.from, followed.map_or(0, Records::len)));
            self.watch(shard, part.id, id, slot);
            Update { slot, result, next: *part }
        };
        slots.into_iter().zip(results).map(follow).collect()
    }

    fn watch<E: Env>(&self, shard: &Shard<E>, partition: PartitionId, id: SubscriptionId, slot: Slot) {
        match self.watchers.borrow_mut().entry(partition) {
            Entry::Vacant(_) if !shard.partitions.is(partition, |_| true) => {}
            entry => _ = entry.or_default().insert((id, slot)),
        }
    }

    fn unwatch(&self, partition: PartitionId, id: SubscriptionId, slot: Slot) {
        self.watchers.borrow_mut().entry(partition).and_modify(|watchers| _ = watchers.remove(&(id, slot)));
    }
}

#[cfg(test)]
impl<E: Env> Shard<E> {
    /// The answers since the last call, and the partitions that were read for them.
    pub fn take_answered(&self) -> (usize, usize) {
        self.subscriptions.answered.take()
    }

    /// The subscriptions that this shard serves, and the places that they hold in partitions' lists.
    pub fn subscribed(&self) -> (usize, usize) {
        let Subscriptions { all, watchers, .. } = &self.subscriptions;
        (all.borrow().len(), watchers.borrow().values().map(BTreeSet::len).sum())
    }
}
