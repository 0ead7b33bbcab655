//! Whether a log is in service, and whether it takes batches.

use super::Log;

/// A move to another directory is no stage of this, since it can overlap each of them. See `Log::pause`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Life {
    Open,
    /// A truncation is asked for or under way. The batches that it has taken are still written.
    Truncating,
    /// Nothing more is written, since its files or its disk have failed.
    Halted,
    /// Halted, and in a truncation that may give it a state to go on from.
    Restarting,
    Deleted,
}

/// What a full or hanging disk means for a log. Unlike a failed write, these pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Open,
    /// Batches that it has taken are still written.
    Refusing,
    /// Those may wait for any time, so nobody should wait for them.
    Stuck,
}

impl Log {
    pub fn is_lost(&self) -> bool {
        self.state().lost.is_some()
    }

    pub fn is_readable(&self) -> bool {
        !self.is_deleted() && !self.is_lost()
    }

    pub fn is_writable(&self) -> bool {
        !self.is_halted() && !self.is_lost()
    }

    pub fn takes_batches(&self) -> bool {
        self.is_writable() && self.admission.get() == Admission::Open
    }

    /// Whether the batches that it has taken will soon be synced.
    pub fn makes_progress(&self) -> bool {
        self.is_writable() && self.admission.get() != Admission::Stuck
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused.get()
    }

    /// A paused log takes no batches, since it is passing to another directory.
    pub fn pause(&self, is_paused: bool) {
        self.is_paused.set(is_paused);
    }

    /// Nothing more is written, unless a truncation gives the log a new state.
    pub fn halt(&self) {
        self.life.update(|life| match life {
            Life::Open => Life::Halted,
            Life::Truncating => Life::Restarting,
            Life::Halted | Life::Restarting | Life::Deleted => life,
        });
    }

    pub(in crate::storage) fn is_halted(&self) -> bool {
        !matches!(self.life.get(), Life::Open | Life::Truncating)
    }

    pub(in crate::storage) fn is_truncating(&self) -> bool {
        matches!(self.life.get(), Life::Truncating | Life::Restarting)
    }

    pub(in crate::storage) fn is_deleted(&self) -> bool {
        self.life.get() == Life::Deleted
    }

    pub(in crate::storage) fn begin_truncation(&self) {
        self.life.update(|life| match life {
            Life::Open => Life::Truncating,
            Life::Halted => Life::Restarting,
            Life::Deleted => life,
            Life::Truncating | Life::Restarting => panic!("{} is truncated twice at once", self.dir.display()),
        });
    }

    pub(in crate::storage) fn end_truncation(&self) {
        self.life.update(|life| match life {
            Life::Truncating => Life::Open,
            Life::Restarting => Life::Halted,
            Life::Open | Life::Halted | Life::Deleted => life,
        });
    }

    pub(in crate::storage) fn mark_deleted(&self) {
        self.life.set(Life::Deleted);
    }

    /// Says whether that is news.
    pub(in crate::storage) fn set_admission(&self, admission: Admission) -> bool {
        self.admission.replace(admission) != admission
    }
}
