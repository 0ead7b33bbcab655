//! When one thread sends its next batch, and when it stops.

use std::time::{Duration, Instant};

/// What all threads of a run send together.
#[derive(Clone, Copy, Default)]
pub struct Load {
    /// Batches a second; `None` is full speed.
    pub rate: Option<f64>,
    pub warm_up: Duration,
    /// This and `batches` count from the end of the warm-up.
    pub duration: Option<Duration>,
    pub batches: Option<u64>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Turn {
    /// Send now, and count latency from this moment, which is in the past if we are behind.
    Due(Instant),
    Wait(Instant),
    Done,
}

/// Threads take turns in one schedule: of `threads`, number `thread` sends batches `thread`, `thread + threads`, ...
pub struct Schedule {
    load: Load,
    start: Instant,
    threads: u64,
    next: u64,
    /// Like `next`, but it stands still during the warm-up.
    next_measured: u64,
}

impl Schedule {
    pub fn new(load: Load, start: Instant, thread: usize, threads: usize) -> Self {
        Self { load, start, threads: threads as u64, next: thread as u64, next_measured: thread as u64 }
    }

    /// Moves the whole schedule, so that the time spent on setting up makes no batch late.
    pub fn start_at(&mut self, start: Instant) {
        self.start = start;
    }

    /// A fixed rate never skips a batch: one that a slow broker held up is sent late and carries the delay.
    pub fn turn(&self, now: Instant) -> Turn {
        let due = self.load.rate.map_or(now, |rate| self.start + Duration::from_secs_f64(self.next as f64 / rate));
        let end = self.load.duration.map(|duration| self.measure_from() + duration);
        if self.load.batches.is_some_and(|batches| self.next_measured >= batches) {
            Turn::Done
        } else if let Some(end) = end.filter(|&end| due >= end) {
            // Stopping at the last batch would make a slow rate look faster than it was.
            if now < end { Turn::Wait(end) } else { Turn::Done }
        } else if due > now {
            Turn::Wait(due)
        } else {
            Turn::Due(due)
        }
    }

    /// Nothing more is due from now on.
    pub fn drain(&mut self) {
        self.load.batches = Some(0);
    }

    pub fn sent(&mut self, due: Instant) {
        self.next += self.threads;
        if due >= self.measure_from() {
            self.next_measured += self.threads;
        }
    }

    fn measure_from(&self) -> Instant {
        self.start + self.load.warm_up
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// The intended times, in milliseconds, of all that is due at `now`.
    fn drain(schedule: &mut Schedule, now: Instant) -> Vec<u128> {
        let mut times = Vec::new();
        while let Turn::Due(due) = schedule.turn(now) {
            schedule.sent(due);
            times.push((due - schedule.start).as_millis());
        }
        times
    }

    #[test]
    fn a_stall_leaves_the_intended_times_unchanged() {
        let start = Instant::now();
        let mut schedule = Schedule::new(Load { rate: Some(100.0), ..Load::default() }, start, 0, 1);
        assert_eq!(drain(&mut schedule, start), [0]);
        assert_eq!(schedule.turn(start + 9 * MS), Turn::Wait(start + 10 * MS));
        assert_eq!(drain(&mut schedule, start + 45 * MS), [10, 20, 30, 40]);
    }

    #[test]
    fn batches_due_before_the_end_are_sent_after_it() {
        let start = Instant::now();
        let load = Load { rate: Some(100.0), warm_up: 10 * MS, duration: Some(20 * MS), batches: None };
        let mut schedule = Schedule::new(load, start, 0, 1);
        assert_eq!(drain(&mut schedule, start + 500 * MS), [0, 10, 20]);
        assert_eq!(schedule.turn(start + 500 * MS), Turn::Done);
    }

    #[test]
    fn a_slow_rate_lasts_its_whole_duration() {
        let start = Instant::now();
        let mut schedule =
            Schedule::new(Load { rate: Some(1.0), duration: Some(20 * MS), ..Load::default() }, start, 0, 1);
        assert_eq!(drain(&mut schedule, start), [0]);
        assert_eq!(schedule.turn(start), Turn::Wait(start + 20 * MS));
    }

    #[test]
    fn threads_interleave_and_share_the_limit_which_leaves_out_the_warm_up() {
        let start = Instant::now();
        let load = Load { rate: Some(100.0), warm_up: 20 * MS, duration: None, batches: Some(3) };
        let sent = [0, 1].map(|thread| drain(&mut Schedule::new(load, start, thread, 2), start + 500 * MS));
        assert_eq!(sent, [vec![0, 20, 40], vec![10, 30]]);
    }

    #[test]
    fn full_speed_is_always_due_until_the_time_is_up() {
        let start = Instant::now();
        let schedule = Schedule::new(Load { duration: Some(10 * MS), ..Load::default() }, start, 0, 1);
        assert_eq!(schedule.turn(start + 9 * MS), Turn::Due(start + 9 * MS));
        assert_eq!(schedule.turn(start + 10 * MS), Turn::Done);
    }
}
