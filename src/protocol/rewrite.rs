//! Takes records out of a stored batch. It keeps its first and last offset, its producer and its codec.

use super::batch::{DELETE_HORIZON, HEADER_LEN, Header};
use super::compression::{DecompressError, Encoder};
use super::records::{MALFORMED, Record, nullable_bytes, with_plain};
use super::varint;
use crate::config::{Compression, TopicConfig};

#[derive(Clone, Copy, Debug)]
pub struct Filtered {
    pub header: Header,
    /// If so, the new batch is `Rewriter::batch`.
    pub is_changed: bool,
    /// A marker counts as one.
    pub has_tombstone: bool,
}

/// Holds the buffers that one batch after another is made in.
#[derive(Default)]
pub struct Rewriter {
    kept: Vec<bool>,
    plain: Vec<u8>,
    batch: Vec<u8>,
}

impl Rewriter {
    pub fn batch(&self) -> &[u8] {
        &self.batch
    }

    /// Keeps the records that `keeps` picks, and gives the batch `horizon`, if any, should a tombstone be among them.
    /// The batch's checksum must have been checked. `limit` bounds its decompressed size.
    pub fn filter(
        &mut self,
        (header, batch): (&Header, &[u8]),
        limit: usize,
        config: &TopicConfig,
        horizon: Option<i64>,
        mut keeps: impl FnMut(&Record) -> bool,
    ) -> Result<Filtered, DecompressError> {
        let encoder = Encoder::new(header.compression().ok_or(MALFORMED)?, config);
        with_plain(header, batch, limit, |plain| {
            let (mut rest, mut count, mut newest, mut has_tombstone) = (plain, 0, -1, false);
            self.kept.clear();
            for _ in 0..header.count {
                let record = Record::read(&mut rest)?;
                let is_kept = keeps(&record);
                self.kept.push(is_kept);
                if is_kept {
                    (count, newest) = (count + 1, record.time(header).max(newest));
                    has_tombstone |= record.value.is_none() || header.is_control();
                }
            }
            let (mut new, horizon) = (Header { count, ..*header }, horizon.filter(|_| has_tombstone));
            if count == header.count && horizon.is_none() {
                return Some(Filtered { header: new, is_changed: false, has_tombstone });
            }
            if let Some(horizon) = horizon {
                (new.attributes, new.base_timestamp) = (new.attributes | DELETE_HORIZON, horizon);
            }
            self.batch.clear();
            self.batch.resize(HEADER_LEN, 0);
            if count == 0 {
                new.set_compression(Compression::None);
                (new.attributes, new.base_timestamp) = (new.attributes & !DELETE_HORIZON, -1);
            } else {
                new.max_timestamp = newest;
                self.encode(plain, header.base_timestamp.wrapping_sub(new.base_timestamp), encoder)?;
            }
            new.seal(&mut self.batch);
            Some(Filtered { header: new, is_changed: true, has_tombstone })
        })
    }

    /// Appends the kept records to the batch, adding `shift` to their timestamp deltas.
    fn encode(&mut self, mut plain: &[u8], shift: i64, encoder: Encoder) -> Option<()> {
        self.plain.clear();
        let is_plain = matches!(encoder, Encoder::None);
        let (out, mut delta) = (if is_plain { &mut self.batch } else { &mut self.plain }, Vec::new());
        for &is_kept in &self.kept {
            let body = nullable_bytes(&mut plain)??;
            if is_kept {
                let (&attributes, mut rest) = body.split_first()?;
                delta.clear();
                varint::put_signed(&mut delta, varint::read_i64(&mut rest)?.wrapping_add(shift));
                varint::put_signed(out, (1 + delta.len() + rest.len()) as i64);
                out.push(attributes);
                out.extend_from_slice(&delta);
                out.extend_from_slice(rest);
            }
        }
        if !is_plain {
            encoder.compress(&self.plain, &mut self.batch);
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::records::{MAX_STORED_LEN, find_map};
    use crate::protocol::testing::{BatchBuilder, CODECS};

    fn filter(codec: Compression, horizon: Option<i64>, deltas: &[i32]) -> (Filtered, Vec<u8>) {
        let batch = BatchBuilder::new()
            .record(Some(b"a"), b"", 30)
            .full_record(Some(b"b"), None, 10, &[("name", Some(b"value"))])
            .record(Some(b"c"), b"three", 20)
            .producer(7, 1, 40)
            .compression(codec)
            .build();
        let (header, mut rewriter) = (Header::parse(&batch).unwrap(), Rewriter::default());
        let keeps = |record: &Record| deltas.contains(&record.offset_delta);
        let filtered = rewriter.filter((&header, &batch), MAX_STORED_LEN, &TopicConfig::default(), horizon, keeps);
        (filtered.unwrap(), rewriter.batch)
    }

    #[test]
    fn what_is_kept_keeps_its_offset_and_time_under_any_horizon() {
        for (codec, horizon) in CODECS.into_iter().flat_map(|c| [None, Some(5000), Some(i64::MAX)].map(|h| (c, h))) {
            let (Filtered { header, .. }, batch) = filter(codec, horizon, &[1]);
            assert!(Header::parse(&batch) == Some(header) && header.crc_matches([&batch[..]]));
            assert_eq!((header.compression(), header.delete_horizon()), (Some(codec), horizon));
            assert_eq!((header.count, header.last_offset_delta, header.last_sequence()), (1, 2, 42));
            let first = find_map(&header, &batch, 100, |r| Some((r.offset_delta, r.time(&header), r.value.is_none())));
            assert_eq!((first, header.max_timestamp), (Ok(Some((1, 10, true))), 10));
        }
    }

    #[test]
    fn only_a_tombstone_earns_a_horizon_and_an_empty_value_is_none() {
        assert_eq!(filter(Compression::None, Some(5000), &[0, 2]).0.header.delete_horizon(), None);
        assert!(!filter(Compression::None, None, &[0, 1, 2]).0.is_changed);
    }

    #[test]
    fn an_emptied_batch_is_a_bare_header() {
        let (Filtered { header, .. }, batch) = filter(Compression::Zstd, None, &[]);
        assert_eq!((batch.len(), header.compression()), (HEADER_LEN, Some(Compression::None)));
        assert_eq!((header.count, header.producer_id, header.last_sequence()), (0, 7, 42));
    }
}
