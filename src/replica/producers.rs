//! Idempotence: tells a producer's next batch from a retry and from a gap, and fences old producers and coordinators.

use crate::protocol::batch::Header;
use crate::protocol::marker::Marker;
use crate::storage::{Producers, RecentBatch};
use crate::types::ErrorCode;

const NO_EPOCH: i16 = -1;

#[derive(Debug, PartialEq, Eq)]
pub enum Sequence {
    Next,
    /// The log does not know its producer.
    First,
    RetryOf(RecentBatch),
}

pub fn check(producers: &Producers, batch: &Header) -> Result<Sequence, ErrorCode> {
    if batch.producer_id < 0 {
        return Ok(Sequence::Next);
    }
    let Some(producer) = producers.get(batch.producer_id) else {
        // Its state may have expired, so any sequence is right (KIP-360).
        return if batch.producer_epoch < NO_EPOCH {
            Err(ErrorCode::InvalidProducerEpoch)
        } else {
            Ok(Sequence::First)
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
            match producer.recent.last() {
                Some(last) => last.last_sequence.checked_add(1).unwrap_or(0),
                None if producer.marker.is_some() => 0,
                // A truncation has left nothing of it but its open transaction.
                None => batch.base_sequence,
            }
        }
    };
    if batch.base_sequence == expected || producer.epoch == NO_EPOCH {
        Ok(Sequence::Next)
    } else {
        Err(ErrorCode::OutOfOrderSequenceNumber)
    }
}

/// For a coordinator's batch, which has no sequence.
pub fn check_epoch(producers: &Producers, batch: &Header) -> Result<Sequence, ErrorCode> {
    match check(producers, batch) {
        Ok(Sequence::RetryOf(_)) | Err(ErrorCode::OutOfOrderSequenceNumber) => Ok(Sequence::Next),
        other => other,
    }
}

/// A marker that comes again passes, and changes nothing.
pub fn check_marker(producers: &Producers, is_open: bool, marker: &Marker) -> Result<(), ErrorCode> {
    let Some(producer) = producers.get(marker.producer_id) else { return Ok(()) };
    // A transaction that is open at a bumped marker's own epoch is the one after that which it ends. The last
    // epoch cannot be bumped.
    let is_late = marker.is_v2 && is_open && marker.producer_epoch == producer.epoch && producer.epoch < i16::MAX;
    if marker.producer_epoch < producer.epoch || is_late {
        Err(ErrorCode::InvalidProducerEpoch)
    } else if producer.marker.as_ref().is_some_and(|last| marker.coordinator_epoch < last.coordinator_epoch) {
        Err(ErrorCode::TransactionCoordinatorFenced)
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::marker::Outcome;
    use crate::protocol::testing::BatchBuilder;
    use crate::types::Offset;

    fn two_records(id: i64, epoch: i16, sequence: i32) -> Header {
        let batch =
            BatchBuilder::new().record(None, b"a", 1).record(None, b"b", 1).producer(id, epoch, sequence).build();
        Header { base_offset: Offset(sequence.into()), ..Header::parse(&batch).unwrap() }
    }

    fn marker(producer_epoch: i16, is_v2: bool) -> Marker {
        Marker { producer_id: 7, producer_epoch, coordinator_epoch: 0, outcome: Outcome::Abort, is_v2 }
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
    fn an_unknown_producer_starts_anywhere_and_one_known_by_a_marker_at_zero() {
        assert_eq!(check(&after([]), &two_records(7, 3, 5)), Ok(Sequence::First));
        assert_eq!(check(&after([]), &two_records(7, -2, 0)), Err(ErrorCode::InvalidProducerEpoch));
        let producers = after([marker(3, false).batch(0).header]);
        assert_eq!(check(&producers, &two_records(7, 3, 5)), Err(ErrorCode::OutOfOrderSequenceNumber));
        assert_eq!(check(&producers, &two_records(7, 3, 0)), Ok(Sequence::Next));
    }

    #[test]
    fn a_producer_without_an_epoch_may_skip_sequences_and_still_retry() {
        let producers = after([two_records(7, NO_EPOCH, 0)]);
        assert_eq!(check(&producers, &two_records(7, NO_EPOCH, 9)), Ok(Sequence::Next));
        assert!(matches!(check(&producers, &two_records(7, NO_EPOCH, 0)), Ok(Sequence::RetryOf(_))));
    }

    #[test]
    fn a_transaction_of_the_last_epoch_can_be_ended() {
        let ends = |epoch| check_marker(&after([two_records(7, epoch, 0)]), true, &marker(epoch, true));
        assert_eq!([3, i16::MAX].map(ends), [Err(ErrorCode::InvalidProducerEpoch), Ok(())]);
    }
}
