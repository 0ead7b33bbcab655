//! Kafka's indexes of a segment. Their files are never synced: the checkpoint holds the length and checksum of
//! each, so a torn or lost one is noticed and rebuilt from its segment.

use crate::types::codec::stored_fields;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// Entries of a batch's last offset, relative to the segment, and the batch's position.
    Offsets,
    /// Entries of the largest timestamp so far, and the relative last offset of the batch that has it.
    Times,
    /// Entries of `aborted::Aborted`. A segment that has none has no such file.
    Aborted,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Offsets, Self::Times, Self::Aborted];
    /// Those whose entries are an `Entry`.
    pub const SPARSE: [Self; 2] = [Self::Offsets, Self::Times];

    pub fn extension(self) -> &'static str {
        match self {
            Self::Offsets => "index",
            Self::Times => "timeindex",
            Self::Aborted => "txnindex",
        }
    }

    pub fn entry_len(self) -> usize {
        match self {
            Self::Offsets => 8,
            Self::Times => 12,
            Self::Aborted => super::aborted::ENTRY_LEN,
        }
    }

    /// Whether an index of `len` bytes has a file.
    pub fn is_kept_at(self, len: usize) -> bool {
        len > 0 || self != Self::Aborted
    }

    fn entry(self, entries: &[u8], number: usize) -> Entry {
        let bytes = &entries[number * self.entry_len()..][..self.entry_len()];
        let (key, value) = bytes.split_last_chunk().expect("an entry ends in its value");
        let key = key.iter().fold(0_i64, |key, &byte| key << 8 | i64::from(byte));
        Entry { key, value: u32::from_be_bytes(*value) }
    }

    pub fn last(self, entries: &[u8]) -> Option<Entry> {
        (entries.len() / self.entry_len()).checked_sub(1).map(|number| self.entry(entries, number))
    }

    /// The leading entries that point at relative offsets below `end`.
    pub fn before(self, entries: &[u8], end: i64) -> &[u8] {
        let offset = |entry: Entry| if self == Self::Offsets { entry.key } else { entry.value.into() };
        let last = (0..entries.len() / self.entry_len()).rfind(|&number| offset(self.entry(entries, number)) < end);
        &entries[..last.map_or(0, |number| number + 1) * self.entry_len()]
    }

    /// The last entry whose key is below `key`, and the first whose key is not.
    pub fn around(self, entries: &[u8], key: i64) -> (Option<Entry>, Option<Entry>) {
        let count = entries.len() / self.entry_len();
        let (mut low, mut high) = (0, count);
        while low < high {
            let middle = low.midpoint(high);
            if self.entry(entries, middle).key < key { low = middle + 1 } else { high = middle }
        }
        ((low > 0).then(|| self.entry(entries, low - 1)), (low < count).then(|| self.entry(entries, low)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: i64,
    pub value: u32,
}

/// An index: a prefix in its file, and the entries that have not gone there yet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Index {
    pub stored_len: u32,
    pub stored_crc: u32,
    pub pending: Vec<u8>,
}
stored_fields!(Index { stored_len, stored_crc, pending });

impl Index {
    pub fn len(&self) -> usize {
        self.stored_len as usize + self.pending.len()
    }

    pub fn push(&mut self, kind: Kind, entry: Entry) {
        self.pending.extend_from_slice(&entry.key.to_be_bytes()[12 - kind.entry_len()..]);
        self.pending.extend_from_slice(&entry.value.to_be_bytes());
    }

    /// The first `len` pending bytes are now in the file.
    pub fn mark_stored(&mut self, len: usize) {
        self.stored_crc = crc32c::crc32c_append(self.stored_crc, &self.pending[..len]);
        self.stored_len += len as u32;
        self.pending = self.pending.split_off(len);
    }

    /// Gives the pending entries to someone who will append them to the file.
    pub fn take_pending(&mut self) -> Vec<u8> {
        self.stored_crc = crc32c::crc32c_append(self.stored_crc, &self.pending);
        self.stored_len += self.pending.len() as u32;
        std::mem::take(&mut self.pending)
    }

    /// Keeps only `entries`, with which the index begins.
    pub fn cut_to(&mut self, entries: &[u8]) {
        let (stored, pending) = entries.split_at(entries.len().min(self.stored_len as usize));
        *self = Self { stored_len: stored.len() as u32, stored_crc: crc32c::crc32c(stored), pending: pending.to_vec() };
    }

    pub fn is_stored_in(&self, file: &[u8]) -> bool {
        file.get(..self.stored_len as usize).is_some_and(|stored| crc32c::crc32c(stored) == self.stored_crc)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_look_up_agrees_with_a_linear_search(
            keys in prop::collection::btree_set(0..5000_i64, 0..200),
            wanted in -1..5002_i64,
            times in any::<bool>(),
        ) {
            let (kind, scale) = if times { (Kind::Times, 1 << 40) } else { (Kind::Offsets, 400_000) };
            let entries: Vec<_> = keys.iter().zip(0..).map(|(key, value)| Entry { key: key * scale, value }).collect();
            let mut index = Index::default();
            entries.iter().for_each(|&entry| index.push(kind, entry));
            let below = entries.iter().rfind(|entry| entry.key < wanted * scale).copied();
            let from = entries.iter().find(|entry| entry.key >= wanted * scale).copied();
            prop_assert_eq!(kind.around(&index.pending, wanted * scale), (below, from));
        }
    }

    #[test]
    fn a_file_is_checked_against_all_that_was_stored() {
        let mut index = Index::default();
        (1..=3).for_each(|key| index.push(Kind::Offsets, Entry { key, value: 7 }));
        let mut file = index.pending.clone();
        assert_eq!(file[..8], [0, 0, 0, 1, 0, 0, 0, 7]);
        index.mark_stored(8);
        index.mark_stored(8);
        assert!(index.is_stored_in(&file) && !index.is_stored_in(&file[..15]));
        file[3] ^= 1;
        assert!(!index.is_stored_in(&file));
    }
}
