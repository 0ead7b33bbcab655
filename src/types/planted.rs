//! Safeguards that a test can take out, to show that the simulator notices. The binary has no way to.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A leader does not look whether a follower's log has diverged from its own.
    NoEpochTruncation,
    /// The controller takes an ISR change without looking at its epochs.
    NoIsrEpochCheck,
    /// An aborted transaction is left out of the index.
    UnlistedAborts,
    /// Small batches are journaled, and so acknowledged, while a direct write of earlier ones is in flight.
    JournalPastDirectWrite,
    /// A partial block that has left the cache is not read back before an append rewrites it.
    PartialBlockForgotten,
    /// A commit does not wait for the zeros that are being written to its place.
    CommitDuringPrefill,
    /// Recovery replays no journal but the first shard's.
    OnlyFirstJournal,
    /// Recovery neither cuts nor syncs what a killed process left in the segments.
    RecoveryWithoutSync,
    /// A log takes appends before the checkpoint that ends its truncation.
    AppendDuringTruncation,
    /// Segments are deleted before a checkpoint has the new start.
    RetentionWithoutCheckpoint,
    /// Compacted segments replace the old ones before a checkpoint names them.
    SwapWithoutCheckpoint,
    /// Recovery serves a log that it knows to be short.
    LossUnmarked,
    /// A replica that has acknowledged from memory stays eligible after an unclean stop.
    EligibleAfterCrash,
    /// Transactional batches and markers are acknowledged from memory, like any others.
    TransactionsFromMemory,
    /// A broker does not compare the generations in its directories with those on record.
    GenerationsIgnored,
    /// A voter that is told of entries that it has lost goes on voting.
    RestoredVoterVotes,
    /// A follower cuts whatever its leader lacks.
    TruncationUnchecked,
    /// A group takes offsets without looking who commits them.
    AnyoneCommits,
    /// A member in the consumer protocol is given a partition that another still has.
    RevocationNotAwaited,
    /// A member in the consumer protocol stays, however long it is silent.
    MembersNeverExpire,
    /// A connection serves a request while the produces before it are unanswered.
    ProducesOvertaken,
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
