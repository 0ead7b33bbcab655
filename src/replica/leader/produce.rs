//! A produce at the leader, from top to bottom: the batch is checked and appended, and its answer waits until the batch
//! is as safe as was asked.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::{Leader, TransactionInfo};
use crate::env::Env;
use crate::protocol::batch::Header;
use crate::protocol::marker::Marker;
use crate::protocol::validate::Checked;
use crate::replica::producers::{self, Sequence};
use crate::replica::{Context, Effect, PipelinePosition};
use crate::storage::Log;
use crate::types::{ErrorCode, LeaderEpoch, Offset, PartitionId, Waiter};

/// Its sender then tries again.
const MARKER_TIMEOUT: Duration = Duration::from_secs(30);
/// Once a batch has waited this long for followers, producers' connections take over the waiting.
const STALL_TIME: Duration = Duration::from_millis(200);

pub struct Append {
    pub id: PartitionId,
    pub batch: Checked,
    pub acks: Acks,
    /// Given for a transactional batch.
    pub transaction: Option<Arc<TransactionInfo>>,
    pub position: PipelinePosition,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    /// Held by the leader: on its disk, or in memory if the topic says so.
    Leader,
    /// Held by every replica in the ISR. The timeout bounds the wait for followers.
    All { timeout: Duration },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub base_offset: Offset,
    pub log_append_time: Option<i64>,
    pub log_start: Offset,
    pub appended_at: Duration,
    /// On the leader.
    pub synced_at: Duration,
}

/// A producer's batch that is in the log, and that the leader no longer holds an answer for.
#[derive(Clone, Copy, Debug)]
pub struct Uncommitted {
    end: Offset,
    /// With the offset, it tells the batch from any that a truncation lets take its place.
    epoch: Option<LeaderEpoch>,
    appended: Appended,
}

impl Uncommitted {
    fn is_in(&self, log: &Log) -> bool {
        self.end <= log.next_offset() && log.epoch_at(self.appended.base_offset) == self.epoch
    }

    pub fn committed_in(&self, log: &Log) -> Option<Appended> {
        (self.end <= log.committed_offset() && self.is_in(log)).then_some(self.appended)
    }
}

struct Pending {
    end: Offset,
    deadline: Duration,
    /// Its request may not be first on its connection, so it is sent back where another would fail.
    may_defer: bool,
    waiter: Waiter,
    appended: Appended,
}

/// The answers that wait, which Kafka calls its purgatory. Each queue is in the order of the offsets waited for.
pub(super) struct PendingAnswers {
    until_synced: VecDeque<Pending>,
    until_committed: VecDeque<Pending>,
    /// The log's held offset at the last `release`.
    seen_synced: Offset,
}

impl PendingAnswers {
    pub fn new(log: &Log) -> Self {
        Self { until_synced: VecDeque::new(), until_committed: VecDeque::new(), seen_synced: log.held_offset() }
    }

    pub fn wait_for_followers(&self) -> bool {
        !self.until_committed.is_empty()
    }
}

impl<E: Env> Leader<E> {
    pub fn append(&mut self, append: Append, waiter: Waiter, cx: &mut Context<'_, E>) {
        match append.transaction {
            Some(_) => self.append_in_transaction(append, waiter, cx),
            None => self.append_verified(append, waiter, cx),
        }
    }

    pub(super) fn append_verified(&mut self, mut append: Append, waiter: Waiter, cx: &mut Context<'_, E>) {
        let (header, acks) = (append.batch.header, append.acks);
        let written = if acks != Acks::Leader && self.lacks_replicas() && self.log.takes_batches() {
            Err(ErrorCode::NotEnoughReplicas)
        } else if self.would_overtake(&header) {
            Err(ErrorCode::OutOfOrderSequenceNumber)
        } else {
            self.write(cx.clock, &mut append.batch, |log, header| match producers::check(&log.producers(), header)? {
                Sequence::Next if !header.is_transactional() && log.open_transaction(header.producer_id).is_some() => {
                    Err(ErrorCode::InvalidTxnState)
                }
                sequence => Ok(sequence),
            })
        };
        self.note_outcome(&header, written.err());
        let (end, appended) = match written {
            Ok(written) => written,
            Err(code) => return cx.refuse(waiter, append, code),
        };
        let deadline = match acks {
            Acks::All { timeout } if self.isr.is_some() => Some(cx.clock.now() + timeout),
            _ => None,
        };
        let pending = Pending { end, deadline: deadline.unwrap_or(Duration::MAX), may_defer: true, waiter, appended };
        self.answer_when_safe(pending, deadline.is_some(), cx);
    }

    /// Gives the batch's end. A retry is not written again, and a batch that is refused stays as it was.
    fn write(
        &mut self,
        clock: &E,
        batch: &mut Checked,
        check: impl FnOnce(&Log, &Header) -> Result<Sequence, ErrorCode>,
    ) -> Result<(Offset, Appended), ErrorCode> {
        let (now, now_ms) = (clock.recent(), clock.recent_wall_ms());
        if !self.log.takes_batches() {
            return Err(ErrorCode::KafkaStorageError);
        }
        let base_offset = match check(&self.log, &batch.header)? {
            Sequence::First if !self.store.producers.admits(&self.log, now_ms) => {
                return Err(ErrorCode::ThrottlingQuotaExceeded);
            }
            Sequence::First | Sequence::Next => {
                if let Some(time) = batch.log_append_time
                    && let earliest = self.log.earliest_append_time()
                    && time < earliest
                {
                    batch.set_log_append_time(earliest.max(now_ms));
                }
                let appended = self.store.append(&self.log, &mut batch.bytes, batch.header, self.epoch, now_ms);
                let base_offset = appended.map_err(|_| ErrorCode::KafkaStorageError)?;
                self.isr.iter_mut().for_each(|isr| isr.on_append(self.log.next_offset(), || clock.now()));
                base_offset
            }
            Sequence::RetryOf(original) => {
                batch.log_append_time = batch.log_append_time.and(Some(original.max_timestamp));
                original.base_offset
            }
        };
        let end = base_offset + i64::from(batch.header.last_offset_delta) + 1;
        let (log_start, log_append_time) = (self.log.start_offset(), batch.log_append_time);
        Ok((end, Appended { base_offset, log_append_time, log_start, appended_at: now, synced_at: now }))
    }

    /// Answers once the batch is held by this replica, or by all in the ISR.
    fn answer_when_safe(&mut self, pending: Pending, waits_for_followers: bool, cx: &mut Context<'_, E>) {
        let (queue, reached) = if waits_for_followers {
            (&mut self.pending.until_committed, self.log.committed_offset())
        } else {
            (&mut self.pending.until_synced, self.log.held_offset())
        };
        let end = pending.end;
        if end <= reached {
            return cx.answer(pending.waiter, Ok(pending.appended));
        }
        // A retry waits for its original too, and so may be due before batches that came between them.
        if queue.back().is_some_and(|last| last.end > end) {
            queue.insert(queue.partition_point(|earlier| earlier.end <= end), pending);
        } else {
            queue.push_back(pending);
        }
    }

    /// Answers what is now safe, and what no longer can become so. `advance` calls it after each sync and each report.
    pub(super) fn release(&mut self, cx: &mut Context<'_, E>) {
        let (now, synced, committed) = (cx.clock.recent(), self.log.held_offset(), self.high_watermark());
        let PendingAnswers { until_synced, until_committed, seen_synced } = &mut self.pending;
        let seen = std::mem::replace(seen_synced, synced);
        for (queue, reached) in [(until_synced, synced), (until_committed, committed)] {
            let unsynced = queue.range_mut(queue.partition_point(|it| it.end <= seen)..);
            unsynced.take_while(|it| it.end <= synced).for_each(|it| it.appended.synced_at = now);
            while let Some(safe) = queue.pop_front_if(|it| it.end <= reached) {
                cx.answer(safe.waiter, Ok(safe.appended));
            }
        }
        if !self.log.makes_progress() {
            self.fail_all(ErrorCode::KafkaStorageError, cx);
        } else if self.lacks_replicas() {
            let failed = self.pending.until_committed.iter().filter(|it| !it.may_defer);
            failed.for_each(|it| cx.answer(it.waiter, Err(ErrorCode::NotEnoughReplicasAfterAppend)));
            self.pending.until_committed.retain(|it| it.may_defer);
        }
    }

    /// The batches stay in the log, and may yet be committed.
    pub(super) fn fail_all(&mut self, code: ErrorCode, cx: &mut Context<'_, E>) {
        self.fail_unverified(code, cx);
        for pending in self.pending.until_synced.drain(..).chain(self.pending.until_committed.drain(..)) {
            cx.answer(pending.waiter, Err(code));
        }
    }

    /// Ends the waits that are past their time. Producers' batches are deferred instead, as they are when followers are
    /// slow: one that is on the leader's disk holds no memory, which its connection can so give to other partitions.
    pub(super) fn expire(&mut self, cx: &mut Context<'_, E>) {
        let (now, is_short, log) = (cx.clock.now(), self.lacks_replicas(), &self.log);
        let queue = &mut self.pending.until_committed;
        let is_stalled = queue.front().is_some_and(|oldest| oldest.appended.appended_at + STALL_TIME <= now);
        queue.retain(|&Pending { end, deadline, may_defer, waiter, appended }| {
            if may_defer && (deadline <= now || is_short || (is_stalled && end <= log.held_offset())) {
                let epoch = log.epoch_at(appended.base_offset);
                cx.emit(Effect::Defer(waiter, Uncommitted { end, epoch, appended }));
            } else if deadline <= now {
                cx.answer(waiter, Err(ErrorCode::RequestTimedOut));
            } else {
                return true;
            }
            false
        });
    }

    /// Takes up the wait again for a batch that `expire` has deferred, and defers it no more.
    pub(in crate::replica) fn await_commit(
        &mut self,
        batch: Uncommitted,
        deadline: Duration,
        waiter: Waiter,
        cx: &mut Context<'_, E>,
    ) -> Result<(), ErrorCode> {
        match () {
            () if !batch.is_in(&self.log) => return Err(ErrorCode::NotLeaderOrFollower),
            () if !self.log.makes_progress() => return Err(ErrorCode::KafkaStorageError),
            () if self.lacks_replicas() => return Err(ErrorCode::NotEnoughReplicasAfterAppend),
            () if deadline <= cx.clock.now() => return Err(ErrorCode::RequestTimedOut),
            () => {}
        }
        let pending = Pending { end: batch.end, deadline, may_defer: false, waiter, appended: batch.appended };
        self.answer_when_safe(pending, self.isr.is_some(), cx);
        Ok(())
    }

    /// As `append` with acks from all, but a refusal is returned.
    pub(in crate::replica) fn append_marker(
        &mut self,
        marker: Marker,
        waiter: Waiter,
        cx: &mut Context<'_, E>,
    ) -> Result<(), ErrorCode> {
        if self.lacks_replicas() {
            return Err(ErrorCode::NotEnoughReplicas);
        }
        let (end, appended) = self.write_marker(cx.clock, marker)?;
        let pending = Pending { end, deadline: cx.clock.now() + MARKER_TIMEOUT, may_defer: false, waiter, appended };
        self.answer_when_safe(pending, self.isr.is_some(), cx);
        Ok(())
    }

    pub fn write_marker(&mut self, clock: &E, marker: Marker) -> Result<(Offset, Appended), ErrorCode> {
        let written = self.write(clock, &mut marker.batch(clock.wall_ms()), |log, _| {
            let is_open = log.open_transaction(marker.producer_id).is_some();
            producers::check_marker(&log.producers(), is_open, &marker).map(|()| Sequence::Next)
        });
        written.inspect(|_| self.unverified.on_marker(&marker))
    }

    /// No answer waits for it. The batch is committed once the high watermark reaches the offset given.
    pub fn write_for_coordinator(&mut self, clock: &E, mut batch: Checked) -> Result<(Offset, Appended), ErrorCode> {
        self.write(clock, &mut batch, |log, header| producers::check_epoch(&log.producers(), header))
    }
}
