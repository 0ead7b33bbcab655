//! One partition as one producer sees it: the numbers of its batches, and those that wait for a leader.

use std::mem;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::load::payload::{Sequence, Stamp, VARIANTS};
use crate::types::Offset;

/// Before a leader that has refused is tried again in the same epoch. Kafka's clients wait as long.
const BACKOFF: Duration = Duration::from_millis(100);

/// All that it takes to send a batch again as it was.
pub struct Batch {
    /// Its partition's place among the producer's targets.
    pub target: usize,
    pub variant: u8,
    pub records: u64,
    pub stamp: Stamp,
    pub due: Instant,
    /// It was sent before, and may have been stored.
    pub is_retry: bool,
    serial: u64,
}

#[derive(Default)]
pub struct Target {
    pub partition: i32,
    /// The connection that takes its batches. Without one they are held.
    pub channel: Option<usize>,
    /// Batches on a connection, which may be one that it has since left.
    pub unanswered: usize,
    held: Vec<Batch>,
    serial: u64,
    sequence: Sequence,
    acknowledged_to: Offset,
    /// The leader epoch of the last attempt to resume, and its time.
    tried: Option<(i32, Instant)>,
    failing_since: Option<Instant>,
}

impl Target {
    pub fn new(partition: i32, channel: usize, sequence: Sequence) -> Self {
        Self { partition, channel: Some(channel), sequence, ..Self::default() }
    }

    pub fn next_batch(&mut self, place: usize, records: u64, due: Instant, timestamp: i64) -> Batch {
        let (serial, stamp) = (self.serial, Stamp { timestamp, sequence: self.sequence });
        self.serial += 1;
        if self.is_idempotent() {
            self.sequence.first = self.sequence.first.wrapping_add(records as i32) & i32::MAX;
        }
        let variant = ((self.partition as u64 + serial) % u64::from(VARIANTS)) as u8;
        Batch { target: place, variant, records, stamp, due, is_retry: false, serial }
    }

    pub fn start_over(&mut self, sequence: Sequence) {
        self.sequence = sequence;
    }

    pub fn acknowledged(&mut self, batch: &Batch, offset: Offset) -> Result<()> {
        // A broker that already holds the batch answers with the offset that it gave it then.
        let may_be_old = batch.is_retry && self.is_idempotent();
        let (partition, taken) = (self.partition, self.acknowledged_to);
        ensure!(
            offset >= taken || may_be_old,
            "partition {partition} gave out offset {offset} after all below {taken} were taken"
        );
        self.acknowledged_to = taken.max(offset + batch.records as i64);
        self.failing_since = None;
        Ok(())
    }

    /// For writes that a change of leader is allowed to lose.
    pub fn forget_offsets(&mut self) {
        self.acknowledged_to = Offset(0);
    }

    pub fn hold(&mut self, batch: Batch) {
        self.held.push(batch);
    }

    /// Drops the held batches if none has been taken for `timeout`, and counts them.
    pub fn give_up(&mut self, now: Instant, timeout: Duration) -> usize {
        if self.held.is_empty() || now - *self.failing_since.get_or_insert(now) < timeout {
            return 0;
        }
        if self.is_idempotent() {
            // Whether they were stored is unknown, so only a new epoch has a next sequence that is sure to be right.
            self.sequence = Sequence { epoch: self.sequence.epoch.saturating_add(1), first: 0, ..self.sequence };
        }
        self.failing_since = None;
        mem::take(&mut self.held).len()
    }

    /// Whether it is time to try the leader of `epoch`. A new leader is tried at once.
    pub fn takes_turn(&mut self, epoch: i32, now: Instant) -> bool {
        let is_time = self.tried.is_none_or(|(tried, at)| tried != epoch || now - at >= BACKOFF);
        if is_time {
            self.tried = Some((epoch, now));
        }
        is_time
    }

    /// Gives the held batches in the order in which they were made.
    pub fn resume(&mut self, channel: usize) -> Vec<Batch> {
        self.channel = Some(channel);
        self.held.sort_unstable_by_key(|batch| batch.serial);
        mem::take(&mut self.held)
    }

    fn is_idempotent(&self) -> bool {
        self.sequence.producer_id != Sequence::NONE.producer_id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn idempotent() -> Target {
        Target::new(0, 0, Sequence { producer_id: 7, epoch: 0, first: 0, ..Sequence::NONE })
    }

    fn ten(target: &mut Target) -> Batch {
        target.next_batch(0, 10, Instant::now(), 0)
    }

    #[test]
    fn refused_batches_go_again_before_those_made_meanwhile() {
        let mut target = idempotent();
        let [first, second, third] = [(); 3].map(|()| ten(&mut target));
        [third, first, second].into_iter().for_each(|batch| target.hold(batch));
        assert_eq!(target.resume(1).iter().map(|batch| batch.stamp.sequence.first).collect::<Vec<_>>(), [0, 10, 20]);
    }

    #[test]
    fn only_a_recognised_duplicate_may_get_an_offset_that_was_taken() {
        for (mut target, is_retry, is_fine) in
            [(idempotent(), true, true), (idempotent(), false, false), (Target::new(0, 0, Sequence::NONE), true, false)]
        {
            let (first, second) = (Batch { is_retry, ..ten(&mut target) }, ten(&mut target));
            target.acknowledged(&second, Offset(10)).unwrap();
            assert_eq!(target.acknowledged(&first, Offset(0)).is_ok(), is_fine);
        }
    }

    #[test]
    fn giving_up_starts_a_new_epoch() {
        let (mut target, start) = (idempotent(), Instant::now());
        let batch = ten(&mut target);
        target.hold(batch);
        assert_eq!([0, 9, 10, 99].map(|ms| target.give_up(start + ms * MS, 10 * MS)), [0, 0, 1, 0]);
        let Sequence { epoch, first, .. } = ten(&mut target).stamp.sequence;
        assert_eq!((epoch, first), (1, 0));
    }

    #[test]
    fn a_new_leader_is_tried_at_once_and_the_same_one_after_a_pause() {
        let (mut target, start) = (idempotent(), Instant::now());
        let turns = [(3, 0), (3, 99), (3, 100), (4, 101)].map(|(epoch, ms)| target.takes_turn(epoch, start + ms * MS));
        assert_eq!(turns, [true, false, true, true]);
    }
}
