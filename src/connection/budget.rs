//! The memory that a shard's connections hold, and who may take more once that is over its limit.
//!
//! Small requests are always read. Past the limit, a larger one waits for a reservation of all that it still needs, so
//! that those which have partly arrived can finish and give their memory back.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::task::{Poll, Waker};

use super::status::{Holding, Status};
use crate::api::ResponseBudget;
use crate::env::Signal;

/// What any connection may hold without asking.
pub const SMALL_BYTES: usize = 16 << 10;
/// Requests up to this size, which is twice what clients send by default, never wait behind larger ones.
const ORDINARY_BYTES: usize = 2 << 20;

/// Earlier ones get their reservations first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precedence {
    /// The request has arrived, and is to be decoded.
    Received,
    /// This client has delivered one about as large before.
    Usual,
    Unproven,
}

/// A precedence, and a number in the order of arrival.
type Place = (Precedence, u64);

/// How one connection stands with the budget.
#[derive(Default)]
pub struct Reservation {
    /// Kept until it has all that it asked for, so that it comes back to the same place.
    arrival: Cell<Option<u64>>,
    /// While it is in a queue, with the bytes that it wants.
    queued: Cell<Option<(Place, usize)>>,
    granted: Cell<Option<usize>>,
}

impl Reservation {
    pub fn is_granted(&self) -> bool {
        self.granted.get().is_some()
    }
}

struct Waiting {
    status: Rc<Status>,
    held: usize,
    wanted: usize,
}

#[derive(Default)]
struct SizeClass {
    queue: RefCell<BTreeMap<Place, Waiting>>,
    reserved: Cell<usize>,
}

pub struct Budget {
    in_flight: Cell<usize>,
    max_in_flight: usize,
    room: Signal,
    held: Cell<usize>,
    responses: Rc<ResponseBudget>,
    over_limit: Signal,
    /// For ordinary requests, and for larger ones.
    classes: [SizeClass; 2],
    held_in_queue: Cell<usize>,
    arrivals: Cell<u64>,
}

impl Budget {
    pub fn new(shard_memory: usize, responses: Rc<ResponseBudget>) -> Self {
        Self {
            in_flight: Cell::new(0),
            max_in_flight: (shard_memory / 8).min(64 << 20),
            room: Signal::default(),
            held: Cell::new(0),
            responses,
            over_limit: Signal::default(),
            classes: Default::default(),
            held_in_queue: Cell::new(0),
            arrivals: Cell::new(0),
        }
    }

    /// Whether the produces in flight leave room for more. If not, `waker` is told when that may have changed.
    pub fn has_room(&self, status: &Status, waker: &Waker) -> bool {
        let has_room = self.in_flight() < self.max_in_flight();
        if !has_room {
            status.set_waits_for_broker(true);
            self.room.register(waker);
        }
        has_room
    }

    /// The memory of the produces that have begun and are not yet answered.
    pub fn in_flight(&self) -> usize {
        self.in_flight.get()
    }

    fn max_in_flight(&self) -> usize {
        self.max_in_flight / self.responses.memory_use().divisor()
    }

    pub fn is_half_full(&self) -> bool {
        self.in_flight() >= self.max_in_flight() / 2
    }

    pub fn charge(&self, bytes: usize) {
        self.in_flight.set(self.in_flight() + bytes);
    }

    pub fn refund(&self, bytes: usize) {
        self.in_flight.set(self.in_flight() - bytes);
        if self.in_flight() < self.max_in_flight() {
            self.room.notify();
        }
    }

    pub fn hold(&self, status: &Status, now: Holding) {
        let before = status.replace_holding(now);
        if before != now {
            self.held.set(self.held.get() - before.total() + now.total());
            self.responses.update_unsent(before.unsent, now.unsent);
            if self.excess() > 0 {
                self.over_limit.notify();
            }
            self.wake_first();
        }
    }

    /// After the limits have changed.
    pub fn review(&self) {
        self.over_limit.notify();
        self.room.notify();
        self.wake_first();
    }

    pub fn excess(&self) -> usize {
        self.held.get().saturating_sub(self.limit())
    }

    pub fn limit(&self) -> usize {
        self.responses.limit()
    }

    pub async fn until_over_limit(&self) {
        self.over_limit.until(|| self.excess() > 0).await;
    }

    /// Ready if the connection may take more memory. If not, it has a place in the queue, and is woken from there.
    pub fn poll_reserve(&self, status: &Rc<Status>, bytes: usize, precedence: Precedence) -> Poll<()> {
        let Reservation { arrival, queued, granted } = &status.reservation;
        self.leave_queue(status);
        if self.excess() == 0 || granted.get().is_some() {
            return Poll::Ready(());
        }
        let number = arrival.get().unwrap_or_else(|| self.arrivals.replace(self.arrivals.get() + 1));
        arrival.set(Some(number));
        let (class, place, held) = (self.class(bytes), (precedence, number), status.holding().total());
        let is_first = class.queue.borrow().first_key_value().is_none_or(|(first, _)| place < *first);
        if is_first && self.can_grant(bytes, held) {
            class.reserved.update(|reserved| reserved + bytes);
            granted.set(Some(bytes));
            return Poll::Ready(());
        }
        class.queue.borrow_mut().insert(place, Waiting { status: status.clone(), held, wanted: bytes });
        self.held_in_queue.update(|total| total + held);
        queued.set(Some((place, bytes)));
        status.set_waits_for_broker(true);
        // What it holds no longer counts against the others.
        self.wake_first();
        Poll::Pending
    }

    /// A connection leaves the queue whenever it runs, since it may now be waiting for something else.
    pub fn leave_queue(&self, status: &Status) {
        status.set_waits_for_broker(false);
        if let Some((place, wanted)) = status.reservation.queued.take() {
            let waiting = self.class(wanted).queue.borrow_mut().remove(&place).expect("a place is in its queue");
            self.held_in_queue.update(|total| total - waiting.held);
            self.wake_first();
        }
    }

    /// The connection has all that it asked for.
    pub fn release(&self, status: &Status) {
        status.reservation.arrival.take();
        if let Some(bytes) = status.reservation.granted.take() {
            self.class(bytes).reserved.update(|reserved| reserved - bytes);
            self.wake_first();
        }
    }

    pub fn forget(&self, status: &Status) {
        self.leave_queue(status);
        self.hold(status, Holding::default());
        self.release(status);
    }

    fn class(&self, wanted: usize) -> &SizeClass {
        &self.classes[usize::from(wanted > ORDINARY_BYTES)]
    }

    /// Memory that is held outside the queues comes back by itself or by eviction, so waiting for it cannot deadlock.
    fn can_grant(&self, bytes: usize, held_by_asker: usize) -> bool {
        let (reserved, outside) =
            (self.class(bytes).reserved.get(), self.held.get().saturating_sub(self.held_in_queue.get()));
        (reserved == 0 || reserved + bytes <= self.limit() / 4)
            && outside.saturating_sub(held_by_asker) < 2 * self.limit()
    }

    fn wake_first(&self) {
        for class in &self.classes {
            if let Some((_, first)) = class.queue.borrow().first_key_value()
                && (self.excess() == 0 || self.can_grant(first.wanted, 0))
            {
                first.status.wake();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::task::Wake;

    use super::*;

    const LIMIT: usize = 1000;

    #[derive(Default)]
    struct Woken(AtomicBool);

    impl Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    struct Client(Rc<Status>, Arc<Woken>);

    impl Client {
        fn holding(budget: &Budget, request: usize) -> Self {
            let client = Self(Rc::default(), Arc::default());
            client.0.set_waker(client.1.clone().into());
            budget.hold(&client.0, Holding { request, unsent: 0 });
            client
        }

        fn grows(&self, budget: &Budget, precedence: Precedence) -> bool {
            self.reserves(budget, precedence, 200)
        }

        fn reserves(&self, budget: &Budget, precedence: Precedence, bytes: usize) -> bool {
            budget.poll_reserve(&self.0, bytes, precedence).is_ready()
        }

        fn was_woken(&self) -> bool {
            self.1.0.swap(false, Ordering::Relaxed)
        }
    }

    fn budget() -> Budget {
        Budget::new(4 * LIMIT, Rc::new(ResponseBudget::new(4 * LIMIT)))
    }

    #[test]
    fn past_the_limit_clients_wait_for_reservations_and_known_ones_go_first() {
        let budget = budget();
        let [first, stranger, known] = [300; 3].map(|bytes| Client::holding(&budget, bytes));
        assert!([&first, &stranger, &known].iter().all(|client| client.grows(&budget, Precedence::Unproven)));
        budget.hold(&first.0, Holding { request: 500, unsent: 0 });
        assert!(first.grows(&budget, Precedence::Unproven) && first.grows(&budget, Precedence::Unproven));
        assert!(!stranger.grows(&budget, Precedence::Unproven) && !known.grows(&budget, Precedence::Usual));
        assert!(stranger.0.waits_for_broker() && !first.0.waits_for_broker());

        budget.release(&first.0);
        assert_eq!((known.was_woken(), stranger.was_woken()), (true, false));
        assert!(!first.grows(&budget, Precedence::Unproven), "it has gone to the back");
        assert!(known.grows(&budget, Precedence::Usual));
        budget.forget(&known.0);
        assert!(stranger.was_woken() && stranger.grows(&budget, Precedence::Unproven));
        assert!(first.was_woken() && first.grows(&budget, Precedence::Unproven), "there is room for all again");
    }

    #[test]
    fn a_quarter_of_the_limit_is_reserved_and_huge_requests_keep_no_ordinary_one_waiting() {
        let budget = budget();
        let clients = [150; 8].map(|bytes| Client::holding(&budget, bytes));
        let sizes = [ORDINARY_BYTES + 1, ORDINARY_BYTES + 1, 100, 100, 100];
        let granted = clients.iter().zip(sizes).map(|(it, bytes)| it.reserves(&budget, Precedence::Unproven, bytes));
        assert_eq!(Vec::from_iter(granted), [true, false, true, true, false]);
    }

    #[test]
    fn nobody_grows_past_twice_the_limit_unless_only_those_who_wait_hold_it() {
        let budget = budget();
        let [hog, other] = [2 * LIMIT, 10].map(|bytes| Client::holding(&budget, bytes));
        assert!(!other.grows(&budget, Precedence::Unproven));
        assert!(!hog.grows(&budget, Precedence::Unproven), "it came second");
        assert!(other.was_woken() && other.grows(&budget, Precedence::Unproven));
    }
}
