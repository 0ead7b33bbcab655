//! A record's place in a partition.

use std::fmt;
use std::ops::{Add, Sub};

use super::LeaderEpoch;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Offset(pub i64);

// Offsets are read from sockets and damaged files, so their arithmetic must not be able to panic.
impl Add<i64> for Offset {
    type Output = Self;

    fn add(self, records: i64) -> Self {
        Self(self.0.saturating_add(records))
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Where a replica's log ends. The greater is the more complete: a later epoch outweighs any length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogEnd {
    /// `None` if no leader has written to it.
    pub epoch: Option<LeaderEpoch>,
    pub offset: Offset,
}
