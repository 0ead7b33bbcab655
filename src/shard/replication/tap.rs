//! One follower's place in one led log. Batches leave as soon as the leader's own write has begun.

use std::cell::Cell;
use std::rc::{Rc, Weak};
use std::time::Duration;

use super::Leading;
use super::feed::{Feed, PARCEL_BYTES};
use crate::env::{Env, Priority};
use crate::replica::stream::{Marks, Message, Notice, Serial, Subscription};
use crate::shard::Shard;
use crate::storage::{Log, ReadLimit, Records};
use crate::types::{Offset, PartitionId};

const COLD_READS_AT_ONCE: usize = 4;
pub const RETRY_READ: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Resting,
    /// In one of its feed's queues, or being read for.
    Busy,
    /// A throttle holds it, and has done so this many times.
    Held(u32),
    Ended,
}

pub struct Tap {
    feed: Weak<Feed>,
    pub id: PartitionId,
    pub serial: Serial,
    /// As in its subscription.
    pub portion: Option<u32>,
    /// Otherwise it is sent only marks.
    wants_batches: bool,
    pub is_accepted: Cell<bool>,
    holds: Cell<u32>,
    next: Cell<Offset>,
    told: Cell<Option<Marks>>,
    state: Cell<State>,
}

impl Tap {
    pub fn new(feed: &Rc<Feed>, Message { id, serial, body }: Message<Subscription>, wants_batches: bool) -> Self {
        let (next, portion, state) = (Cell::new(body.received.offset), body.portion, Cell::new(State::Resting));
        let (is_accepted, holds, told) = Default::default();
        Self { feed: Rc::downgrade(feed), id, serial, portion, wants_batches, is_accepted, holds, next, told, state }
    }

    /// The follower has, or has been sent, all below this.
    pub fn sent(&self) -> Offset {
        self.next.get()
    }

    pub fn is_behind(&self, staged: Offset) -> bool {
        self.wants_batches && self.next.get() < staged
    }

    pub fn was_told(&self, marks: Marks) -> bool {
        self.told.get() == Some(marks)
    }

    pub fn wake(self: &Rc<Self>) {
        if let (State::Resting, Some(feed)) = (self.state.get(), self.feed.upgrade()) {
            self.state.set(State::Busy);
            feed.ready.borrow_mut().push_back(self.clone());
            feed.has_work.notify();
        }
    }

    pub fn wake_with_next_parcel(self: &Rc<Self>) {
        self.feed().inspect(|feed| feed.unhurried.borrow_mut().push(self.clone()));
    }

    pub fn hold(&self) -> u32 {
        self.holds.update(|holds| holds.wrapping_add(1));
        self.state.set(State::Held(self.holds.get()));
        self.holds.get()
    }

    pub fn is_held_for(&self, turn: u32) -> bool {
        self.state.get() == State::Held(turn)
    }

    pub fn feed(&self) -> Option<Rc<Feed>> {
        self.feed.upgrade()
    }

    /// The feed of a tap that a throttle holds.
    pub fn held_in(&self) -> Option<Rc<Feed>> {
        matches!(self.state.get(), State::Held(_)).then(|| self.feed.upgrade()).flatten()
    }

    pub fn let_go(self: &Rc<Self>) {
        if let Some(feed) = self.held_in() {
            self.state.set(State::Resting);
            self.wake();
            feed.turn_changed.notify();
        }
    }

    pub fn end(&self) {
        if let (false, Some(feed)) = (self.state.replace(State::Ended) == State::Ended, self.feed.upgrade()) {
            feed.taps.borrow_mut().remove(&self.id);
            feed.turn_changed.notify();
        }
    }

    pub fn next_read(&self, log: &Log) -> (Offset, ReadLimit) {
        let limit = ReadLimit { below: log.staged_offset(), max_bytes: PARCEL_BYTES, at_least_one: true };
        match self.wants_batches {
            true => (self.next.get().max(log.start_offset()), limit),
            false => (self.next.get(), ReadLimit { below: self.next.get(), ..limit }),
        }
    }
}

impl<E: Env> Shard<E> {
    pub(super) fn remove_tap(&self, tap: &Rc<Tap>) {
        self.with_tapped(tap, |leading| leading.taps.retain(|other| !Rc::ptr_eq(other, tap)));
        tap.end();
    }

    /// A tap ends with the leader epoch that it was opened in.
    pub(super) fn with_tapped<T>(&self, tap: &Tap, action: impl FnOnce(&mut Leading<E>) -> T) -> Option<T> {
        self.with_partition(tap.id, |partition| {
            partition.leading().filter(|_| tap.state.get() != State::Ended).map(action)
        })?
    }

    pub(super) fn draw(self: &Rc<Self>, feed: &Rc<Feed>, tap: Rc<Tap>) {
        let mut is_paced = false;
        let is_cold = self.with_tapped(&tap, |leading| {
            let (from, limit) = tap.next_read(&leading.leader.log);
            is_paced = from < limit.below && self.portion_for(feed, &tap, leading).is_some();
            let cached = (!is_paced).then(|| leading.leader.log.read_cached(from, limit)).flatten();
            cached.map(|batches| pour(feed, &tap, leading, from, batches)).is_none()
        });
        if is_paced {
            self.pace(feed, tap);
        } else if is_cold == Some(true) {
            feed.cold.borrow_mut().push_back(tap);
            if feed.readers.get() < COLD_READS_AT_ONCE {
                feed.readers.update(|readers| readers + 1);
                self.env.spawn(Priority::Background, self.clone().read_cold(feed.clone()));
            }
        }
    }

    /// Apart from the link's own task, so that partitions which are caught up never wait for the disk.
    async fn read_cold(self: Rc<Self>, feed: Rc<Feed>) {
        for tap in std::iter::from_fn(|| feed.cold.borrow_mut().pop_front()) {
            let opened = self.with_tapped(&tap, |Leading { leader, .. }| (leader.store.clone(), leader.log.clone()));
            let Some((store, log)) = opened else { continue };
            let (from, limit) = tap.next_read(&log);
            match store.reader.read(&log, from, limit).await {
                Ok(batches) => {
                    feed.has_room.until(|| !feed.is_full()).await;
                    self.with_tapped(&tap, |leading| pour(&feed, &tap, leading, from, batches));
                }
                Err(_) => {
                    // Unless retention has overtaken the follower, the log is lost and another will lead.
                    if from >= log.start_offset() {
                        self.env.sleep(RETRY_READ).await;
                    }
                    feed.cold.borrow_mut().push_back(tap);
                }
            }
        }
        feed.readers.update(|readers| readers - 1);
    }
}

/// Posts batches that were read at `from`, and lets the tap have another turn if more are waiting.
pub fn pour<E: Env>(feed: &Feed, tap: &Rc<Tap>, leading: &mut Leading<E>, from: Offset, batches: Records) {
    let message = |body| Message { id: tap.id, serial: tap.serial, body };
    // The start of a log may lie inside a batch, which can only be copied whole.
    let first = batches.headers().next().map_or(from, |first| first.base_offset.min(from));
    if first > tap.next.get() {
        leading.taps.retain(|other| !Rc::ptr_eq(other, tap));
        tap.end();
        return feed.post(message(Notice::StartOver { at: first }), Records::default());
    }
    let (marks, last) = (leading.marks(), batches.headers().last());
    if tap.told.replace(Some(marks)) != Some(marks) || last.is_some() {
        feed.post(message(Notice::Batches { len: batches.len() as u32, marks }), batches);
    }
    tap.state.set(State::Resting);
    if let Some(last) = last {
        tap.next.set(last.next_offset());
        if tap.is_behind(leading.leader.log.staged_offset()) {
            tap.wake();
        }
    }
}
