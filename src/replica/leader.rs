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
use crate::storage::{Log, MAX_PRODUCERS, Store};
use crate::types::{ErrorCode, LeaderEpoch, Offset};

/// Far longer than clients go on retrying by default, so a producer idle for this long is safe to forget.
const RETRY_HORIZON_MS: i64 = 15 * 60 * 1000;
const SWEEP_INTERVAL_MS: i64 = 1000;
/// Its sender then tries again.
const MARKER_TIMEOUT: Duration = Duration::from_secs(30);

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

struct Held<Token> {
    end: Offset,
    deadline: Duration,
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
    swept_ms: i64,
    seen_synced: Offset,
}

impl<E: Env, Token> Leader<E, Token> {
    pub fn new(store: Rc<Store<E>>, log: Rc<Log>, epoch: LeaderEpoch) -> Self {
        let (epoch_start, until_synced, until_committed) = (log.next_offset(), VecDeque::new(), VecDeque::new());
        let (unconfirmed, seen_synced) = (Unconfirmed::new(), log.held_offset());
        Self {
            store,
            log,
            epoch,
            epoch_start,
            isr: None,
            until_synced,
            until_committed,
            unconfirmed,
            swept_ms: 0,
            seen_synced,
        }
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

    /// Calls `answer` at once, or leaves the token for `release`.
    pub fn append(
        &mut self,
        env: &E,
        batch: Checked,
        acks: Acks,
        token: Token,
        answer: impl FnOnce(Token, Result<Appended, ErrorCode>),
    ) {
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
        self.hold(env, admitted, acks, token, answer);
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
        self.hold(env, admitted, Acks::All { timeout: MARKER_TIMEOUT }, token, answer);
    }

    /// Answers once the batch that ends at the admitted offset is as safe as was asked.
    pub fn hold(
        &mut self,
        env: &E,
        admitted: Result<(Offset, Appended), ErrorCode>,
        acks: Acks,
        token: Token,
        answer: impl FnOnce(Token, Result<Appended, ErrorCode>),
    ) {
        let (end, appended) = match admitted {
            Ok(admitted) => admitted,
            Err(code) => return answer(token, Err(code)),
        };
        let (queue, reached, deadline) = match acks {
            Acks::All { timeout } if self.isr.is_some() => {
                (&mut self.until_committed, self.log.committed_offset(), env.now() + timeout)
            }
            _ => (&mut self.until_synced, self.log.held_offset(), Duration::MAX),
        };
        if end <= reached {
            return answer(token, Ok(appended));
        }
        // A retry waits for its original too, and so may be due before batches that came between them.
        let held = Held { end, deadline, token, appended };
        if queue.back().is_some_and(|last| last.end > end) {
            queue.insert(queue.partition_point(|earlier| earlier.end <= end), held);
        } else {
            queue.push_back(held);
        }
    }

    /// Appends for a coordinator, and holds no answer. The batch is committed once the high watermark reaches the
    /// offset given.
    pub fn admit(&mut self, env: &E, batch: Checked) -> Result<(Offset, Appended), ErrorCode> {
        self.admit_if(env, batch, |log, header| producers::check_epoch(&log.producers(), header))
    }

    pub fn admit_marker(&mut self, env: &E, marker: Marker) -> Result<(Offset, Appended), ErrorCode> {
        let admitted = self.admit_if(env, marker.batch(env.wall_ms()), |log, _| {
            let is_open = log.open_transaction(marker.producer_id).is_some();
            producers::check_marker(&log.producers(), is_open, &marker).map(|()| Sequence::Next)
        });
        admitted.inspect(|_| self.unconfirmed.on_marker(&marker))
    }

    fn admit_if(
        &mut self,
        env: &E,
        batch: Checked,
        check: impl FnOnce(&Log, &Header) -> Result<Sequence, ErrorCode>,
    ) -> Result<(Offset, Appended), ErrorCode> {
        let (Checked { bytes, header, mut log_append_time }, now, now_ms) = (batch, env.recent(), env.recent_wall_ms());
        if !self.log.takes_batches() {
            return Err(ErrorCode::KafkaStorageError);
        }
        if self.log.producers().len() >= MAX_PRODUCERS && (now_ms - self.swept_ms).abs() > SWEEP_INTERVAL_MS {
            self.swept_ms = now_ms;
            self.log.forget_producers_idle_since(now_ms - RETRY_HORIZON_MS);
        }
        let base_offset = match check(&self.log, &header)? {
            Sequence::Next => {
                let appended = self.store.append(&self.log, bytes, header, self.epoch, now_ms);
                let base_offset = appended.map_err(|_| ErrorCode::KafkaStorageError)?;
                self.isr.iter_mut().for_each(|isr| isr.on_append(self.log.next_offset(), || env.now()));
                base_offset
            }
            Sequence::RetryOf(original) => {
                log_append_time = log_append_time.and(Some(original.max_timestamp));
                original.base_offset
            }
        };
        let end = base_offset + i64::from(header.last_offset_delta) + 1;
        let log_start = self.log.start_offset();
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
            let code = ErrorCode::NotEnoughReplicasAfterAppend;
            self.until_committed.drain(..).for_each(|held| answer(held.token, Err(code)));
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

    pub fn expire(&mut self, now: Duration, mut answer: impl FnMut(Token, Result<Appended, ErrorCode>)) {
        if self.until_committed.iter().any(|held| held.deadline <= now) {
            let (late, waiting) = self.until_committed.drain(..).partition(|held| held.deadline <= now);
            self.until_committed = waiting;
            late.into_iter().for_each(|held: Held<Token>| answer(held.token, Err(ErrorCode::RequestTimedOut)));
        }
    }

    /// Whether the mere passing of time can change anything.
    pub fn is_timing(&self) -> bool {
        !self.until_committed.is_empty() || self.isr.as_ref().is_some_and(|isr| isr.is_timing())
    }
}
