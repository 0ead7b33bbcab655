//! State that lives in internal topics, on the shard that leads its partition.

pub mod group;
