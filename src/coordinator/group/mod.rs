//! Consumer groups in both protocols, and their committed offsets.

mod answers;
pub mod assignor;
mod classic;
mod consumer;
mod context;
mod describe;
pub mod embedded;
mod machine;
mod messages;
mod migration;
mod offset_table;
mod offsets;
mod pending;
mod protocols;
pub mod records;
mod state;
mod sweep;
#[cfg(test)]
mod tests;
mod topic_names;
mod weights;

pub use self::consumer::{Finished, Job, check_pattern};
pub use self::embedded::{ClassicAssignment, PROTOCOL_TYPE};
pub use self::machine::{Groups, LoadProgress};
pub use self::messages::{Answer, Client, Denial, Filter, Position, Request, Response, Typed};
use super::Name;

pub const OFFSETS_TOPIC: &str = crate::metadata::Topic::OFFSETS;

/// Tests judge costs by how many groups and members are looked at.
fn count_visits(_visits: usize) {
    #[cfg(test)]
    tests::VISITS.set(tests::VISITS.get() + _visits);
}

/// In one partition of the offsets topic.
const MAX_GROUPS: usize = 200_000;
/// In one group, whatever the settings allow. As many again may hold an id that they have not yet joined with.
const MAX_MEMBERS: usize = 20_000;
/// That one classic member offers.
const MAX_PROTOCOLS: usize = 32;
/// That the members of one group subscribe by.
const MAX_PATTERNS: usize = 100;
