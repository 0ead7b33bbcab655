//! Safeguards that a test can take out, to show that the simulator notices. The binary has no way to.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A leader does not look whether a follower's log has diverged from its own.
    NoEpochTruncation,
    /// The controller takes an ISR change without looking at its epochs.
    NoIsrEpochCheck,
    /// An aborted transaction is left out of the index.
    UnlistedAborts,
}

#[cfg(test)]
thread_local!(static PLANTED: std::cell::Cell<Option<Fault>> = const { std::cell::Cell::new(None) });

/// For the rest of this thread's life.
#[cfg(test)]
pub fn plant(fault: Fault) {
    PLANTED.set(Some(fault));
}

#[cfg(test)]
pub fn is_planted(fault: Fault) -> bool {
    PLANTED.get() == Some(fault)
}

#[cfg(not(test))]
pub const fn is_planted(_: Fault) -> bool {
    false
}
