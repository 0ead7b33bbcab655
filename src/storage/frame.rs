//! One synced write to a write-ahead file. The journal and the metadata log share this framing.
//!
//! A frame starts on a new block. Its checksum is salted, so that neither an earlier use of the file nor a
//! client's record can pass for one. Its version is that of the file which holds the salt.

use std::ops::Range;

use crate::env::{BLOCK, align_up};
use crate::types::checksum;
use crate::types::codec::Codec;

pub const HEADER_LEN: usize = 28;

#[derive(Debug, PartialEq, Eq)]
pub struct Frame {
    pub sequence: u64,
    /// Every frame up to this one was on stable storage before this frame was written.
    pub synced: u64,
    pub payload: Range<usize>,
}

pub fn padded_len(payload_len: usize) -> usize {
    align_up((HEADER_LEN + payload_len) as u64) as usize
}

fn salted(salt: u64, fields: &[u8]) -> u32 {
    crc32c::crc32c_append(crc32c::crc32c(&salt.to_be_bytes()), fields)
}

/// Fills in the header before a payload that is in place. Our writers have one frame in flight at a time.
pub fn finish(buffer: &mut [u8], payload_len: usize, salt: u64, sequence: u64) {
    let (header, rest) = buffer.split_at_mut(HEADER_LEN);
    let payload = &rest[..payload_len];
    header[4..12].copy_from_slice(&sequence.to_be_bytes());
    header[12..20].copy_from_slice(&(sequence - 1).to_be_bytes());
    header[20..24].copy_from_slice(&(payload_len as u32).to_be_bytes());
    header[24..].copy_from_slice(&checksum::append(0, payload).to_be_bytes());
    let crc = salted(salt, &header[4..]);
    header[..4].copy_from_slice(&crc.to_be_bytes());
}

impl Frame {
    /// The whole and correct frame at `position`, if there is one.
    pub fn at(file: &[u8], position: usize, salt: u64) -> Option<Self> {
        let mut header = file.get(position..)?.get(..HEADER_LEN)?;
        if u32::get(&mut header).ok()? != salted(salt, header) {
            return None;
        }
        let ((sequence, synced), (len, crc)) = <((u64, u64), (u32, u32))>::get(&mut header).ok()?;
        let start = position + HEADER_LEN;
        let payload = start..start + len as usize;
        (checksum::append(0, file.get(payload.clone())?) == crc).then_some(Self { sequence, synced, payload })
    }

    /// Where the frame after this one starts.
    pub fn end(&self) -> usize {
        align_up(self.payload.end as u64) as usize
    }
}

/// Whether some frame says that frame `missing` was synced. If so its absence is damage, and if not a torn tail.
pub fn was_synced(file: &[u8], salt: u64, missing: u64) -> bool {
    (0..file.len()).step_by(BLOCK as usize).filter_map(|at| Frame::at(file, at, salt)).any(|f| f.synced >= missing)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(salt: u64, sequence: u64) -> Vec<u8> {
        let mut buffer = vec![9; padded_len(5000)];
        finish(&mut buffer, 5000, salt, sequence);
        buffer
    }

    #[test]
    fn a_frame_of_another_run_is_no_frame() {
        assert_eq!(Frame::at(&frame(1, 4), 0, 1), Some(Frame { sequence: 4, synced: 3, payload: 28..5028 }));
        assert_eq!(Frame::at(&frame(1, 4), 0, 2), None);
    }

    #[test]
    fn a_later_frame_tells_damage_from_a_torn_tail() {
        let mut file = [frame(1, 1), frame(1, 2)].concat();
        file[100] ^= 1;
        assert_eq!(Frame::at(&file, 0, 1), None);
        assert!(was_synced(&file, 1, 1));
        assert!(!was_synced(&file, 1, 2));
    }
}
