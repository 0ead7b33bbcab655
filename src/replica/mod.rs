//! The rules of one partition replica.

mod leader;
mod producers;

pub use leader::{Appended, Leader};
