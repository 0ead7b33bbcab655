//! One LZ4 frame of independent blocks, which is all that Java's client can read.
//!
//! The framing is ours because lz4_flex's allocates the block size that a frame claims, and accepts a cut frame.

use lz4_flex::block;

use super::xxhash::xxh32;
use super::{DecompressError, Scratch, require, take, take_array};

const MAGIC: [u8; 4] = [0x04, 0x22, 0x4d, 0x18];
/// Version 1 with independent blocks. No flag but the three below may be added to it.
const BASE_FLAGS: u8 = 0x60;
const HAS_BLOCK_CHECKSUMS: u8 = 0x10;
const HAS_CONTENT_SIZE: u8 = 0x08;
const HAS_CONTENT_CHECKSUM: u8 = 0x04;
/// Set in a block's length when its bytes are not compressed.
const STORED: u32 = 1 << 31;
const END_MARK: u32 = 0;
/// The code for blocks of 64 KiB, which Kafka writes too.
const WRITTEN_BLOCK_CODE: u8 = 0x40;

pub fn decompress(mut input: &[u8], out: &mut Scratch) -> Result<(), DecompressError> {
    let input = &mut input;
    require(take_array(input)? == MAGIC, "there is no LZ4 frame header")?;
    let descriptor = *input;
    let [flags, block_code] = take_array(input)?;
    let optional = HAS_BLOCK_CHECKSUMS | HAS_CONTENT_SIZE | HAS_CONTENT_CHECKSUM;
    require(flags & !optional == BASE_FLAGS, "an LZ4 frame must have independent blocks and no dictionary")?;
    require(matches!(block_code, 0x40 | 0x50 | 0x60 | 0x70), "the LZ4 block size is unknown")?;
    let content_size =
        (flags & HAS_CONTENT_SIZE != 0).then(|| take_array(input).map(u64::from_le_bytes)).transpose()?;
    let expected = descriptor_checksum(&descriptor[..descriptor.len() - input.len()]);
    require(take_array(input)? == [expected], "the LZ4 header's checksum is wrong")?;

    let max_len = max_block_len(block_code);
    loop {
        let word = u32::from_le_bytes(take_array(input)?);
        if word == END_MARK {
            break;
        }
        let block = take(input, (word & !STORED) as usize)?;
        // Java takes an empty block for the end of the frame.
        require((1..=max_len).contains(&block.len()), "an LZ4 block is empty or too long")?;
        if flags & HAS_BLOCK_CHECKSUMS != 0 {
            require(take_array(input)? == xxh32(block).to_le_bytes(), "an LZ4 block's checksum is wrong")?;
        }
        if word & STORED != 0 {
            out.extend(block.len())?.copy_from_slice(block);
        } else {
            decompress_block(block, max_len, out)?;
        }
    }

    let content = out.filled();
    if flags & HAS_CONTENT_CHECKSUM != 0 {
        require(take_array(input)? == xxh32(content).to_le_bytes(), "the LZ4 frame's checksum is wrong")?;
    }
    require(content_size.is_none_or(|size| size == content.len() as u64), "the LZ4 frame's size is wrong")?;
    require(input.is_empty(), "bytes follow the LZ4 frame")
}

fn decompress_block(block: &[u8], max_len: usize, out: &mut Scratch) -> Result<(), DecompressError> {
    loop {
        let room = out.room().len().min(max_len);
        match block::decompress_into(block, &mut out.room()[..room]) {
            Ok(len) => {
                out.advance(len);
                return Ok(());
            }
            Err(block::DecompressError::OutputTooSmall { .. }) if room < max_len => out.grow()?,
            Err(_) => return Err(DecompressError::Malformed("an LZ4 block is damaged")),
        }
    }
}

pub fn compress(plain: &[u8], out: &mut Vec<u8>) {
    let descriptor = [BASE_FLAGS, WRITTEN_BLOCK_CODE];
    out.extend_from_slice(&MAGIC);
    out.extend_from_slice(&descriptor);
    out.push(descriptor_checksum(&descriptor));
    for block in plain.chunks(max_block_len(WRITTEN_BLOCK_CODE)) {
        let start = out.len() + 4;
        out.resize(start + block::get_maximum_output_size(block.len()), 0);
        let len = block::compress_into(block, &mut out[start..]).expect("there is room for the worst case");
        let word = if len < block.len() {
            out.truncate(start + len);
            len as u32
        } else {
            out.truncate(start);
            out.extend_from_slice(block);
            block.len() as u32 | STORED
        };
        out[start - 4..start].copy_from_slice(&word.to_le_bytes());
    }
    out.extend_from_slice(&END_MARK.to_le_bytes());
}

fn max_block_len(code: u8) -> usize {
    1 << (8 + 2 * (code >> 4))
}

fn descriptor_checksum(descriptor: &[u8]) -> u8 {
    (xxh32(descriptor) >> 8) as u8
}
