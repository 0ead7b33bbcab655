//! The records inside a batch. kafka-protocol's decoder allocates whatever they claim, so we walk them ourselves.

use super::batch::{HEADER_LEN, Header};
use super::compression::{self, DecompressError};
use super::refusal::Refusal;
use super::varint;
use crate::types::Offset;

/// No topic's limit on a batch can be set higher, so whatever was once accepted can be searched.
pub const MAX_STORED_LEN: usize = i32::MAX as usize;

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub timestamp_delta: i64,
    pub offset_delta: i32,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

pub type RecordHeader<'a> = (&'a str, Option<&'a [u8]>);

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
        let record = Self { timestamp_delta, offset_delta, key, value };
        if let [0] = body {
            return Some(record);
        }
        for _ in 0..u32::try_from(varint::read_i32(body)?).ok()? {
            let _name = nullable_bytes(body)??;
            let _value = nullable_bytes(body)?;
        }
        body.is_empty().then_some(record)
    }

    /// The producer's time. The sum wraps, as it will in the consumer.
    pub fn create_time(&self, header: &Header) -> i64 {
        header.base_timestamp.wrapping_add(self.timestamp_delta)
    }

    /// The time that a consumer sees.
    pub fn time(&self, header: &Header) -> i64 {
        if header.is_log_append_time() { header.max_timestamp } else { self.create_time(header) }
    }

    pub fn offset(&self, header: &Header) -> Offset {
        header.base_offset + i64::from(self.offset_delta)
    }
}

#[inline(always)]
pub fn nullable_bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    // Zigzag doubles a length, and makes the negative ones odd.
    match varint::read_u32(input)? {
        doubled if doubled % 2 == 0 => input.split_off(..doubled as usize / 2).map(Some),
        1 => Some(None),
        _ => None,
    }
}

/// Appends a record with no attributes.
pub fn put_record<'a>(out: &mut Vec<u8>, record: Record, headers: impl ExactSizeIterator<Item = RecordHeader<'a>>) {
    let mut body = vec![0];
    varint::put_signed(&mut body, record.timestamp_delta);
    varint::put_signed(&mut body, record.offset_delta.into());
    put_nullable(&mut body, record.key);
    put_nullable(&mut body, record.value);
    varint::put_signed(&mut body, headers.len() as i64);
    for (name, value) in headers {
        put_nullable(&mut body, Some(name.as_bytes()));
        put_nullable(&mut body, value);
    }
    put_nullable(out, Some(&body));
}

fn put_nullable(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    varint::put_signed(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}

pub(super) const MALFORMED: DecompressError = DecompressError::Malformed("they are not the records of a batch");

/// Lends `read` the records of a stored batch whose checksum has been checked, if they take at most `limit` bytes.
pub(super) fn with_plain<T>(
    header: &Header,
    batch: &[u8],
    limit: usize,
    read: impl FnOnce(&[u8]) -> Option<T>,
) -> Result<T, DecompressError> {
    let (codec, payload) = header.compression().zip(batch.get(HEADER_LEN..header.len)).ok_or(MALFORMED)?;
    compression::with_decompressed(codec, payload, limit, read)?.ok_or(MALFORMED)
}

/// Shows `visit` each record of such a batch, until it gives something.
pub fn find_map<T>(
    header: &Header,
    batch: &[u8],
    limit: usize,
    mut visit: impl FnMut(Record) -> Option<T>,
) -> Result<Option<T>, DecompressError> {
    with_plain(header, batch, limit, |mut plain| {
        for _ in 0..header.count {
            if let Some(found) = visit(Record::read(&mut plain)?) {
                return Some(Some(found));
            }
        }
        Some(None)
    })
}

/// The offset and time of the first record in a stored batch, from `start` on, whose time is `timestamp` or later.
pub fn first_at_or_after(batch: &[u8], start: Offset, timestamp: i64) -> Result<Option<(Offset, i64)>, Refusal> {
    search(batch, |offset, time| (offset >= start && time >= timestamp).then_some((offset, time)))
}

/// The largest time in a stored batch, from `start` on.
pub fn max_time(batch: &[u8], start: Offset) -> Result<Option<i64>, Refusal> {
    let mut largest = None;
    search(batch, |offset, time| {
        largest = largest.max((offset >= start).then_some(time));
        None::<()>
    })?;
    Ok(largest)
}

fn search<T>(batch: &[u8], mut visit: impl FnMut(Offset, i64) -> Option<T>) -> Result<Option<T>, Refusal> {
    let damaged = || Refusal::corrupt("The stored batch is damaged.");
    // The checksum vouches that these are the bytes whose decompressed size was once checked.
    let header = Header::parse(batch).filter(|header| header.crc_matches([batch])).ok_or_else(damaged)?;
    find_map(&header, batch, MAX_STORED_LEN, |record| visit(record.offset(&header), record.time(&header)))
        .map_err(|_| damaged())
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
            let found = [25, 26, 90, 91].map(|time| first_at_or_after(&batch, Offset(0), time).unwrap());
            assert_eq!(found, [Some((Offset(10), 25)), Some((Offset(11), 90)), Some((Offset(11), 90)), None]);
        }
    }

    #[test]
    fn log_append_time_hides_the_times_of_the_records() {
        let batch = with_header(&out_of_order().build(), |header| {
            header.attributes |= LOG_APPEND_TIME;
            header.max_timestamp = 50;
        });
        assert_eq!(first_at_or_after(&batch, Offset(0), 30).unwrap(), Some((Offset(0), 50)));
        assert_eq!(first_at_or_after(&batch, Offset(0), 51).unwrap(), None);
    }

    #[test]
    fn a_cut_batch_is_corrupt() {
        let batch = out_of_order().build();
        for len in 0..batch.len() {
            assert_eq!(first_at_or_after(&batch[..len], Offset(0), 0).unwrap_err().code, ErrorCode::CorruptMessage);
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
