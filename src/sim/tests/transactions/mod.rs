//! A partition's side of transactions, on the simulated disk.

mod cleaning;
mod leading;
mod model;
mod rig;
mod seeded;
mod storing;
