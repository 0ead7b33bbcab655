//! Kafka's four codecs, each in the framing that its clients use.
//!
//! A payload must be whole and end where its last frame ends: what is stored has to open in every consumer.

mod gzip;
mod lz4;
mod scratch;
mod snappy;
#[cfg(test)]
mod tests;
mod xxhash;
mod zstd;

use self::scratch::Scratch;
use crate::config::{Compression, TopicConfig};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecompressError {
    #[error("The records decompress to more than {limit} bytes.")]
    TooLarge { limit: usize },
    #[error("The records do not decompress: {0}.")]
    Malformed(&'static str),
}

const CUT_SHORT: DecompressError = DecompressError::Malformed("the stream is cut short");

/// Lends `read` the decompressed payload, which is at most `limit` bytes. An uncompressed one is lent as it is.
pub fn with_decompressed<T>(
    codec: Compression,
    payload: &[u8],
    limit: usize,
    read: impl FnOnce(&[u8]) -> T,
) -> Result<T, DecompressError> {
    let decompress = match codec {
        Compression::None => return Ok(read(payload)),
        Compression::Gzip => gzip::decompress,
        Compression::Snappy => snappy::decompress,
        Compression::Lz4 => lz4::decompress,
        Compression::Zstd => zstd::decompress,
    };
    let mut scratch = Scratch::new(limit);
    decompress(payload, &mut scratch)?;
    Ok(read(scratch.filled()))
}

/// A codec with its level.
#[derive(Clone, Copy, Debug)]
pub enum Encoder {
    None,
    Gzip { level: u32 },
    Snappy,
    Lz4,
    Zstd { level: i32 },
}

impl Encoder {
    pub fn new(codec: Compression, config: &TopicConfig) -> Self {
        match codec {
            Compression::None => Self::None,
            Compression::Gzip => Self::Gzip { level: config.gzip_level.try_into().unwrap_or(gzip::DEFAULT_LEVEL) },
            Compression::Snappy => Self::Snappy,
            Compression::Lz4 => Self::Lz4,
            Compression::Zstd => Self::Zstd { level: config.zstd_level },
        }
    }

    /// Roughly how many bytes could be decompressed in the time that one takes to compress.
    pub fn work_per_byte(self) -> usize {
        match self {
            Self::None => 1,
            Self::Snappy | Self::Lz4 => 2,
            Self::Zstd { level: ..=4 } => 4,
            Self::Gzip { level: ..=6 } | Self::Zstd { level: ..=9 } => 16,
            Self::Gzip { .. } | Self::Zstd { level: ..=12 } => 64,
            Self::Zstd { .. } => 512,
        }
    }

    /// Appends the compressed form of `plain` to `out`.
    pub fn compress(self, plain: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::None => out.extend_from_slice(plain),
            Self::Gzip { level } => gzip::compress(plain, level, out),
            Self::Snappy => snappy::compress(plain, out),
            Self::Lz4 => lz4::compress(plain, out),
            Self::Zstd { level } => zstd::compress(plain, level, out),
        }
    }
}

fn take<'a>(input: &mut &'a [u8], len: usize) -> Result<&'a [u8], DecompressError> {
    input.split_off(..len).ok_or(CUT_SHORT)
}

fn take_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], DecompressError> {
    let (bytes, rest) = input.split_first_chunk().ok_or(CUT_SHORT)?;
    *input = rest;
    Ok(*bytes)
}

fn require(holds: bool, otherwise: &'static str) -> Result<(), DecompressError> {
    if holds { Ok(()) } else { Err(DecompressError::Malformed(otherwise)) }
}
