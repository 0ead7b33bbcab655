//! The memory that a shard's connections hold, and who may take more once that is over its share.
//!
//! Small requests are always read. Past the share, a larger one waits for a loan of all that it still needs, so that
//! those which have partly arrived can finish and give their memory back.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::task::{Poll, Waker};

use super::presence::{Holding, Presence};
use crate::api::Backlog;
use crate::env::Signal;

/// What any connection may hold without asking.
pub const SMALL_BYTES: usize = 16 << 10;
/// Requests up to this size, which is twice what clients send by default, never wait behind larger ones.
const ORDINARY_BYTES: usize = 2 << 20;

/// Earlier ones get their loans first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// The request has arrived, and is to be decoded.
    Whole,
    /// This client has delivered one about as large before.
    Usual,
    Unproven,
}

#[derive(Clone, Copy)]
pub struct Claim {
    pub standing: Standing,
    pub bytes: usize,
}

pub type Place = (Standing, u64);

struct Waiting {
    presence: Rc<Presence>,
    held: usize,
    claimed: usize,
}

#[derive(Default)]
struct Lender {
    queue: RefCell<BTreeMap<Place, Waiting>>,
    lent: Cell<usize>,
}

pub struct Budget {
    in_flight: Cell<usize>,
    max_in_flight: usize,
    room: Signal,
    held: Cell<usize>,
    backlog: Rc<Backlog>,
    crowded: Signal,
    /// For ordinary claims, and for larger ones.
    lenders: [Lender; 2],
    held_in_queue: Cell<usize>,
    tickets: Cell<u64>,
}

impl Budget {
    pub fn new(shard_memory: usize, backlog: Rc<Backlog>) -> Self {
        Self {
            in_flight: Cell::new(0),
            max_in_flight: (shard_memory / 8).min(64 << 20),
            room: Signal::default(),
            held: Cell::new(0),
            backlog,
            crowded: Signal::default(),
            lenders: Default::default(),
            held_in_queue: Cell::new(0),
            tickets: Cell::new(0),
        }
    }

    /// Whether the produces in flight leave room for more. If not, `waker` is told when that may have changed.
    pub fn has_room(&self, presence: &Presence, waker: &Waker) -> bool {
        let has_room = self.in_flight.get() < self.max_in_flight();
        if !has_room {
            presence.is_excused.set(true);
            self.room.register(waker);
        }
        has_room
    }

    fn max_in_flight(&self) -> usize {
        self.max_in_flight / self.backlog.memory_use().divisor()
    }

    pub fn is_half_full(&self) -> bool {
        self.in_flight.get() >= self.max_in_flight() / 2
    }

    pub fn charge(&self, bytes: usize) {
        self.in_flight.set(self.in_flight.get() + bytes);
    }

    pub fn refund(&self, bytes: usize) {
        self.in_flight.set(self.in_flight.get() - bytes);
        if self.in_flight.get() < self.max_in_flight() {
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

    /// After the shares have changed.
    pub fn review(&self) {
        self.crowded.notify();
        self.room.notify();
        self.call_next();
    }

    pub fn excess(&self) -> usize {
        self.held.get().saturating_sub(self.share())
    }

    pub fn share(&self) -> usize {
        self.backlog.share()
    }

    pub async fn crowded(&self) {
        self.crowded.until(|| self.excess() > 0).await;
    }

    /// Ready if the connection may take more memory. If not, it has a place in the queue, and is woken from there.
    pub fn poll_grow(&self, presence: &Rc<Presence>, claim: Claim) -> Poll<()> {
        self.step_out(presence);
        if self.excess() == 0 || presence.loan.get().is_some() {
            return Poll::Ready(());
        }
        let ticket = presence.ticket.get().unwrap_or_else(|| self.tickets.replace(self.tickets.get() + 1));
        presence.ticket.set(Some(ticket));
        let (lender, place, held) =
            (self.lender(claim.bytes), (claim.standing, ticket), presence.holding.get().total());
        let is_first = lender.queue.borrow().first_key_value().is_none_or(|(first, _)| place < *first);
        if is_first && self.can_lend(claim.bytes, held) {
            lender.lent.update(|lent| lent + claim.bytes);
            presence.loan.set(Some(claim.bytes));
            return Poll::Ready(());
        }
        lender.queue.borrow_mut().insert(place, Waiting { presence: presence.clone(), held, claimed: claim.bytes });
        self.held_in_queue.update(|total| total + held);
        presence.place.set(Some((place, claim.bytes)));
        presence.is_excused.set(true);
        // What it holds no longer counts against the others.
        self.call_next();
        Poll::Pending
    }

    /// A connection leaves the queue whenever it runs, since it may now be waiting for something else. Its ticket
    /// brings it back to the same place.
    pub fn step_out(&self, presence: &Presence) {
        presence.is_excused.set(false);
        if let Some((place, claimed)) = presence.place.take() {
            let waiting = self.lender(claimed).queue.borrow_mut().remove(&place).expect("a place is in its queue");
            self.held_in_queue.update(|total| total - waiting.held);
            self.call_next();
        }
    }

    /// The connection has all that it asked for.
    pub fn repay(&self, presence: &Presence) {
        presence.ticket.take();
        if let Some(bytes) = presence.loan.take() {
            self.lender(bytes).lent.update(|lent| lent - bytes);
            self.call_next();
        }
    }

    pub fn forget(&self, presence: &Presence) {
        self.step_out(presence);
        self.hold(presence, Holding::default());
        self.repay(presence);
    }

    fn lender(&self, claimed: usize) -> &Lender {
        &self.lenders[usize::from(claimed > ORDINARY_BYTES)]
    }

    /// Memory that is held outside the queues comes back by itself or by eviction, so waiting for it cannot deadlock.
    fn can_lend(&self, bytes: usize, held_by_borrower: usize) -> bool {
        let (lent, outside) = (self.lender(bytes).lent.get(), self.held.get().saturating_sub(self.held_in_queue.get()));
        (lent == 0 || lent + bytes <= self.share() / 4) && outside.saturating_sub(held_by_borrower) < 2 * self.share()
    }

    fn call_next(&self) {
        for lender in &self.lenders {
            if let Some((_, first)) = lender.queue.borrow().first_key_value()
                && (self.excess() == 0 || self.can_lend(first.claimed, 0))
            {
                first.presence.wake();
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

        fn grows(&self, budget: &Budget, standing: Standing) -> bool {
            self.borrows(budget, standing, 200)
        }

        fn borrows(&self, budget: &Budget, standing: Standing, bytes: usize) -> bool {
            budget.poll_grow(&self.0, Claim { standing, bytes }).is_ready()
        }

        fn was_woken(&self) -> bool {
            self.1.0.swap(false, Ordering::Relaxed)
        }
    }

    fn budget() -> Budget {
        Budget::new(4 * SHARE, Rc::new(Backlog::new(4 * SHARE)))
    }

    #[test]
    fn past_the_share_clients_wait_for_loans_and_known_ones_go_first() {
        let budget = budget();
        let [first, stranger, known] = [300; 3].map(|bytes| Client::holding(&budget, bytes));
        assert!([&first, &stranger, &known].iter().all(|client| client.grows(&budget, Standing::Unproven)));
        budget.hold(&first.0, Holding { request: 500, unsent: 0 });
        assert!(first.grows(&budget, Standing::Unproven) && first.grows(&budget, Standing::Unproven));
        assert!(!stranger.grows(&budget, Standing::Unproven) && !known.grows(&budget, Standing::Usual));
        assert!(stranger.0.is_excused.get() && !first.0.is_excused.get());

        budget.repay(&first.0);
        assert_eq!((known.was_woken(), stranger.was_woken()), (true, false));
        assert!(!first.grows(&budget, Standing::Unproven), "it has gone to the back");
        assert!(known.grows(&budget, Standing::Usual));
        budget.forget(&known.0);
        assert!(stranger.was_woken() && stranger.grows(&budget, Standing::Unproven));
        assert!(first.was_woken() && first.grows(&budget, Standing::Unproven), "there is room for all again");
    }

    #[test]
    fn a_quarter_of_the_share_is_lent_and_huge_claims_keep_no_ordinary_one_waiting() {
        let budget = budget();
        let clients = [150; 8].map(|bytes| Client::holding(&budget, bytes));
        let claims = [ORDINARY_BYTES + 1, ORDINARY_BYTES + 1, 100, 100, 100];
        let granted = clients.iter().zip(claims).map(|(it, bytes)| it.borrows(&budget, Standing::Unproven, bytes));
        assert_eq!(Vec::from_iter(granted), [true, false, true, true, false]);
    }

    #[test]
    fn nobody_grows_past_twice_the_share_unless_only_those_who_wait_hold_it() {
        let budget = budget();
        let [hog, other] = [2 * SHARE, 10].map(|bytes| Client::holding(&budget, bytes));
        assert!(!other.grows(&budget, Standing::Unproven));
        assert!(!hog.grows(&budget, Standing::Unproven), "it came second");
        assert!(other.was_woken() && other.grows(&budget, Standing::Unproven));
    }
}
