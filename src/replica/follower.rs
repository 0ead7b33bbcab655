//! Puts a leader's batches into a follower's log, byte for byte.

use std::rc::Rc;

use bytes::Bytes;

use crate::env::Env;
use crate::protocol::batch::Header;
use crate::storage::{Log, Store};
use crate::types::{LeaderEpoch, LogEnd, Offset};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CopyError {
    #[error("a batch from the leader is cut short or fails its checksum")]
    Damaged,
    /// As in KAFKA-18723: it may come from a log that has been truncated and written again.
    #[error("a batch from the leader is of epoch {}, which does not fit the subscription or the log", .0.0)]
    WrongEpoch(LeaderEpoch),
    #[error("the log ends inside the leader's batch at {0}")]
    Overlap(Offset),
    #[error("the log takes no writes")]
    Unavailable,
}

pub fn log_end(log: &Log) -> LogEnd {
    LogEnd { epoch: log.last_epoch(), offset: log.next_offset() }
}

/// The batches before one that fails stay in the log. `epoch` is the one that was subscribed under, and
/// `high_watermark` the source's.
pub fn copy<E: Env>(
    store: &Rc<Store<E>>,
    log: &Rc<Log>,
    epoch: LeaderEpoch,
    mut batches: Bytes,
    high_watermark: Offset,
    now_ms: i64,
) -> Result<(), CopyError> {
    while !batches.is_empty() {
        let header = check(&batches, log_end(log), epoch)?;
        store.append_copy(log, batches.split_to(header.len), header, now_ms).map_err(|_| CopyError::Unavailable)?;
        if header.next_offset() <= high_watermark {
            store.note_old_copy(log, &header, now_ms);
        }
    }
    Ok(())
}

fn check(batches: &[u8], end: LogEnd, epoch: LeaderEpoch) -> Result<Header, CopyError> {
    let is_whole = |header: &Header| batches.get(..header.len).is_some_and(|batch| header.crc_matches([batch]));
    let is_placed = |header: &Header| header.base_offset >= Offset(0) && header.next_offset() < Offset(i64::MAX);
    match Header::parse(batches).filter(is_whole).filter(is_placed).ok_or(CopyError::Damaged)? {
        Header { leader_epoch, .. } if leader_epoch > epoch || Some(leader_epoch) < end.epoch => {
            Err(CopyError::WrongEpoch(leader_epoch))
        }
        Header { base_offset, .. } if base_offset < end.offset => Err(CopyError::Overlap(base_offset)),
        header => Ok(header),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::testing::BatchBuilder;

    fn batch(offset: i64, epoch: i32) -> Vec<u8> {
        let mut bytes = BatchBuilder::new().record(None, b"value", 1).build().to_vec();
        let header = Header::parse(&bytes).unwrap();
        Header { base_offset: Offset(offset), leader_epoch: LeaderEpoch(epoch), ..header }.seal(&mut bytes);
        bytes
    }

    fn verdict(batch: &[u8]) -> Result<i64, CopyError> {
        let end = LogEnd { epoch: Some(LeaderEpoch(3)), offset: Offset(10) };
        check(batch, end, LeaderEpoch(5)).map(|header| header.base_offset.0)
    }

    #[test]
    fn a_gap_is_taken_and_an_overlap_is_not() {
        assert_eq!([10, 70, 9].map(|at| verdict(&batch(at, 4))), [Ok(10), Ok(70), Err(CopyError::Overlap(Offset(9)))]);
    }

    #[test]
    fn a_batch_newer_than_the_subscription_or_older_than_the_log_is_dropped() {
        let wrong = |epoch| Err(CopyError::WrongEpoch(LeaderEpoch(epoch)));
        assert_eq!([2, 3, 5, 6].map(|epoch| verdict(&batch(10, epoch))), [wrong(2), Ok(10), Ok(10), wrong(6)]);
    }

    #[test]
    fn a_damaged_batch_is_not_copied() {
        let mut bytes = batch(10, 4);
        assert_eq!(verdict(&bytes[..bytes.len() - 1]), Err(CopyError::Damaged));
        *bytes.last_mut().unwrap() ^= 1;
        assert_eq!(verdict(&bytes), Err(CopyError::Damaged));
    }
}
