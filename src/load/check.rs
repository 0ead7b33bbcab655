//! Checks each batch that is read back: its checksum, its offsets and its contents.
//!
//! The bytes are read once, for the checksum. Records are compared the first time that a body is met; after that its
//! CRC and length stand for it.

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

use super::checksum::BodyCrc;
use super::payload;
use super::tally::Counts;
use crate::protocol::batch::{ATTRIBUTES_AT, HEADER_LEN, Header};
use crate::protocol::compression::with_decompressed;
use crate::types::Offset;

/// More than any batch of ours holds.
const MAX_PLAIN_LEN: usize = 32 << 20;
const NOT_OURS: &str = "its records are not those that `bobbin bench` writes (`consume --foreign` accepts any)";

/// How far a partition has been read.
pub struct Position {
    next: Offset,
    /// A log may start in the middle of a batch.
    at_start: bool,
}

impl Position {
    pub fn at(start: Offset) -> Self {
        Self { next: start, at_start: true }
    }

    pub fn next(&self) -> Offset {
        self.next
    }
}

#[derive(Debug)]
pub struct Checked {
    pub counts: Counts,
    /// `None` if contents are not checked.
    pub variant: Option<u8>,
}

#[derive(PartialEq, Eq, Hash)]
struct Fingerprint {
    body_crc: u32,
    len: usize,
    count: i32,
    attributes: i16,
}

pub struct Checker {
    foreign: bool,
    known: FxHashMap<Fingerprint, (u8, BodyCrc)>,
}

impl Checker {
    /// With `foreign`, any records are accepted, and so are gaps.
    pub fn new(foreign: bool) -> Self {
        Self { foreign, known: FxHashMap::default() }
    }

    pub fn check(&mut self, batch: &[u8], position: &mut Position) -> Result<Checked> {
        let header = Header::parse(batch).filter(|header| header.count >= 0).context("its header is damaged")?;
        let (first, last) = (header.base_offset, header.last_offset());
        let no_overlap = first >= position.next || (position.at_start && last >= position.next);
        let no_gap = first <= position.next || self.foreign;
        ensure!(no_overlap && no_gap, "it holds offsets {first} to {last} instead");

        let variant = if self.foreign || header.is_control() {
            ensure!(header.crc_matches([batch]), "its checksum is wrong");
            None
        } else {
            Some(self.identify(&header, batch)?)
        };
        *position = Position { next: header.next_offset(), at_start: false };
        let records = if header.is_control() { 0 } else { header.count as u64 };
        Ok(Checked { counts: Counts::batch(records, batch.len()), variant })
    }

    fn identify(&mut self, header: &Header, batch: &[u8]) -> Result<u8> {
        let (head, body) = (&batch[ATTRIBUTES_AT..HEADER_LEN], &batch[HEADER_LEN..]);
        let body_crc = crc32c::crc32c(body);
        let fingerprint = Fingerprint { body_crc, len: body.len(), count: header.count, attributes: header.attributes };
        let known = self.known.get(&fingerprint).copied();
        let crc = known.map_or_else(|| BodyCrc::new(body_crc, body.len()), |(_, crc)| crc);
        ensure!(crc.after(head) == header.crc, "its checksum is wrong");
        ensure!(header.last_offset_delta == header.count - 1, NOT_OURS);
        if let Some((variant, _)) = known {
            return Ok(variant);
        }

        let codec = header.compression().context("its codec is unknown")?;
        let recognise = |plain: &[u8]| payload::recognise(plain, header.count as usize);
        let variant = with_decompressed(codec, body, MAX_PLAIN_LEN, recognise)?.context(NOT_OURS)?;
        self.known.insert(fingerprint, (variant, crc));
        Ok(variant)
    }
}

#[cfg(test)]
mod tests {
    use super::super::payload::Shape;
    use super::*;
    use crate::config::Compression;
    use crate::protocol::batch::{CODECS, stamp};
    use crate::types::LeaderEpoch;

    fn ten_records(variant: u8, base: i64, codec: Compression) -> Vec<u8> {
        let mut batch = payload::batch(variant, Shape { records: 10, value_len: 50, keyed: false }, codec, false);
        stamp(&mut batch, Offset(base), LeaderEpoch(0));
        batch
    }

    fn read(foreign: bool, start: i64, batches: &[&[u8]]) -> Result<(), String> {
        let (mut checker, mut position) = (Checker::new(foreign), Position::at(Offset(start)));
        batches.iter().try_for_each(|batch| checker.check(batch, &mut position).map(drop).map_err(|e| e.to_string()))
    }

    #[test]
    fn our_batches_pass_in_every_codec_and_name_their_variant() {
        let (mut checker, mut position) = (Checker::new(false), Position::at(Offset(0)));
        for codec in CODECS {
            for variant in [0, 5, 0, 5] {
                let checked = checker.check(&ten_records(variant, position.next().0, codec), &mut position).unwrap();
                assert_eq!((checked.variant, checked.counts.records), (Some(variant), 10));
            }
        }
    }

    #[test]
    fn a_flipped_bit_is_noticed_even_when_the_body_was_met_before() {
        let [first, second] = [0, 10].map(|base| ten_records(1, base, Compression::None));
        for place in (0..8).chain(16..second.len()) {
            let mut damaged = second.clone();
            damaged[place] ^= 2;
            assert!(read(false, 0, &[&first, &damaged]).is_err(), "byte {place}");
            assert!(place < 8 || read(true, 0, &[&first, &damaged]).is_err(), "byte {place}");
        }
    }

    #[test]
    fn changed_records_under_a_right_checksum_are_foreign() {
        let mut batch = ten_records(1, 0, Compression::None);
        batch[200] ^= 1;
        Header::parse(&batch).unwrap().seal(&mut batch);
        assert_eq!(read(false, 0, &[&batch]), Err(NOT_OURS.to_owned()));
        assert_eq!(read(true, 0, &[&batch]), Ok(()));
    }

    #[test]
    fn offsets_must_follow_on() {
        let [at_0, at_5, at_20] = [0, 5, 20].map(|base| ten_records(0, base, Compression::None));
        assert_eq!(read(false, 0, &[&at_0, &at_20]), Err("it holds offsets 20 to 29 instead".to_owned()));
        assert_eq!(read(true, 0, &[&at_0, &at_20]), Ok(()));
        for foreign in [false, true] {
            assert!(read(foreign, 0, &[&at_0, &at_0]).is_err());
            assert!(read(foreign, 0, &[&at_0, &at_5]).is_err());
            assert!(read(foreign, 10, &[&at_0]).is_err());
            assert_eq!(read(foreign, 9, &[&at_0]), Ok(()));
        }
    }
}
