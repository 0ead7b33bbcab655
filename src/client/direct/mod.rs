//! Requests on connections that the caller opens, for `bobbin bench`. It deals its load out by address and times its
//! waits, so it cannot leave routing and retries to a `Cluster`.

pub mod groups;
pub mod leaders;
pub mod producers;
pub mod topics;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

/// Repeats `attempt` while the cluster catches up with a change; gives the last error after `timeout`.
pub fn patiently<T>(timeout: Duration, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + timeout;
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(50)),
            outcome => return outcome,
        }
    }
}
