//! Takes batches into a log's memory: a producer's on the leader, and the leader's on a follower.

use std::rc::Rc;

use bytes::Bytes;

use super::Store;
use crate::env::Env;
use crate::protocol::batch::Header;
use crate::storage::log::Admission;
use crate::storage::producers::RETRY_HORIZON_MS;
use crate::storage::{Log, Unavailable};
use crate::types::{LeaderEpoch, Offset};

impl<E: Env> Store<E> {
    /// Gives a checked batch its offsets. It is durable once `Log::durable_offset` has passed it. The bytes are
    /// taken only if they are stored.
    pub fn append(
        &self,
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
    pub fn append_copy(&self, log: &Rc<Log>, mut batch: Bytes, header: Header, now_ms: i64) -> Result<(), Unavailable> {
        if header.base_offset < log.next_offset() || Some(header.leader_epoch) < log.last_epoch() {
            return Err(Unavailable);
        }
        self.push(log, &mut batch, &header, now_ms)
    }

    /// For a batch that was committed before this replica had it. It may be years old, and only its timestamp can tell.
    pub fn note_old_copy(&self, log: &Log, batch: &Header, now_ms: i64) {
        let written_ms = batch.max_timestamp.clamp(now_ms - RETRY_HORIZON_MS, now_ms);
        if batch.producer_id >= 0 && batch.max_timestamp >= 0 {
            log.edit(|state| state.producers.backdate(batch.producer_id, written_ms));
        }
    }

    fn push(&self, log: &Rc<Log>, batch: &mut Bytes, header: &Header, now_ms: i64) -> Result<(), Unavailable> {
        let is_admitted = log.takes_batches() && self.cx.admission(log.is_internal) == Admission::Open;
        // A stop refuses too, since recovery skips the journal of a store that stopped cleanly.
        if !self.cx.may_change(log) || log.is_paused() || !is_admitted {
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
        self.producers.add(log, log.producers().len().saturating_sub(producers_before));
        self.cx.appended_ms.set(now_ms);
        self.cx.space.promise_batch(log, place, header.len);
        self.cleaner.on_append(log, place, header.len);
        self.cx.checkpoints.add(log, header.len);
        self.unsynced.after_append(log, header);
        self.writer.schedule(log);
        Ok(())
    }
}
