//! The journal's format: a ring of frames, each a commit of entries from any of a shard's partitions.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::storage::frame::{self, Frame};
use crate::storage::segment::Place;
use crate::types::codec::{Codec, Malformed, stored_fields, take};
use crate::types::{LeaderEpoch, Offset, PartitionId, ShardId};

/// Says that a partition is durable up to `next_offset`. It is followed by `len` bytes of batches that belong at
/// `place`. An entry without any is a note that a direct write has been synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub partition: PartitionId,
    pub place: Place,
    pub next_offset: Offset,
    /// The leader epoch of the last batch, and its first offset. A batch's checksum does not cover its epoch.
    pub epoch: (LeaderEpoch, Offset),
    pub len: u32,
}
stored_fields!(Entry { partition, place, next_offset, epoch, len });

pub const ENTRY_LEN: usize = 60;
/// From level 4, a note on a segment with gaps is followed by the digest of its offsets up to `place`. No batch is as short.
pub const DIGEST_LEN: usize = size_of::<u64>();

/// Where a commit goes. `position` counts on through the laps of the ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    pub position: u64,
    pub sequence: u64,
}
stored_fields!(Mark { position, sequence });

impl Mark {
    pub const FIRST: Self = Self { position: 0, sequence: 1 };
}

/// For logs that were truncated, the sequence number of the first commit whose entries count.
pub type Truncated = BTreeMap<PartitionId, u64>;

pub fn salt(run: u64, shard: ShardId) -> u64 {
    run.wrapping_add(shard.0.into())
}

#[derive(Default)]
pub struct Replay {
    pub entries: Vec<(Entry, Bytes)>,
    /// The position of a commit that was once synced and cannot be read now.
    pub damage: Option<usize>,
}

/// Reads the commits from `start` on. All before the sequence number `synced_below` are known to have been synced.
pub fn replay(ring: &Bytes, salt: u64, start: Mark, synced_below: u64, truncated: &Truncated) -> Replay {
    let mut replay = Replay::default();
    let mut position = start.position.checked_rem(ring.len() as u64).unwrap_or(0) as usize;
    let mut sequence = start.sequence;
    // A commit that would have crossed the ring's end was written at its start.
    while let Some(commit) =
        [position, 0].into_iter().find_map(|at| Frame::at(ring, at, salt).filter(|frame| frame.sequence == sequence))
    {
        let counts = |entry: &Entry| truncated.get(&entry.partition).is_none_or(|&first| first <= sequence);
        if read_entries(ring, &ring[commit.payload.clone()], counts, &mut replay.entries).is_err() {
            return Replay { damage: Some(position), ..replay };
        }
        (position, sequence) = (commit.end(), sequence + 1);
    }
    Replay {
        damage: (sequence < synced_below || frame::was_synced(ring, salt, sequence)).then_some(position),
        ..replay
    }
}

fn read_entries(
    ring: &Bytes,
    mut payload: &[u8],
    counts: impl Fn(&Entry) -> bool,
    out: &mut Vec<(Entry, Bytes)>,
) -> Result<(), Malformed> {
    while !payload.is_empty() {
        let entry = Entry::get(&mut payload)?;
        let batches = take(&mut payload, entry.len as usize)?;
        out.extend(counts(&entry).then(|| (entry, ring.slice_ref(batches))));
    }
    Ok(())
}
