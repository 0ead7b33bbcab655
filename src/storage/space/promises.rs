//! Enters in the ledger what a store is going to write: its logs' batches and files, and its own work.

use std::cell::Cell;

use super::Space;
use super::ledger::{Ledger, Room};
use crate::env::BLOCK;
use crate::storage::Log;
use crate::storage::segment::Place;

const LARGEST_CREDIT: u64 = 1 << 20;
/// A partition's directory and the file that names its topic. The third block is for its entries in the log directory
/// and in the checkpoints.
const DIRECTORY: Room = Room { bytes: 3 * BLOCK, inodes: 2 };

#[derive(Clone, Copy)]
pub enum Purpose {
    /// The work can be done without, so it leaves the reserve alone.
    Optional,
    /// The work makes room, so it may use all of the reserve but what checkpoints need.
    Freeing,
}

/// What the ledger counts for a log's batches and files that are not written yet.
#[derive(Default)]
pub struct Promised(Cell<Room>);

/// Room that is promised until this is dropped, by when it must be written.
pub struct Taken<'a>(&'a Ledger, Room);

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.0.settle(self.1);
    }
}

/// What the disk has yet to give for the log as it is in memory.
fn unwritten(log: &Log) -> Room {
    if log.is_halted() {
        return Room::default();
    }
    let files = (log.state().segments.len() - log.segments_begun()) as u64;
    let directory = if log.written().is_none() && files > 0 { DIRECTORY } else { Room::default() };
    let batches = log.tail().unwritten_bytes() as u64;
    Room { bytes: batches + files * BLOCK + directory.bytes, inodes: files + directory.inodes }
}

impl Space {
    /// For a batch that has just been appended at `place`. If that fills the disk, the next is refused.
    pub fn promise_batch(&self, log: &Log, place: Place, len: usize) {
        if place.position == 0 {
            return self.review_promise(log);
        }
        log.promised.0.update(|room| Room { bytes: room.bytes + len as u64, ..room });
        self.promise(Room::bytes(len as u64));
    }

    /// After a log's segments or their files have changed.
    pub fn review_promise(&self, log: &Log) {
        let (now, before) = (unwritten(log), log.promised.0.get());
        log.promised.0.set(now);
        self.ledger().settle(before.beyond(now));
        self.promise(now.beyond(before));
    }

    fn promise(&self, room: Room) {
        let (credit, ledger) = (&self.credit, self.ledger());
        if room.inodes == 0 && room.bytes <= credit.get() {
            return credit.set(credit.get() - room.bytes);
        }
        // Together the shards' credits are too small to matter.
        let refill = (ledger.reserve().bytes / (64 * self.shards)).min(LARGEST_CREDIT).max(credit.get());
        ledger.promise(Room { bytes: room.bytes + refill - credit.replace(refill), ..room });
        self.review_level();
    }

    pub fn has_room(&self, room: Room, purpose: Purpose) -> bool {
        let (left, reserve) = (self.ledger().left(), self.ledger().reserve());
        let kept = match purpose {
            Purpose::Optional => reserve,
            Purpose::Freeing => Room { bytes: reserve.bytes / 8, inodes: reserve.inodes / 8 },
        };
        room.beyond(left.beyond(kept)) == Room::default()
    }

    pub fn take_room(&self, room: Room, purpose: Purpose) -> Option<Taken<'_>> {
        self.has_room(room, purpose).then(|| {
            self.promise(room);
            Taken(self.ledger(), room)
        })
    }
}
