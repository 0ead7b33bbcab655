//! `Env` from a seed, and the tests that run real storage and whole clusters on it.

mod cluster;
mod contents;
mod copying;
mod cuts;
mod disk;
mod drive;
mod effects;
mod executor;
mod explore;
mod history;
mod logs;
mod model;
mod network;
mod node;
mod scheduler;
mod step;
mod stream;
mod tests;
mod workload;
mod world;
