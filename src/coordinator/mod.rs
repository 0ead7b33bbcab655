//! Coordinators: state machines whose changes are records in a partition of an internal topic.
//!
//! A machine changes at once, and its shard holds every answer until all records written before it are committed.
//! So nobody sees a state that a crash could undo. While the partition has too few replicas to commit, a machine takes
//! no changes, and answers what it can from the state that is committed.

pub mod batches;
mod fields;
pub mod group;
pub mod load;
mod machine;
pub mod memory;
pub mod re2;
pub mod transaction;
mod typed;
mod uncommitted;

use std::sync::Arc;

pub use self::machine::{Effects, Machine, Replicas};
pub use self::uncommitted::Uncommitted;
use crate::metadata::Image;
use crate::types::PartitionId;
pub use crate::types::Waiter;
use crate::types::codec::stored_fields;

/// A copy of a name from a request, whose frame it must not keep alive.
pub type Name = Arc<str>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
}
stored_fields!(Producer { id, epoch });

impl Producer {
    pub fn first(id: i64) -> Self {
        Self { id, epoch: 0 }
    }
}

/// The partition that a group or a transactional id belongs to, by Java's hash of its UTF-16 form.
pub fn partition_for(key: &str, partitions: usize) -> i32 {
    let hash = key.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) % partitions as i32
}

/// `None` until the topic exists.
pub fn home_of(image: &Image, topic: &str, key: &str) -> Option<PartitionId> {
    let topic = image.topic_named(topic)?;
    Some(PartitionId { topic: topic.id, index: partition_for(key, topic.partitions.len()) })
}
