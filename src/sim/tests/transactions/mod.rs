//! A partition's side of transactions, on the simulated disk.

mod checkpoints;
mod cleaning;
mod leading;
mod model;
mod producers;
pub(super) mod rig;
mod seeded;
mod storing;
