use std::io::{Read, Write};

use lz4_flex::frame::{BlockMode, BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use proptest::prelude::*;

use super::*;
use crate::protocol::testing::CODECS;

fn decompress(codec: Compression, payload: &[u8], limit: usize) -> Result<Vec<u8>, DecompressError> {
    with_decompressed(codec, payload, limit, <[u8]>::to_vec)
}

fn compress(codec: Compression, plain: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    Encoder::new(codec, &TopicConfig::default()).compress(plain, &mut out);
    out
}

fn is_malformed(codec: Compression, payload: &[u8]) -> bool {
    matches!(decompress(codec, payload, 1 << 20), Err(DecompressError::Malformed(_)))
}

/// Runs of noise and of one byte, so that some blocks compress and some do not.
fn sample(seed: u64, len: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut plain = vec![b'x'; len];
    for run in plain.chunks_mut(rng.usize(1..=len.max(1))).step_by(2) {
        rng.fill(run);
    }
    plain
}

fn lz4_frame(info: FrameInfo, plain: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

/// `plain` as other libraries frame it, with all the optional parts.
fn foreign(plain: &[u8]) -> Vec<(Compression, Vec<u8>)> {
    let builder = flate2::GzBuilder::new().filename("name").comment("comment").extra([1, 0, 2]);
    let mut gzip = builder.write(Vec::new(), flate2::Compression::fast());
    gzip.write_all(plain).unwrap();
    // Streamed, as in Java, so that the frame does not state its size.
    let mut zstd = ::zstd::stream::Encoder::new(Vec::new(), 1).unwrap();
    zstd.include_checksum(true).unwrap();
    zstd.include_contentsize(false).unwrap();
    zstd.write_all(plain).unwrap();
    let checked = FrameInfo::new().block_checksums(true).content_checksum(true).content_size(Some(plain.len() as u64));
    vec![
        (Compression::Gzip, gzip.finish().unwrap()),
        (Compression::Snappy, snap::raw::Encoder::new().compress_vec(plain).unwrap()),
        (Compression::Lz4, lz4_frame(checked.block_size(BlockSize::Max64KB), plain)),
        (Compression::Lz4, lz4_frame(FrameInfo::new().block_size(BlockSize::Max4MB), plain)),
        (Compression::Zstd, zstd.finish().unwrap()),
    ]
}

fn ours_and_foreign(plain: &[u8]) -> impl Iterator<Item = (Compression, Vec<u8>)> {
    CODECS[1..].iter().map(|&codec| (codec, compress(codec, plain))).chain(foreign(plain))
}

fn read_all(mut reader: impl Read) -> Vec<u8> {
    let mut plain = Vec::new();
    reader.read_to_end(&mut plain).unwrap();
    plain
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn every_framing_opens_at_its_exact_size_and_not_below(
        seed: u64,
        len in prop_oneof![1..100_usize, 1..300_000_usize],
    ) {
        let plain = sample(seed, len);
        for (codec, payload) in ours_and_foreign(&plain) {
            prop_assert!(decompress(codec, &payload, len).as_ref() == Ok(&plain), "{codec:?}");
            prop_assert_eq!(decompress(codec, &payload, len - 1), Err(DecompressError::TooLarge { limit: len - 1 }));
        }
    }

    #[test]
    fn other_libraries_read_what_we_write(seed: u64, len in 1..300_000_usize) {
        let plain = sample(seed, len);
        prop_assert!(read_all(flate2::read::GzDecoder::new(&compress(Compression::Gzip, &plain)[..])) == plain);
        prop_assert!(read_all(FrameDecoder::new(&compress(Compression::Lz4, &plain)[..])) == plain);
        prop_assert!(::zstd::stream::decode_all(&compress(Compression::Zstd, &plain)[..]).unwrap() == plain);
    }

    #[test]
    fn a_damaged_stream_stays_within_the_limit(seed: u64, len in 1..2000_usize) {
        let mut rng = fastrand::Rng::with_seed(seed);
        for (codec, payload) in ours_and_foreign(&sample(seed, len)) {
            for _ in 0..50 {
                let mut payload = payload.clone();
                // Half of the damage goes to the framing.
                let reach = if rng.bool() { payload.len().min(24) } else { payload.len() };
                payload[rng.usize(..reach)] = rng.u8(..);
                prop_assert!(decompress(codec, &payload, 4096).map_or(0, |plain| plain.len()) <= 4096);
            }
        }
    }
}

#[test]
fn the_buffer_grows_under_every_codec() {
    // Too large to be kept, so each codec starts from a small buffer.
    let plain = sample(1, (1 << 20) + 1000);
    for (codec, payload) in ours_and_foreign(&plain) {
        assert!(decompress(codec, &payload, 64 << 20).as_ref() == Ok(&plain), "{codec:?}");
        assert!(Scratch::new(usize::MAX).room().len() < plain.len());
    }
}

#[test]
fn a_cut_stream_or_a_byte_after_it_is_malformed() {
    for (codec, payload) in ours_and_foreign(&sample(2, 200)) {
        assert!(is_malformed(codec, &[&payload[..], &[0]].concat()), "{codec:?}");
        for len in 0..payload.len() {
            // xerial has no end mark, so its header alone is an empty stream.
            let is_empty = decompress(codec, &payload[..len], 1000) == Ok(Vec::new());
            assert!(is_malformed(codec, &payload[..len]) || (codec == Compression::Snappy && is_empty), "{codec:?}");
        }
    }
}

#[test]
fn gzip_members_and_zstd_frames_may_follow_each_other() {
    for codec in [Compression::Gzip, Compression::Zstd] {
        let payload = [compress(codec, b"one"), compress(codec, b"two")].concat();
        assert_eq!(decompress(codec, &payload, 6).unwrap(), b"onetwo");
    }
}

#[test]
fn xerial_framing_is_what_java_writes() {
    let expected = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01\0\0\0\x05\x03\x08abc";
    assert_eq!(compress(Compression::Snappy, b"abc"), expected);
}

#[test]
fn frames_that_a_consumer_could_not_open_are_malformed() {
    assert!(is_malformed(Compression::Lz4, &lz4_frame(FrameInfo::new().block_mode(BlockMode::Linked), b"abc")));

    // A window of 128 MiB, then one stored block.
    let mut zstd = *b"\x28\xb5\x2f\xfd\0\x88\x19\0\0abc";
    assert_eq!(decompress(Compression::Zstd, &zstd, 3).unwrap(), b"abc");
    zstd[5] += 1;
    assert!(is_malformed(Compression::Zstd, &zstd));
}

#[test]
fn a_claimed_size_takes_no_memory() {
    // Both claim 32 MiB and hold three bytes.
    let snappy = b"\x80\x80\x80\x10\x08abc";
    let zstd = b"\x28\xb5\x2f\xfd\xa0\0\0\0\x02\x19\0\0abc";
    let mut scratch = Scratch::new(64 << 20);
    let room = scratch.room().len();
    assert!(matches!(snappy::decompress(snappy, &mut scratch), Err(DecompressError::Malformed(_))));
    assert!(matches!(super::zstd::decompress(zstd, &mut scratch), Err(DecompressError::Malformed(_))));
    assert_eq!(scratch.room().len(), room);
}

#[test]
fn each_call_uses_its_own_level() {
    let plain: Vec<u8> = (0..5000).flat_map(|n| format!("record {} ", n % 700).into_bytes()).collect();
    let len = |encoder: Encoder| {
        let mut out = Vec::new();
        encoder.compress(&plain, &mut out);
        out.len()
    };
    assert!(len(Encoder::Gzip { level: 1 }) > len(Encoder::Gzip { level: 9 }));
    assert!(len(Encoder::Zstd { level: -1000 }) > len(Encoder::Zstd { level: 19 }));
}
