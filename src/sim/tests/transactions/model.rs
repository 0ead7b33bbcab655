//! Works out from a list of batches, the slow way, what a log must say of its transactions.

use std::collections::BTreeMap;

use crate::protocol::marker::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Record { key: u8, is_transactional: bool },
    Marker(Outcome),
}

#[derive(Clone, Copy, Debug)]
pub struct Batch {
    pub producer: i64,
    pub epoch: i16,
    pub content: Content,
}

/// Each batch takes one offset, which is its place in the list.
#[derive(Clone, Default)]
pub struct Model {
    pub batches: Vec<Batch>,
    /// The highest high watermark that has not been cut away.
    pub committed: i64,
}

impl Model {
    pub fn end(&self) -> i64 {
        self.batches.len() as i64
    }

    pub fn cut(&mut self, end: i64) {
        self.batches.truncate(end as usize);
        self.committed = self.committed.min(end);
    }

    pub fn of(&self, producer: i64) -> impl DoubleEndedIterator<Item = (i64, Batch)> {
        let all = self.batches.iter().enumerate().map(|(offset, batch)| (offset as i64, *batch));
        all.filter(move |(_, batch)| batch.producer == producer)
    }

    pub fn epoch(&self, producer: i64) -> Option<i16> {
        self.of(producer).next_back().map(|(_, batch)| batch.epoch)
    }

    pub fn next_sequence(&self, producer: i64) -> i32 {
        let epoch = self.epoch(producer);
        let counts = |batch: &Batch| Some(batch.epoch) == epoch && matches!(batch.content, Content::Record { .. });
        self.of(producer).filter(|(_, batch)| counts(batch)).count() as i32
    }

    /// The first offset of each transaction that has no marker below `end`.
    pub fn open_below(&self, end: i64) -> BTreeMap<i64, i64> {
        let mut open = BTreeMap::new();
        for (offset, batch) in (0..end).zip(&self.batches) {
            match batch.content {
                Content::Record { is_transactional: true, .. } => drop(open.entry(batch.producer).or_insert(offset)),
                Content::Marker(_) => drop(open.remove(&batch.producer)),
                Content::Record { .. } => {}
            }
        }
        open
    }

    pub fn stable(&self, committed: i64) -> i64 {
        self.open_below(committed).into_values().min().unwrap_or(committed)
    }

    /// The key of the record at `offset`, if a reader of committed records is to see it.
    pub fn visible(&self, offset: i64) -> Option<u8> {
        let Batch { producer, content: Content::Record { key, is_transactional }, .. } = self.batches[offset as usize]
        else {
            return None;
        };
        let ends = |(at, batch): &(i64, Batch)| *at > offset && matches!(batch.content, Content::Marker(_));
        let marker = self.of(producer).find(ends).map(|(_, batch)| batch.content);
        (!is_transactional || marker == Some(Content::Marker(Outcome::Commit))).then_some(key)
    }
}
