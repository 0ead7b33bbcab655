//! The batches that we write. Their records follow from a variant, a count and a size, so any later run can tell
//! them from other data.

use bytes::BufMut;

use super::checksum::BodyCrc;
use crate::client::records::Origin;
use crate::config::Compression;
use crate::protocol::batch::{ATTRIBUTES_AT, CRC_AT, HEADER_LEN, Header, TIMESTAMPS_AT, TRANSACTIONAL};
use crate::protocol::varint;

/// Enough that neighbouring batches differ, and few enough that all stay in the CPU's cache.
pub const VARIANTS: u8 = 8;
/// Each value starts with this plus its variant.
const FIRST_TAG: u8 = b'A';
/// More than a record ever adds to its value.
const MAX_OVERHEAD: usize = 20;

/// In hexadecimal digits.
pub const KEY_LEN: usize = 16;

#[derive(Clone, Copy)]
pub struct Shape {
    pub records: usize,
    pub value_len: usize,
    pub keyed: bool,
}

impl Shape {
    /// As many records as fit in a batch of `batch_len`, and at least one.
    pub fn fitting(batch_len: usize, value_len: usize, keyed: bool) -> Self {
        let shape = Self { records: 1, value_len, keyed };
        let (mut records, mut len) = (0, HEADER_LEN + shape.record_len(0));
        while len <= batch_len {
            records += 1;
            len += shape.record_len(records);
        }
        Self { records: records.max(1), ..shape }
    }

    /// Where each key lies among the uncompressed records.
    pub fn key_places(self) -> Vec<usize> {
        let from_end = KEY_LEN + varint_len(self.value_len) + self.value_len + 1;
        let place = |end: &mut usize, index| {
            *end += self.record_len(index);
            self.keyed.then(|| *end - from_end)
        };
        (0..self.records).scan(0, place).collect()
    }

    fn len(self) -> usize {
        (0..self.records).map(|index| self.record_len(index)).sum()
    }

    fn record_len(self, index: usize) -> usize {
        let body = self.body_len(index);
        varint_len(body) + body
    }

    fn body_len(self, index: usize) -> usize {
        let key_len = if self.keyed { KEY_LEN } else { 0 };
        4 + varint_len(index) + key_len + varint_len(self.value_len) + self.value_len
    }
}

pub fn key(number: u64) -> [u8; KEY_LEN] {
    std::array::from_fn(|place| b"0123456789abcdef"[(number >> (4 * (KEY_LEN - 1 - place))) as usize & 15])
}

/// A whole batch, to be stamped before it is sent.
pub fn batch(variant: u8, shape: Shape, codec: Compression, is_transactional: bool) -> Vec<u8> {
    let attributes = if is_transactional { TRANSACTIONAL } else { 0 };
    Header { attributes, ..Header::new(shape.records as i32, 0) }.pack(&records(variant, shape), codec)
}

/// The variant of these uncompressed records, if they are ours to the byte.
pub fn recognise(plain: &[u8], count: usize) -> Option<u8> {
    let average = plain.len().checked_div(count)?;
    let value_lens = average.saturating_sub(MAX_OVERHEAD).max(1)..average;
    let mut shapes = value_lens.map(|value_len| Shape { records: count, value_len, keyed: false });
    let shape = shapes.find(|shape| shape.len() == plain.len())?;
    // Only the count of headers follows the last value.
    let variant = plain[plain.len() - 1 - shape.value_len].wrapping_sub(FIRST_TAG);
    (variant < VARIANTS && records(variant, shape) == plain).then_some(variant)
}

/// What differs each time that a batch is sent.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub timestamp: i64,
    pub sequence: Sequence,
}

#[derive(Clone, Copy, Default)]
pub struct Sequence {
    pub producer_id: i64,
    pub epoch: i16,
    pub first: i32,
    /// The number in it. Only a transactional request has one.
    pub transactional_id: u64,
}

impl Sequence {
    pub const NONE: Self = Self { producer_id: -1, epoch: -1, first: -1, transactional_id: 0 };

    pub fn first_of(origin: Origin) -> Self {
        Self { producer_id: origin.producer_id, epoch: origin.producer_epoch, first: 0, ..Self::NONE }
    }
}

impl Stamp {
    /// Unlike `Header::seal`, this does not read the records.
    pub fn apply(&self, header: &mut [u8; HEADER_LEN], body: BodyCrc) {
        let mut fields = &mut header[TIMESTAMPS_AT..];
        fields.put_i64(self.timestamp);
        fields.put_i64(self.timestamp);
        fields.put_i64(self.sequence.producer_id);
        fields.put_i16(self.sequence.epoch);
        fields.put_i32(self.sequence.first);
        let crc = body.after(&header[ATTRIBUTES_AT..]);
        header[CRC_AT..ATTRIBUTES_AT].copy_from_slice(&crc.to_be_bytes());
    }
}

/// Records with no headers, all at the batch's time. Their keys, if any, are to be filled in.
fn records(variant: u8, shape: Shape) -> Vec<u8> {
    let (mut out, mut words) = (Vec::with_capacity(shape.len()), u64::from(variant) << 32);
    for index in 0..shape.records {
        varint::put_signed(&mut out, shape.body_len(index) as i64);
        out.extend_from_slice(&[0, 0]); // Attributes and timestamp delta.
        varint::put_signed(&mut out, index as i64);
        if shape.keyed {
            varint::put_signed(&mut out, KEY_LEN as i64);
            out.extend_from_slice(&key(0));
        } else {
            varint::put_signed(&mut out, -1);
        }
        varint::put_signed(&mut out, shape.value_len as i64);
        let end = out.len() + shape.value_len;
        out.push(FIRST_TAG + variant);
        while out.len() < end {
            // Drawn from 256 words of eight letters, so that codecs find about as much to save as in real text.
            words += 1;
            let word = scramble(scramble(words) & 0xff);
            out.extend_from_slice(&word.to_le_bytes().map(|byte| b'a' + byte % 26));
        }
        out.truncate(end);
        out.push(0); // Headers.
    }
    out
}

/// SplitMix64. It is spelled out because data written by one release must be recognised by the next.
fn scramble(seed: u64) -> u64 {
    let mut bits = seed.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

fn varint_len(value: usize) -> usize {
    (value << 1 | 1).ilog2() as usize / 7 + 1
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::records::Record;

    #[test]
    fn batches_are_as_full_as_they_may_be_and_are_recognised() {
        for (batch_len, value_len) in [(0, 1), (0, 100), (1000, 1), (20_000, 57), (70_000, 8200), (256 << 10, 1024)] {
            let shape = Shape::fitting(batch_len, value_len, false);
            let batch = batch(3, shape, Compression::None, false);
            assert!(batch.len() <= batch_len || shape.records == 1);
            assert!(batch.len() + shape.record_len(shape.records) > batch_len);

            let mut plain = &batch[HEADER_LEN..];
            assert_eq!(recognise(plain, shape.records), Some(3));
            for index in 0..shape.records {
                assert_eq!(Record::read(&mut plain).unwrap().offset_delta, index as i32);
            }
            assert!(plain.is_empty());
        }
    }

    #[test]
    fn a_stamp_keeps_the_checksum_right() {
        let mut batch = batch(0, Shape::fitting(5000, 100, false), Compression::Lz4, false);
        let (header, body) = batch.split_first_chunk_mut().unwrap();
        let sequence = Sequence { producer_id: 9, epoch: 2, first: 70, ..Sequence::NONE };
        Stamp { timestamp: 1234, sequence }.apply(header, BodyCrc::of(body));
        let header = Header::parse(&batch).unwrap();
        assert!(header.crc_matches([&batch[..]]));
        assert_eq!((header.base_timestamp, header.max_timestamp), (1234, 1234));
        assert_eq!((header.producer_id, header.producer_epoch, header.base_sequence), (9, 2, 70));
    }
}
