//! What each transaction wrote and what its producer was told, against what the logs and their readers show.

use std::collections::{BTreeMap, BTreeSet};

use super::ledger::{Entry, Ledger, Role, visible};
use crate::types::{Offset, PartitionId};

/// As far as its producer knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// No commit has been asked for, so it can only be aborted.
    Uncommitted,
    InDoubt,
    Committed,
}

struct Transaction {
    owner: &'static str,
    fate: Fate,
    written: Vec<(PartitionId, Entry)>,
    has_offset: bool,
}

/// A transaction goes by its place here, which is also the offset that it commits for its owner's group.
#[derive(Default)]
pub struct Transactions {
    all: Vec<Transaction>,
    by_label: BTreeMap<Vec<u8>, usize>,
    /// What readers of committed records were given, and how far they got.
    delivered: BTreeMap<PartitionId, (BTreeSet<Offset>, Offset)>,
    last_offsets: BTreeMap<&'static str, Option<i64>>,
}

impl Transactions {
    pub fn begin(&mut self, owner: &'static str) -> usize {
        self.all.push(Transaction { owner, fate: Fate::Uncommitted, written: Vec::new(), has_offset: false });
        self.all.len() - 1
    }

    pub fn note_write(&mut self, number: usize, id: PartitionId, entries: &[Entry]) {
        for entry in entries {
            self.by_label.insert(entry.label().expect("it is unique").to_vec(), number);
            self.all[number].written.push((id, entry.clone()));
        }
    }

    pub fn note_offset(&mut self, number: usize) {
        self.all[number].has_offset = true;
    }

    pub fn note_fate(&mut self, number: usize, fate: Fate) {
        self.all[number].fate = fate;
    }

    pub fn note_last_offset(&mut self, owner: &'static str, offset: Option<i64>) {
        self.last_offsets.insert(owner, offset);
    }

    /// A reader has gone through `from..to`, and has kept `records`.
    pub fn note_read(&mut self, id: PartitionId, from: Offset, to: Offset, records: &[(Offset, Entry)]) {
        for (offset, entry) in records.iter().filter(|(_, entry)| entry.role != Role::Plain) {
            let fate = self.all[self.by_label[entry.label().expect("it is unique")]].fate;
            assert!(fate != Fate::Uncommitted, "aborted read: {entry:?} at {offset} was never committed");
        }
        let (delivered, reached) = self.delivered.entry(id).or_default();
        let again = records.iter().map(|(offset, _)| offset).filter(|&&offset| offset < *reached);
        let before = delivered.range(from..to.min(*reached).max(from));
        assert!(again.eq(before), "changed: a second read of {from}..{to} gives {records:?}");
        delivered.extend(records.iter().map(|(offset, _)| offset));
        *reached = to.max(*reached);
    }

    /// For a partition whose plain records may have been replaced by others.
    pub fn forget_reads(&mut self, id: PartitionId) {
        self.delivered.remove(&id);
    }

    /// For a ledger that has every log whole.
    pub fn check_against(&self, ledger: &mut Ledger) {
        let mut labels = BTreeSet::new();
        for id in BTreeSet::from_iter(self.all.iter().flat_map(|it| &it.written).map(|&(id, _)| id)) {
            let is_whole = ledger.of(id).forfeited_from.is_none();
            let shown = visible(&ledger.of(id).committed);
            labels.extend(shown.values().filter_map(|entry| entry.label().map(Vec::from)));
            if let Some((delivered, reached)) = self.delivered.get(&id).filter(|_| is_whole) {
                let due = BTreeSet::from_iter(shown.range(..reached).map(|(&offset, _)| offset));
                assert!(due == *delivered, "aborted read: a reader was given {delivered:?}, not {due:?}");
            }
        }
        let mut offsets = BTreeMap::new();
        for (number, Transaction { owner, fate, written, has_offset }) in self.all.iter().enumerate() {
            let shown = written.iter().filter(|(_, entry)| labels.contains(entry.label().unwrap())).count();
            let is_right = match fate {
                Fate::Uncommitted => shown == 0,
                Fate::InDoubt => shown == 0 || shown == written.len(),
                Fate::Committed => shown == written.len(),
            };
            assert!(is_right, "not atomic: {shown} of {written:?} show, and their transaction is {fate:?}");
            if shown > 0 && *has_offset {
                offsets.insert(owner, number as i64);
            }
        }
        for (owner, found) in &self.last_offsets {
            let due = offsets.get(owner).copied();
            assert!(*found == due, "not atomic: the {owner} group's offset is {found:?}, not {due:?}");
        }
    }
}
