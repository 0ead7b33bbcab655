//! The one history that each partition may have. Acknowledgements, consumers and replicas all add to it, and each
//! must agree with what the others have said.

use std::collections::BTreeMap;
use std::fmt;

use crate::metadata::Topic;
use crate::protocol::batch::Header;
use crate::protocol::marker::{Marker, Outcome};
use crate::protocol::records::{MAX_STORED_LEN, find_map};
use crate::types::{Id, Offset, PartitionId};

/// A value that begins with this is unique in its first `LABEL_LEN` bytes.
const LABEL_MARK: char = '#';
const LABEL_LEN: usize = 8;

/// A record's part in a transaction, with the producer's id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Plain,
    Within(i64),
    Ends(i64, Outcome),
}

impl Role {
    pub fn of(batch: &[u8]) -> Self {
        let header = Header::parse(batch).expect("a batch is malformed");
        match Marker::read(batch) {
            Some(marker) => Self::Ends(marker.producer_id, marker.outcome),
            None if header.is_transactional() => Self::Within(header.producer_id),
            None => Self::Plain,
        }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Entry {
    pub key: Vec<u8>,
    pub value: Option<Vec<u8>>,
    pub role: Role,
}

impl Entry {
    pub fn label(&self) -> Option<&[u8]> {
        self.value.as_ref()?.get(..LABEL_LEN).filter(|label| label[0] == LABEL_MARK as u8)
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = self.value.as_ref().map_or(&b"null"[..], |value| &value[..value.len().min(LABEL_LEN)]);
        write!(f, "{}={}", self.key.escape_ascii(), start.escape_ascii())
    }
}

/// Each batch with its records.
pub fn records_in(mut batches: &[u8]) -> impl Iterator<Item = (Header, Vec<(Offset, Entry)>)> {
    std::iter::from_fn(move || {
        let header = (!batches.is_empty()).then(|| Header::parse(batches).expect("a batch is malformed"))?;
        let (batch, mut records) = (batches.split_off(..header.len).expect("a batch is cut short"), Vec::new());
        assert!(header.crc_matches([batch]), "the batch at {} is damaged", header.base_offset);
        let keep = |record: crate::protocol::records::Record| {
            let (key, value) = (record.key.unwrap_or_default().to_vec(), record.value.map(Vec::from));
            let entry = Entry { key, value, role: Role::of(batch) };
            records.push((record.offset(&header), entry));
            None::<()>
        };
        find_map(&header, batch, MAX_STORED_LEN, keep).unwrap();
        Some((header, records))
    })
}

#[derive(Default)]
pub struct History {
    name: String,
    pub is_compacted: bool,
    /// Unclean elections are allowed, so nothing is promised but that the replicas agree in the end.
    pub may_lose: bool,
    pub has_asked_for_memory: bool,
    /// From here on, all that could have kept the records died with them in memory. The offsets may be used again.
    pub forfeited_from: Option<Offset>,
    /// The cluster has come to rest, and what is committed now stays, at any offset.
    is_settled: bool,
    pub committed: BTreeMap<Offset, Entry>,
    places: BTreeMap<Vec<u8>, Offset>,
    /// The highest start that a client has asked for, and the highest that it has been promised.
    pub trim_asked: Offset,
    pub trim_promised: Offset,
}

#[derive(Default)]
pub struct Ledger {
    histories: BTreeMap<PartitionId, History>,
    labels: usize,
}

impl Ledger {
    pub fn unique_value(&mut self, padding: usize) -> Vec<u8> {
        self.labels += 1;
        let label = format!("{LABEL_MARK}{:0width$}", self.labels, width = LABEL_LEN - 1);
        [label.into_bytes(), vec![self.labels as u8; padding]].concat()
    }

    pub fn meet(&mut self, topic: &Topic) {
        let is_set = |key: &str, word| topic.overrides.get(key).is_some_and(|value| value.contains(word));
        for (id, _) in topic.partitions_with_ids() {
            self.histories.entry(id).or_insert_with(|| History {
                name: format!("{}-{}", topic.name, id.index),
                is_compacted: is_set("cleanup.policy", "compact"),
                may_lose: is_set("unclean.leader.election.enable", "true"),
                ..History::default()
            });
            self.of(id).has_asked_for_memory |= is_set("ack.durability", "memory");
        }
    }

    pub fn of(&mut self, id: PartitionId) -> &mut History {
        self.histories.get_mut(&id).expect("a voter has applied its topic")
    }

    pub fn settle(&mut self) {
        self.histories.values_mut().for_each(|history| history.is_settled = true);
    }

    pub fn knows(&self, topic: Id) -> bool {
        self.histories.contains_key(&PartitionId { topic, index: 0 })
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl History {
    pub fn allow_losses(&mut self) {
        self.may_lose = true;
        self.committed.clear();
    }

    pub fn forfeit(&mut self, from: Offset) {
        if self.forfeited_from.is_none_or(|earlier| from < earlier) {
            tracing::info!("SIM forfeits {self} from {from}");
            self.forfeited_from = Some(from);
            self.committed.split_off(&from);
            self.places.retain(|_, offset| *offset < from);
        }
    }

    /// As much of `offset` as must survive.
    pub fn kept_of(&self, offset: Offset) -> Offset {
        self.forfeited_from.map_or(offset, |from| from.min(offset))
    }

    /// `witness` takes the record for committed.
    pub fn record(&mut self, witness: &dyn fmt::Display, offset: Offset, entry: Entry) {
        if self.may_lose || (self.kept_of(offset + 1) <= offset && !self.is_settled) {
            return;
        }
        if let Some(known) = self.committed.get(&offset) {
            return assert!(*known == entry, "changed: {witness} has {entry:?} at {offset} of {self}, not {known:?}");
        }
        if let Some(other) = entry.label().and_then(|label| self.places.insert(label.to_vec(), offset)) {
            panic!("duplicated: {witness} has {entry:?} at {offset} of {self}, which is also at {other}");
        }
        self.committed.insert(offset, entry);
    }

    /// Takes what a read at `from` gave, and says where the next would begin.
    pub fn read(&mut self, witness: &dyn fmt::Display, mut from: Offset, batches: &[u8]) -> Offset {
        for (header, records) in records_in(batches) {
            let is_whole = header.base_offset <= from && header.count == header.last_offset_delta + 1;
            assert!(is_whole || self.is_compacted, "lost: {witness} finds a gap at {from} of {self}");
            assert!(header.next_offset() > from, "{witness} is given a batch from before {from} of {self}");
            records.into_iter().for_each(|(offset, entry)| self.record(witness, offset, entry));
            from = header.next_offset();
        }
        from
    }

    /// `batches` are a replica's whole log.
    pub fn check_whole(&mut self, witness: &dyn fmt::Display, start: Offset, batches: &[u8]) {
        let end = self.read(witness, start, batches);
        assert!(start <= self.trim_asked, "lost: {witness} starts {self} at {start}, which nobody asked for");
        let Some(&last) = self.committed.keys().next_back() else { return };
        assert!(last < end, "lost: {witness} ends {self} at {end}, but {last} was committed");
        // Tombstones may have come and gone at the forfeited offsets.
        if self.is_compacted && self.forfeited_from.is_none() {
            let held = BTreeMap::from_iter(records_in(batches).flat_map(|(_, records)| records));
            let (held, wanted) = (latest(&held), latest(&self.committed));
            assert!(held == wanted, "lost: {witness} has compacted {self} to {held:?}, not to {wanted:?}");
        }
    }
}

/// The records that are plain or whose next marker is a commit. Unlike a consumer, this needs no list of aborts.
pub fn visible(log: &BTreeMap<Offset, Entry>) -> BTreeMap<Offset, &Entry> {
    let mut next_marker = BTreeMap::new();
    let shown = log.iter().rev().filter(|(_, entry)| match entry.role {
        Role::Plain => true,
        Role::Within(producer) => next_marker.get(&producer) == Some(&Outcome::Commit),
        Role::Ends(producer, outcome) => {
            next_marker.insert(producer, outcome);
            false
        }
    });
    shown.map(|(&offset, entry)| (offset, entry)).collect()
}

/// Of each key that has a value.
fn latest(log: &BTreeMap<Offset, Entry>) -> Vec<&Entry> {
    let by_key = BTreeMap::from_iter(visible(log).into_values().map(|entry| (&entry.key, entry)));
    by_key.into_values().filter(|entry| entry.value.is_some()).collect()
}
