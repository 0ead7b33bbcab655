//! The real binary, in ways that stock clients cannot reach.

mod config;
