//! The guard, with the shapes of all served requests.

use fastrand::Rng;
use kafka_protocol::messages::{ApiKey, RequestHeader};
use kafka_protocol::protocol::Decodable;
use proptest::prelude::*;

use crate::api::{Spec, samples};
use crate::protocol::fetch::comparison::{decode, read};
use crate::protocol::guard::samples::Sample;
use crate::protocol::guard::{self, FIXED_HEADER_LEN, MAX_ITEMS, MAX_STRING_LEN, Measure, ShapeError};
use crate::protocol::varint;

fn measure(api: ApiKey, version: i16, frame: &[u8]) -> Result<Measure, ShapeError> {
    guard::request(api, version, Spec::find(api as i16).unwrap().shape, frame)
}

/// Gives where the body starts.
fn check(api: ApiKey, version: i16, frame: &[u8]) -> Result<usize, ShapeError> {
    measure(api, version, frame).map(|measure| measure.body.start)
}

/// The decoder must take the guard's path through a passed frame: then it meets only counts that were checked.
fn assert_decoder_agrees(sample: &Sample, frame: &[u8]) {
    let Sample { api, version, decode, .. } = *sample;
    let Ok(Measure { body, .. }) = measure(api, version, frame) else { return };
    let mut rest = frame;
    if RequestHeader::decode(&mut rest, api.request_header_version(version)).is_ok() {
        assert_eq!(frame.len() - rest.len(), body.start);
    }
    let mut rest = &frame[body.start..];
    match decode(&mut rest, version).map_err(|error| error.to_string()) {
        Ok(()) => assert_eq!(frame.len() - rest.len(), body.end, "{api:?} {version}"),
        Err(error) => {
            // What the guard leaves to the decoder: text, nulls, and tags from later versions.
            let is_about_content = ["utf-8", "negative (-1)", "is not valid for"].iter().any(|s| error.contains(s));
            assert!(is_about_content, "{api:?} {version}: {error}");
        }
    }
}

/// A frame with a null client id. In a flexible version `rest` starts with the header's tagged fields.
fn frame(rest: &[&[u8]]) -> Vec<u8> {
    [&[0; FIXED_HEADER_LEN][..], &[0xff, 0xff], &rest.concat()].concat()
}

fn unsigned(value: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    varint::put_unsigned(&mut bytes, value as u64);
    bytes
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn each_shape_matches_the_encoder_in_every_version(seed: u64) {
        for Sample { api, version, frame, body_start, .. } in samples(seed) {
            prop_assert_eq!(measure(api, version, &frame).map(|it| it.body), Ok(body_start..frame.len()), "{:?} {}", api, version);
            prop_assert_eq!(check(api, version, &[&frame[..], &[0xff; 5]].concat()), Ok(body_start));
        }
    }

    #[test]
    fn a_cut_request_is_refused(seed: u64) {
        let mut rng = Rng::with_seed(seed);
        for Sample { api, version, frame, .. } in samples(seed) {
            for len in [frame.len() - 1, rng.usize(..frame.len()), rng.usize(..frame.len())] {
                prop_assert!(check(api, version, &frame[..len]).is_err(), "{api:?} {version} cut to {len}");
            }
        }
    }

    #[test]
    fn a_damaged_request_that_passes_is_safe_to_decode(seed: u64) {
        let mut rng = Rng::with_seed(seed);
        for sample in samples(seed) {
            for _ in 0..20 {
                let mut frame = sample.frame.clone();
                for _ in 0..rng.u8(1..4) {
                    let (at, any) = (rng.usize(..frame.len()), rng.u8(..));
                    let byte = rng.choice([0, 1, 2, 0x7f, 0x80, 0xff, any]).unwrap();
                    match rng.u8(..8) {
                        0 => frame.insert(at, byte),
                        1 => drop(frame.remove(at)),
                        2 => drop(frame.splice(at..=at, [0xff, 0xff, 0xff, 0xff, byte & 0x1f])),
                        _ => frame[at] = byte,
                    }
                }
                assert_decoder_agrees(&sample, &frame);
            }
        }
    }
}

#[test]
fn a_false_count_is_named() {
    let overrun = |claimed| Err(ShapeError::Overrun { field: "topics", claimed, left: 0 });
    let metadata = |version, rest: &[u8]| check(ApiKey::Metadata, version, &frame(&[rest]));
    assert_eq!(metadata(1, &i32::MAX.to_be_bytes()), overrun(i32::MAX as usize));
    assert_eq!(metadata(9, b"\0\xff\xff\xff\xff\x07"), overrun(i32::MAX as usize - 1));
    assert_eq!(metadata(1, &(-2_i32).to_be_bytes()), Err(ShapeError::BadLength("topics")));
    assert_eq!(metadata(9, b"\0\x81\x80\x80\x80\x80\0\0\0\0"), Err(ShapeError::BadLength("topics")));
}

#[test]
fn items_that_are_really_there_are_limited_too() {
    let names = |count: usize| {
        check(ApiKey::Metadata, 1, &frame(&[&(count as i32).to_be_bytes(), &vec![0; 2 * count]])).map(drop)
    };
    assert_eq!(names(MAX_ITEMS), Ok(()));
    assert_eq!(names(MAX_ITEMS + 1), Err(ShapeError::TooManyItems("topics")));

    let tags = frame(&[&unsigned(MAX_ITEMS), &vec![0; 2 * MAX_ITEMS], &[1, 1, 0]]);
    assert_eq!(check(ApiKey::ApiVersions, 3, &tags), Err(ShapeError::TooManyItems("a tagged field")));
}

#[test]
fn a_compact_string_is_no_longer_than_a_classic_one() {
    let name = |len| check(ApiKey::ApiVersions, 3, &frame(&[&[0], &unsigned(len + 1), &vec![b'x'; len], &[1, 0]]));
    assert!(name(MAX_STRING_LEN).is_ok());
    assert_eq!(name(MAX_STRING_LEN + 1), Err(ShapeError::StringTooLong("client_software_name")));
}

#[test]
fn a_known_tag_must_have_its_true_size() {
    // No topics and no rack, then a cluster id of one letter.
    let fetch = |size| check(ApiKey::Fetch, 12, &frame(&[&[0; 26], &[1, 1, 1], &[1, 0, size, 2, b'c', 0]]));
    assert!(fetch(2).is_ok());
    assert!(fetch(1).is_err());
    assert_eq!(fetch(3), Err(ShapeError::TagSize("cluster_id")));
}

#[test]
fn strings_that_are_not_utf8_are_mended_in_both_encodings_and_within_a_bound() {
    let mended = |version, rest: &[&[u8]]| measure(ApiKey::Metadata, version, &frame(rest)).map(|it| it.mended);
    assert_eq!(mended(1, &[b"\0\0\0\x01\0\x02\xc3\xa9"]), Ok(None));
    let two = b"\0\0\0\x02\0\x04a\xef\xbf\xbd\0\x01b".to_vec();
    assert_eq!(mended(1, &[b"\0\0\0\x02\0\x02a\xff\0\x01b"]), Ok(Some(two)));
    assert_eq!(mended(9, &[b"\0\x02\x02\xff\0\0\0\0\0"]), Ok(Some(b"\x02\x04\xef\xbf\xbd\0\0\0\0\0".to_vec())));

    let name = |len: u16| [&len.to_be_bytes()[..], &vec![0xff; len.into()]].concat();
    assert!(matches!(mended(1, &[b"\0\0\0\x01", &name(11_000)]), Err(ShapeError::StringTooLong(_))));
    assert!(matches!(mended(1, &[b"\0\0\0\x20", &name(10_000).repeat(32)]), Err(ShapeError::NotText(_))));
    // A cut character of three bytes is as long as what replaces it.
    let cut = [&30_000_u16.to_be_bytes()[..], &b"\xf0\x90\x80".repeat(10_000)].concat();
    assert!(matches!(mended(1, &[b"\0\0\0\x01", &cut]), Ok(Some(_))));
    assert!(matches!(mended(1, &[b"\0\0\0\x20", &cut.repeat(32)]), Err(ShapeError::NotText(_))));
}

#[test]
fn a_fetch_is_read_as_kafka_protocol_would_in_every_version_and_also_when_damaged() {
    let (mut rng, mut compared) = (Rng::with_seed(1), 0);
    for sample in (0..3).flat_map(samples).filter(|sample| sample.api == ApiKey::Fetch) {
        let version = sample.version;
        let body = &sample.frame[sample.body_start..];
        assert_eq!(read(body, version).unwrap(), decode(body, version).unwrap());
        assert!((0..body.len()).all(|len| read(&body[..len], version).is_err()));
        for _ in 0..200 {
            let (mut frame, at) = (sample.frame.to_vec(), rng.usize(..sample.frame.len()));
            frame[at] = rng.choice([0, 1, 2, 0x7f, 0xff]).unwrap();
            let Ok(measure) = measure(ApiKey::Fetch, version, &frame) else { continue };
            let body = measure.mended.as_deref().unwrap_or(&frame[measure.body.start..]);
            assert_eq!(read(body, version).ok(), decode(body, version).ok(), "version {version}, byte {at}");
            compared += 1;
        }
    }
    assert!(compared > 1000, "{compared}");
}
