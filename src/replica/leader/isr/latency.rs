//! Whether a follower's disk keeps up with its leader's. One offset at a time is timed, from the leader's sync of
//! it to the follower's.

use std::time::Duration;

use crate::types::Offset;

/// A follower is slow once this much has been spent on late offsets, with no prompt one between them.
const LATE_FOR: Duration = Duration::from_millis(500);
/// A longer gap between two looks is the leader's own pause.
const LONGEST_STEP: Duration = Duration::from_millis(100);
/// One that was left out must be prompt for this long, and twice as long each further time.
const PROBATION: Duration = Duration::from_secs(10);
const MAX_DOUBLINGS: u32 = 5;

#[derive(Default)]
pub struct SyncLatency {
    target: Offset,
    /// How long the follower has lacked `target`, and when that was last looked at.
    wait: Option<(Duration, Duration)>,
    late_for: Duration,
    strikes: u32,
    /// The end of its probation.
    barred_until: Option<Duration>,
}

impl SyncLatency {
    pub fn observe(&mut self, now: Duration, leader: Offset, follower: Offset, limit: Duration) {
        self.time(now, follower, limit);
        if self.wait.is_none() && leader > self.target {
            (self.target, self.wait) = (leader, Some((Duration::ZERO, now)));
            self.time(now, follower, limit);
        }
        self.barred_until.take_if(|until| *until <= now);
    }

    fn time(&mut self, now: Duration, follower: Offset, limit: Duration) {
        let Some((before, looked)) = self.wait else { return };
        let step = now.saturating_sub(looked).min(LONGEST_STEP);
        let (waited, has_it) = (before + step, follower >= self.target);
        if waited > limit {
            self.late_for += if before > limit { step } else { waited };
            self.barred_until = self.barred_until.map(|_| now + self.probation());
        } else if has_it {
            self.late_for = Duration::ZERO;
        }
        self.wait = (!has_it).then_some((waited, now));
    }

    fn probation(&self) -> Duration {
        PROBATION * (1 << self.strikes.saturating_sub(1).min(MAX_DOUBLINGS))
    }

    /// `Some` if it is slow. The slowest has the most.
    pub fn slowness(&self) -> Option<Duration> {
        Some(self.late_for).filter(|&time| time >= LATE_FOR)
    }

    pub fn bar(&mut self, now: Duration) {
        self.strikes += u32::from(self.barred_until.is_none());
        self.barred_until = Some(now + self.probation());
    }

    pub fn is_barred(&self) -> bool {
        self.barred_until.is_some()
    }

    /// The offset that is being timed says nothing of the follower's disk.
    pub fn discard(&mut self) {
        self.wait = None;
    }

    /// What it took to catch up says nothing of its disk.
    pub fn on_joining(&mut self) {
        *self = Self { strikes: self.strikes, ..Self::default() };
    }
}
