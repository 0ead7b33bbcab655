//! The checker. It remembers what a crash forgets, and panics when a promise is broken.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;

use super::cuts::Cut;
use super::model;
use crate::metadata::{Image, Record};
use crate::protocol::batch::{self, Header};
use crate::protocol::records::find_map;
use crate::storage::directory::Identity;
use crate::types::{LeaderEpoch, Offset, PartitionId};

/// After a gap of more than this, a batch starts a segment.
pub const LONG_GAP: i64 = 1 << 30;

/// A batch as a consumer should see it.
pub struct Sent {
    pub header: Header,
    pub bytes: Bytes,
    /// Its records, if they have keys.
    pub keyed: Vec<kafka_protocol::records::Record>,
}

#[derive(Clone, Default)]
pub struct Ledger {
    pub sent: Vec<Rc<Sent>>,
    /// Every record below this was acknowledged or read back.
    pub promised: Offset,
    /// The highest start that was seen, and the highest that was asked for.
    pub start: Offset,
    pub trimmed: Offset,
    /// The records that a read found compacted away.
    pub gone: Rc<BTreeSet<Offset>>,
    /// The rest is for a follower. Its log ends here if no batch ends later.
    pub floor: Offset,
    /// The highest committed offset that it was told.
    pub committed: Offset,
    /// The cut that is under way. A crash may leave the log as it was before or after.
    pub cut: Option<Cut>,
    /// Records that compaction may have removed for the sake of others that a cut then took.
    pub excused: Rc<BTreeSet<Offset>>,
    /// For each producer, where the batches begin that it may still retry after a cut.
    pub retries_from: BTreeMap<i64, Offset>,
}

impl Ledger {
    pub fn next_offset(&self) -> Offset {
        self.sent.last().map_or(self.floor, |last| last.header.next_offset().max(self.floor))
    }

    /// The batches from the one that holds `offset`.
    pub fn since(&self, offset: Offset) -> &[Rc<Sent>] {
        &self.sent[self.sent.partition_point(|sent| sent.header.next_offset() <= offset)..]
    }

    /// Those that a client may still retry, newest first.
    pub fn recent_of(&self, producer: i64) -> Vec<Rc<Sent>> {
        let from = self.retries_from.get(&producer).copied().unwrap_or_default();
        let sent = self.sent.iter().rev().take_while(|sent| sent.header.base_offset >= from);
        sent.filter(|sent| sent.header.producer_id == producer).take(5).cloned().collect()
    }
}

#[derive(Clone, Default)]
pub struct History {
    pub starts: i32,
    identities: Rc<BTreeMap<PathBuf, Identity>>,
    is_bootstrapped: bool,
    committed: Option<Rc<Image>>,
    proposed: Option<Rc<Image>>,
    ledgers: BTreeMap<PartitionId, Rc<Ledger>>,
}

impl History {
    pub fn ledger(&self, id: PartitionId) -> Rc<Ledger> {
        self.ledgers.get(&id).cloned().unwrap_or_default()
    }

    fn ledger_mut(&mut self, id: PartitionId) -> &mut Ledger {
        Rc::make_mut(self.ledgers.entry(id).or_default())
    }

    pub fn on_identity_written(&mut self, dir: &Path, identity: Identity) {
        Rc::make_mut(&mut self.identities).insert(dir.to_owned(), identity);
    }

    pub fn on_identity_read(&self, dir: &Path, found: Option<&Identity>) {
        assert!(self.identities.get(dir).is_none_or(|known| Some(known) == found), "{dir:?} lost its identity");
    }

    pub fn on_bootstrap(&self) {
        assert!(!self.is_bootstrapped, "the metadata log is gone");
    }

    pub fn on_bootstrapped(&mut self) {
        self.is_bootstrapped = true;
    }

    pub fn on_proposed(&mut self, records: &[Record]) {
        let mut image = Image::clone(self.committed.as_ref().expect("the quorum is open"));
        records.iter().for_each(|record| image.replay(record));
        self.proposed = Some(Rc::new(image));
    }

    /// The quorum has opened or committed.
    pub fn on_image(&mut self, image: &Image) {
        let proposed = self.proposed.take();
        let is_known =
            self.committed.as_deref().is_none_or(|known| known == image) || proposed.as_deref() == Some(image);
        assert!(is_known, "committed metadata was lost or changed");
        (self.is_bootstrapped, self.committed) = (true, Some(Rc::new(image.clone())));
    }

    pub fn on_sent(&mut self, id: PartitionId, batch: &[u8], base: Offset, epoch: LeaderEpoch) -> Rc<Sent> {
        let (ledger, mut bytes) = (self.ledger_mut(id), batch.to_vec());
        batch::stamp(&mut bytes, base, epoch);
        let header = Header::parse(&bytes).unwrap();
        let has_keys = find_map(&header, &bytes, 1 << 20, |record| Some(record.key.is_some())) == Ok(Some(true));
        let keyed = if has_keys { model::decode(&bytes) } else { Vec::new() };
        let sent = Rc::new(Sent { header, bytes: bytes.into(), keyed });
        ledger.sent.push(sent.clone());
        sent
    }

    pub fn on_committed(&mut self, id: PartitionId, offset: Offset) {
        let ledger = self.ledger_mut(id);
        ledger.committed = ledger.committed.max(offset);
    }

    pub fn on_cutting(&mut self, id: PartitionId, cut: Cut) {
        self.ledger_mut(id).cut = Some(cut);
    }

    pub fn on_cut(&mut self, id: PartitionId, start: Offset, end: Offset) {
        let ledger = self.ledger_mut(id);
        *ledger = (ledger.after_cut(start, end))
            .unwrap_or_else(|| panic!("{id:?} holds {start}..{end} after {:?}", ledger.cut));
    }

    pub fn on_trim(&mut self, id: PartitionId, start: Offset) {
        let ledger = self.ledger_mut(id);
        ledger.trimmed = ledger.trimmed.max(start);
    }

    pub fn on_start(&mut self, id: PartitionId, start: Offset) {
        if start != self.ledger(id).start && self.ledger(id).cut.is_none() {
            self.ledger(id).check_start(start);
            self.ledger_mut(id).start = start;
        }
    }

    pub fn promise(&mut self, id: PartitionId, below: Offset) {
        if below > self.ledger(id).promised {
            self.ledger_mut(id).promised = below;
        }
    }

    /// Checks the result of a read, and gives the offset that follows it and those that compaction has taken from it.
    pub fn on_read(&mut self, id: PartitionId, from: Offset, mut bytes: &[u8]) -> (Offset, Vec<Offset>) {
        let (ledger, mut next) = (self.ledger(id), from);
        if ledger.sent.first().is_some_and(|first| !first.keyed.is_empty()) {
            let (next, missing) = ledger.check_compacted(from, bytes);
            if missing.iter().any(|offset| !ledger.gone.contains(offset)) {
                Rc::make_mut(&mut self.ledger_mut(id).gone).extend(&missing);
            }
            return (next, missing);
        }
        let mut expected = ledger.since(from).iter();
        while !bytes.is_empty() {
            let sent = expected.next().unwrap_or_else(|| panic!("{id:?} has records at {next} that nobody sent"));
            bytes = bytes.strip_prefix(&*sent.bytes).unwrap_or_else(|| panic!("{id:?} has other bytes at {next}"));
            next = sent.header.next_offset();
        }
        (next, Vec::new())
    }

    /// What recovery did not keep must never come back.
    pub fn on_recovered(&mut self, id: PartitionId, start: Offset, end: Offset) {
        let ledger = self.ledger_mut(id);
        if let Some(after) = ledger.after_cut(start, end) {
            *ledger = after;
        }
        ledger.cut = None;
        // The file that was made for the batch after a long gap keeps its offset, even without the batch.
        if ledger.sent.iter().any(|sent| sent.header.base_offset == end) && end - ledger.floor > LONG_GAP {
            ledger.floor = end;
        }
        assert!(end >= ledger.promised, "{id:?} ends at {end}, but was promised up to {}", ledger.promised);
        ledger.sent.retain(|sent| sent.header.next_offset() <= end);
        assert_eq!(ledger.next_offset(), end, "{id:?} has records that nobody sent");
        ledger.retries_from.values_mut().for_each(|from| *from = end.min(*from));
    }

    /// A start that was asked for and is not in force after a restart never will be.
    pub fn on_follower_recovered(&mut self, id: PartitionId, start: Offset, committed: Offset) {
        self.on_start(id, start);
        let ledger = self.ledger_mut(id);
        ledger.trimmed = start;
        assert!(committed <= ledger.committed.max(start), "{id:?} takes {committed} for committed");
    }
}
