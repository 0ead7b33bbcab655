//! Transactional ids and their transactions, in both generations of the protocol.

mod machine;
mod messages;
pub mod records;
mod rules;
mod state;
#[cfg(test)]
mod tests;

pub use self::machine::{Census, Transactions};
pub use self::messages::{Answer, End, Enlist, Filter, Init, Listed, Marking, Request, Response};
pub use self::records::decode;
pub use self::state::{LAST_EPOCH, Phase, State};

pub const TRANSACTIONS_TOPIC: &str = crate::metadata::Topic::TRANSACTIONS;
