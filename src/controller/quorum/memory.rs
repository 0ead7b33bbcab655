//! The end of the log as raft-rs reads it, and the state that the log has led to.

use std::collections::VecDeque;

use bytes::Bytes;
use raft::eraftpb::{self, Entry, EntryType, HardState};
use raft::{GetEntriesContext, RaftState, StorageError};

use super::membership::{Membership, MembershipChange};
use crate::metadata::{Image, Record};
use crate::types::codec::{Codec, Malformed, stored_fields};

/// No list of records is long enough for its count to begin with this.
const MEMBERSHIP_MARK: u8 = 0xff;

/// After its index and term comes a list of records, a marked membership change, or for a new leader nothing.
impl Codec for Entry {
    fn put(&self, out: &mut Vec<u8>) {
        (self.index, self.term).put(out);
        match self.entry_type {
            EntryType::EntryNormal => self.data.put(out),
            _ => Bytes::from([&[MEMBERSHIP_MARK], &self.context[..]].concat()).put(out),
        }
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        let ((index, term), body): (_, Bytes) = Codec::get(input)?;
        let entry = Self { index, term, ..Self::default() };
        Ok(match body.first() {
            Some(&MEMBERSHIP_MARK) => {
                Self { entry_type: EntryType::EntryConfChange, context: body.slice(1..), ..entry }
            }
            _ => Self { data: body, ..entry },
        })
    }
}

pub fn records_in(entry: &Entry) -> Result<Vec<Record>, Malformed> {
    if entry.entry_type == EntryType::EntryNormal && !entry.data.is_empty() {
        Codec::from_bytes(&entry.data)
    } else {
        Ok(Vec::new())
    }
}

pub fn membership_change_in(entry: &Entry) -> Result<Option<MembershipChange>, Malformed> {
    (entry.entry_type != EntryType::EntryNormal).then(|| Codec::from_bytes(&entry.context)).transpose()
}

/// All that the log up to `index` amounts to. Index 0 is a voter that is in no cluster yet.
#[derive(Clone, Default)]
pub struct Applied {
    pub index: u64,
    pub term: u64,
    pub membership: Membership,
    pub image: Image,
}

/// `Applied`, as it is stored and sent.
pub struct Packed {
    pub index: u64,
    pub term: u64,
    pub membership: Membership,
    pub records: Bytes,
}
stored_fields!(Packed { index, term, membership, records });

impl Applied {
    pub fn pack(self) -> Packed {
        let Self { index, term, membership, image } = self;
        Packed { index, term, membership, records: image.to_records().to_bytes().into() }
    }

    pub fn unpack(Packed { index, term, membership, records }: Packed) -> Result<Self, Malformed> {
        if index > 0 && (term == 0 || !membership.is_sound()) {
            return Err(Malformed);
        }
        let mut applied = Self { index, term, membership, image: Image::default() };
        applied.image.replay_checked(&Vec::from_bytes(&records)?).map(|()| applied)
    }

    /// Gives the change of membership that the entry has made, if any.
    pub fn apply(&mut self, entry: &Entry) -> Result<Option<MembershipChange>, Malformed> {
        let change = membership_change_in(entry)?;
        self.image.replay_checked(&records_in(entry)?)?;
        (self.index, self.term) = (entry.index, entry.term);
        Ok(change.inspect(|&change| self.membership.apply(change)))
    }

    /// The image travels beside Raft's message and not in it, so this costs nothing.
    pub fn for_raft(&self) -> eraftpb::Snapshot {
        let mut snapshot = eraftpb::Snapshot::default();
        let metadata = snapshot.mut_metadata();
        (metadata.index, metadata.term) = (self.index, self.term);
        metadata.set_conf_state(self.membership.for_raft());
        snapshot
    }
}

pub struct Memory {
    pub applied: Applied,
    /// Read only at the start.
    pub vote: HardState,
    /// The index and the term of the entry before the first one kept.
    base: (u64, u64),
    entries: VecDeque<Entry>,
    bytes: usize,
}

fn weight(entry: &Entry) -> usize {
    size_of_val(entry) + entry.data.len()
}

impl Memory {
    pub fn new(applied: Applied) -> Self {
        let base = (applied.index, applied.term);
        Self { applied, vote: HardState::default(), base, entries: VecDeque::new(), bytes: 0 }
    }

    pub fn last(&self) -> u64 {
        self.base.0 + self.entries.len() as u64
    }

    /// For a snapshot that has been received.
    pub fn start_after(&mut self, index: u64, term: u64) {
        (self.base, self.entries, self.bytes) = ((index, term), VecDeque::new(), 0);
    }

    /// Replaces any from its index on. Says whether it has a place.
    pub fn append(&mut self, entry: Entry) -> bool {
        if entry.index <= self.base.0 || entry.index > self.last() + 1 {
            return false;
        }
        let kept = (entry.index - self.base.0 - 1) as usize;
        self.bytes -= self.entries.drain(kept..).map(|replaced| weight(&replaced)).sum::<usize>();
        self.bytes += weight(&entry);
        self.entries.push_back(entry);
        true
    }

    /// Forgets applied entries for as long as `budget` bytes remain.
    pub fn trim(&mut self, budget: usize) {
        while let Some(oldest) = self.entries.front()
            && oldest.index <= self.applied.index
            && self.bytes - weight(oldest) >= budget
        {
            (self.base, self.bytes) = ((oldest.index, oldest.term), self.bytes - weight(oldest));
            self.entries.pop_front();
        }
    }

    pub fn after(&self, index: u64) -> Option<impl Iterator<Item = &Entry>> {
        let skipped = index.checked_sub(self.base.0).filter(|_| index <= self.last())?;
        Some(self.entries.range(skipped as usize..))
    }

    pub fn records_after(&self, index: u64) -> Option<Vec<Record>> {
        let applied = self.after(index)?.take_while(|entry| entry.index <= self.applied.index);
        Some(applied.flat_map(|entry| records_in(entry).expect("it was read when it was applied")).collect())
    }
}

impl raft::Storage for Memory {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new(self.vote.clone(), self.applied.membership.for_raft()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let (limit, mut taken) = (max_size.into().unwrap_or(u64::MAX), 0);
        let fits = |entry: &&Entry| {
            let is_first = taken == 0;
            taken += weight(entry) as u64;
            entry.index < high && (is_first || taken <= limit)
        };
        Ok(self.after(low - 1).ok_or(StorageError::Compacted)?.take_while(fits).cloned().collect())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match index.checked_sub(self.base.0).ok_or(StorageError::Compacted)? {
            0 => Ok(self.base.1),
            place => Ok(self.entries.get(place as usize - 1).ok_or(StorageError::Unavailable)?.term),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.base.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last())
    }

    fn snapshot(&self, _: u64, _: u64) -> raft::Result<eraftpb::Snapshot> {
        Ok(self.applied.for_raft())
    }
}
