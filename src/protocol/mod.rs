//! Kafka's bytes, on top of kafka-protocol.

pub mod batch;
pub mod compression;
pub mod cursor;
pub mod exchange;
pub mod fetch;
pub mod guard;
pub mod marker;
pub mod operator;
pub mod output;
pub mod peer;
pub mod produce;
pub mod records;
mod refusal;
pub mod rewrite;
#[cfg(any(test, fuzzing))]
#[cfg_attr(not(test), allow(dead_code))]
pub mod testing;
pub mod validate;
pub mod varint;
