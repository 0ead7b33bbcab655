//! Takes batches into a log's memory: a producer's on the leader, and the leader's on a follower.

use std::rc::Rc;

use bytes::Bytes;

use super::log::Admission;
use super::{Log, Store, Unavailable};
use crate::env::Env;
use crate::protocol::batch::Header;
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
        log.state().segments.last().map_or(i64::MIN, |active| active.appended_ms)
    }

    fn push(
        self: &Rc<Self>,
        log: &Rc<Log>,
        batch: &mut Bytes,
        header: &Header,
        now_ms: i64,
    ) -> Result<(), Unavailable> {
        // Recovery skips the journal of a store that stopped cleanly.
        let is_admitted = log.takes_batches() && self.admission(log.is_internal) == Admission::Open;
        if !self.may_change(log) || log.is_paused() || !is_admitted {
            return Err(Unavailable);
        }
        let producers_before = log.producers().len();
        let place = log.make_room_for(header, now_ms);
        if let Some(active) = log.state().segments.last()
            && (log.state().gaps_below > active.base || header.base_offset > log.next_offset())
        {
            self.reader.digests.note(log, active, header);
        }
        log.push(place, header, std::mem::take(batch), now_ms);
        self.count_producers(log, log.producers().len().saturating_sub(producers_before));
        self.appended_ms.set(now_ms);
        self.space.promise_batch(log, place, header.len);
        self.cleaner.on_append(log, place, header.len);
        self.checkpoints.add(log, header.len);
        self.hold_appended(log, header);
        self.schedule(log);
        Ok(())
    }
}
