//! What is known about one segment without opening it.

use super::aborted::Aborts;
use super::index::{Entry, Index, Kind};
use crate::config::TopicConfig;
use crate::protocol::batch::Header;
use crate::types::Offset;
use crate::types::codec::stored_fields;

const NO_TIMESTAMP: i64 = -1;
const DIGEST_FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;
const DIGEST_INVERSE: u64 = 0xf1de_83e1_9937_733d;
const _: () = assert!(DIGEST_FACTOR.wrapping_mul(DIGEST_INVERSE) == 1);
const DIGEST_ROTATION: u32 = 29;

/// A byte's place in a log. Places order as the log does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub segment: Offset,
    pub position: u64,
}
stored_fields!(Place { segment, position });

impl Place {
    pub fn after(self, len: usize) -> Self {
        Self { position: self.position + len as u64, ..self }
    }
}

/// Tells a segment from those that compaction puts under the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SegmentId {
    pub base: Offset,
    pub generation: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    pub base: Offset,
    /// Zero as appended, and random once compaction has written it.
    pub generation: u64,
    pub size: u64,
    /// The offset after its last batch.
    pub next_offset: Offset,
    /// Of its batches' base offsets, which their checksums do not cover and which gaps make unpredictable.
    pub offsets_digest: u64,
    /// When the first batch came, and the last, by the broker's clock. The latter is never before the log's last
    /// `LogAppendTime`, and is how that is remembered.
    pub created_ms: i64,
    pub appended_ms: i64,
    /// When the first of its tombstones may go, once compaction has met them.
    pub delete_horizon: Option<i64>,
    pub first_timestamp: i64,
    pub max_timestamp: i64,
    /// The relative last offset of the first batch that has `max_timestamp`.
    max_timestamp_at: u32,
    /// Bounds what a damaged length field can make us read.
    pub largest_batch: u32,
    /// Fixed for the segment's life, so that a rebuilt index equals the lost one byte for byte.
    pub index_interval: u32,
    unindexed_bytes: u64,
    indexed_timestamp: i64,
    offsets: Index,
    times: Index,
    pub aborts: Aborts,
}
stored_fields!(Segment {
    base,
    generation,
    size,
    next_offset,
    offsets_digest,
    created_ms,
    appended_ms,
    delete_horizon,
    first_timestamp,
    max_timestamp,
    max_timestamp_at,
    largest_batch,
    index_interval,
    unindexed_bytes,
    indexed_timestamp,
    offsets,
    times,
} later { aborts });

impl Segment {
    pub fn new(base: Offset, index_interval: u32, created_ms: i64) -> Self {
        Self {
            base,
            generation: 0,
            size: 0,
            next_offset: base,
            offsets_digest: 0,
            created_ms,
            appended_ms: created_ms,
            delete_horizon: None,
            first_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
            max_timestamp_at: 0,
            largest_batch: 0,
            index_interval,
            unindexed_bytes: 0,
            indexed_timestamp: NO_TIMESTAMP,
            offsets: Index::default(),
            times: Index::default(),
            aborts: Aborts::default(),
        }
    }

    pub fn id(&self) -> SegmentId {
        SegmentId { base: self.base, generation: self.generation }
    }

    pub fn is_compacted(&self) -> bool {
        self.generation != 0
    }

    /// The times from which the ages of its first batch and of its newest record count.
    pub fn oldest_ms(&self) -> i64 {
        if self.first_timestamp >= 0 { self.first_timestamp } else { self.created_ms }
    }

    pub fn newest_ms(&self) -> i64 {
        if self.max_timestamp >= 0 { self.max_timestamp } else { self.appended_ms }
    }

    /// For a report of damage.
    pub fn offsets(&self) -> String {
        format!("the segment has the offsets from {} to before {}", self.base, self.next_offset)
    }

    pub fn end(&self) -> Place {
        Place { segment: self.base, position: self.size }
    }

    pub fn index(&self, kind: Kind) -> &Index {
        match kind {
            Kind::Offsets => &self.offsets,
            Kind::Times => &self.times,
            Kind::Aborted => &self.aborts.index,
        }
    }

    pub fn index_mut(&mut self, kind: Kind) -> &mut Index {
        match kind {
            Kind::Offsets => &mut self.offsets,
            Kind::Times => &mut self.times,
            Kind::Aborted => &mut self.aborts.index,
        }
    }

    pub fn pending_index_bytes(&self) -> usize {
        self.offsets.pending.len() + self.times.pending.len() + self.aborts.index.pending.len()
    }

    /// Whether `batch` belongs in a new segment. Age is measured between record timestamps, as in Kafka.
    pub fn is_full_for(&self, batch: &Header, config: &TopicConfig, jitter_ms: i64, now_ms: i64) -> bool {
        let age = match self.first_timestamp {
            0.. => batch.max_timestamp.saturating_sub(self.first_timestamp),
            _ => now_ms.saturating_sub(self.created_ms),
        };
        // The time index keeps a place for the entry that closing adds.
        let index_is_full =
            |kind: Kind| self.index(kind).len() + 2 * kind.entry_len() > config.segment_index_bytes as usize;
        self.size > 0
            && (self.size + batch.len as u64 > u64::from(config.segment_bytes)
                || age > config.segment_ms - jitter_ms
                || batch.last_offset() - self.base > i64::from(i32::MAX)
                || Kind::SPARSE.into_iter().any(index_is_full)
                || (batch.is_control() && self.aborts.index.len() > 0 && index_is_full(Kind::Aborted)))
    }

    pub fn push(&mut self, batch: &Header) {
        let relative = (batch.last_offset() - self.base) as u32;
        if self.size == 0 {
            self.first_timestamp = batch.max_timestamp;
        }
        // A batch that compaction has emptied keeps a timestamp that no record has.
        if batch.max_timestamp > self.max_timestamp && batch.count > 0 {
            (self.max_timestamp, self.max_timestamp_at) = (batch.max_timestamp, relative);
        }
        if self.unindexed_bytes > u64::from(self.index_interval) {
            self.offsets.push(Kind::Offsets, Entry { key: relative.into(), value: self.size as u32 });
            self.index_max_timestamp();
            self.unindexed_bytes = 0;
        }
        self.unindexed_bytes += batch.len as u64;
        self.size += batch.len as u64;
        self.next_offset = batch.next_offset();
        self.offsets_digest = digest_with(self.offsets_digest, batch);
        self.largest_batch = self.largest_batch.max(batch.len as u32);
    }

    /// Goes back to the last indexed batch that ends at or before `to`, given the whole of both indexes. Pushing the
    /// batches from the one that holds the returned offset then gives what it gave at first, but for the digest.
    pub fn at_index_point_before(&self, to: Offset, [offsets, times]: &[Vec<u8>; 2]) -> (Self, Offset) {
        let offsets = Kind::Offsets.before(offsets, to - self.base);
        let point = Kind::Offsets.last(offsets);
        // Each index point brings the time index up to date, so its last entry is the largest timestamp so far.
        let times = Kind::Times.before(times, point.map_or(0, |point| point.key + 1));
        let newest = Kind::Times.last(times).unwrap_or(Entry { key: NO_TIMESTAMP, value: 0 });
        let mut segment = Self {
            size: point.map_or(0, |point| point.value.into()),
            max_timestamp: newest.key,
            max_timestamp_at: newest.value,
            indexed_timestamp: newest.key,
            unindexed_bytes: 0,
            ..self.clone()
        };
        segment.offsets.cut_to(offsets);
        segment.times.cut_to(times);
        (segment, self.base + point.map_or(0, |point| point.key))
    }

    /// Also called when the segment is closed: Kafka's tools expect the last entry to hold the largest timestamp.
    pub fn index_max_timestamp(&mut self) {
        if self.max_timestamp > self.indexed_timestamp {
            self.times.push(Kind::Times, Entry { key: self.max_timestamp, value: self.max_timestamp_at });
            self.indexed_timestamp = self.max_timestamp;
        }
    }
}

pub fn digest_with(digest: u64, batch: &Header) -> u64 {
    (digest ^ batch.base_offset.0 as u64).wrapping_mul(DIGEST_FACTOR).rotate_left(DIGEST_ROTATION)
}

pub fn digest_without(digest: u64, last_base: Offset) -> u64 {
    digest.rotate_right(DIGEST_ROTATION).wrapping_mul(DIGEST_INVERSE) ^ last_base.0 as u64
}
