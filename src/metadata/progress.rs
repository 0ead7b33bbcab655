//! How far each node's directories are known to have come. One that shows less has been put back from a copy.

use crate::types::codec::stored_fields;

/// A broker writes a higher one into its log directories from time to time, and then has it recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation {
    pub broker_epoch: i64,
    /// Rises within a run.
    pub count: u64,
}
stored_fields!(Generation { broker_epoch, count });

/// An entry of the metadata log. The order is the one by which Raft compares the ends of logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub term: u64,
    pub index: u64,
}
stored_fields!(Position { term, index });
