//! Kafka's bytes, on top of kafka-protocol.

pub mod batch;
pub mod compression;
pub mod guard;
pub mod marker;
pub mod operator;
pub mod output;
pub mod peer;
pub mod records;
mod refusal;
pub mod rewrite;
#[cfg(test)]
pub mod testing;
pub mod validate;
pub mod varint;
