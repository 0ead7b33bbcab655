//! Decides how much the cache of recent batches may hold.
//!
//! The first touch of a page can cost several times what the rest of a produce does, and twenty times what reading it
//! from disk does. So the cache grows only for consumers that stay behind for long, and slowly even then.
//!
//! Time is counted in periods. In each, the store writes half of what the cache holds at its largest.

use crate::types::Offset;

/// A consumer that gains on the producers by half gets through the last two periods within four more.
const PERIODS_BEFORE_GROWTH: u64 = 6;
const MISSED_PER_GROWTH: usize = 16;
/// A huge page.
const STEP_BYTES: usize = 2 << 20;

#[derive(Default)]
pub struct TailLimit {
    bytes: usize,
    least: usize,
    largest: usize,
    written_bytes: u64,
    /// The first and the last of a run of periods with misses.
    missed_in: Option<(u64, u64)>,
    /// What has been written since it was last matched by a miss. Many consumers of the same bytes count as one.
    unmatched_bytes: usize,
    earned_bytes: usize,
    is_growing: bool,
    is_short_of_memory: bool,
}

impl TailLimit {
    pub fn new(least: usize, largest: usize) -> Self {
        let least = least.min(largest);
        Self { bytes: least, least, largest, ..Self::default() }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn period(&self) -> u64 {
        self.written_bytes / (self.largest as u64 / 2).max(1)
    }

    pub fn note_write(&mut self, len: usize) {
        self.written_bytes += len as u64;
        self.unmatched_bytes = (self.unmatched_bytes + len).min(self.largest);
    }

    /// For bytes that were written in this period or the last, and read from disk. Gives the size of a step of growth
    /// if one is due. `grow` must follow, once its memory has been touched.
    pub fn note_miss(&mut self, len: usize) -> Option<usize> {
        if self.is_short_of_memory || self.bytes == self.largest {
            return None;
        }
        let now = self.period();
        let since = self.missed_in.filter(|&(_, last)| now <= last + 1).map_or(now, |(first, _)| first);
        self.missed_in = Some((since, now));
        let matched = len.min(self.unmatched_bytes);
        self.unmatched_bytes -= matched;
        let earned = match now - since {
            _ if self.bytes < self.least => len,
            0..=PERIODS_BEFORE_GROWTH => 0,
            _ => matched / MISSED_PER_GROWTH,
        };
        let step = STEP_BYTES.min(self.largest - self.bytes);
        self.earned_bytes = (self.earned_bytes + earned).min(step);
        if self.earned_bytes < step || self.is_growing {
            return None;
        }
        (self.earned_bytes, self.is_growing) = (0, true);
        Some(step)
    }

    pub fn grow(&mut self, step: usize) {
        self.is_growing = false;
        if !self.is_short_of_memory {
            self.bytes += step;
        }
    }

    /// While memory is short, each call takes an eighth off what is cached.
    pub fn fit(&mut self, is_short_of_memory: bool, cached_bytes: usize) {
        self.is_short_of_memory = is_short_of_memory;
        if is_short_of_memory {
            self.bytes = self.bytes.min((cached_bytes / 8 * 7).max(self.largest / 16));
        }
    }
}

/// Where a log's writes began in the last two periods that had any.
#[derive(Default)]
pub struct RecentWrites([Option<(u64, Offset)>; 2]);

impl RecentWrites {
    pub fn note(&mut self, period: u64, first: Offset) {
        if self.0[1].is_none_or(|(last, _)| last < period) {
            self.0 = [self.0[1], Some((period, first))];
        }
    }

    /// Whether the cache at its largest would hold `offset`.
    pub fn include(&self, offset: Offset, now: u64) -> bool {
        self.0.iter().flatten().any(|&(period, first)| now <= period + 1 && first <= offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    /// Writes 1 MiB at a time beside a consumer that reads `read` for each, and gives the limit at the end in MiB.
    fn follow(limit: &mut TailLimit, mut lag: usize, read: usize, writes: usize) -> usize {
        for _ in 0..writes {
            limit.note_write(MIB);
            lag = (lag + MIB).saturating_sub(read);
            if (limit.bytes()..limit.largest).contains(&lag)
                && let Some(step) = limit.note_miss(read)
            {
                limit.grow(step);
            }
        }
        limit.bytes() / MIB
    }

    fn limit() -> TailLimit {
        TailLimit::new(32 * MIB, 1024 * MIB)
    }

    #[test]
    fn catching_up_does_not_grow_the_cache() {
        let mut limit = limit();
        for read in [3 * MIB / 2, 4 * MIB, 100 * MIB] {
            assert_eq!(follow(&mut limit, 5000 * MIB, read, 20_000), 32);
        }
        assert!((0..10_000).all(|_| limit.note_miss(MIB).is_none()));
    }

    #[test]
    fn a_consumer_that_stays_behind_gets_its_room_gradually_and_no_more() {
        assert_eq!(follow(&mut limit(), 199 * MIB, MIB, 3000), 32);
        assert!((34..100).contains(&follow(&mut limit(), 199 * MIB, MIB, 4000)));
        assert_eq!(follow(&mut limit(), 199 * MIB, MIB, 20_000), 200);
    }

    #[test]
    fn what_a_shortage_of_memory_took_comes_back_with_the_next_misses() {
        let mut limit = TailLimit::new(32 * MIB, 64 * MIB);
        limit.fit(true, 0);
        assert_eq!(follow(&mut limit, 40 * MIB, MIB, 30), 4);
        limit.fit(false, 0);
        assert_eq!(follow(&mut limit, 40 * MIB, MIB, 30), 32);
    }
}
