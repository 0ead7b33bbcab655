//! What a log remembers of its transactions: which are open, and which ended so lately that it may yet be undone.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::producers::Producer;
use crate::protocol::batch::Header;
use crate::types::Offset;
use crate::types::codec::{Codec, Malformed, stored_fields};

/// More than a partition has producers, so only a recovery that reads far ahead of the high watermark meets it.
const MAX_UNSETTLED: usize = 1 << 16;

/// A transaction's first batch in a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Begun {
    pub first: Offset,
    pub epoch: i16,
}
stored_fields!(Begun { first, epoch });

/// The transactions that have a batch and no marker, at some place in a log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Open {
    by_producer: BTreeMap<i64, Begun>,
    by_age: BTreeSet<(Offset, i64)>,
}

impl Open {
    pub fn get(&self, producer_id: i64) -> Option<Begun> {
        self.by_producer.get(&producer_id).copied()
    }

    pub fn len(&self) -> usize {
        self.by_producer.len()
    }

    pub fn oldest(&self) -> Option<Offset> {
        self.by_age.first().map(|&(first, _)| first)
    }

    /// Gives the transaction that `batch` ends, if it ends one.
    pub fn replay(&mut self, batch: &Header) -> Option<Begun> {
        let id = batch.producer_id;
        if batch.is_control() {
            return self.set(id, None);
        }
        if batch.is_transactional() {
            let known = self.get(id);
            if known.is_none_or(|known| known.epoch != batch.producer_epoch) {
                let first = known.map_or(batch.base_offset, |known| known.first);
                self.set(id, Some(Begun { first, epoch: batch.producer_epoch }));
            }
        }
        None
    }

    /// Gives what it replaces.
    fn set(&mut self, producer_id: i64, begun: Option<Begun>) -> Option<Begun> {
        let old = self.by_producer.remove(&producer_id);
        if let Some(old) = old {
            self.by_age.remove(&(old.first, producer_id));
        }
        if let Some(begun) = begun {
            self.by_producer.insert(producer_id, begun);
            self.by_age.insert((begun.first, producer_id));
        }
        old
    }

    /// The smaller form, for keeping.
    pub fn to_list(&self) -> Vec<(i64, Begun)> {
        self.by_producer.iter().map(|(&id, &begun)| (id, begun)).collect()
    }

    pub fn from_list(list: &[(i64, Begun)]) -> Self {
        let mut open = Self::default();
        for &(id, begun) in list {
            open.set(id, Some(begun));
        }
        open
    }
}

impl Codec for Open {
    fn put(&self, out: &mut Vec<u8>) {
        self.by_producer.put(out);
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        Ok(Self::from_list(&Vec::get(input)?))
    }
}

/// A marker that may not be committed yet, with all that it changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unsettled {
    pub offset: Offset,
    pub producer_id: i64,
    pub producer: Option<Producer>,
    ended: Option<Begun>,
    /// Where the oldest transaction that was open just before the marker began.
    oldest_before: Option<Offset>,
}
stored_fields!(Unsettled { offset, producer_id, producer, ended, oldest_before });

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Transactions {
    pub open: Open,
    /// The log's last markers, oldest first, with none left out between them.
    unsettled: VecDeque<Unsettled>,
}
stored_fields!(Transactions { open, unsettled });

impl Transactions {
    /// `producer` is the batch's, as it was before the batch. Gives the transaction that has ended, if one has.
    pub fn replay(&mut self, batch: &Header, producer: Option<&Producer>) -> Option<Begun> {
        if !batch.is_control() {
            return self.open.replay(batch);
        }
        let (oldest_before, ended) = (self.open.oldest(), self.open.replay(batch));
        let (offset, producer_id) = (batch.base_offset, batch.producer_id);
        self.unsettled.push_back(Unsettled { offset, producer_id, producer: producer.cloned(), ended, oldest_before });
        if self.unsettled.len() > MAX_UNSETTLED {
            // The next takes over its hold on readers, which so lasts a little longer.
            let held = self.unsettled.pop_front().and_then(|oldest| oldest.oldest_before);
            self.unsettled[0].oldest_before = held.or(self.unsettled[0].oldest_before);
        }
        ended
    }

    /// Where the oldest transaction begins whose marker is not below `committed`.
    pub fn unstable_from(&self, committed: Offset) -> Option<Offset> {
        let next = self.unsettled.get(self.unsettled.partition_point(|marker| marker.offset < committed));
        next.map_or(self.open.oldest(), |marker| marker.oldest_before)
    }

    /// Where the oldest transaction begins that holds readers back now, or will once more is committed.
    pub fn undecided_from(&self, committed: Offset) -> Option<Offset> {
        let later = self.unsettled.range(self.unsettled.partition_point(|marker| marker.offset < committed)..);
        later.filter_map(|marker| marker.oldest_before).next().or(self.open.oldest())
    }

    pub fn settle_below(&mut self, committed: Offset) {
        self.unsettled.drain(..self.unsettled.partition_point(|marker| marker.offset < committed));
        self.unsettled.shrink_to(4 * self.unsettled.len());
    }

    pub fn can_undo(&self, marker: Offset) -> bool {
        self.unsettled.front().is_some_and(|oldest| oldest.offset <= marker)
    }

    /// Undoes the batches from `end` on. Gives their markers, newest first, so that their producers can be put back.
    pub fn rewind(&mut self, end: Offset) -> Vec<Unsettled> {
        let undone: Vec<_> = std::iter::from_fn(|| self.unsettled.pop_back_if(|marker| marker.offset >= end)).collect();
        for marker in &undone {
            self.open.set(marker.producer_id, marker.ended);
        }
        while let Some(&(_, id)) = self.open.by_age.last().filter(|&&(first, _)| first >= end) {
            self.open.set(id, None);
        }
        undone
    }
}
