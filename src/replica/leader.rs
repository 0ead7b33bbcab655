//! A partition's leader: admits batches, and holds each acknowledgement until its batch is committed.

use std::collections::VecDeque;
use std::rc::Rc;

use super::producers::{self, Sequence};
use crate::env::Env;
use crate::protocol::validate::Checked;
use crate::storage::{Log, Store};
use crate::types::{ErrorCode, LeaderEpoch, Offset};

/// Far longer than clients go on retrying by default, so a producer idle for this long is safe to forget.
const RETRY_HORIZON_MS: i64 = 15 * 60 * 1000;
const SWEEP_INTERVAL_MS: i64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub base_offset: Offset,
    pub log_append_time: Option<i64>,
    pub log_start: Offset,
}

/// `Token` says whom to answer.
pub struct Leader<E: Env, Token> {
    pub store: Rc<Store<E>>,
    pub log: Rc<Log>,
    pub epoch: LeaderEpoch,
    /// In the order of the offsets that they wait for.
    held: VecDeque<(Offset, Token, Appended)>,
    swept_ms: i64,
}

impl<E: Env, Token> Leader<E, Token> {
    pub fn new(store: Rc<Store<E>>, log: Rc<Log>, epoch: LeaderEpoch) -> Self {
        Self { store, log, epoch, held: VecDeque::new(), swept_ms: 0 }
    }

    /// With one replica, what is on its disk is committed.
    pub fn high_watermark(&self) -> Offset {
        self.log.durable_offset()
    }

    /// `known` is the epoch that a client believes in, if it names one.
    pub fn check_readable(&self, known: Option<LeaderEpoch>) -> Result<(), ErrorCode> {
        match known {
            _ if !self.log.is_readable() => Err(ErrorCode::KafkaStorageError),
            Some(known) if known < self.epoch => Err(ErrorCode::FencedLeaderEpoch),
            Some(known) if known > self.epoch => Err(ErrorCode::UnknownLeaderEpoch),
            _ => Ok(()),
        }
    }

    /// Calls `answer` at once, or leaves the token for `release`.
    pub fn append(
        &mut self,
        batch: Checked,
        now_ms: i64,
        token: Token,
        answer: impl FnOnce(Token, Result<Appended, ErrorCode>),
    ) {
        match self.admit(batch, now_ms) {
            // A retry waits for its original too, and so may be due before batches that came between them.
            Ok((end, appended)) if end > self.high_watermark() => {
                let at = self.held.partition_point(|(earlier, ..)| *earlier <= end);
                self.held.insert(at, (end, token, appended));
            }
            done => answer(token, done.map(|(_, appended)| appended)),
        }
    }

    /// Appends and holds no answer. The batch is committed once the high watermark reaches the offset given.
    pub fn admit(&mut self, batch: Checked, now_ms: i64) -> Result<(Offset, Appended), ErrorCode> {
        let Checked { bytes, header, mut log_append_time } = batch;
        if !self.log.is_writable() {
            return Err(ErrorCode::KafkaStorageError);
        }
        if self.log.producers().len() >= producers::MAX_PRODUCERS && (now_ms - self.swept_ms).abs() > SWEEP_INTERVAL_MS
        {
            self.swept_ms = now_ms;
            self.log.forget_producers_idle_since(now_ms - RETRY_HORIZON_MS);
        }
        let sequence = producers::check(&self.log.producers(), &header)?;
        let base_offset = match sequence {
            Sequence::Next => self
                .store
                .append(&self.log, bytes, header, self.epoch, now_ms)
                .map_err(|_| ErrorCode::KafkaStorageError)?,
            Sequence::RetryOf(original) => {
                log_append_time = log_append_time.and(Some(original.max_timestamp));
                original.base_offset
            }
        };
        let end = base_offset + i64::from(header.last_offset_delta) + 1;
        Ok((end, Appended { base_offset, log_append_time, log_start: self.log.start_offset() }))
    }

    /// Answers what is now committed and, if the log takes no more writes, all the rest with `error`.
    pub fn release(&mut self, error: ErrorCode, mut answer: impl FnMut(Token, Result<Appended, ErrorCode>)) {
        let committed = self.high_watermark();
        while let Some((_, token, appended)) = self.held.pop_front_if(|(end, ..)| *end <= committed) {
            answer(token, Ok(appended));
        }
        if !self.log.is_writable() {
            self.held.drain(..).for_each(|(_, token, _)| answer(token, Err(error)));
        }
    }
}
