//! The 32-bit xxHash with seed 0: the checksum of LZ4 frames, which lz4_flex does not export.

const PRIME_1: u32 = 0x9e37_79b1;
const PRIME_2: u32 = 0x85eb_ca77;
const PRIME_3: u32 = 0xc2b2_ae3d;
const PRIME_4: u32 = 0x27d4_eb2f;
const PRIME_5: u32 = 0x1656_67b1;

pub fn xxh32(input: &[u8]) -> u32 {
    let (words, bytes) = input.as_chunks::<4>();
    let (stripes, words) = words.as_chunks::<4>();

    let mut hash = PRIME_5;
    if !stripes.is_empty() {
        let mut lanes = [PRIME_1.wrapping_add(PRIME_2), PRIME_2, 0, PRIME_1.wrapping_neg()];
        for stripe in stripes {
            for (lane, word) in lanes.iter_mut().zip(stripe) {
                *lane = mix(*lane, u32::from_le_bytes(*word).wrapping_mul(PRIME_2), 13, PRIME_1);
            }
        }
        hash = lanes.iter().zip([1, 7, 12, 18]).fold(0, |sum, (lane, bits)| lane.rotate_left(bits).wrapping_add(sum));
    }
    hash = hash.wrapping_add(input.len() as u32);
    for word in words {
        hash = mix(hash, u32::from_le_bytes(*word).wrapping_mul(PRIME_3), 17, PRIME_4);
    }
    for &byte in bytes {
        hash = mix(hash, u32::from(byte).wrapping_mul(PRIME_5), 11, PRIME_1);
    }
    hash = (hash ^ hash >> 15).wrapping_mul(PRIME_2);
    hash = (hash ^ hash >> 13).wrapping_mul(PRIME_3);
    hash ^ hash >> 16
}

fn mix(state: u32, input: u32, rotation: u32, prime: u32) -> u32 {
    state.wrapping_add(input).rotate_left(rotation).wrapping_mul(prime)
}
