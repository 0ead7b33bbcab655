//! Whole records, headers included, into and out of batches.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;

use crate::config::Compression;
use crate::protocol::batch::{HEADER_LEN, Header};
use crate::protocol::compression::with_decompressed;
use crate::protocol::records::{self, MAX_STORED_LEN, nullable_bytes, put_record};
use crate::protocol::varint::{read_i32, read_i64};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub timestamp: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    /// A name may come more than once.
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

/// Who sends a batch, and the sequence number of its first record.
#[derive(Clone, Copy)]
pub struct Origin {
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub sequence: i32,
}

/// `records` must not be empty.
pub fn pack(records: &[Record], origin: Origin, codec: Compression) -> Bytes {
    let base_timestamp = records[0].timestamp;
    let mut plain = Vec::new();
    for (offset_delta, Record { timestamp, key, value, headers }) in (0..).zip(records) {
        let (timestamp_delta, key, value) = (timestamp.wrapping_sub(base_timestamp), key.as_deref(), value.as_deref());
        let headers = headers.iter().map(|(name, value)| (name.as_str(), value.as_deref()));
        put_record(&mut plain, records::Record { timestamp_delta, offset_delta, key, value }, headers);
    }
    let header = Header {
        max_timestamp: records.iter().map(|record| record.timestamp).fold(base_timestamp, i64::max),
        producer_id: origin.producer_id,
        producer_epoch: origin.producer_epoch,
        base_sequence: origin.sequence,
        ..Header::new(records.len() as i32, base_timestamp)
    };
    header.pack(&plain, codec).into()
}

/// Checks a whole batch, and gives its records with their offsets.
pub fn unpack(header: &Header, batch: &[u8]) -> Result<Vec<(i64, Record)>> {
    ensure!(header.crc_matches([batch]), "the batch fails its checksum");
    let codec = header.compression().context("the batch has an unknown codec")?;
    let records = with_decompressed(codec, &batch[HEADER_LEN..], MAX_STORED_LEN, |mut plain| {
        let records: Option<Vec<_>> = (0..header.count).map(|_| read(header, &mut plain)).collect();
        records.filter(|_| plain.is_empty())
    });
    records?.context("the batch's records are malformed")
}

fn read(header: &Header, input: &mut &[u8]) -> Option<(i64, Record)> {
    let owned = |body: &mut &[u8]| Some(nullable_bytes(body)?.map(<[u8]>::to_vec));
    let body = &mut nullable_bytes(input)??.get(1..)?;
    let created = header.base_timestamp.wrapping_add(read_i64(body)?);
    let timestamp = if header.is_log_append_time() { header.max_timestamp } else { created };
    let offset = header.base_offset + read_i32(body)?.into();
    let (key, value) = (owned(body)?, owned(body)?);
    let headers = (0..read_i32(body)?).map(|_| Some((String::from_utf8_lossy(&owned(body)??).into(), owned(body)?)));
    Some((offset.0, Record { timestamp, key, value, headers: headers.collect::<Option<_>>()? }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::testing::CODECS;

    #[test]
    fn records_come_back_as_packed_and_damage_is_noticed() {
        let headers = vec![("h".to_owned(), None), ("h".to_owned(), Some(vec![0xff]))];
        let first = Record { timestamp: 9, key: Some(Vec::new()), value: None, headers };
        let second = Record { timestamp: 4, value: Some(b"v".to_vec()), ..Record::default() };
        for codec in CODECS {
            let origin = Origin { producer_id: 1, producer_epoch: 0, sequence: 0 };
            let mut batch = pack(&[first.clone(), second.clone()], origin, codec).to_vec();
            let header = Header::parse(&batch).unwrap();
            assert_eq!(unpack(&header, &batch).unwrap(), [(0, first.clone()), (1, second.clone())]);
            batch[HEADER_LEN] ^= 1;
            assert!(unpack(&header, &batch).is_err());
        }
    }
}
