//! Record batches and responses for tests.

use bytes::Bytes;
use kafka_protocol::messages::ResponseHeader;
use kafka_protocol::protocol::{Encodable, HeaderVersion};

pub use super::batch::CODECS;
use super::batch::{Header, TRANSACTIONAL};
use super::records::{Record, RecordHeader, put_record};
use crate::config::Compression;

/// Builds a batch as a producer would send it.
#[derive(Clone, Debug)]
pub struct BatchBuilder {
    header: Header,
    records: Vec<u8>,
}

impl BatchBuilder {
    pub fn new() -> Self {
        Self { header: Header::new(0, -1), records: Vec::new() }
    }

    pub fn record(self, key: Option<&[u8]>, value: &[u8], timestamp: i64) -> Self {
        self.full_record(key, Some(value), timestamp, &[])
    }

    pub fn full_record(
        mut self,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        time: i64,
        headers: &[RecordHeader],
    ) -> Self {
        let header = &mut self.header;
        if header.count == 0 {
            header.base_timestamp = time;
        }
        header.max_timestamp = header.max_timestamp.max(time);
        header.last_offset_delta += 1;
        header.count += 1;
        let (timestamp_delta, offset_delta) = (time.wrapping_sub(header.base_timestamp), header.last_offset_delta);
        put_record(&mut self.records, Record { timestamp_delta, offset_delta, key, value }, headers.iter().copied());
        self
    }

    pub fn producer(mut self, id: i64, epoch: i16, sequence: i32) -> Self {
        self.header = Header { producer_id: id, producer_epoch: epoch, base_sequence: sequence, ..self.header };
        self
    }

    pub fn transactional(mut self) -> Self {
        self.header.attributes |= TRANSACTIONAL;
        self
    }

    pub fn compression(mut self, codec: Compression) -> Self {
        self.header.set_compression(codec);
        self
    }

    /// Changes the records added so far, as they are before compression.
    pub fn edit_records(mut self, edit: impl FnOnce(&mut Vec<u8>)) -> Self {
        edit(&mut self.records);
        self
    }

    pub fn build(self) -> Bytes {
        self.header.pack(&self.records, self.header.compression().unwrap()).into()
    }
}

/// A copy of `batch` with its header changed, and its length and checksum made right again.
pub fn with_header(batch: &[u8], edit: impl FnOnce(&mut Header)) -> Bytes {
    let (mut header, mut batch) = (Header::parse(batch).unwrap(), batch.to_vec());
    edit(&mut header);
    header.seal(&mut batch);
    batch.into()
}

/// The frame as kafka-protocol alone would write it.
pub fn response_frame<R: Encodable + HeaderVersion>(correlation_id: i32, version: i16, body: &R) -> Vec<u8> {
    let mut frame = Vec::new();
    let header = ResponseHeader::default().with_correlation_id(correlation_id);
    header.encode(&mut frame, R::header_version(version)).unwrap();
    body.encode(&mut frame, version).unwrap();
    [&(frame.len() as i32).to_be_bytes()[..], &frame].concat()
}

/// Up to three.
pub fn some<T>(rng: &mut fastrand::Rng, mut make: impl FnMut(&mut fastrand::Rng) -> T) -> Vec<T> {
    (0..rng.usize(..4)).map(|_| make(rng)).collect()
}
