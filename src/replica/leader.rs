//! A partition's leader: admits batches, and holds each acknowledgement until its batch is as safe as was asked.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use super::Isr;
use super::producers::{self, Sequence};
use super::unconfirmed::Unconfirmed;
use crate::env::Env;
use crate::metadata::Image;
use crate::protocol::batch::Header;
use crate::protocol::marker::Marker;
use crate::protocol::validate::Checked;
use crate::storage::{Log, Store};
use crate::types::{ErrorCode, LeaderEpoch, Offset};

/// Its sender then tries again.
const MARKER_TIMEOUT: Duration = Duration::from_secs(30);
/// Once a batch has waited this long for followers, producers' connections take over the waiting.
const STALL_TIME: Duration = Duration::from_millis(200);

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

struct Held<Token> {
    end: Offset,
    deadline: Duration,
    /// Its request may not be first on its connection, so it is sent back where another would fail.
    may_defer: bool,
    token: Token,
    appended: Appended,
}

/// `Token` says whom to answer.
pub struct Leader<E: Env, Token> {
    pub store: Rc<Store<E>>,
    pub log: Rc<Log>,
    pub epoch: LeaderEpoch,
    /// The log's end at the election.
    pub epoch_start: Offset,
    /// `None` if this is the only replica. What it holds is then committed.
    pub isr: Option<Box<Isr>>,
    /// Each in the order of the offsets that they wait for.
    until_synced: VecDeque<Held<Token>>,
    until_committed: VecDeque<Held<Token>>,
    pub(super) unconfirmed: Unconfirmed<Token>,
    seen_synced: Offset,
}

impl<E: Env, Token: Copy> Leader<E, Token> {
    pub fn new(store: Rc<Store<E>>, log: Rc<Log>, epoch: LeaderEpoch) -> Self {
        let (epoch_start, until_synced, until_committed) = (log.next_offset(), VecDeque::new(), VecDeque::new());
        let (unconfirmed, seen_synced) = (Unconfirmed::new(), log.held_offset());
        Self { store, log, epoch, epoch_start, isr: None, until_synced, until_committed, unconfirmed, seen_synced }
    }

    /// From the epoch just before, on the same log. Nobody has led between the two, so its answers still hold.
    pub fn inherit(&mut self, earlier: &mut Self) {
        std::mem::swap(&mut self.until_synced, &mut earlier.until_synced);
        std::mem::swap(&mut self.until_committed, &mut earlier.until_committed);
        self.unconfirmed.inherit(&mut earlier.unconfirmed);
    }

    pub fn high_watermark(&self) -> Offset {
        self.log.committed_offset()
    }

    /// Until then an earlier leader may have shown a higher one (KIP-207).
    pub fn knows_high_watermark(&self, cluster: &Image) -> bool {
        self.high_watermark() >= self.isr.as_ref().map_or(self.epoch_start, |isr| isr.earlier_commit_bound(cluster))
    }

    pub fn lacks_replicas(&self) -> bool {
        self.isr.as_ref().is_some_and(|isr| isr.is_short())
    }

    /// Calls `answer` at once, or leaves the token for `release`. A batch that is refused stays as it was.
    pub fn append(
        &mut self,
        env: &E,
        batch: &mut Checked,
        acks: Acks,
        token: Token,
        answer: impl FnOnce(Token, Appended),
    ) -> Result<(), ErrorCode> {
        let header = batch.header;
        let admitted = if acks != Acks::Leader && self.lacks_replicas() && self.log.takes_batches() {
            Err(ErrorCode::NotEnoughReplicas)
        } else if self.would_overtake(&header) {
            Err(ErrorCode::OutOfOrderSequenceNumber)
        } else {
            self.admit_if(env, batch, |log, header| match producers::check(&log.producers(), header)? {
                Sequence::Next if !header.is_transactional() && log.open_transaction(header.producer_id).is_some() => {
                    Err(ErrorCode::InvalidTxnState)
                }
                sequence => Ok(sequence),
            })
        };
        self.note_fate(&header, admitted.err());
        let (end, appended) = admitted?;
        let deadline = match acks {
            Acks::All { timeout } if self.isr.is_some() => Some(env.now() + timeout),
            _ => None,
        };
        let held = Held { end, deadline: deadline.unwrap_or(Duration::MAX), may_defer: true, token, appended };
        self.hold(held, deadline.is_some(), answer);
        Ok(())
    }

    /// As `append` with acks from all.
    pub fn append_marker(
        &mut self,
        env: &E,
        marker: Marker,
        token: Token,
        answer: impl FnOnce(Token, Result<Appended, ErrorCode>),
    ) {
        let admitted =
            if self.lacks_replicas() { Err(ErrorCode::NotEnoughReplicas) } else { self.admit_marker(env, marker) };
        match admitted {
            Ok((end, appended)) => {
                let held = Held { end, deadline: env.now() + MARKER_TIMEOUT, may_defer: false, token, appended };
                self.hold(held, self.isr.is_some(), |token, appended| answer(token, Ok(appended)));
            }
            Err(code) => answer(token, Err(code)),
        }
    }

    /// Holds an answer again for a batch that `expire` has sent back, and sends it back no more.
    pub fn await_commit(
        &mut self,
        now: Duration,
        batch: Uncommitted,
        deadline: Duration,
        token: Token,
        answer: impl FnOnce(Token, Result<Appended, ErrorCode>),
    ) -> Result<(), ErrorCode> {
        match () {
            () if !batch.is_in(&self.log) => return Err(ErrorCode::NotLeaderOrFollower),
            () if !self.log.makes_progress() => return Err(ErrorCode::KafkaStorageError),
            () if self.lacks_replicas() => return Err(ErrorCode::NotEnoughReplicasAfterAppend),
            () if deadline <= now => return Err(ErrorCode::RequestTimedOut),
            () => {}
        }
        let held = Held { end: batch.end, deadline, may_defer: false, token, appended: batch.appended };
        self.hold(held, self.isr.is_some(), |token, appended| answer(token, Ok(appended)));
        Ok(())
    }

    /// Answers once the batch is held by this replica, or by all in the ISR.
    fn hold(&mut self, held: Held<Token>, waits_for_followers: bool, answer: impl FnOnce(Token, Appended)) {
        let (queue, reached) = if waits_for_followers {
            (&mut self.until_committed, self.log.committed_offset())
        } else {
            (&mut self.until_synced, self.log.held_offset())
        };
        let end = held.end;
        if end <= reached {
            return answer(held.token, held.appended);
        }
        // A retry waits for its original too, and so may be due before batches that came between them.
        if queue.back().is_some_and(|last| last.end > end) {
            queue.insert(queue.partition_point(|earlier| earlier.end <= end), held);
        } else {
            queue.push_back(held);
        }
    }

    /// Appends for a coordinator, and holds no answer. The batch is committed once the high watermark reaches the
    /// offset given.
    pub fn admit(&mut self, env: &E, mut batch: Checked) -> Result<(Offset, Appended), ErrorCode> {
        self.admit_if(env, &mut batch, |log, header| producers::check_epoch(&log.producers(), header))
    }

    pub fn admit_marker(&mut self, env: &E, marker: Marker) -> Result<(Offset, Appended), ErrorCode> {
        let admitted = self.admit_if(env, &mut marker.batch(env.wall_ms()), |log, _| {
            let is_open = log.open_transaction(marker.producer_id).is_some();
            producers::check_marker(&log.producers(), is_open, &marker).map(|()| Sequence::Next)
        });
        admitted.inspect(|_| self.unconfirmed.on_marker(&marker))
    }

    fn admit_if(
        &mut self,
        env: &E,
        batch: &mut Checked,
        check: impl FnOnce(&Log, &Header) -> Result<Sequence, ErrorCode>,
    ) -> Result<(Offset, Appended), ErrorCode> {
        let (now, now_ms) = (env.recent(), env.recent_wall_ms());
        if !self.log.takes_batches() {
            return Err(ErrorCode::KafkaStorageError);
        }
        let base_offset = match check(&self.log, &batch.header)? {
            Sequence::First if !self.store.admits_producer(&self.log, now_ms) => {
                return Err(ErrorCode::ThrottlingQuotaExceeded);
            }
            Sequence::First | Sequence::Next => {
                if let Some(time) = batch.log_append_time
                    && let earliest = self.store.earliest_append_time(&self.log)
                    && time < earliest
                {
                    batch.set_log_append_time(earliest.max(now_ms));
                }
                let appended = self.store.append(&self.log, &mut batch.bytes, batch.header, self.epoch, now_ms);
                let base_offset = appended.map_err(|_| ErrorCode::KafkaStorageError)?;
                self.isr.iter_mut().for_each(|isr| isr.on_append(self.log.next_offset(), || env.now()));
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

    /// Answers what is now safe, and what no longer can become so.
    pub fn release(&mut self, now: Duration, mut answer: impl FnMut(Token, Result<Appended, ErrorCode>)) {
        let (synced, committed) = (self.log.held_offset(), self.high_watermark());
        let seen = std::mem::replace(&mut self.seen_synced, synced);
        for (queue, reached) in [(&mut self.until_synced, synced), (&mut self.until_committed, committed)] {
            let unsynced = queue.range_mut(queue.partition_point(|held| held.end <= seen)..);
            unsynced.take_while(|held| held.end <= synced).for_each(|held| held.appended.synced_at = now);
            while let Some(held) = queue.pop_front_if(|held| held.end <= reached) {
                answer(held.token, Ok(held.appended));
            }
        }
        if !self.log.makes_progress() {
            self.fail_all(ErrorCode::KafkaStorageError, answer);
        } else if self.lacks_replicas() {
            let lasting = self.until_committed.iter().filter(|held| !held.may_defer);
            lasting.for_each(|held| answer(held.token, Err(ErrorCode::NotEnoughReplicasAfterAppend)));
            self.until_committed.retain(|held| held.may_defer);
        }
    }

    /// The batches stay in the log, and may yet be committed.
    pub fn fail_all(&mut self, code: ErrorCode, mut answer: impl FnMut(Token, Result<Appended, ErrorCode>)) {
        self.unconfirmed.take_all().for_each(|token| answer(token, Err(code)));
        self.until_synced
            .drain(..)
            .chain(self.until_committed.drain(..))
            .for_each(|held| answer(held.token, Err(code)));
    }

    /// Ends the waits that are past their time. Producers' batches go to `defer` instead, as they do when followers are
    /// slow: one that is on the leader's disk holds no memory, which its connection can so give to other partitions.
    pub fn expire(
        &mut self,
        now: Duration,
        mut time_out: impl FnMut(Token),
        mut defer: impl FnMut(Token, Uncommitted),
    ) {
        let is_stalled = self.until_committed.front().is_some_and(|held| held.appended.appended_at + STALL_TIME <= now);
        let (is_short, log) = (self.lacks_replicas(), &self.log);
        self.until_committed.retain(|&Held { end, deadline, may_defer, token, appended }| {
            if may_defer && (deadline <= now || is_short || (is_stalled && end <= log.held_offset())) {
                defer(token, Uncommitted { end, epoch: log.epoch_at(appended.base_offset), appended });
            } else if deadline <= now {
                time_out(token);
            } else {
                return true;
            }
            false
        });
    }

    /// Whether the mere passing of time can change anything.
    pub fn is_timing(&self) -> bool {
        !self.until_committed.is_empty() || self.isr.as_ref().is_some_and(|isr| isr.is_timing())
    }
}
