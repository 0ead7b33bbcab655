//! What is left of a disk once all that the shards have promised is written. They share it, and take no lock.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;

use crate::env::Capacity;

/// For checkpoints, internal topics and compaction on a full disk.
const RESERVE_PER_SHARD: Room = Room { bytes: 256 << 20, inodes: 4096 };
const UNLIMITED: i64 = i64::MAX / 2;

/// An amount of the two things that a disk runs out of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Room {
    pub bytes: u64,
    pub inodes: u64,
}

impl Room {
    pub fn bytes(bytes: u64) -> Self {
        Self { bytes, inodes: 0 }
    }

    /// How much more of each this is than `other`.
    pub fn beyond(self, other: Self) -> Self {
        Self { bytes: self.bytes.saturating_sub(other.bytes), inodes: self.inodes.saturating_sub(other.inodes) }
    }
}

#[derive(Debug)]
struct Account {
    /// These two are totals over the whole run, so that a measurement holds however late it is noted.
    promised: AtomicI64,
    written: AtomicI64,
    /// The total at which the disk would have nothing free.
    limit: AtomicI64,
    reserve: AtomicI64,
}

impl Default for Account {
    fn default() -> Self {
        Self { promised: 0.into(), written: 0.into(), limit: UNLIMITED.into(), reserve: 0.into() }
    }
}

impl Account {
    fn left(&self) -> u64 {
        (self.limit.load(SeqCst) - self.promised.load(SeqCst)).max(0) as u64
    }

    fn note(&self, written_before: u64, size: u64, free: u64, largest_reserve: u64) {
        let free = if size == 0 { UNLIMITED } else { free.min(UNLIMITED as u64) as i64 };
        self.limit.store(written_before as i64 + free, SeqCst);
        self.reserve.store((size / 8).min(largest_reserve) as i64, SeqCst);
    }
}

#[derive(Debug, Default)]
pub struct Ledger {
    bytes: Account,
    inodes: Account,
}

impl Ledger {
    pub fn left(&self) -> Room {
        Room { bytes: self.bytes.left(), inodes: self.inodes.left() }
    }

    pub fn reserve(&self) -> Room {
        self.read(|account| &account.reserve)
    }

    pub fn promise(&self, room: Room) {
        self.add(room, |account| &account.promised);
    }

    /// The file system now counts this much of what was promised, or never will. The next measurement shows which.
    pub fn settle(&self, room: Room) {
        self.add(room, |account| &account.written);
    }

    pub async fn measure<E>(&self, shards: u64, ask: impl Future<Output = Result<Capacity, E>>) -> Result<(), E> {
        // Read first, so that what is written meanwhile counts twice and not never.
        let written = self.read(|account| &account.written);
        let disk = ask.await?;
        self.bytes.note(written.bytes, disk.bytes, disk.free_bytes, shards * RESERVE_PER_SHARD.bytes);
        self.inodes.note(written.inodes, disk.inodes, disk.free_inodes, shards * RESERVE_PER_SHARD.inodes);
        Ok(())
    }

    fn read(&self, counter: fn(&Account) -> &AtomicI64) -> Room {
        Room { bytes: counter(&self.bytes).load(SeqCst) as u64, inodes: counter(&self.inodes).load(SeqCst) as u64 }
    }

    fn add(&self, room: Room, counter: fn(&Account) -> &AtomicI64) {
        for (account, amount) in [(&self.bytes, room.bytes), (&self.inodes, room.inodes)] {
            if amount > 0 {
                counter(account).fetch_add(amount as i64, SeqCst);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_lite::future::block_on;

    use super::*;

    fn measure(ledger: &Ledger, free_bytes: u64, meanwhile: impl FnOnce()) {
        let ask = async {
            meanwhile();
            Ok::<_, ()>(Capacity { bytes: 8000, free_bytes, inodes: 0, free_inodes: 0 })
        };
        block_on(ledger.measure(1, ask)).unwrap();
    }

    #[test]
    fn a_promise_counts_until_the_file_system_does() {
        let ledger = Ledger::default();
        ledger.promise(Room { bytes: 300, inodes: 3 });
        measure(&ledger, 5000, || {});
        assert_eq!((ledger.left().bytes, ledger.reserve()), (4700, Room::bytes(1000)));
        // The answer is from before this write.
        measure(&ledger, 5000, || ledger.settle(Room::bytes(300)));
        assert_eq!(ledger.left().bytes, 4700);
        measure(&ledger, 4700, || {});
        assert_eq!(ledger.left().bytes, 4700);
        assert!(ledger.left().inodes > 1 << 60, "this file system has no limit");
    }
}
