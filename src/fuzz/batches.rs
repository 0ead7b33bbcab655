//! Record batches in every codec: validation, and then all that reads or rewrites an accepted one.

use bytes::Bytes;

use super::{Case, NOW_MS, behind};
use crate::config::{Compression, TopicConfig};
use crate::protocol::batch::{HEADER_LEN, Header};
use crate::protocol::compression::{Encoder, with_decompressed};
use crate::protocol::marker::{Marker, Outcome};
use crate::protocol::records;
use crate::protocol::rewrite::Rewriter;
use crate::protocol::testing::{BatchBuilder, CODECS};
use crate::protocol::validate::{Checked, Verdict, validate};
use crate::types::Offset;

/// Keeps a run short, whatever an input inflates to.
const WORK: usize = 1 << 20;
const PRODUCE_VERSION: i16 = 12;

pub(super) const CASES: &[Case] = &[
    Case { check: |input| produced(input, <[u8]>::to_vec), seeds: || behind(&[0], batches()) },
    Case { check: |input| produced(input, sealed), seeds: with_each_config },
    Case { check: compressed_here, seeds: || behind(&[1, 0], [builder().build()]) },
    Case { check: decompress, seeds: streams },
    Case { check: |batch| Marker::read(batch).map(drop), seeds: || vec![marker(7, Outcome::Abort).into()] },
];

pub fn builder() -> BatchBuilder {
    BatchBuilder::new()
        .record(Some(b"key"), &[b'v'; 90], NOW_MS)
        .full_record(Some(b"gone"), None, NOW_MS - 5, &[("name", Some(b"value")), ("", None)])
        .record(Some(b""), b"last", NOW_MS + 300)
}

pub fn marker(producer_id: i64, outcome: Outcome) -> Bytes {
    Marker { producer_id, producer_epoch: 0, coordinator_epoch: 1, outcome, is_v2: false }.batch(NOW_MS).bytes
}

/// With the length and checksum made right, so that changes reach what lies behind them.
pub fn sealed(batch: &[u8]) -> Vec<u8> {
    let mut batch = batch.to_vec();
    if let Some(mut header) = Header::parse(&batch) {
        header.seal(&mut batch);
    }
    batch
}

fn batches() -> Vec<Bytes> {
    let transactional = builder().producer(7, 0, 0).transactional().build();
    CODECS.map(|codec| builder().compression(codec).build()).into_iter().chain([transactional]).collect()
}

fn with_each_config() -> Vec<Vec<u8>> {
    [0, 1, 2, 3, 4, 5, 0x10, 0x20].into_iter().flat_map(|choice| behind(&[choice], batches())).collect()
}

fn config(choice: u8) -> TopicConfig {
    TopicConfig {
        compression: usize::from(choice & 0xf).checked_sub(1).and_then(|at| CODECS.get(at).copied()),
        log_append_time: choice & 0x10 != 0,
        compacted: choice & 0x20 != 0,
        ..TopicConfig::default()
    }
}

/// The first byte picks the topic's settings.
fn produced(input: &[u8], prepare: impl FnOnce(&[u8]) -> Vec<u8>) -> Option<()> {
    let (&choice, batch) = input.split_first()?;
    let config = config(choice);
    let Verdict::Accepted(checked) =
        validate(&prepare(batch).into(), &config, PRODUCE_VERSION, NOW_MS, usize::MAX, &mut { WORK })
    else {
        return None;
    };
    assert_storable(&checked, &config);
    Some(())
}

/// A change to a compressed stream seldom survives its codec, so here the records are changed first.
fn compressed_here(input: &[u8]) -> Option<()> {
    let (&codec, input) = input.split_first()?;
    let pack = |plain: &[u8]| Some(Header::parse(plain)?.pack(&plain[HEADER_LEN..], codec_of(codec)));
    produced(input, |plain| pack(plain).unwrap_or_default())
}

/// A batch that was acknowledged must not later stop a look-up by time, or compaction.
fn assert_storable(Checked { bytes, header, .. }: &Checked, config: &TopicConfig) {
    assert_eq!(Header::parse(bytes), Some(*header));
    let newest = records::max_time(bytes, Offset(0)).expect("an accepted batch can be read");
    assert_eq!(newest.max(Some(-1)), Some(header.max_timestamp.max(-1)));

    let mut rewriter = Rewriter::default();
    let filtered = rewriter.filter((header, bytes), usize::MAX, config, Some(NOW_MS), |it| it.offset_delta % 2 == 1);
    let filtered = filtered.expect("an accepted batch can be compacted");
    assert_eq!((filtered.header.count, filtered.header.next_offset()), (header.count / 2, header.next_offset()));
    records::max_time(rewriter.batch(), Offset(0)).expect("a compacted batch can be read");
}

fn codec_of(choice: u8) -> Compression {
    CODECS[usize::from(choice) % CODECS.len()]
}

/// The first bytes pick the codec and the limit.
fn decompress(input: &[u8]) -> Option<()> {
    let (&[codec, limit], stream) = input.split_first_chunk()?;
    let (codec, limit) = (codec_of(codec), usize::from(limit).pow(2) * 16);
    let len = with_decompressed(codec, stream, limit, <[u8]>::len).ok()?;
    assert!(len <= limit || codec == Compression::None, "{codec:?} gave {len} bytes, past the limit of {limit}");
    Some(())
}

fn streams() -> Vec<Vec<u8>> {
    let stream = |choice| {
        let mut stream = vec![choice, 255];
        Encoder::new(codec_of(choice), &TopicConfig::default()).compress(&builder().build().repeat(9), &mut stream);
        stream
    };
    (1..CODECS.len() as u8).map(stream).collect()
}
