//! Outgoing requests for the commands, to any Kafka-compatible broker.

pub mod admin;
mod connection;
pub mod groups;
pub mod leaders;

pub use connection::{Connection, check_code, encode_request, error_of, set_correlation_id};
