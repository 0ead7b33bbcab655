//! Whole records, headers included, into and out of batches.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;

use crate::config::{Compression, TopicConfig};
use crate::protocol::batch::{HEADER_LEN, Header};
use crate::protocol::compression::{Encoder, with_decompressed};
use crate::protocol::records::{MAX_STORED_LEN, nullable_bytes};
use crate::protocol::varint::{put_signed, read_i32, read_i64};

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
    let (mut plain, mut body) = (Vec::new(), Vec::new());
    for (delta, record) in (0..).zip(records) {
        body.clear();
        body.push(0); // No attributes.
        put_signed(&mut body, record.timestamp.wrapping_sub(base_timestamp));
        put_signed(&mut body, delta);
        put_nullable(&mut body, record.key.as_deref());
        put_nullable(&mut body, record.value.as_deref());
        put_signed(&mut body, record.headers.len() as i64);
        for (name, value) in &record.headers {
            put_nullable(&mut body, Some(name.as_bytes()));
            put_nullable(&mut body, value.as_deref());
        }
        put_nullable(&mut plain, Some(&body));
    }
    let mut header = Header {
        max_timestamp: records.iter().map(|record| record.timestamp).fold(base_timestamp, i64::max),
        producer_id: origin.producer_id,
        producer_epoch: origin.producer_epoch,
        base_sequence: origin.sequence,
        ..Header::new(records.len() as i32, base_timestamp)
    };
    header.set_compression(codec);
    let mut batch = vec![0; HEADER_LEN];
    Encoder::new(codec, &TopicConfig::default()).compress(&plain, &mut batch);
    header.seal(&mut batch);
    batch.into()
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

fn put_nullable(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_signed(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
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
