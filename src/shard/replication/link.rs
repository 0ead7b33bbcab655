//! What both ends of a replication link do besides sending and receiving.

use std::cell::Cell;
use std::io;
use std::time::Duration;

use crate::env::{Clock, Env};

/// A link is given up after this many beats in silence, which leaves time to make another within the allowed lag.
const SILENT_BEATS: u32 = 4;
const BEATS_PER_MAX_LAG: u32 = 12;
/// About a millisecond of work.
const WORK_PER_TURN: usize = 2 << 20;
const WORK_PER_MESSAGE: usize = 2 << 10;

pub fn silence_limit(max_lag: Duration) -> Duration {
    max_lag / BEATS_PER_MAX_LAG * SILENT_BEATS
}

/// Notices a link that has died without closing, with no timer for each frame.
#[derive(Default)]
pub struct Watchdog {
    silent_beats: Cell<u32>,
    owes_beat: Cell<bool>,
}

impl Watchdog {
    pub fn note_heard(&self) {
        self.silent_beats.set(0);
    }

    /// Whether a frame must go out even with nothing to say.
    pub fn owes_beat(&self) -> bool {
        self.owes_beat.get()
    }

    pub fn note_sent(&self) {
        self.owes_beat.set(false);
    }

    /// Ends only with an error. It counts beats and not time, so a process that was paused does not blame its peer.
    pub async fn watch(&self, clock: &impl Clock, max_lag: Duration, on_beat: impl Fn()) -> io::Result<()> {
        while self.silent_beats.replace(self.silent_beats.get() + 1) <= SILENT_BEATS {
            clock.sleep((max_lag / BEATS_PER_MAX_LAG).max(Duration::from_millis(10))).await;
            self.owes_beat.set(true);
            on_beat();
        }
        Err(io::Error::new(io::ErrorKind::TimedOut, "the other end has gone silent"))
    }
}

/// Lets other tasks run now and then, since a busy link is always ready.
#[derive(Default)]
pub struct WorkBudget(usize);

impl WorkBudget {
    pub async fn spend(&mut self, env: &impl Env, bytes: usize) {
        self.0 += WORK_PER_MESSAGE + bytes;
        if self.0 >= WORK_PER_TURN {
            self.0 = 0;
            env.yield_now().await;
        }
    }
}
