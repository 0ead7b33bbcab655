//! The load generator of `bobbin bench`. It costs far less CPU than the broker it measures.
//!
//! `plan` turns the flags into one `worker` for each thread, and `measure` runs them. A worker is an event loop over
//! `writers`, `readers` or both. Each `producer` of the writers sends the prebuilt batches of `payload` in the frames
//! of `request` when `schedule` says so; each `consumer` of the readers passes what `response` finds through `check`.
//! The writers drive any `sender`, which is how `commit` shares the loop.

pub mod args;
pub mod assign;
pub mod bare;
mod check;
mod checksum;
pub mod commit;
mod consumer;
mod cpu;
mod inbox;
mod leaders;
mod ledger;
mod link;
pub mod loopback;
pub mod measure;
mod payload;
pub mod plan;
mod producer;
mod readers;
pub mod report;
mod request;
mod response;
mod schedule;
mod sender;
mod silence;
mod tally;
mod timer;
mod topic;
mod trace;
mod transactor;
mod worker;
mod writers;
