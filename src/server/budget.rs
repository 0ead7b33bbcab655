//! The memory that a shard's connections hold, and who may take more once that is over its share.
//!
//! Small requests are always read. Past the share, large ones take turns: one at a time, so that those which have
//! partly arrived can still finish and give their memory back.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::task::{Poll, Waker};

use super::presence::{Holding, Presence};
use crate::api::Backlog;
use crate::env::Signal;

/// What any connection may hold without asking.
pub const SMALL_BYTES: usize = 16 << 10;

/// Earlier ones get their turn first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// To decode a request that has arrived.
    Whole,
    /// To receive a request about as large as one that this client has delivered before.
    Usual,
    Unproven,
}

pub type Place = (Claim, u64);

pub struct Budget {
    in_flight: Cell<usize>,
    max_in_flight: usize,
    room: Signal,
    held: Cell<usize>,
    max_held: usize,
    backlog: Rc<Backlog>,
    crowded: Signal,
    /// Each with what it held when it came.
    queue: RefCell<BTreeMap<Place, (Rc<Presence>, usize)>>,
    held_in_queue: Cell<usize>,
    tickets: Cell<u64>,
    is_turn_taken: Cell<bool>,
}

impl Budget {
    pub fn new(shard_memory: usize, backlog: Rc<Backlog>) -> Self {
        Self {
            in_flight: Cell::new(0),
            max_in_flight: (shard_memory / 8).min(64 << 20),
            room: Signal::default(),
            held: Cell::new(0),
            max_held: backlog.share(),
            backlog,
            crowded: Signal::default(),
            queue: RefCell::default(),
            held_in_queue: Cell::new(0),
            tickets: Cell::new(0),
            is_turn_taken: Cell::new(false),
        }
    }

    /// Whether the produces in flight leave room for more. If not, `waker` is told when that may have changed.
    pub fn has_room(&self, presence: &Presence, waker: &Waker) -> bool {
        let has_room = self.in_flight.get() < self.max_in_flight;
        if !has_room {
            presence.is_excused.set(true);
            self.room.register(waker);
        }
        has_room
    }

    pub fn charge(&self, bytes: usize) {
        self.in_flight.set(self.in_flight.get() + bytes);
    }

    pub fn refund(&self, bytes: usize) {
        self.in_flight.set(self.in_flight.get() - bytes);
        if self.in_flight.get() < self.max_in_flight {
            self.room.notify();
        }
    }

    pub fn hold(&self, presence: &Presence, now: Holding) {
        let before = presence.holding.replace(now);
        if before != now {
            self.held.set(self.held.get() - before.total() + now.total());
            self.backlog.replace(before.unsent, now.unsent);
            if self.excess() > 0 {
                self.crowded.notify();
            }
            self.call_next();
        }
    }

    pub fn excess(&self) -> usize {
        self.held.get().saturating_sub(self.max_held)
    }

    pub async fn crowded(&self) {
        self.crowded.until(|| self.excess() > 0).await;
    }

    /// Ready if the connection may take more memory. If not, it has a place in the queue, and is woken from there.
    pub fn poll_grow(&self, presence: &Rc<Presence>, claim: Claim) -> Poll<()> {
        self.step_out(presence);
        if self.excess() == 0 || presence.has_turn.get() {
            return Poll::Ready(());
        }
        let ticket = presence.ticket.get().unwrap_or_else(|| self.tickets.replace(self.tickets.get() + 1));
        let (place, mut queue) = ((claim, ticket), self.queue.borrow_mut());
        presence.ticket.set(Some(ticket));
        let held = presence.holding.get().total();
        if queue.first_key_value().is_none_or(|(first, _)| place < *first) && self.has_a_turn_besides(held) {
            self.is_turn_taken.set(true);
            presence.has_turn.set(true);
            return Poll::Ready(());
        }
        queue.insert(place, (presence.clone(), held));
        self.held_in_queue.set(self.held_in_queue.get() + held);
        presence.place.set(Some(place));
        presence.is_excused.set(true);
        if queue.first_key_value().is_some_and(|(first, _)| *first != place) {
            // What it holds no longer counts against the first.
            drop(queue);
            self.call_next();
        }
        Poll::Pending
    }

    /// A connection leaves the queue whenever it runs, since it may now be waiting for something else. Its ticket
    /// brings it back to the same place.
    pub fn step_out(&self, presence: &Presence) {
        presence.is_excused.set(false);
        if let Some(place) = presence.place.take() {
            let (_, held) = self.queue.borrow_mut().remove(&place).expect("a place is in the queue");
            self.held_in_queue.set(self.held_in_queue.get() - held);
            self.call_next();
        }
    }

    /// The connection has all that it asked for.
    pub fn end_turn(&self, presence: &Presence) {
        presence.ticket.take();
        if presence.has_turn.take() {
            self.is_turn_taken.set(false);
            self.call_next();
        }
    }

    pub fn forget(&self, presence: &Presence) {
        self.step_out(presence);
        self.hold(presence, Holding::default());
        self.end_turn(presence);
    }

    /// Memory that is held outside the queue comes back by itself or by eviction, so waiting for it cannot deadlock.
    fn has_a_turn_besides(&self, own: usize) -> bool {
        !self.is_turn_taken.get() && self.held.get().saturating_sub(self.held_in_queue.get() + own) < 2 * self.max_held
    }

    fn call_next(&self) {
        if let Some((_, (first, _))) = self.queue.borrow().first_key_value()
            && (self.excess() == 0 || self.has_a_turn_besides(0))
        {
            first.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::task::Wake;

    use super::*;

    const SHARE: usize = 1000;

    #[derive(Default)]
    struct Woken(AtomicBool);

    impl Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    struct Client(Rc<Presence>, Arc<Woken>);

    impl Client {
        fn holding(budget: &Budget, request: usize) -> Self {
            let client = Self(Rc::default(), Arc::default());
            client.0.set_waker(client.1.clone().into());
            budget.hold(&client.0, Holding { request, unsent: 0 });
            client
        }

        fn grows(&self, budget: &Budget, claim: Claim) -> bool {
            budget.poll_grow(&self.0, claim).is_ready()
        }

        fn was_woken(&self) -> bool {
            self.1.0.swap(false, Ordering::Relaxed)
        }
    }

    fn budget() -> Budget {
        Budget::new(4 * SHARE, Rc::new(Backlog::new(4 * SHARE)))
    }

    #[test]
    fn past_the_share_one_grows_at_a_time_and_known_clients_go_first() {
        let budget = budget();
        let [first, stranger, known] = [300; 3].map(|bytes| Client::holding(&budget, bytes));
        assert!([&first, &stranger, &known].iter().all(|client| client.grows(&budget, Claim::Unproven)));
        budget.hold(&first.0, Holding { request: 500, unsent: 0 });
        assert!(first.grows(&budget, Claim::Unproven) && first.grows(&budget, Claim::Unproven));
        assert!(!stranger.grows(&budget, Claim::Unproven) && !known.grows(&budget, Claim::Usual));
        assert!(stranger.0.is_excused.get() && !first.0.is_excused.get());

        budget.end_turn(&first.0);
        assert_eq!((known.was_woken(), stranger.was_woken()), (true, false));
        assert!(!first.grows(&budget, Claim::Unproven), "it has gone to the back");
        assert!(known.grows(&budget, Claim::Usual));
        budget.forget(&known.0);
        assert!(stranger.was_woken() && stranger.grows(&budget, Claim::Unproven));
        assert!(first.was_woken() && first.grows(&budget, Claim::Unproven), "there is room for all again");
    }

    #[test]
    fn nobody_grows_past_twice_the_share_unless_only_those_who_wait_hold_it() {
        let budget = budget();
        let [hog, other] = [2 * SHARE, 10].map(|bytes| Client::holding(&budget, bytes));
        assert!(!other.grows(&budget, Claim::Unproven));
        assert!(!hog.grows(&budget, Claim::Unproven), "it came second");
        assert!(other.was_woken() && other.grows(&budget, Claim::Unproven));
    }
}
