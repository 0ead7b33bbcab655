//! The part of a connection that its shard can see, to close it when it is idle or stalled.

use std::cell::Cell;
use std::task::Waker;

/// Idleness is measured in sweeps, so that a busy connection never reads a clock for it.
pub const SWEEPS_PER_IDLE_TIME: u32 = 4;
/// A connection that moves less than this between two looks has stalled.
const MIN_PROGRESS_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Presence {
    /// The bytes of a request that has partly arrived and of responses that the client has not taken.
    pub held: Cell<usize>,
    pub evicted: Cell<bool>,
    held_at_last_look: Cell<Option<usize>>,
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
    }

    pub fn note_sweep(&self) {
        self.idle_sweeps.set(self.idle_sweeps.get().saturating_add(1));
    }

    pub fn has_idled_out(&self) -> bool {
        self.idle_sweeps.get() > SWEEPS_PER_IDLE_TIME
    }

    /// Whether it holds memory and has hardly moved since the last call.
    pub fn look_for_stall(&self) -> bool {
        let held = self.held.get();
        let before = self.held_at_last_look.replace(Some(held));
        held > 0 && before.is_some_and(|before| before.abs_diff(held) < MIN_PROGRESS_BYTES)
    }
}
