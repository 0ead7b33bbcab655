//! Metrics. Each shard counts for itself, and a scrape adds up a sheet from each.

pub mod families;
mod sheet;
mod timings;

pub use sheet::Sheet;
pub use timings::Timings;
