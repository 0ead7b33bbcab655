//! A segment's three indexes: looking things up in them, and rebuilding them from the segment.

use bytes::Bytes;
use futures_lite::future::block_on;

use super::batches::{builder, marker, sealed};
use super::{Case, NOW_MS, behind, codecs, from_pieces, pieces};
use crate::protocol::batch::{Header, stamp};
use crate::protocol::marker::Outcome;
use crate::storage::aborted::Aborts;
use crate::storage::index::{Index, Kind};
use crate::storage::scan::{Fault, Scanner, Source};
use crate::storage::state::LogState;
use crate::types::codec::Codec;
use crate::types::{LeaderEpoch, Offset};

pub(super) const CASES: &[Case] = &[
    Case { check: look_up, seeds: files },
    Case { check: |input| rebuild(input).map(drop), seeds: || vec![segment()] },
];

/// A key, and then a file that is read as each kind of index.
fn look_up(mut file: &[u8]) -> Option<()> {
    let key = i64::get(&mut file).ok()?;
    for kind in Kind::SPARSE {
        // This holds even if the entries are out of order.
        let (below, from) = kind.around(file, key);
        assert!(below.is_none_or(|entry| entry.key < key) && from.is_none_or(|entry| entry.key >= key));
        assert_eq!(kind.last(file).is_some(), below.or(from).is_some());

        let (mut index, kept) = (Index { pending: file.to_vec(), ..Index::default() }, kind.before(file, key));
        index.mark_stored(file.len() / 2);
        index.cut_to(kept);
        assert!(index.is_stored_in(file) && index.len() == kept.len() && kept.len() % kind.entry_len() == 0);
    }
    let mut aborts = Aborts::default();
    aborts.cut(Offset(key), file);
    assert!(!aborts.has_marker_from(Offset(key)), "a marker outlived the cut");
    Some(())
}

fn files() -> Vec<Vec<u8>> {
    let state = rebuild(&segment()).expect("the seed is whole");
    behind(&4_i64.to_bytes(), Kind::ALL.map(|kind| &state.segments[0].index(kind).pending))
}

/// A file that is read so many bytes at a time.
struct Windows(Bytes, usize);

impl Source for Windows {
    async fn bytes_at(&mut self, position: u64) -> Result<Bytes, Fault> {
        let start = self.0.len().min(position as usize);
        Ok(self.0.slice(start..self.0.len().min(start + self.1)))
    }
}

/// The first byte picks the size of a read. The pieces that follow are batches, whose checksums are made right.
fn rebuild(input: &[u8]) -> Option<LogState> {
    let (&window, batches) = input.split_first()?;
    let file = Bytes::from_iter(pieces(batches).flat_map(sealed));
    let (range, windows) = (0..file.len() as u64, Windows(file.clone(), 64 + usize::from(window)));
    // Recovery starts a new segment before relative offsets overflow.
    let mut scanner = Scanner::new(windows, range, Some(Offset(0))).with_gaps_until(Some(Offset(i32::MAX.into())));
    let mut state = LogState::default();
    state.roll(0, NOW_MS);
    while let Some(header) = block_on(scanner.peek()).ok()? {
        let marker = block_on(scanner.verify_for_replay(&header)).ok()?;
        state.replay(&header, marker, NOW_MS);
    }

    let offsets = &state.segments[0].index(Kind::Offsets).pending;
    for entry in offsets.chunks(Kind::Offsets.entry_len()).filter_map(|entry| Kind::Offsets.last(entry)) {
        let batch = Header::parse(&file[entry.value as usize..]).expect("an entry points at a batch");
        assert_eq!(batch.last_offset(), Offset(entry.key));
    }
    codecs::assert_stable(&state);
    Some(state)
}

fn segment() -> Vec<u8> {
    let within = |producer| builder().producer(producer, 0, 0).transactional().build();
    let batches = [builder().build(), within(7), within(8), marker(7, Outcome::Abort), marker(8, Outcome::Commit)];
    let placed = batches.into_iter().zip(0..).map(|(batch, number)| {
        let mut batch = batch.to_vec();
        stamp(&mut batch, Offset(3 * i64::from(number)), LeaderEpoch(number / 2));
        batch
    });
    [vec![40], from_pieces(placed)].concat()
}
