//! Zstandard. Each frame is decoded in one call, which uses the output as its window and so allocates none.

use std::cell::RefCell;
use std::io::Cursor;

use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode;
use zstd::zstd_safe::{self, CCtx, DCtx};

use super::{DecompressError, Scratch, require, take, take_array};

const MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// Set in a frame that has no window descriptor.
const SINGLE_SEGMENT: u8 = 0x20;
/// The descriptor of a 128 MiB window, the largest that a consumer's streaming decoder accepts.
const MAX_WINDOW: u8 = (27 - 10) << 3;
const OUTPUT_TOO_SMALL: usize = (ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall as usize).wrapping_neg();
/// Enough for the default level. High levels build tables of many MiB, which are freed after use.
const MAX_KEPT_ENCODER_BYTES: usize = 2 << 20;

thread_local! {
    static DECODER: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
    static ENCODER: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
}

pub fn decompress(mut input: &[u8], out: &mut Scratch) -> Result<(), DecompressError> {
    loop {
        // This also keeps out the formats from before zstd 1.0, which the library would decode.
        let [magic @ .., flags, window] = take_array::<6>(&mut { input })?;
        require(magic == MAGIC, "there is no zstd frame header")?;
        require(flags & SINGLE_SEGMENT != 0 || window <= MAX_WINDOW, "the zstd window is over 128 MiB")?;
        let len = zstd_safe::find_frame_compressed_size(input).map_err(malformed)?;
        decompress_frame(take(&mut input, len)?, out)?;
        if input.is_empty() {
            return Ok(());
        }
    }
}

fn decompress_frame(frame: &[u8], out: &mut Scratch) -> Result<(), DecompressError> {
    if let Ok(Some(claimed)) = zstd_safe::get_frame_content_size(frame) {
        out.allows(claimed.try_into().unwrap_or(usize::MAX))?;
    }
    loop {
        match DECODER.with_borrow_mut(|decoder| decoder.decompress(out.room(), frame)) {
            Ok(len) => {
                out.advance(len);
                return Ok(());
            }
            // A damaged frame can ask for room however much it has.
            Err(OUTPUT_TOO_SMALL) if out.room().len() < most_content(frame) => out.grow()?,
            Err(code) => return Err(malformed(code)),
        }
    }
}

/// A block takes at least four bytes and holds at most 128 KiB.
fn most_content(frame: &[u8]) -> usize {
    (frame.len() / 4).saturating_mul(128 << 10)
}

fn malformed(code: usize) -> DecompressError {
    DecompressError::Malformed(zstd_safe::get_error_name(code))
}

pub fn compress(plain: &[u8], level: i32, out: &mut Vec<u8>) {
    out.reserve(zstd_safe::compress_bound(plain.len()));
    let end = out.len() as u64;
    let mut out = Cursor::new(out);
    out.set_position(end);
    ENCODER.with_borrow_mut(|encoder| {
        encoder.compress(&mut out, plain, level).expect("there is room for the worst case");
        if encoder.sizeof() > MAX_KEPT_ENCODER_BYTES {
            *encoder = CCtx::create();
        }
    });
}
