//! The records inside a batch. kafka-protocol's decoder allocates whatever they claim, so we walk them ourselves.

use super::batch::{HEADER_LEN, Header};
use super::compression;
use super::refusal::Refusal;
use super::varint;
use crate::types::Offset;

/// No topic's limit on a batch can be set higher, so whatever was once accepted can be searched.
const MAX_STORED_LEN: usize = i32::MAX as usize;

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub timestamp_delta: i64,
    pub offset_delta: i32,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

impl<'a> Record<'a> {
    /// Takes one record from the front of `input`, or `None` unless its fields fill its length exactly.
    #[inline(always)]
    pub fn read(input: &mut &'a [u8]) -> Option<Self> {
        let body = &mut nullable_bytes(input)??;
        let _attributes = body.split_off_first()?;
        let timestamp_delta = varint::read_i64(body)?;
        let offset_delta = varint::read_i32(body)?;
        let key = nullable_bytes(body)?;
        let value = nullable_bytes(body)?;
        for _ in 0..u32::try_from(varint::read_i32(body)?).ok()? {
            let _name = nullable_bytes(body)??;
            let _value = nullable_bytes(body)?;
        }
        body.is_empty().then_some(Self { timestamp_delta, offset_delta, key, value })
    }

    /// The producer's time. The sum wraps, as it will in the consumer.
    pub fn create_time(&self, header: &Header) -> i64 {
        header.base_timestamp.wrapping_add(self.timestamp_delta)
    }
}

#[inline(always)]
fn nullable_bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match varint::read_i32(input)? {
        -1 => Some(None),
        len => input.split_off(..usize::try_from(len).ok()?).map(Some),
    }
}

/// The offset and time of the first record in a stored batch whose time is `timestamp` or later.
pub fn first_at_or_after(batch: &[u8], timestamp: i64) -> Result<Option<(Offset, i64)>, Refusal> {
    let damaged = || Refusal::corrupt("The stored batch is damaged.");
    let header = Header::parse(batch).ok_or_else(damaged)?;
    let batch = batch.get(..header.len).ok_or_else(damaged)?;
    if header.max_timestamp < timestamp {
        return Ok(None);
    }
    // The checksum vouches that these are the bytes whose decompressed size was once checked.
    let codec = header.compression().filter(|_| header.crc_matches([batch])).ok_or_else(damaged)?;
    let search = |mut records: &[u8]| {
        for _ in 0..header.count {
            let record = Record::read(&mut records).ok_or_else(damaged)?;
            let time = if header.is_log_append_time() { header.max_timestamp } else { record.create_time(&header) };
            if time >= timestamp {
                return Ok(Some((header.base_offset + i64::from(record.offset_delta), time)));
            }
        }
        Ok(None)
    };
    compression::with_decompressed(codec, &batch[HEADER_LEN..], MAX_STORED_LEN, search).map_err(|_| damaged())?
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::batch::{LOG_APPEND_TIME, stamp};
    use crate::protocol::testing::{BatchBuilder, CODECS, with_header};
    use crate::types::{ErrorCode, LeaderEpoch};

    fn out_of_order() -> BatchBuilder {
        [25, 90, 40].into_iter().fold(BatchBuilder::new(), |batch, time| batch.record(None, b"v", time))
    }

    #[test]
    fn a_search_by_time_finds_the_lowest_offset_and_not_the_nearest_time() {
        for codec in CODECS {
            let mut batch = out_of_order().compression(codec).build().to_vec();
            stamp(&mut batch, Offset(10), LeaderEpoch(0));
            let found = [25, 26, 90, 91].map(|time| first_at_or_after(&batch, time).unwrap());
            assert_eq!(found, [Some((Offset(10), 25)), Some((Offset(11), 90)), Some((Offset(11), 90)), None]);
        }
    }

    #[test]
    fn log_append_time_hides_the_times_of_the_records() {
        let batch = with_header(&out_of_order().build(), |header| {
            header.attributes |= LOG_APPEND_TIME;
            header.max_timestamp = 50;
        });
        assert_eq!(first_at_or_after(&batch, 30).unwrap(), Some((Offset(0), 50)));
        assert_eq!(first_at_or_after(&batch, 51).unwrap(), None);
    }

    #[test]
    fn a_cut_batch_is_corrupt() {
        let batch = out_of_order().build();
        for len in 0..batch.len() {
            assert_eq!(first_at_or_after(&batch[..len], 0).unwrap_err().code, ErrorCode::CorruptMessage);
        }
    }

    #[test]
    fn a_record_must_fill_its_length_exactly() {
        // Zigzag doubles each number, and writes -1 as 1.
        let reads = |record: &[u8]| Record::read(&mut &record[..]).is_some();
        assert!(reads(&[12, 0, 0, 0, 1, 1, 0]));
        assert!(reads(&[18, 0, 0, 0, 1, 1, 2, 2, b'h', 1]));
        assert!(!reads(&[14, 0, 0, 0, 1, 1, 0, 0]), "a byte left over");
        assert!(!reads(&[10, 0, 0, 0, 1, 1, 0]), "a field past the end");
        assert!(!reads(&[12, 0, 0, 0, 3, 1, 0]), "a key of length -2");
        assert!(!reads(&[12, 0, 0, 0, 1, 1, 1]), "a negative header count");
        assert!(!reads(&[16, 0, 0, 0, 1, 1, 2, 1, 1]), "a null header name");
    }
}
