//! Checks and seeds for any type in our own encoding, so that a new variant or field needs no work here.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::Case;
use crate::types::codec::Codec;

const ROOM: usize = 2048;
const WALKS: usize = 40;
const STEPS: usize = 60;
const REPAIRS: usize = 200;
/// Above every tag in use.
const TAGS: u8 = 48;

pub(super) const fn case<T: Codec>() -> Case {
    Case { check: |input| round_trip::<T>(input).map(drop), seeds: seeds::<T> }
}

/// What was read must be written in a form that reads as the same.
pub fn round_trip<T: Codec>(input: &[u8]) -> Option<T> {
    let value = T::from_bytes(input).ok()?;
    assert_stable(&value);
    Some(value)
}

pub fn assert_stable<T: Codec>(value: &T) {
    let written = value.to_bytes();
    assert_eq!(T::from_bytes(&written).expect("what we write can be read").to_bytes(), written);
}

/// Finds encodings by asking the decoder: each step sets one byte, and is kept if the whole still decodes.
pub fn seeds<T: Codec>() -> Vec<Vec<u8>> {
    let (mut rng, mut by_length) = (Rng::with_seed(1), BTreeMap::new());
    for _ in 0..WALKS {
        let mut bytes = Vec::new();
        for _ in 0..STEPS {
            let mut changed = bytes.clone();
            changed.resize(ROOM, 0);
            if bytes.len() > 1 {
                // The first byte, often a tag, stays, so that a walk goes deep into one variant.
                changed[rng.usize(1..bytes.len())] = rng.u8(1..3);
            }
            if let Some(len) = repair::<T>(&mut changed, &mut rng) {
                bytes = changed[..len].to_vec();
                by_length.insert((len.next_multiple_of(16), bytes[0]), bytes.clone());
            }
        }
    }
    by_length.into_values().collect()
}

/// A decoder stops just after a tag that it does not know, so that is the byte to guess again. Gives the length.
fn repair<T: Codec>(bytes: &mut [u8], rng: &mut Rng) -> Option<usize> {
    for _ in 0..REPAIRS {
        let mut rest = &bytes[..];
        let (is_whole, len) = (T::get(&mut rest).is_ok(), ROOM - rest.len());
        if len > ROOM / 2 {
            return None;
        }
        if is_whole {
            return Some(len);
        }
        bytes[len - 1] = rng.u8(1..TAGS);
    }
    None
}
