//! Reads a coordinator's partition back, record by record.

use std::rc::Rc;

use crate::env::Env;
use crate::protocol::batch::{HEADER_LEN, Header};
use crate::protocol::compression::with_decompressed;
use crate::protocol::marker::Marker;
use crate::protocol::records::Record;
use crate::storage::{Log, ReadLimit, Store};
use crate::types::Offset;

const BYTES_PER_READ: usize = 1 << 20;
/// About a millisecond of replay.
const BYTES_PER_TURN: usize = 256 << 10;
const MAX_DECOMPRESSED_BYTES: usize = 256 << 20;

pub trait Replay {
    /// `None` if the record cannot be understood.
    fn replay(&mut self, key: &[u8], value: Option<&[u8]>, written_ms: i64) -> Option<()>;

    /// For a record within a transaction, which counts only once its producer's next marker commits it.
    fn replay_pending(&mut self, _producer_id: i64, _key: &[u8], _value: Option<&[u8]>) -> Option<()> {
        None
    }

    fn replay_marker(&mut self, _marker: &Marker) {}
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoadError {
    #[error("the log cannot be read at offset {0}")]
    Unreadable(Offset),
    #[error("the batch at offset {0} is damaged, or holds a record in an unknown format")]
    Malformed(Offset),
}

/// Replays all that lies below `end`, and gives the number of records.
pub async fn load<E: Env>(
    env: &E,
    store: &Rc<Store<E>>,
    log: &Rc<Log>,
    end: Offset,
    machine: &mut impl Replay,
) -> Result<usize, LoadError> {
    let limit = ReadLimit { below: end, max_bytes: BYTES_PER_READ, at_least_one: true };
    let (mut next, mut count, mut work) = (Offset(0), 0, 0);
    loop {
        next = next.max(log.start_offset());
        if next >= end {
            return Ok(count);
        }
        let records = store.reader.read(log, next, limit).await.map_err(|_| LoadError::Unreadable(next))?;
        if records.is_empty() {
            // Only a gap is left.
            return Ok(count);
        }
        let bytes = records.copy(0, records.len());
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let header = replay_batch(&mut rest, machine).ok_or(LoadError::Malformed(next))?;
            next = header.next_offset();
            count += header.count as usize;
            work += header.len;
            if work >= BYTES_PER_TURN {
                work = 0;
                env.yield_now().await;
            }
        }
    }
}

/// Takes one batch from the front of `input`.
pub fn replay_batch(input: &mut &[u8], machine: &mut impl Replay) -> Option<Header> {
    let header = Header::parse(input).filter(|header| header.count >= 0)?;
    let batch = input.split_off(..header.len).filter(|&batch| header.crc_matches([batch]))?;
    if header.is_control() || header.count == 0 {
        Marker::read(batch).iter().for_each(|marker| machine.replay_marker(marker));
        return Some(header);
    }
    let replay = |mut records: &[u8]| {
        (0..header.count).try_for_each(|_| {
            let record = Record::read(&mut records)?;
            if header.is_transactional() {
                machine.replay_pending(header.producer_id, record.key?, record.value)
            } else {
                machine.replay(record.key?, record.value, header.max_timestamp)
            }
        })
    };
    with_decompressed(header.compression()?, &batch[HEADER_LEN..], MAX_DECOMPRESSED_BYTES, replay).ok()??;
    Some(header)
}
