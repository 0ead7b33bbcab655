//! What retention and compaction may take from a log, judged against all that was sent to it.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kafka_protocol::records::{Record, RecordBatchDecoder};

use super::history::{Ledger, Sent};
use crate::config::Compression;
use crate::protocol::batch::{HEADER_LEN, Header};
use crate::protocol::compression::with_decompressed;
use crate::types::Offset;

/// The limits of the topic whose segments expire. A timestamp is either far older than the first, or new.
pub const RETENTION_MS: i64 = 3_600_000;
pub const RETENTION_BYTES: u64 = 9000;

/// Goes through kafka-protocol, so that our own reader of records is not its own judge.
pub fn decode(batch: &[u8]) -> Vec<Record> {
    let mut header = Header::parse(batch).unwrap();
    assert!(header.crc_matches([batch]), "the batch at {} fails its checksum", header.base_offset);
    let join = |records: &[u8]| [&batch[..HEADER_LEN], records].concat();
    let mut plain = with_decompressed(header.compression().unwrap(), &batch[HEADER_LEN..], 1 << 20, join).unwrap();
    header.set_compression(Compression::None);
    header.seal(&mut plain);
    RecordBatchDecoder::decode(&mut Bytes::from(plain)).unwrap().records
}

impl Ledger {
    fn keyed_records(&self) -> impl Iterator<Item = &Record> {
        self.sent.iter().flat_map(|sent| &sent.keyed)
    }

    /// The map model: each key's last record.
    pub fn latest(&self) -> BTreeMap<&Option<Bytes>, &Record> {
        self.latest_below(Offset(i64::MAX))
    }

    pub fn latest_below(&self, end: Offset) -> BTreeMap<&Option<Bytes>, &Record> {
        self.keyed_records().filter(|record| record.offset < end.0).map(|record| (&record.key, record)).collect()
    }

    /// Checks batches of a compacted log. Gives the offset after them, and the offsets that they lack.
    pub fn check_compacted(&self, from: Offset, mut bytes: &[u8]) -> (Offset, Vec<Offset>) {
        let (mut expected, mut next, mut missing) = (self.since(from).iter(), from, Vec::new());
        while let Some(header) = Header::parse(bytes) {
            let batch = bytes.split_off(..header.len).unwrap();
            let sent = loop {
                let sent = expected.next().unwrap_or_else(|| panic!("nobody sent a batch at {}", header.base_offset));
                if sent.header.base_offset == header.base_offset {
                    break sent;
                }
                missing.extend(&sent.keyed);
            };
            if batch != sent.bytes {
                missing.extend(lacking(sent, &header, batch));
            }
            next = header.next_offset();
        }
        assert!(bytes.is_empty(), "stray bytes at {next}");
        let latest = if missing.is_empty() { BTreeMap::new() } else { self.latest() };
        for record in &missing {
            let may_go = record.value.is_none() || latest[&record.key].offset > record.offset;
            let may_go = may_go || self.excused.contains(&Offset(record.offset));
            assert!(may_go, "the last record of its key, at {}, is gone", record.offset);
        }
        (next, missing.iter().map(|record| Offset(record.offset)).collect())
    }

    /// Checks what a whole log lacked, read while nothing cleaned it.
    pub fn check_whole(&self, start: Offset, missing: &BTreeSet<Offset>) {
        assert!(self.gone.range(start..).all(|offset| missing.contains(offset)), "a record has come back");
        let latest = self.latest();
        for record in self.keyed_records().filter(|record| record.offset >= start.0) {
            let is_deleted = missing.contains(&Offset(latest[&record.key].offset));
            assert!(
                !is_deleted || missing.contains(&Offset(record.offset)),
                "{} outlived its tombstone",
                record.offset
            );
        }
    }

    pub fn check_start(&self, start: Offset) {
        assert!(start >= self.start, "the start went back from {} to {start}", self.start);
        let mut remaining = 0;
        for sent in self.since(self.trimmed.max(self.start)).iter().rev() {
            let has_expired = sent.header.max_timestamp < RETENTION_MS || remaining >= RETENTION_BYTES;
            let is_new = start > self.trimmed && sent.header.base_offset < start;
            assert!(!is_new || has_expired, "the batch at {} had not expired", sent.header.base_offset);
            remaining += sent.bytes.len() as u64;
        }
    }
}

/// The records that a rewritten batch has lost. All else in it must be as it was sent.
fn lacking<'a>(sent: &'a Sent, header: &Header, batch: &[u8]) -> Vec<&'a Record> {
    let fixed = |h: &Header| (h.last_offset_delta, h.leader_epoch, h.producer_id, h.producer_epoch, h.base_sequence);
    assert_eq!(fixed(header), fixed(&sent.header));
    let kept = decode(batch);
    assert!(kept.is_empty() || header.compression() == sent.header.compression());
    assert!(kept.iter().map(|record| record.timestamp).max().is_none_or(|newest| newest == header.max_timestamp));
    let seen = |r: &Record| (r.offset, r.timestamp, r.key.clone(), r.value.clone(), r.headers.clone());
    let (same, lost): (Vec<_>, _) = sent.keyed.iter().partition(|sent| kept.iter().any(|r| r.offset == sent.offset));
    assert!(same.into_iter().map(seen).eq(kept.iter().map(seen)), "a record at {} has changed", header.base_offset);
    lost
}
