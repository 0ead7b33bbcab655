//! The header of a magic-2 record batch, which is the same on the wire and in a segment.

use bytes::BufMut;

use super::compression::Encoder;
use crate::config::{Compression, TopicConfig};
use crate::types::{LeaderEpoch, Offset, checksum};

pub const HEADER_LEN: usize = 61;
/// The base offset and the length field, which that length does not count.
pub const PREFIX_LEN: usize = 12;
pub(super) const MAGIC_AT: usize = 16;
pub(super) const MAGIC: u8 = 2;
pub const CRC_AT: usize = 17;
/// The checksum covers everything from the attributes on.
pub const ATTRIBUTES_AT: usize = 21;
pub const TIMESTAMPS_AT: usize = 27;

/// By their ids in a batch's attributes.
pub const CODECS: [Compression; 5] =
    [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];
const CODEC_BITS: i16 = 0x07;
pub(super) const LOG_APPEND_TIME: i16 = 0x08;
pub const TRANSACTIONAL: i16 = 0x10;
pub(super) const CONTROL: i16 = 0x20;
pub(super) const DELETE_HORIZON: i16 = 0x40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub base_offset: Offset,
    /// The size of the whole batch, from its first byte.
    pub len: usize,
    pub leader_epoch: LeaderEpoch,
    pub crc: u32,
    pub attributes: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub count: i32,
}

impl Header {
    /// For `count` uncompressed records of one time, with no producer and no place in a log. It is still to be sealed.
    pub fn new(count: i32, timestamp: i64) -> Self {
        Self {
            base_offset: Offset(0),
            len: 0,
            leader_epoch: LeaderEpoch(-1),
            crc: 0,
            attributes: 0,
            last_offset_delta: count - 1,
            base_timestamp: timestamp,
            max_timestamp: timestamp,
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            count,
        }
    }

    /// Reads the first `HEADER_LEN` bytes. Returns `None` if they are missing or cannot start a batch.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Option<Header> {
        fn at<const N: usize>(header: &[u8; HEADER_LEN], start: usize) -> [u8; N] {
            *header[start..].first_chunk().expect("every field lies inside the header")
        }

        let bytes = bytes.first_chunk()?;
        let header = Header {
            base_offset: Offset(i64::from_be_bytes(at(bytes, 0))),
            len: PREFIX_LEN + usize::try_from(i32::from_be_bytes(at(bytes, 8))).ok()?,
            leader_epoch: LeaderEpoch(i32::from_be_bytes(at(bytes, PREFIX_LEN))),
            crc: u32::from_be_bytes(at(bytes, CRC_AT)),
            attributes: i16::from_be_bytes(at(bytes, ATTRIBUTES_AT)),
            last_offset_delta: i32::from_be_bytes(at(bytes, 23)),
            base_timestamp: i64::from_be_bytes(at(bytes, TIMESTAMPS_AT)),
            max_timestamp: i64::from_be_bytes(at(bytes, 35)),
            producer_id: i64::from_be_bytes(at(bytes, 43)),
            producer_epoch: i16::from_be_bytes(at(bytes, 51)),
            base_sequence: i32::from_be_bytes(at(bytes, 53)),
            count: i32::from_be_bytes(at(bytes, 57)),
        };
        (bytes[MAGIC_AT] == MAGIC && header.len >= HEADER_LEN && header.last_offset_delta >= 0).then_some(header)
    }

    /// Writes this header over the start of `batch`, taking the length and the checksum from `batch` itself.
    pub fn seal(&mut self, batch: &mut [u8]) {
        self.len = batch.len();
        let mut out = &mut batch[..HEADER_LEN];
        out.put_i64(self.base_offset.0);
        out.put_i32((self.len - PREFIX_LEN) as i32);
        out.put_i32(self.leader_epoch.0);
        out.put_u8(MAGIC);
        out.put_u32(0);
        out.put_i16(self.attributes);
        out.put_i32(self.last_offset_delta);
        out.put_i64(self.base_timestamp);
        out.put_i64(self.max_timestamp);
        out.put_i64(self.producer_id);
        out.put_i16(self.producer_epoch);
        out.put_i32(self.base_sequence);
        out.put_i32(self.count);
        self.crc = checksum::append(0, &batch[ATTRIBUTES_AT..]);
        batch[CRC_AT..ATTRIBUTES_AT].copy_from_slice(&self.crc.to_be_bytes());
    }

    /// The batch of this header and these records, compressed at the codec's default level.
    pub fn pack(mut self, plain: &[u8], codec: Compression) -> Vec<u8> {
        let mut batch = vec![0; HEADER_LEN];
        Encoder::new(codec, &TopicConfig::default()).compress(plain, &mut batch);
        self.set_compression(codec);
        self.seal(&mut batch);
        batch
    }

    pub fn last_offset(&self) -> Offset {
        self.base_offset + i64::from(self.last_offset_delta)
    }

    pub fn next_offset(&self) -> Offset {
        self.last_offset() + 1
    }

    /// Sequences wrap from `i32::MAX` to 0. A batch without them has -1.
    pub fn last_sequence(&self) -> i32 {
        if self.base_sequence < 0 { -1 } else { self.base_sequence.wrapping_add(self.last_offset_delta) & i32::MAX }
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL != 0
    }

    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL != 0
    }

    /// Whether `max_timestamp` is the time of every record, whatever the records say.
    pub fn is_log_append_time(&self) -> bool {
        self.attributes & LOG_APPEND_TIME != 0
    }

    /// When compaction may drop the batch's tombstones. It takes the place of the base timestamp.
    pub fn delete_horizon(&self) -> Option<i64> {
        (self.attributes & DELETE_HORIZON != 0).then_some(self.base_timestamp)
    }

    /// `None` for a codec that Kafka does not define.
    pub fn compression(&self) -> Option<Compression> {
        CODECS.get((self.attributes & CODEC_BITS) as usize).copied()
    }

    pub fn set_compression(&mut self, codec: Compression) {
        let id = CODECS.iter().position(|&listed| listed == codec).expect("every codec is listed");
        self.attributes = self.attributes & !CODEC_BITS | id as i16;
    }

    /// Whether `pieces`, which may be split anywhere, make up the whole of this batch, undamaged.
    pub fn crc_matches<'a>(&self, pieces: impl IntoIterator<Item = &'a [u8]>) -> bool {
        let (mut crc, mut seen) = (0, 0);
        for piece in pieces {
            if let Some(covered) = piece.get(ATTRIBUTES_AT.saturating_sub(seen)..) {
                crc = checksum::append(crc, covered);
            }
            seen += piece.len();
        }
        seen == self.len && crc == self.crc
    }
}

/// Gives a batch its place in the log. The checksum covers neither field, so it stays valid.
#[inline]
pub fn stamp(batch: &mut [u8], base: Offset, epoch: LeaderEpoch) {
    batch[..8].copy_from_slice(&base.0.to_be_bytes());
    batch[PREFIX_LEN..MAGIC_AT].copy_from_slice(&epoch.0.to_be_bytes());
}

#[cfg(test)]
mod tests {
    use kafka_protocol::records::RecordBatchDecoder;

    use super::*;
    use crate::protocol::testing::BatchBuilder;

    fn two_records() -> BatchBuilder {
        BatchBuilder::new().record(Some(b"k"), b"one", 20).record(None, b"two", 10)
    }

    #[test]
    fn a_stamped_batch_reads_the_same_here_and_in_kafka_protocol() {
        let mut batch = two_records().producer(7, 3, 40).transactional().build().to_vec();
        stamp(&mut batch, Offset(100), LeaderEpoch(5));

        let header = Header::parse(&batch[..HEADER_LEN]).unwrap();
        assert_eq!((header.len, header.count, header.leader_epoch), (batch.len(), 2, LeaderEpoch(5)));
        assert_eq!((header.last_offset(), header.next_offset()), (Offset(101), Offset(102)));
        assert_eq!((header.producer_id, header.producer_epoch, header.last_sequence()), (7, 3, 41));
        assert_eq!((header.base_timestamp, header.max_timestamp), (20, 20));
        assert!(header.is_transactional() && !header.is_control());

        let last = RecordBatchDecoder::decode(&mut &batch[..]).unwrap().records.pop().unwrap();
        assert_eq!((last.offset, last.partition_leader_epoch, last.timestamp), (101, 5, 10));
        assert_eq!((last.producer_id, last.producer_epoch, last.sequence, last.transactional), (7, 3, 41, true));
    }

    #[test]
    fn what_cannot_start_a_batch_does_not_parse() {
        let batch = two_records().build();
        assert_eq!(Header::parse(&batch[..HEADER_LEN - 1]), None);
        for (at, byte) in [(MAGIC_AT, 1), (11, 48), (8, 0x80), (23, 0x80)] {
            let mut batch = batch.to_vec();
            batch[at] = byte;
            assert_eq!(Header::parse(&batch), None, "byte {at}");
        }
    }

    #[test]
    fn sequences_wrap_inside_a_batch() {
        let last = |base| Header::parse(&two_records().producer(1, 0, base).build()).unwrap().last_sequence();
        assert_eq!([i32::MAX - 1, i32::MAX, -1].map(last), [i32::MAX, 0, -1]);
    }

    #[test]
    fn the_checksum_holds_however_the_batch_is_split() {
        let batch = two_records().build();
        let header = Header::parse(&batch).unwrap();
        let mut damaged = batch.to_vec();
        damaged[ATTRIBUTES_AT] ^= 1;
        for size in 1..=batch.len() {
            assert!(header.crc_matches(batch.chunks(size)));
            assert!(!header.crc_matches(damaged.chunks(size)));
        }
    }
}
