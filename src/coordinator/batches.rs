//! Packs a coordinator's records into batches. Records written together share a batch, so a crash keeps all or none.

use super::Producer;
use crate::protocol::batch::{HEADER_LEN, Header, TRANSACTIONAL};
use crate::protocol::validate::Checked;
use crate::protocol::varint::put_signed;
use crate::types::LeaderEpoch;

/// Enough for the usual commit, so that its buffer never grows.
const FIRST_CAPACITY: usize = 256;

pub trait Encode {
    fn put_key(&self, out: &mut Vec<u8>);

    /// Writes nothing for a tombstone.
    fn put_value(&self, out: &mut Vec<u8>);
}

/// The records do not fit one batch of the topic, and none was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooLarge;

#[derive(Default)]
pub struct Batches {
    /// Each batch's bytes, with room for its header, and its count of records. The last one is still open.
    batches: Vec<(Vec<u8>, i32)>,
    fields: Vec<u8>,
    body: Vec<u8>,
}

impl Batches {
    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn write(
        &mut self,
        records: impl Iterator<Item = impl Encode> + Clone,
        max_bytes: usize,
    ) -> Result<(), TooLarge> {
        if !self.batches.is_empty() && self.extend_last(records.clone(), max_bytes).is_ok() {
            return Ok(());
        }
        self.write_apart(records, max_bytes)
    }

    /// For removals, which must not fail. They pass `max_bytes` only if they do so alone.
    pub fn write_anyway(&mut self, records: impl Iterator<Item = impl Encode> + Clone, max_bytes: usize) {
        if self.write(records.clone(), max_bytes).is_err() {
            self.write_apart(records, usize::MAX).expect("nothing exceeds an endless limit");
        }
    }

    fn write_apart(&mut self, records: impl Iterator<Item = impl Encode>, max_bytes: usize) -> Result<(), TooLarge> {
        let mut bytes = Vec::with_capacity(FIRST_CAPACITY);
        bytes.resize(HEADER_LEN, 0);
        self.batches.push((bytes, 0));
        let written = self.extend_last(records, max_bytes);
        self.batches.pop_if(|(_, count)| *count == 0);
        written
    }

    fn extend_last(&mut self, records: impl Iterator<Item = impl Encode>, max_bytes: usize) -> Result<(), TooLarge> {
        let Self { batches, fields, body } = self;
        let (bytes, count) = batches.last_mut().expect("the caller has opened a batch");
        let before = (bytes.len(), *count);
        for record in records {
            fields.clear();
            record.put_key(fields);
            let key_len = fields.len();
            record.put_value(fields);
            let (key, value) = fields.split_at(key_len);

            body.clear();
            body.extend([0, 0]); // No attributes, and the batch's timestamp.
            put_signed(body, (*count).into());
            put_signed(body, key.len() as i64);
            body.extend_from_slice(key);
            put_signed(body, if value.is_empty() { -1 } else { value.len() as i64 });
            body.extend_from_slice(value);
            body.push(0); // No headers.
            put_signed(bytes, body.len() as i64);
            bytes.extend_from_slice(body);
            *count += 1;
            if bytes.len() > max_bytes {
                bytes.truncate(before.0);
                *count = before.1;
                return Err(TooLarge);
            }
        }
        Ok(())
    }

    pub fn drain(&mut self, now_ms: i64) -> impl Iterator<Item = Checked> {
        self.drain_as(None, now_ms)
    }

    /// With a producer, the batches belong to its transaction.
    pub fn drain_as(&mut self, producer: Option<Producer>, now_ms: i64) -> impl Iterator<Item = Checked> {
        // One large group must not leave its buffers behind in every partition.
        for buffer in [&mut self.fields, &mut self.body] {
            buffer.clear();
            buffer.shrink_to(16 * FIRST_CAPACITY);
        }
        self.batches.drain(..).map(move |(mut bytes, count)| {
            let mut header = Header { leader_epoch: LeaderEpoch(0), ..Header::new(count, now_ms) };
            if let Some(producer) = producer {
                (header.producer_id, header.producer_epoch) = (producer.id, producer.epoch);
                (header.attributes, header.base_sequence) = (TRANSACTIONAL, 0);
            }
            header.seal(&mut bytes);
            Checked { bytes: bytes.into(), header, log_append_time: None }
        })
    }
}
