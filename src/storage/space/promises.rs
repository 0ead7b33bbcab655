//! Enters in the ledger what a store is going to write: its logs' batches and files, and its own work.

use super::ledger::{Ledger, Room};
use crate::env::{BLOCK, Env};
use crate::storage::segment::Place;
use crate::storage::{Log, Store};

const LARGEST_CREDIT: u64 = 1 << 20;
/// A partition's directory and the file that names its topic. The third block is for its entries in the log directory
/// and in the checkpoints.
const DIRECTORY: Room = Room { bytes: 3 * BLOCK, inodes: 2 };

#[derive(Clone, Copy)]
pub enum Urgency {
    /// The work can be done without, so it leaves the reserve alone.
    Optional,
    /// The work makes room, so it may use all of the reserve but what checkpoints need.
    Freeing,
}

/// Room that is promised until this is dropped, by when it must be written.
pub struct Taken<'a>(&'a Ledger, Room);

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.0.settle(self.1);
    }
}

/// What the disk has yet to give for the log as it is in memory.
fn unwritten(log: &Log) -> Room {
    if log.halted.get() {
        return Room::default();
    }
    let (state, begun) = (log.state.borrow(), log.written.get().map(|written| written.end.segment));
    let files = (state.segments.len() - state.segments.partition_point(|segment| Some(segment.base) <= begun)) as u64;
    let directory = if begun.is_none() && files > 0 { DIRECTORY } else { Room::default() };
    let batches = log.tail.borrow().unwritten_bytes() as u64;
    Room { bytes: batches + files * BLOCK + directory.bytes, inodes: files + directory.inodes }
}

impl<E: Env> Store<E> {
    /// For a batch that has just been appended at `place`. If that fills the disk, the next is refused.
    pub(in crate::storage) fn promise_batch(&self, log: &Log, place: Place, len: usize) {
        if place.position == 0 {
            return self.review_promise(log);
        }
        log.promised.update(|room| Room { bytes: room.bytes + len as u64, ..room });
        self.promise(Room::bytes(len as u64));
    }

    /// After a log's segments or their files have changed.
    pub(in crate::storage) fn review_promise(&self, log: &Log) {
        let (now, before) = (unwritten(log), log.promised.get());
        log.promised.set(now);
        self.space.ledger().settle(before.beyond(now));
        self.promise(now.beyond(before));
    }

    fn promise(&self, room: Room) {
        let (credit, ledger) = (&self.space.credit, self.space.ledger());
        if room.inodes == 0 && room.bytes <= credit.get() {
            return credit.set(credit.get() - room.bytes);
        }
        // Together the shards' credits are too small to matter.
        let refill = (ledger.reserve().bytes / (64 * self.tuning.shards)).min(LARGEST_CREDIT).max(credit.get());
        ledger.promise(Room { bytes: room.bytes + refill - credit.replace(refill), ..room });
        self.review_level();
    }

    pub(in crate::storage) fn has_room(&self, room: Room, urgency: Urgency) -> bool {
        let (left, reserve) = (self.space.ledger().left(), self.space.ledger().reserve());
        let kept = match urgency {
            Urgency::Optional => reserve,
            Urgency::Freeing => Room { bytes: reserve.bytes / 8, inodes: reserve.inodes / 8 },
        };
        room.beyond(left.beyond(kept)) == Room::default()
    }

    pub(in crate::storage) fn take_room(&self, room: Room, urgency: Urgency) -> Option<Taken<'_>> {
        self.has_room(room, urgency).then(|| {
            self.promise(room);
            Taken(self.space.ledger(), room)
        })
    }
}
