//! Outgoing requests for the commands, to any Kafka-compatible broker.

mod access;
pub mod admin;
mod connection;
pub mod groups;
pub mod leaders;
mod stream;

pub use access::Access;
pub use connection::{Connection, check_code, encode_request, error_of, set_correlation_id};
pub use stream::Stream;
