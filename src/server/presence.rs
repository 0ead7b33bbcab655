//! The part of a connection that its shard can see, to close it when it is idle or stalled.

use std::cell::Cell;
use std::task::Waker;

use super::budget::Place;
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
pub struct Presence {
    pub holding: Cell<Holding>,
    /// It waits for the broker and not for its client, so it has not stalled.
    pub is_excused: Cell<bool>,
    pub ticket: Cell<Option<u64>>,
    /// In the budget's queue, with the bytes that it claims.
    pub place: Cell<Option<(Place, usize)>>,
    pub loan: Cell<Option<usize>>,
    /// What its unsent response holds of the memory for records.
    pub reserved: Cell<Option<(PoolId, usize)>>,
    /// Memory is short, and its unsent response may keep buffers alive.
    pub must_detach: Cell<bool>,
    pub evicted: Cell<bool>,
    held_at_last_look: Cell<Option<usize>>,
    looks: Cell<u32>,
    idle_sweeps: Cell<u32>,
    waker: Cell<Option<Waker>>,
}

impl Presence {
    pub fn set_waker(&self, waker: Waker) {
        self.waker.set(Some(waker));
    }

    pub fn wake(&self) {
        let waker = self.waker.take();
        waker.iter().for_each(Waker::wake_by_ref);
        self.waker.set(waker);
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
        let counts = held > 0 && !self.is_excused.get() || self.holding.get().unsent > 0;
        let before = self.held_at_last_look.replace(counts.then_some(held));
        let Some(before) = before.filter(|_| counts) else { return false };
        self.looks.set(self.looks.get() + 1);
        before.abs_diff(held) < MIN_PROGRESS_BYTES || self.looks.get() >= MAX_LOOKS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn looks(presence: &Presence, holdings: impl IntoIterator<Item = usize>) -> Vec<bool> {
        let look = |request| {
            presence.holding.set(Holding { request, unsent: 0 });
            presence.look_for_stall()
        };
        holdings.into_iter().map(look).collect()
    }

    #[test]
    fn a_connection_has_stalled_if_it_stands_still_or_trickles_but_not_if_it_was_made_to_wait() {
        let presence = Presence::default();
        assert_eq!(looks(&presence, [0, 0, 5, 6, 50_000]), [false, false, false, true, false]);
        presence.is_excused.set(true);
        assert_eq!(looks(&presence, [50_000; 20]), [false; 20]);
        presence.is_excused.set(false);
        presence.note_request();
        let trickle = looks(&presence, (1..=12).map(|n| n * MIN_PROGRESS_BYTES));
        assert_eq!(trickle.iter().position(|&stalled| stalled), Some(MAX_LOOKS as usize));
    }
}
