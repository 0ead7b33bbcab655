//! All that is stored for one transactional id.

use std::collections::{BTreeMap, BTreeSet};

use crate::coordinator::memory::{Weight, allocated_name};
use crate::coordinator::{Name, Producer};
use crate::protocol::marker::Outcome;

/// The highest that a client is given. The one above it is kept for fencing that client.
pub const LAST_EPOCH: i16 = i16::MAX - 1;

/// With their entries in half-full trees, and without names. A partition is also listed for its marker.
const BYTES_PER_ID: usize = 416;
const BYTES_PER_OPEN_TRANSACTION: usize = 512;
const BYTES_PER_TOPIC: usize = 160;
const BYTES_PER_PARTITION: usize = 56;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Empty,
    Ongoing,
    /// The outcome is decided, and markers are on their way.
    Prepared(Outcome),
    Complete(Outcome),
}

impl Phase {
    /// Each at its number in a record.
    pub const ALL: [Self; 6] = [
        Self::Empty,
        Self::Ongoing,
        Self::Prepared(Outcome::Commit),
        Self::Prepared(Outcome::Abort),
        Self::Complete(Outcome::Commit),
        Self::Complete(Outcome::Abort),
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Ongoing => "Ongoing",
            Self::Prepared(Outcome::Commit) => "PrepareCommit",
            Self::Prepared(Outcome::Abort) => "PrepareAbort",
            Self::Complete(Outcome::Commit) => "CompleteCommit",
            Self::Complete(Outcome::Abort) => "CompleteAbort",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    /// While prepared, what the markers carry.
    pub producer: Producer,
    /// What the same client had before, until it begins a transaction. It may have missed the change, and ask again.
    pub previous: Option<Producer>,
    /// The epochs have run out, and this id takes over once the markers are written.
    pub next_id: Option<i64>,
    pub timeout_ms: i32,
    pub phase: Phase,
    pub partitions: BTreeMap<Name, BTreeSet<i32>>,
    /// -1 if no transaction has begun.
    pub started_ms: i64,
    pub updated_ms: i64,
    /// The epoch was raised to end the last transaction (KIP-890).
    pub is_v2: bool,
}

impl State {
    pub fn empty(producer: Producer, previous: Option<Producer>, timeout_ms: i32) -> Self {
        let (phase, partitions) = (Phase::Empty, BTreeMap::new());
        let (started_ms, updated_ms) = (-1, -1);
        Self { producer, previous, next_id: None, timeout_ms, phase, partitions, started_ms, updated_ms, is_v2: false }
    }

    /// What the client is to use.
    pub fn current(&self) -> Producer {
        self.next_id.map_or(self.producer, Producer::first)
    }

    pub fn includes(&self, topic: &str, index: i32) -> bool {
        self.phase == Phase::Ongoing && self.partitions.get(topic).is_some_and(|indexes| indexes.contains(&index))
    }

    /// Decides the outcome under a new epoch, so that nothing sent under the old one can follow the markers.
    pub fn prepared_with_bump(&self, outcome: Outcome, previous: Option<Producer>, next_id: Option<i64>) -> Self {
        let producer = Producer { epoch: self.producer.epoch.saturating_add(1), ..self.producer };
        Self { producer, previous, next_id, phase: Phase::Prepared(outcome), is_v2: true, ..self.clone() }
    }

    pub fn completed(&self, outcome: Outcome) -> Self {
        let (producer, phase) = (self.current(), Phase::Complete(outcome));
        Self { producer, next_id: None, phase, partitions: BTreeMap::new(), ..*self }
    }

    /// The memory that it takes.
    pub fn weight(&self, id: &str) -> Weight {
        let topics = self.partitions.values().map(|indexes| BYTES_PER_TOPIC + BYTES_PER_PARTITION * indexes.len());
        let active = topics.reduce(|a, b| a + b).map_or(0, |bytes| BYTES_PER_OPEN_TRANSACTION + bytes);
        Self::weight_of_id(id) + Weight::active(active)
    }

    pub fn weight_of_id(id: &str) -> Weight {
        Weight { stored: BYTES_PER_ID + allocated_name(id), active: 0 }
    }
}
