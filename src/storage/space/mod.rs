//! Keeps a filling disk usable. Room is counted when it is promised, and batches are refused while a reserve is still
//! free for the checkpoints that retention needs. If others fill the disk, a file that holds room for that is given up.

mod ledger;
mod preallocation;
mod promises;

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tracing::{error, info, warn};

use self::ledger::Ledger;
pub use self::ledger::Room;
pub use self::preallocation::Growth;
use self::preallocation::Preallocations;
pub use self::promises::Urgency;
use super::{At, StorageError, Store, if_present, layout};
use crate::env::{Env, File, Signal, align_up, timeout};
use crate::types::ShardId;

const LOOK_WHILE_FULL_EVERY: Duration = Duration::from_millis(250);
const BYTES_BETWEEN_LOOKS: (u64, u64) = (64 << 10, 1 << 30);
const RETRY_WRITE: Duration = Duration::from_millis(100);
/// By then the reserve would have helped.
const RETRIES_BEFORE_STUCK: u32 = 20;
const LONGEST_REST_WHILE_FULL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    #[default]
    Enough,
    /// Only internal topics take batches, so that consumers can still join groups and commit.
    Low,
    Exhausted,
}

/// One for each log directory, shared by the shards.
#[derive(Debug, Default)]
pub struct SharedSpace {
    ledger: Ledger,
    has_ballast: AtomicBool,
}

#[derive(Default)]
pub struct Space {
    shared: Arc<SharedSpace>,
    level: Cell<Level>,
    /// Bytes that the ledger counts as promised and no batch has taken yet. So most appends touch nothing shared.
    credit: Cell<u64>,
    /// The disk is measured again once fewer bytes than this are left.
    look_below: Cell<u64>,
    is_look_due: Cell<bool>,
    look: Signal,
    waiting_writes: Cell<u32>,
    stuck_writes: Cell<u32>,
    preallocations: Preallocations,
}

impl Space {
    pub fn new(shared: Arc<SharedSpace>) -> Self {
        Self { shared, ..Self::default() }
    }

    pub fn level(&self) -> Level {
        if self.waiting_writes.get() > 0 { Level::Exhausted } else { self.level.get() }
    }

    pub fn is_full(&self) -> bool {
        self.level() != Level::Enough
    }

    pub fn has_stuck_writes(&self) -> bool {
        self.stuck_writes.get() > 0
    }

    /// A disk that is full already has nothing more to lose.
    pub fn would_be_filled_by(&self, bytes: u64) -> bool {
        !self.is_full() && bytes > self.above_reserve().bytes
    }

    fn ledger(&self) -> &Ledger {
        &self.shared.ledger
    }

    fn above_reserve(&self) -> Room {
        self.ledger().left().beyond(self.ledger().reserve())
    }

    fn look_now(&self) {
        self.is_look_due.set(true);
        self.look.notify();
    }
}

/// It takes more to resume than to go on, so that replicas do not leave and join at every look.
fn level_at(free: u64, reserve: u64, before: Level) -> Level {
    let margin = |level, bytes: u64| if before >= level { bytes + bytes / 4 } else { bytes };
    if free < margin(Level::Exhausted, reserve / 4) {
        Level::Exhausted
    } else if free < margin(Level::Low, reserve) {
        Level::Low
    } else {
        Level::Enough
    }
}

impl<E: Env> Store<E> {
    pub(super) async fn watch_space_forever(self: Rc<Self>) {
        let (space, interval) = (&self.space, self.tuning.space_interval);
        while !self.failed.get() {
            self.keep_ballast().await;
            let pause = if space.is_full() { interval.min(LOOK_WHILE_FULL_EVERY) } else { interval };
            timeout(&self.env, pause, space.look.until(|| space.is_look_due.get())).await;
            self.measure_space().await;
        }
    }

    /// Says whether the file system can tell. If it does not, a write that finds no room is still waited out.
    pub(super) async fn measure_space(&self) -> bool {
        let (space, ledger) = (&self.space, self.space.ledger());
        space.is_look_due.set(false);
        ledger.settle(Room::bytes(space.credit.take()));
        let measured = ledger.measure(self.tuning.shards, self.env.space(&self.root)).await;
        let until_next = (space.above_reserve().bytes / 4).clamp(BYTES_BETWEEN_LOOKS.0, BYTES_BETWEEN_LOOKS.1);
        space.look_below.set(ledger.left().bytes.saturating_sub(until_next));
        self.review_level();
        !measured.is_err_and(|error| error.kind() == io::ErrorKind::Unsupported)
    }

    fn review_level(&self) {
        let (space, before) = (&self.space, self.space.level.get());
        let (left, reserve) = (space.ledger().left(), space.ledger().reserve());
        if left.bytes < space.look_below.get() {
            space.look_now();
        }
        let level = level_at(left.bytes, reserve.bytes, before).max(level_at(left.inodes, reserve.inodes, before));
        if space.level.replace(level) == level {
            return;
        }
        let (shard, dir) = (self.shard.0, self.root.display());
        if before == Level::Enough {
            let (left, reserve, unit) = match left.inodes < reserve.inodes {
                true => (left.inodes, reserve.inodes, "inodes"),
                false => (left.bytes, reserve.bytes, "bytes"),
            };
            error!(
                "the disk of {dir} is full: {left} {unit} are left and {reserve} are kept in reserve. Shard {shard} \
                 refuses writes until retention, deleting a topic or the operator frees space"
            );
            self.compactions.iter().chain([&self.expiries]).for_each(|agenda| agenda.retry_now());
        } else if level == Level::Enough {
            info!("the disk of {dir} has room again, and shard {shard} takes writes");
        }
        space.look_now();
        self.intake_changed.notify();
    }

    /// A pause of retention or compaction. A full disk cuts it short, since they make room.
    pub(super) async fn rest_unless_full(&self, time: Duration) {
        self.env.sleep(time.min(LONGEST_REST_WHILE_FULL)).await;
        if time > LONGEST_REST_WHILE_FULL {
            let filled = self.intake_changed.until(|| self.space.is_full());
            timeout(&self.env, time - LONGEST_REST_WHILE_FULL, filled).await;
        }
    }

    /// A disk that is far from full needs none.
    async fn keep_ballast(&self) {
        let (space, path) = (&self.space, layout::ballast(&self.root));
        let (has_it, left, reserve) = (&space.shared.has_ballast, space.ledger().left(), space.ledger().reserve());
        if space.level() == Level::Exhausted && has_it.swap(false, SeqCst) {
            has_it.store(if_present(self.env.remove(&path).await).is_err(), SeqCst);
            return space.look_now();
        }
        let is_wanted = (2 * reserve.bytes..8 * reserve.bytes).contains(&left.bytes) && !space.is_full();
        if self.shard != ShardId(0) || !is_wanted || has_it.load(SeqCst) {
            return;
        }
        let bytes = align_up(reserve.bytes / 2);
        let Some(_room) = self.take_room(Room { bytes, inodes: 1 }, Urgency::Optional) else { return };
        let make = async { self.env.create(&path).await?.allocate(bytes).await };
        if let Err(error) = make.await.at(&path) {
            warn!("cannot set room aside for a full disk: {error}");
        }
        has_it.store(true, SeqCst);
    }

    /// Makes a write again while it fails for lack of room. That is no retry of a sync: `write` brings all its bytes
    /// anew, and only its success counts. A stop waits only for as long as giving up the reserve file may take.
    pub(super) async fn with_room<T>(
        &self,
        is_wanted: impl Fn() -> bool,
        write: impl AsyncFn() -> Result<T, StorageError>,
    ) -> Result<T, StorageError> {
        let (space, mut retries) = (&self.space, 0);
        let outcome = loop {
            let error = match write().await {
                Err(error) if error.is_lack_of_room() => error,
                outcome => break outcome,
            };
            let holds_up_a_stop = self.checkpointer.is_stopping() && retries >= RETRIES_BEFORE_STUCK;
            if !is_wanted() || self.failed.get() || holds_up_a_stop {
                break Err(error);
            }
            retries += 1;
            if retries == 1 && space.waiting_writes.replace(space.waiting_writes.get() + 1) == 0 {
                warn!("shard {} refuses writes until there is room for {error}", self.shard.0);
                space.look_now();
            }
            space.stuck_writes.update(|count| count + u32::from(retries == RETRIES_BEFORE_STUCK));
            self.intake_changed.notify();
            self.env.sleep(RETRY_WRITE).await;
        };
        if retries > 0 {
            space.waiting_writes.update(|count| count - 1);
            space.stuck_writes.update(|count| count - u32::from(retries >= RETRIES_BEFORE_STUCK));
            self.intake_changed.notify();
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::Level::*;
    use super::*;

    #[test]
    fn a_level_is_left_later_than_it_is_entered() {
        let mut level = Enough;
        let levels = [400, 399, 100, 99, 124, 125, 499, 500, 400, 0].map(|free| {
            level = level_at(free, 400, level);
            level
        });
        assert_eq!(levels, [Enough, Low, Low, Exhausted, Exhausted, Low, Low, Enough, Enough, Exhausted]);
    }
}
