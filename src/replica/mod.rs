//! The rules of one partition replica.

pub mod epochs;
pub mod follower;
mod isr;
mod leader;
pub mod objection;
pub mod producers;
pub mod stream;
mod turns;
mod unconfirmed;

pub use isr::{Isr, Moment, Progress, Proposal, Subscribed};
pub use leader::{Acks, Appended, Leader, Uncommitted};
pub use turns::{Deferrals, Turn};
pub use unconfirmed::{Claim, Question, Write};
