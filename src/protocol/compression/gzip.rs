//! gzip (RFC 1952). The framing is ours because flate2 can reuse a context only for bare deflate streams.

use std::cell::RefCell;

use flate2::{Compress, Crc, Decompress, FlushCompress, FlushDecompress, Status};

use super::{CUT_SHORT, DecompressError, Scratch, require, take, take_array};

pub const DEFAULT_LEVEL: u32 = 6;

/// Deflate, with no flags and no time, from an unknown system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
const HAS_HEADER_CRC: u8 = 0x02;
const HAS_EXTRA: u8 = 0x04;
const HAS_NAME: u8 = 0x08;
const HAS_COMMENT: u8 = 0x10;
const RESERVED: u8 = 0xe0;

thread_local! {
    static INFLATE: RefCell<Decompress> = RefCell::new(Decompress::new(false));
    /// With the level that it was made for.
    static DEFLATE: RefCell<Option<(u32, Compress)>> = const { RefCell::new(None) };
}

pub fn decompress(mut input: &[u8], out: &mut Scratch) -> Result<(), DecompressError> {
    loop {
        let start = out.filled().len();
        skip_header(&mut input)?;
        INFLATE.with_borrow_mut(|context| inflate(context, &mut input, out))?;
        require(take_array(&mut input)? == trailer(&out.filled()[start..]), "the gzip checksum is wrong")?;
        if input.is_empty() {
            return Ok(());
        }
    }
}

fn skip_header(input: &mut &[u8]) -> Result<(), DecompressError> {
    let whole = *input;
    let header = take(input, HEADER.len())?;
    let flags = header[3];
    require(header[..3] == HEADER[..3] && flags & RESERVED == 0, "there is no gzip header")?;
    if flags & HAS_EXTRA != 0 {
        let len = u16::from_le_bytes(take_array(input)?);
        take(input, len.into())?;
    }
    for text in [HAS_NAME, HAS_COMMENT] {
        if flags & text != 0 {
            let len = input.iter().position(|&byte| byte == 0).ok_or(CUT_SHORT)?;
            take(input, len + 1)?;
        }
    }
    if flags & HAS_HEADER_CRC != 0 {
        let expected = crc32(&whole[..whole.len() - input.len()]) as u16;
        require(u16::from_le_bytes(take_array(input)?) == expected, "the gzip header's checksum is wrong")?;
    }
    Ok(())
}

fn inflate(context: &mut Decompress, input: &mut &[u8], out: &mut Scratch) -> Result<(), DecompressError> {
    context.reset(false);
    loop {
        let (read, written) = (context.total_in(), context.total_out());
        let status = context
            .decompress(input, out.room(), FlushDecompress::None)
            .map_err(|_| DecompressError::Malformed("the deflate stream is damaged"))?;
        take(input, (context.total_in() - read) as usize)?;
        out.advance((context.total_out() - written) as usize);
        match status {
            Status::StreamEnd => return Ok(()),
            _ if out.room().is_empty() => out.grow()?,
            _ => return Err(CUT_SHORT),
        }
    }
}

pub fn compress(plain: &[u8], level: u32, out: &mut Vec<u8>) {
    out.extend_from_slice(&HEADER);
    DEFLATE.with_borrow_mut(|kept| {
        kept.take_if(|(made_for, _)| *made_for != level);
        let (_, context) = kept.get_or_insert_with(|| (level, Compress::new(flate2::Compression::new(level), false)));
        context.reset();
        loop {
            let rest = &plain[context.total_in() as usize..];
            out.reserve(rest.len() / 2 + 1024);
            let status = context.compress_vec(rest, out, FlushCompress::Finish).expect("deflate takes any input");
            if status == Status::StreamEnd {
                break;
            }
        }
    });
    out.extend_from_slice(&trailer(plain));
}

/// The checksum, then the length modulo 2^32.
fn trailer(plain: &[u8]) -> [u8; 8] {
    (u64::from(crc32(plain)) | (plain.len() as u64) << 32).to_le_bytes()
}

fn crc32(bytes: &[u8]) -> u32 {
    let mut crc = Crc::new();
    crc.update(bytes);
    crc.sum()
}
