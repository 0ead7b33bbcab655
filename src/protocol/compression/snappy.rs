//! Snappy: one bare block, as librdkafka sends it, or blocks in the framing of Java's xerial library.

use std::cell::RefCell;

use snap::raw::{Decoder, Encoder, decompress_len, max_compress_len};

use super::{DecompressError, Scratch, require, take, take_array};

/// A magic string, the format's version, and the oldest version that can read it.
const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_MAGIC_LEN: usize = 8;
const XERIAL_BLOCK_LEN: usize = 32 << 10;
/// The densest element is a copy of 64 bytes written in three.
const MAX_EXPANSION: usize = 22;

thread_local! {
    static ENCODER: RefCell<Encoder> = RefCell::new(Encoder::new());
}

pub fn decompress(mut input: &[u8], out: &mut Scratch) -> Result<(), DecompressError> {
    if !input.starts_with(&XERIAL_HEADER[..XERIAL_MAGIC_LEN]) {
        return decompress_block(input, out);
    }
    take(&mut input, XERIAL_MAGIC_LEN)?;
    let version = i32::from_be_bytes(take_array(&mut input)?);
    require(version >= 1, "the xerial version is below 1")?;
    let _oldest_reader = take(&mut input, 4)?;
    while !input.is_empty() {
        let len = u32::from_be_bytes(take_array(&mut input)?);
        decompress_block(take(&mut input, len as usize)?, out)?;
    }
    Ok(())
}

fn decompress_block(block: &[u8], out: &mut Scratch) -> Result<(), DecompressError> {
    let damaged = |_| DecompressError::Malformed("a snappy block is damaged");
    let len = decompress_len(block).map_err(damaged)?;
    require(len / MAX_EXPANSION <= block.len(), "a snappy block claims more than it could hold")?;
    Decoder::new().decompress(block, out.extend(len)?).map(drop).map_err(damaged)
}

pub fn compress(plain: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(XERIAL_HEADER);
    for block in plain.chunks(XERIAL_BLOCK_LEN) {
        let start = out.len() + 4;
        out.resize(start + max_compress_len(block.len()), 0);
        let len = ENCODER
            .with_borrow_mut(|encoder| encoder.compress(block, &mut out[start..]))
            .expect("there is room for the worst case");
        out[start - 4..start].copy_from_slice(&(len as u32).to_be_bytes());
        out.truncate(start + len);
    }
}
