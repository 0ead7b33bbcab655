//! The journal's ring, and with it the framing that the metadata log shares.

use bytes::Bytes;

use super::{Case, behind, codecs, from_pieces, pieces};
use crate::env::BLOCK;
use crate::storage::frame::{self, HEADER_LEN};
use crate::storage::journal::{Entry, Mark, replay};
use crate::types::codec::Codec;

const SALT: u64 = 7;
const RING_BLOCKS: u64 = 6;
const RING_LEN: usize = (RING_BLOCKS * BLOCK) as usize;

pub(super) const CASES: &[Case] = &[
    Case {
        check: written,
        seeds: || [0, 5].map(|block| behind(&[block, 0, 0, 0], [from_pieces(payloads())])).concat(),
    },
    Case { check: claimed, seeds: || payloads().iter().map(|payload| commit(payload, 1)).collect() },
];

fn commit(payload: &[u8], sequence: u64) -> Vec<u8> {
    let mut commit = vec![0; frame::padded_len(payload.len())];
    commit[HEADER_LEN..][..payload.len()].copy_from_slice(payload);
    frame::finish(&mut commit, payload.len(), SALT, sequence);
    commit
}

/// Writes each piece as a commit, from the block that the first byte names, and flips bits where the next ones say.
fn written(input: &[u8]) -> Option<()> {
    let (&[block, high, low, flip], payloads) = input.split_first_chunk()?;
    let start = Mark { position: u64::from(block) * BLOCK, sequence: 9 };
    let (mut ring, mut position, mut commits) = (vec![0; RING_LEN], start.position as usize, Vec::new());
    for (payload, sequence) in pieces(payloads).zip(start.sequence..) {
        let commit = commit(payload, sequence);
        let at =
            if position % RING_LEN + commit.len() > RING_LEN { position.next_multiple_of(RING_LEN) } else { position };
        position = at + commit.len();
        if position > start.position as usize + RING_LEN || commit.len() > RING_LEN {
            break;
        }
        ring[at % RING_LEN..][..commit.len()].copy_from_slice(&commit);
        commits.push(payload);
    }
    ring[usize::from(u16::from_be_bytes([high, low])) % RING_LEN] ^= flip;

    let replayed = replay(&ring.into(), SALT, start, 0, &Default::default());
    let entries = replayed.entries.iter().flat_map(|(entry, batches)| [entry.to_bytes(), batches.to_vec()]);
    let (read, written) = (Vec::from_iter(entries).concat(), commits.concat());
    assert!(written.starts_with(&read), "the replay holds something that was not written");
    // Only the last commit may pass for a torn one.
    let may_be_lost = commits.last().filter(|_| flip != 0).map_or(0, |last| last.len());
    assert!(replayed.damage.is_some() || read.len() + may_be_lost >= written.len(), "a commit was lost in silence");
    replayed.damage.is_none().then_some(())
}

/// A ring whose first header says anything at all, under a right checksum.
fn claimed(ring: &[u8]) -> Option<()> {
    let mut ring = ring.to_vec();
    let crc = crc32c::crc32c(&[&SALT.to_be_bytes(), ring.get(4..HEADER_LEN)?].concat());
    ring[..4].copy_from_slice(&crc.to_be_bytes());
    let replayed = replay(&ring.into(), SALT, Mark::FIRST, 0, &Default::default());
    assert!(replayed.entries.iter().all(|(entry, batches)| entry.len as usize == batches.len()));
    (!replayed.entries.is_empty()).then_some(())
}

fn payloads() -> [Vec<u8>; 3] {
    let entry = Entry::from_bytes(&codecs::seeds::<Entry>()[0]).expect("a seed decodes");
    let with = |len: u32| [Bytes::from(Entry { len, ..entry }.to_bytes()), vec![1; len as usize].into()].concat();
    [[with(70), with(0)].concat(), with(4100), with(5)]
}
