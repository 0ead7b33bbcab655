//! Transactional ids and their transactions, in both generations of the protocol.

mod machine;
mod messages;
pub mod records;
mod rules;
mod state;
#[cfg(test)]
mod tests;

pub use self::machine::{LoadProgress, Transactions};
pub use self::messages::{AddPartitions, Answer, End, Filter, Init, Listed, Request, Response, Typed, WriteMarkers};
pub use self::records::decode;
pub use self::state::{LAST_EPOCH, Phase, State};

pub const TRANSACTIONS_TOPIC: &str = crate::metadata::Topic::TRANSACTIONS;
