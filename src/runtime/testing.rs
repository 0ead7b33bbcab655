//! A reactor for tests and fuzzing.

use std::time::Duration;

use super::reactor::{self, Kernel, Reactor};

pub fn with_sockets<T>(work: impl Future<Output = T>) -> T {
    let start = || Reactor::start(None, Duration::ZERO, Kernel::Recent).expect("io_uring is allowed");
    reactor::try_current().unwrap_or_else(start).block_on(work)
}
