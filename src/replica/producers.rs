//! Idempotence: tells a producer's next batch from a retry and from a gap, and fences old producers and coordinators.

use crate::protocol::batch::Header;
use crate::protocol::marker::Marker;
use crate::storage::{MAX_PRODUCERS, Producers, RecentBatch};
use crate::types::ErrorCode;

#[derive(Debug, PartialEq, Eq)]
pub enum Sequence {
    Next,
    RetryOf(RecentBatch),
}

pub fn check(producers: &Producers, batch: &Header) -> Result<Sequence, ErrorCode> {
    if batch.producer_id < 0 {
        return Ok(Sequence::Next);
    }
    let Some(producer) = producers.get(batch.producer_id) else {
        // Its state may have expired, so any sequence is right (KIP-360).
        return if producers.len() < MAX_PRODUCERS {
            Ok(Sequence::Next)
        } else {
            Err(ErrorCode::ThrottlingQuotaExceeded)
        };
    };
    let expected = match batch.producer_epoch.cmp(&producer.epoch) {
        std::cmp::Ordering::Less => return Err(ErrorCode::InvalidProducerEpoch),
        std::cmp::Ordering::Greater => 0,
        std::cmp::Ordering::Equal => {
            let sequences = (batch.base_sequence, batch.last_sequence());
            if let Some(original) = producer.recent.iter().find(|b| (b.first_sequence, b.last_sequence) == sequences) {
                return Ok(Sequence::RetryOf(*original));
            }
            // A marker alone does not say how far its producer had come before it was forgotten.
            producer.recent.back().map_or(batch.base_sequence, |last| last.last_sequence.checked_add(1).unwrap_or(0))
        }
    };
    if batch.base_sequence == expected { Ok(Sequence::Next) } else { Err(ErrorCode::OutOfOrderSequenceNumber) }
}

/// For a coordinator's batch, which has no sequence.
pub fn check_epoch(producers: &Producers, batch: &Header) -> Result<Sequence, ErrorCode> {
    match check(producers, batch) {
        Ok(_) | Err(ErrorCode::OutOfOrderSequenceNumber) => Ok(Sequence::Next),
        refused => refused,
    }
}

/// A marker that comes again passes, and changes nothing.
pub fn check_marker(producers: &Producers, is_open: bool, marker: &Marker) -> Result<(), ErrorCode> {
    let Some(producer) = producers.get(marker.producer_id) else { return Ok(()) };
    // A transaction that is open at a bumped marker's own epoch is the one after that which it ends.
    let is_late = marker.is_v2 && is_open && marker.producer_epoch == producer.epoch;
    if marker.producer_epoch < producer.epoch || is_late {
        Err(ErrorCode::InvalidProducerEpoch)
    } else if producer.marker.is_some_and(|last| marker.coordinator_epoch < last.coordinator_epoch) {
        Err(ErrorCode::TransactionCoordinatorFenced)
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::testing::BatchBuilder;
    use crate::types::Offset;

    fn two_records(id: i64, epoch: i16, sequence: i32) -> Header {
        let batch =
            BatchBuilder::new().record(None, b"a", 1).record(None, b"b", 1).producer(id, epoch, sequence).build();
        Header { base_offset: Offset(sequence.into()), ..Header::parse(&batch).unwrap() }
    }

    fn after(batches: impl IntoIterator<Item = Header>) -> Producers {
        let mut producers = Producers::default();
        batches.into_iter().for_each(|batch| producers.replay(&batch, None, 0));
        producers
    }

    #[test]
    fn only_the_last_five_batches_count_as_retries() {
        let producers = after((0..6).map(|n| two_records(7, 0, 2 * n)));
        let retry = check(&producers, &two_records(7, 0, 2));
        assert!(matches!(retry, Ok(Sequence::RetryOf(RecentBatch { base_offset: Offset(2), .. }))));
        assert_eq!(check(&producers, &two_records(7, 0, 0)), Err(ErrorCode::OutOfOrderSequenceNumber));
        assert_eq!(check(&producers, &two_records(7, 0, 12)), Ok(Sequence::Next));
    }

    #[test]
    fn sequences_wrap_between_batches_and_inside_one() {
        assert_eq!(check(&after([two_records(7, 0, i32::MAX - 1)]), &two_records(7, 0, 0)), Ok(Sequence::Next));
        assert_eq!(check(&after([two_records(7, 0, i32::MAX)]), &two_records(7, 0, 1)), Ok(Sequence::Next));
    }

    #[test]
    fn a_new_epoch_starts_at_zero_and_an_old_one_is_refused() {
        let producers = after([two_records(7, 3, 40)]);
        assert_eq!(check(&producers, &two_records(7, 4, 0)), Ok(Sequence::Next));
        assert_eq!(check(&producers, &two_records(7, 4, 42)), Err(ErrorCode::OutOfOrderSequenceNumber));
        assert_eq!(check(&producers, &two_records(7, 2, 42)), Err(ErrorCode::InvalidProducerEpoch));
    }

    #[test]
    fn a_full_partition_throttles_only_new_producers() {
        let first = two_records(0, 0, 0);
        let producers = after((0..MAX_PRODUCERS as i64).map(|producer_id| Header { producer_id, ..first }));
        assert_eq!(check(&producers, &two_records(5, 0, 2)), Ok(Sequence::Next));
        assert_eq!(check(&producers, &two_records(1 << 40, 0, 0)), Err(ErrorCode::ThrottlingQuotaExceeded));
    }
}
