//! What a subscriber and its owners tell each other without a message.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicIsize, AtomicU64, AtomicUsize};

use super::Updates;
use crate::shard::mailbox::ReplyTo;
use crate::types::{ShardId, Waiter};

const CHANGED: u64 = 1 << 63;
const WAITING: u64 = 1 << 62;

pub struct WaitSignals {
    /// For each shard the two flags, and with `WAITING` the ticket to answer. They share a word so that either a wait
    /// sees the change, or the change sees the wait.
    owners: Box<[AtomicU64]>,
    /// What the waiting fetch lacks of its least size. All owners count towards it.
    missing_bytes: AtomicIsize,
    min_bytes: AtomicUsize,
    max_bytes: AtomicUsize,
}

impl WaitSignals {
    pub fn new(shards: usize) -> Self {
        let (missing_bytes, min_bytes, max_bytes) = Default::default();
        Self { owners: (0..shards).map(|_| AtomicU64::new(0)).collect(), missing_bytes, min_bytes, max_bytes }
    }

    /// Says whether a fetch is waiting. It comes before the producer is acknowledged, so a fetch that follows the
    /// acknowledgement cannot miss the records.
    pub fn note_change(&self, owner: ShardId) -> bool {
        self.owners[owner.index()].fetch_or(CHANGED, SeqCst) & WAITING != 0
    }

    pub fn note_read(&self, owner: ShardId) {
        self.owners[owner.index()].fetch_and(!CHANGED, SeqCst);
    }

    pub fn has_changed(&self, owner: ShardId) -> bool {
        self.owners[owner.index()].load(SeqCst) & CHANGED != 0
    }

    /// Says whether something has changed already.
    pub fn leave_ticket(&self, owner: ShardId, to: ReplyTo<Updates>) -> bool {
        self.owners[owner.index()].fetch_or(WAITING | Waiter::from(to).0, SeqCst) & CHANGED != 0
    }

    pub fn has_ticket(&self, owner: ShardId) -> bool {
        self.owners[owner.index()].load(SeqCst) & WAITING != 0
    }

    /// Whoever gets it must answer it.
    pub fn take_ticket(&self, owner: ShardId) -> Option<ReplyTo<Updates>> {
        let word = self.owners[owner.index()].fetch_and(CHANGED, SeqCst);
        (word & WAITING != 0).then(|| Waiter(word & !(CHANGED | WAITING)).into())
    }

    pub fn set_missing_bytes(&self, bytes: usize) {
        self.missing_bytes.store(bytes.try_into().unwrap_or(isize::MAX), SeqCst);
    }

    pub fn takes_any_batch(&self) -> bool {
        self.missing_bytes.load(SeqCst) <= 1
    }

    /// Says whether the fetch now has enough.
    pub fn count(&self, bytes: usize) -> bool {
        let bytes = bytes.cast_signed();
        self.missing_bytes.fetch_sub(bytes, SeqCst) <= bytes
    }

    pub fn set_limits(&self, min_bytes: usize, max_bytes: usize) {
        self.min_bytes.store(min_bytes, SeqCst);
        self.max_bytes.store(max_bytes, SeqCst);
    }

    pub fn min_bytes(&self) -> usize {
        self.min_bytes.load(SeqCst)
    }

    pub fn max_bytes(&self) -> usize {
        self.max_bytes.load(SeqCst)
    }
}
