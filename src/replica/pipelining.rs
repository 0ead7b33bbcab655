//! Kafka judges a connection's produces one at a time. Here they overlap, so a batch may be judged early, and be
//! refused for a cause that has passed by its turn. Such a batch goes back to its connection, which sends it again once
//! all before it are answered. So do the connection's later batches for that partition, which must not overtake it.

use std::sync::atomic::{AtomicU32, Ordering};

use rustc_hash::FxHashMap;

use crate::types::{ErrorCode, PartitionId};

/// Where a batch's request stands among those in flight on its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    First,
    Behind,
    /// It was sent back, and is first now.
    Again,
}

#[derive(Clone, Copy, Debug)]
pub struct PipelinePosition {
    connection: u32,
    place: Place,
    /// What the connection's batch before this one was refused with, if that one is to be sent again.
    earlier_refusal: Option<ErrorCode>,
}

impl PipelinePosition {
    /// For the first request in flight on a connection that has had none before.
    pub fn of_new_connection() -> Self {
        static CONNECTIONS: AtomicU32 = AtomicU32::new(0);
        Self::new(CONNECTIONS.fetch_add(1, Ordering::Relaxed), Place::First)
    }

    fn new(connection: u32, place: Place) -> Self {
        Self { connection, place, earlier_refusal: None }
    }

    pub fn behind(self) -> Self {
        Self::new(self.connection, Place::Behind)
    }

    pub fn again(self) -> Self {
        Self::new(self.connection, Place::Again)
    }

    pub fn is_behind(self) -> bool {
        self.place == Place::Behind
    }
}

#[derive(Default)]
struct Deferred {
    batches: usize,
    refusal: Option<ErrorCode>,
}

/// The batches that a shard has sent back. They are produces in flight, which so bound this table.
#[derive(Default)]
pub struct Deferrals(FxHashMap<(u32, PartitionId), Deferred>);

impl Deferrals {
    /// Whether a batch that has just arrived is to be judged. If not, it must be sent back.
    #[inline]
    pub fn admit(&mut self, id: PartitionId, position: &mut PipelinePosition) -> bool {
        if self.0.is_empty() {
            return true;
        }
        let Some(deferred) = self.0.get_mut(&(position.connection, id)) else { return true };
        if position.is_behind() {
            deferred.batches += 1;
            return false;
        }
        position.earlier_refusal = deferred.refusal.take();
        deferred.batches -= 1;
        if deferred.batches == 0 {
            self.withdraw(id, *position);
        }
        true
    }

    /// Gives the answer for a batch that was refused with `code`, or `None` if it must be sent back.
    pub fn refuse(&mut self, id: PartitionId, position: PipelinePosition, code: ErrorCode) -> Option<ErrorCode> {
        let key = (position.connection, id);
        if position.is_behind() {
            let first = Deferred { batches: 0, refusal: Some(code).filter(ErrorCode::is_retriable) };
            self.0.entry(key).or_insert(first).batches += 1;
            return None;
        }
        // The gap is of the broker's making, and the cause of it stood while this batch was here. Told of a gap,
        // librdkafka numbers all its unanswered batches anew, also those that are stored.
        let code = position.earlier_refusal.filter(|_| code == ErrorCode::OutOfOrderSequenceNumber).unwrap_or(code);
        if let Some(deferred) = self.0.get_mut(&key) {
            deferred.refusal = Some(code).filter(ErrorCode::is_retriable);
        }
        Some(code)
    }

    /// None of the connection's batches will come again.
    pub fn withdraw(&mut self, id: PartitionId, position: PipelinePosition) {
        self.0.remove(&(position.connection, id));
        self.0.shrink_to(4 * self.0.len());
    }
}

#[cfg(test)]
mod tests {
    use super::Place::*;
    use super::*;
    use crate::types::ErrorCode::*;

    fn partition(index: i32) -> PartitionId {
        PartitionId { index, ..PartitionId::default() }
    }

    /// `None` if the batch is sent back.
    fn offer(table: &mut Deferrals, place: Place, verdict: Result<(), ErrorCode>) -> Option<Result<(), ErrorCode>> {
        let mut position = PipelinePosition::new(1, place);
        table.admit(partition(0), &mut position).then_some(())?;
        verdict.map_or_else(|code| table.refuse(partition(0), position, code).map(Err), |()| Some(Ok(())))
    }

    #[test]
    fn a_batch_that_is_refused_early_holds_back_only_its_connections_later_ones_for_its_partition() {
        let table = &mut Deferrals::default();
        assert_eq!(offer(table, First, Err(NotEnoughReplicas)), Some(Err(NotEnoughReplicas)));
        assert_eq!(offer(table, Behind, Err(NotEnoughReplicas)), None);
        assert_eq!(offer(table, Behind, Ok(())), None);
        assert!(table.admit(partition(1), &mut PipelinePosition::new(1, Behind)));
        assert!(table.admit(partition(0), &mut PipelinePosition::new(2, Behind)));
        assert_eq!(offer(table, Again, Ok(())), Some(Ok(())));
        assert_eq!(offer(table, Again, Err(OutOfOrderSequenceNumber)), Some(Err(OutOfOrderSequenceNumber)));
        assert!(table.0.is_empty());
    }

    #[test]
    fn batches_behind_one_that_is_refused_again_share_its_answer_if_that_is_to_retry() {
        for (refusal, shared) in
            [(NotLeaderOrFollower, NotLeaderOrFollower), (InvalidTxnState, OutOfOrderSequenceNumber)]
        {
            let table = &mut Deferrals::default();
            assert_eq!([0; 3].map(|_| offer(table, Behind, Err(NotEnoughReplicas))), [None; 3]);
            assert_eq!(offer(table, Again, Err(refusal)), Some(Err(refusal)));
            assert_eq!([0; 2].map(|_| offer(table, Again, Err(OutOfOrderSequenceNumber))), [Some(Err(shared)); 2]);
        }
    }
}
