//! The part of a connection that its shard can see, to close it when it is idle or stalled.

use std::cell::Cell;
use std::task::Waker;

use super::budget::Reservation;
use crate::api::PoolId;

/// Idleness is measured in sweeps, so that a busy connection never reads a clock for it.
pub const SWEEPS_PER_IDLE_TIME: u32 = 4;
/// A connection that moves less than this between two looks has stalled.
const MIN_PROGRESS_BYTES: usize = 16 << 10;
/// So has one that is still at the same request after this many, however it trickles.
const MAX_LOOKS: u32 = 10;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Holding {
    /// Of requests that have partly arrived, or have yet to be answered. Produces in flight are counted apart.
    pub request: usize,
    /// Of responses that the client has not taken.
    pub unsent: usize,
}

impl Holding {
    pub fn total(self) -> usize {
        self.request + self.unsent
    }
}

#[derive(Default)]
pub struct Status {
    pub reservation: Reservation,
    holding: Cell<Holding>,
    /// It waits for the broker and not for its client, so it has not stalled.
    waits_for_broker: Cell<bool>,
    /// What its unsent response holds of the memory for records.
    fetch_memory: Cell<Option<(PoolId, usize)>>,
    must_detach: Cell<bool>,
    is_evicted: Cell<bool>,
    held_at_last_look: Cell<Option<usize>>,
    looks: Cell<u32>,
    idle_sweeps: Cell<u32>,
    waker: Cell<Option<Waker>>,
}

impl Status {
    pub fn set_waker(&self, waker: Waker) {
        self.waker.set(Some(waker));
    }

    pub fn wake(&self) {
        let waker = self.waker.take();
        waker.iter().for_each(Waker::wake_by_ref);
        self.waker.set(waker);
    }

    pub fn holding(&self) -> Holding {
        self.holding.get()
    }

    /// Only for the budget, which keeps the sum.
    pub fn replace_holding(&self, holding: Holding) -> Holding {
        self.holding.replace(holding)
    }

    pub fn waits_for_broker(&self) -> bool {
        self.waits_for_broker.get()
    }

    pub fn set_waits_for_broker(&self, waits: bool) {
        self.waits_for_broker.set(waits);
    }

    /// It is not read from until its produces are answered. That may begin and end between two looks.
    pub fn wait_for_produces(&self) {
        self.set_waits_for_broker(true);
        if self.holding().unsent == 0 {
            self.held_at_last_look.set(None);
        }
    }

    pub fn fetch_memory_in(&self, pool: PoolId) -> usize {
        self.fetch_memory.get().filter(|it| it.0 == pool).map_or(0, |it| it.1)
    }

    pub fn set_fetch_memory(&self, memory: Option<(PoolId, usize)>) {
        self.fetch_memory.set(memory);
    }

    /// Memory is short, and its unsent response may keep buffers alive.
    pub fn ask_to_detach(&self) {
        self.must_detach.set(true);
        self.wake();
    }

    pub fn take_must_detach(&self) -> bool {
        self.must_detach.take()
    }

    pub fn evict(&self) {
        self.is_evicted.set(true);
        self.wake();
    }

    pub fn is_evicted(&self) -> bool {
        self.is_evicted.get()
    }

    pub fn note_activity(&self) {
        self.idle_sweeps.set(0);
    }

    pub fn note_request(&self) {
        self.note_activity();
        self.held_at_last_look.set(None);
        self.looks.set(0);
    }

    pub fn note_sweep(&self) {
        self.idle_sweeps.set(self.idle_sweeps.get().saturating_add(1));
    }

    pub fn has_idled_out(&self) -> bool {
        self.idle_sweeps.get() > SWEEPS_PER_IDLE_TIME
    }

    /// Whether it holds memory and has hardly moved since the last call.
    pub fn look_for_stall(&self) -> bool {
        let held = self.holding.get().total();
        // Those who wait for unread responses to go could otherwise wait for ever.
        let counts = held > 0 && !self.waits_for_broker() || self.holding.get().unsent > 0;
        let before = self.held_at_last_look.replace(counts.then_some(held));
        let Some(before) = before.filter(|_| counts) else { return false };
        self.looks.set(self.looks.get() + 1);
        before.abs_diff(held) < MIN_PROGRESS_BYTES || self.looks.get() >= MAX_LOOKS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn looks(status: &Status, holdings: impl IntoIterator<Item = usize>) -> Vec<bool> {
        let look = |request| {
            status.holding.set(Holding { request, unsent: 0 });
            status.look_for_stall()
        };
        holdings.into_iter().map(look).collect()
    }

    #[test]
    fn a_connection_has_stalled_if_it_stands_still_or_trickles_but_not_if_it_was_made_to_wait() {
        let status = Status::default();
        assert_eq!(looks(&status, [0, 0, 5, 6, 50_000]), [false, false, false, true, false]);
        status.set_waits_for_broker(true);
        assert_eq!(looks(&status, [50_000; 20]), [false; 20]);
        status.set_waits_for_broker(false);
        status.note_request();
        let trickle = looks(&status, (1..=12).map(|n| n * MIN_PROGRESS_BYTES));
        assert_eq!(trickle.iter().position(|&stalled| stalled), Some(MAX_LOOKS as usize));
    }

    #[test]
    fn a_wait_for_produces_between_two_looks_is_no_stall() {
        let status = Status::default();
        assert_eq!(looks(&status, [50_000]), [false]);
        status.wait_for_produces();
        status.set_waits_for_broker(false);
        assert_eq!(looks(&status, [50_000; 2]), [false, true]);
    }
}
