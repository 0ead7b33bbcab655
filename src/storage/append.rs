//! Takes batches into a log's memory: a producer's on the leader, and the leader's on a follower.

use std::rc::Rc;

use bytes::Bytes;

use super::segment::Segment;
use super::state::LONGEST_GAP;
use super::{Log, Store, Unavailable};
use crate::env::Env;
use crate::protocol::batch::Header;
use crate::protocol::marker::Marker;
use crate::types::{LeaderEpoch, Offset};

impl<E: Env> Store<E> {
    /// Gives a checked batch its offsets. It is durable once `Log::durable_offset` has passed it. The bytes are
    /// taken only if they are stored.
    pub fn append(
        self: &Rc<Self>,
        log: &Rc<Log>,
        batch: &mut Bytes,
        mut header: Header,
        epoch: LeaderEpoch,
        now_ms: i64,
    ) -> Result<Offset, Unavailable> {
        (header.base_offset, header.leader_epoch) = (log.next_offset(), epoch);
        self.push(log, batch, &header, now_ms).map(|()| header.base_offset)
    }

    /// Appends a leader's batch byte for byte. It may follow a gap, but is refused if its offset or epoch goes back.
    pub fn append_copy(
        self: &Rc<Self>,
        log: &Rc<Log>,
        mut batch: Bytes,
        header: Header,
        now_ms: i64,
    ) -> Result<(), Unavailable> {
        if header.base_offset < log.next_offset() || Some(header.leader_epoch) < log.last_epoch() {
            return Err(Unavailable);
        }
        self.push(log, &mut batch, &header, now_ms)
    }

    /// No batch may get an earlier `LogAppendTime`, even if the clock says so, or another leader's was ahead.
    pub fn earliest_append_time(&self, log: &Log) -> i64 {
        log.state.borrow().segments.last().map_or(i64::MIN, |active| active.appended_ms)
    }

    fn push(
        self: &Rc<Self>,
        log: &Rc<Log>,
        batch: &mut Bytes,
        header: &Header,
        now_ms: i64,
    ) -> Result<(), Unavailable> {
        // Recovery skips the journal of a store that stopped cleanly.
        if !self.may_change(log) || log.is_paused() || !self.takes_batches(log) {
            return Err(Unavailable);
        }
        let marker = header.is_control().then(|| Marker::read(batch)).flatten();
        let producers_before = log.producers().len();
        let place = {
            let (mut state, config) = (log.state.borrow_mut(), log.config.borrow());
            let has_room =
                |active: &Segment| !active.is_full_for(header, &config, roll_jitter_ms(log, active.base), now_ms);
            if header.base_offset - state.next_offset > LONGEST_GAP {
                state.roll_at(header.base_offset, config.index_interval_bytes, now_ms);
            } else if !state.segments.last().is_some_and(has_room) {
                state.roll(config.index_interval_bytes, now_ms);
            }
            let place = state.end().expect("the log has a segment");
            if let Some(active) = state.segments.last()
                && (state.gaps_below > active.base || header.base_offset > state.next_offset)
            {
                self.note_digest(log, active, header);
            }
            log.tail.borrow_mut().push(place, state.next_offset, header, std::mem::take(batch));
            state.replay(header, marker, now_ms);
            if marker.is_some() {
                state.transactions.settle_below(log.committed_offset());
            }
            place
        };
        self.count_producers(log, log.producers().len().saturating_sub(producers_before));
        self.appended_ms.set(now_ms);
        self.promise_batch(log, place, header.len);
        log.room_bytes.update(|room| room.saturating_sub(header.len as u64));
        if place.position == 0 || log.room_bytes.get() == 0 {
            self.plan_cleaning(log);
        }
        self.mark_dirty(log, header.len);
        self.hold_appended(log, header);
        self.schedule(log);
        Ok(())
    }
}

/// Differs between segments and between partitions, yet needs no storing.
fn roll_jitter_ms(log: &Log, segment: Offset) -> i64 {
    let config = log.config.borrow();
    match config.segment_jitter_ms.min(config.segment_ms) {
        ..=0 => 0,
        most => {
            let seed = log.id.topic.0.as_u64_pair().0 ^ (log.id.index as u64) << 40 ^ segment.0 as u64;
            fastrand::Rng::with_seed(seed).i64(0..most)
        }
    }
}
