//! The partitions that a consumer fetches, kept from one fetch to the next in its session or its connection.
//!
//! A partition is quiet if its owner watches it from where the consumer stands, and had nothing more to give. A fetch
//! passes over those, unless the owner says that one has changed.

use std::collections::HashMap;
use std::rc::{self, Rc};
use std::sync::{self, Arc};

use anyhow::{Result, ensure};
use slab::Slab;

use super::session::Charge;
use super::{ReadAccess, named};
use crate::api::Access;
use crate::api::convert::{MAX_TOPIC_LEN, OwnedTopicKey};
use crate::env::Env;
use crate::protocol::cursor::TopicKey;
use crate::protocol::fetch;
use crate::shard::{Fetched, PartitionRead, Reader, Shard, Slot, Subscriber, TopicView, Update, View};
use crate::types::{ErrorCode, LeaderEpoch, Offset, ShardId};

/// A subscription that never had more partitions than this does not give back their room.
const FEW_PARTITIONS: usize = 32;

type Topic = OwnedTopicKey<Rc<str>>;

/// What a client wants of one partition.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Position {
    from: Offset,
    max_bytes: usize,
    leader_epoch: Option<LeaderEpoch>,
    last_epoch: Option<LeaderEpoch>,
}

struct Watch {
    owner: ShardId,
    /// As the owner has it.
    part: PartitionRead,
    /// The owner had nothing beyond `part`, and will say when it has.
    is_at_end: bool,
    /// A follower in the reader's rack may become fit to serve it, of which nothing tells.
    may_redirect: bool,
}

pub struct Entry {
    pub topic: Topic,
    pub index: i32,
    /// The high watermark, last stable offset and log start that the client was last told, unless that was an error.
    pub told: Option<[Offset; 3]>,
    position: Position,
    /// Partitions are served in the order of this.
    turn: u64,
    /// What followed it in the last request. Clients repeat their order, even those that start at another place.
    next: Slot,
    watch: Option<Watch>,
    is_unchecked: bool,
}

impl Entry {
    fn wanted(&self, watch: &Watch) -> PartitionRead {
        let Position { from, max_bytes, leader_epoch, last_epoch } = self.position;
        PartitionRead { id: watch.part.id, from, max_bytes, leader_epoch, last_epoch }
    }

    fn is_quiet(&self) -> bool {
        self.watch.as_ref().is_some_and(|it| it.is_at_end && !it.may_redirect && it.part == self.wanted(it))
    }
}

/// A partition that this fetch has read.
pub struct Reading {
    pub slot: Slot,
    pub turn: u64,
    /// `None` if it has no owner, or none that this client may ask.
    pub source: Option<(ShardId, PartitionRead)>,
    pub result: Result<Fetched, ErrorCode>,
}

/// What the partitions were resolved and authorized under. It keeps no old metadata alive.
struct Basis {
    view: sync::Weak<View>,
    access: rc::Weak<Access>,
    subscriber: Subscriber,
}

#[derive(Default)]
pub struct Subscription {
    entries: Slab<Entry>,
    slots: HashMap<(Topic, i32), Slot>,
    /// Those of the last request that named them all, in its order.
    listed: Vec<Slot>,
    /// Those that may not be quiet.
    unchecked: Vec<Slot>,
    turns: u64,
    /// The most entries that its tables have had to hold.
    room: usize,
    basis: Option<Basis>,
    pub charge: Option<Charge>,
}

impl Subscription {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn room(&self) -> usize {
        self.room
    }

    pub fn entry(&self, slot: Slot) -> &Entry {
        &self.entries[slot]
    }

    pub fn listed(&self) -> &[Slot] {
        &self.listed
    }

    /// Takes in a request's partitions. One that is named twice has its first place and its last position.
    pub fn update(&mut self, request: &mut fetch::Reader, is_incremental: bool) -> Result<()> {
        let (first_turn, mut previous, mut last_topic) = (self.turns + 1, self.listed.last().copied(), None);
        self.listed.clear();
        request.partitions(|topic, partition| {
            let slot = self.find_or_add(previous, topic, partition.index, &mut last_topic)?;
            previous = Some(slot);
            let position = Position {
                from: Offset(partition.offset),
                max_bytes: partition.max_bytes.try_into().unwrap_or(0),
                leader_epoch: named(partition.leader_epoch),
                last_epoch: named(partition.last_epoch),
            };
            let entry = &mut self.entries[slot];
            if entry.turn == 0 || (!is_incremental && entry.turn < first_turn) {
                self.turns += 1;
                entry.turn = self.turns;
                self.listed.extend((!is_incremental).then_some(slot));
            }
            if std::mem::replace(&mut entry.position, position) != position {
                self.check_again(slot);
            }
            Ok(())
        })?;
        self.room = self.room.max(self.len());
        request.forgotten(|topic, index| {
            let key = (owned(topic, &mut last_topic)?, index);
            self.slots.get(&key).copied().filter(|_| is_incremental).into_iter().for_each(|slot| self.remove(slot));
            Ok(())
        })?;
        if !is_incremental && self.listed.len() < self.len() {
            let unnamed = self.entries.iter().filter(|(_, entry)| entry.turn < first_turn).map(|(slot, _)| slot);
            Vec::from_iter(unnamed).into_iter().for_each(|slot| self.remove(slot));
        }
        if self.room > FEW_PARTITIONS.max(2 * self.len()) {
            self.shrink();
        }
        Ok(())
    }

    #[inline]
    fn find_or_add(
        &mut self,
        previous: Option<Slot>,
        topic: TopicKey,
        index: i32,
        last: &mut Option<Topic>,
    ) -> Result<Slot> {
        let is_it =
            |&slot: &Slot| self.entries.get(slot).is_some_and(|it| it.index == index && it.topic.key() == topic);
        if let Some(slot) = previous.map(|slot| self.entries[slot].next).filter(is_it) {
            return Ok(slot);
        }
        let slot = *self.slots.entry((owned(topic, last)?, index)).or_insert_with_key(|(topic, _)| {
            let (topic, position) = (topic.clone(), Position::default());
            let entry = Entry { topic, index, told: None, position, turn: 0, next: 0, watch: None, is_unchecked: true };
            let slot = self.entries.insert(entry);
            self.unchecked.push(slot);
            slot
        });
        previous.into_iter().for_each(|previous| self.entries[previous].next = slot);
        Ok(slot)
    }

    fn remove(&mut self, slot: Slot) {
        let Entry { topic, index, watch, .. } = self.entries.remove(slot);
        self.slots.remove(&(topic, index));
        if let (Some(watch), Some(basis)) = (watch, &mut self.basis) {
            basis.subscriber.forget(watch.owner, slot);
        }
    }

    /// The slots change, so it must subscribe anew.
    fn shrink(&mut self) {
        let mut entries = Vec::from_iter(self.entries.drain());
        entries.sort_unstable_by_key(|entry| entry.turn);
        let slots = (0..).zip(&entries).map(|(slot, entry)| ((entry.topic.clone(), entry.index), slot)).collect();
        let (room, turns, listed) = (entries.len(), self.turns, Vec::from_iter(0..entries.len()));
        *self = Self { entries: (0..).zip(entries).collect(), slots, listed, turns, room, ..Self::default() };
    }

    fn check_again(&mut self, slot: Slot) {
        if !std::mem::replace(&mut self.entries[slot].is_unchecked, true) {
            self.unchecked.push(slot);
        }
    }

    /// Starts a fetch, and names to the subscriber all that is not quiet. Gives the partitions that cannot be read.
    pub fn begin<E: Env>(&mut self, shard: &Rc<Shard<E>>, access: &Rc<Access>, reader: Reader) -> Vec<Reading> {
        let (view, read_access) = (shard.view(), ReadAccess::of(access, &reader));
        let holds = |basis: &Basis| {
            basis.view.as_ptr() == Arc::as_ptr(&view)
                && basis.access.as_ptr() == Rc::as_ptr(access)
                && *basis.subscriber.reader() == reader
        };
        if !self.basis.as_ref().is_some_and(holds) {
            let subscriber = Subscriber::new(shard, reader);
            self.basis = Some(Basis { view: Arc::downgrade(&view), access: Rc::downgrade(access), subscriber });
            self.entries.iter_mut().for_each(|(_, entry)| (entry.watch, entry.is_unchecked) = (None, true));
            self.unchecked = self.entries.iter().map(|(slot, _)| slot).collect();
        }
        let Self { entries, unchecked, basis, .. } = self;
        let (subscriber, mut refused) = (&mut basis.as_mut().expect("it has just been set").subscriber, Vec::new());
        unchecked.retain(|&slot| entries.get_mut(slot).is_some_and(|entry| std::mem::take(&mut entry.is_unchecked)));
        unchecked.sort_unstable_by_key(|&slot| entries[slot].turn);
        for slot in unchecked.drain(..) {
            let entry = &mut entries[slot];
            if entry.is_quiet() {
                continue;
            }
            match entry.watch.take().map_or_else(|| resolve(entry, read_access, &view, subscriber.reader()), Ok) {
                Ok(watch) => {
                    entry.watch = Some(watch);
                    name(subscriber, slot, entry);
                }
                Err(code) => refused.push(Reading { slot, turn: entry.turn, source: None, result: Err(code) }),
            }
        }
        refused
    }

    pub fn subscriber(&mut self) -> &mut Subscriber {
        &mut self.basis.as_mut().expect("a fetch has begun").subscriber
    }

    pub fn is_quiet(&self, slot: Slot) -> bool {
        self.entries[slot].is_quiet()
    }

    /// Has the next look read it from the client's position.
    pub fn read_again(&mut self, slot: Slot) {
        name(&mut self.basis.as_mut().expect("a fetch has begun").subscriber, slot, &mut self.entries[slot]);
    }

    /// `None` if it was read from further on than the client stands.
    pub fn on_update(&mut self, Update { slot, result, next }: Update) -> Option<Reading> {
        let entry = &mut self.entries[slot];
        let wanted = entry.wanted(entry.watch.as_ref()?);
        let watch = entry.watch.as_mut()?;
        let is_wanted = std::mem::replace(&mut watch.part, next) == wanted;
        let is_at_end = |it: &Fetched| it.redirect.is_none() && it.on_disk.is_none() && next.from >= it.end();
        watch.is_at_end = is_wanted && result.as_ref().is_ok_and(is_at_end);
        is_wanted.then_some(Reading { slot, turn: entry.turn, source: Some((watch.owner, wanted)), result })
    }

    /// Notes what the client is told, and says whether it did not know that already.
    pub fn note_told(&mut self, Reading { slot, result, .. }: &Reading) -> bool {
        self.check_again(*slot);
        let (entry, fetched) = (&mut self.entries[*slot], result.as_ref().ok());
        let told = fetched.map(|fetched| [fetched.high_watermark, fetched.last_stable, fetched.log_start]);
        let has_records = fetched.is_some_and(|fetched| !fetched.records.is_empty());
        if has_records {
            // It goes last, or a limit on the whole would starve the others.
            self.turns += 1;
            entry.turn = self.turns;
        }
        let is_repeated = fetched.is_none_or(|fetched| fetched.redirect.is_some());
        entry.watch.iter_mut().for_each(|watch| watch.is_at_end &= !is_repeated);
        std::mem::replace(&mut entry.told, told) != told || has_records || is_repeated
    }
}

fn name(subscriber: &mut Subscriber, slot: Slot, entry: &mut Entry) {
    let wanted = entry.watch.as_ref().map(|watch| entry.wanted(watch));
    if let (Some(watch), Some(wanted)) = (&mut entry.watch, wanted) {
        watch.part = wanted;
        subscriber.name(watch.owner, slot, wanted);
    }
}

fn resolve(entry: &Entry, read_access: ReadAccess, view: &View, reader: &Reader) -> Result<Watch, ErrorCode> {
    let topic = read_access.topic(view, entry.topic.key())?;
    let route = topic.route(entry.index)?;
    let part = PartitionRead { id: route.id, from: Offset(0), max_bytes: 0, leader_epoch: None, last_epoch: None };
    let may_redirect = reader.rack.as_deref().is_some_and(|rack| has_follower_in(rack, view, topic, entry.index));
    Ok(Watch { owner: route.shard, part, is_at_end: false, may_redirect })
}

fn has_follower_in(rack: &str, view: &View, topic: &TopicView, index: i32) -> bool {
    let is_there = |node| view.image.brokers.get(node).is_some_and(|broker| broker.rack.as_deref() == Some(rack));
    !is_there(&view.config.node_id) && topic.topic.partitions[index as usize].isr.iter().any(is_there)
}

/// The partitions of a topic come together, and share one copy of its name.
fn owned(key: TopicKey, last: &mut Option<Topic>) -> Result<Topic> {
    let topic = match key {
        TopicKey::Id(id) => return Ok(Topic::Id(id)),
        TopicKey::Name(name) => {
            ensure!(name.len() <= MAX_TOPIC_LEN, "a topic's name is over {MAX_TOPIC_LEN} bytes long");
            last.take().filter(|last| last.key() == key).unwrap_or_else(|| Topic::Name(name.into()))
        }
    };
    Ok(last.insert(topic).clone())
}
