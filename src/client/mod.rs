//! Outgoing requests for the commands, to any Kafka-compatible broker.

pub mod admin;
mod connection;

pub use connection::{Connection, check_code, encode_request};
