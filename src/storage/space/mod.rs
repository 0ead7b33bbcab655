//! Keeps a filling disk usable. Room is counted when it is promised, and batches are refused while a reserve is still
//! free for the checkpoints that retention needs. If others fill the disk, a file that holds room for that is given up.

mod ledger;
mod promises;

use std::cell::Cell;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tracing::{error, info, warn};

use self::ledger::Ledger;
pub use self::ledger::Room;
pub use self::promises::{Promised, Purpose};
use super::context::Context;
use super::{At, StorageError, if_present, layout};
use crate::env::{Env, File, Signal, align_up, timeout};
use crate::types::ShardId;

const LOOK_WHILE_FULL_EVERY: Duration = Duration::from_millis(250);
const BYTES_BETWEEN_LOOKS: (u64, u64) = (64 << 10, 1 << 30);
/// By then the reserve would have helped.
const RETRIES_BEFORE_STUCK: u32 = 20;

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
    root: PathBuf,
    shard: u16,
    shards: u64,
    /// The level has changed, or a write is stuck or no longer.
    changed: Rc<Signal>,
    level: Cell<Level>,
    /// How often the level has left `Enough`.
    fillings: Cell<u64>,
    /// Bytes that the ledger counts as promised and no batch has taken yet. So most appends touch nothing shared.
    credit: Cell<u64>,
    /// The disk is measured again once fewer bytes than this are left.
    look_below: Cell<u64>,
    is_look_due: Cell<bool>,
    look: Signal,
    waiting_writes: Cell<u32>,
    stuck_writes: Cell<u32>,
}

impl Space {
    pub fn new(shared: Arc<SharedSpace>, root: PathBuf, shard: ShardId, shards: u64, changed: Rc<Signal>) -> Self {
        Self { shared, root, shard: shard.0, shards, changed, ..Self::default() }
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

    /// Files give back the room that they hold ahead of their writes.
    pub fn is_tight(&self) -> bool {
        self.above_reserve().bytes < self.ledger().reserve().bytes / 4
    }

    pub fn above_reserve(&self) -> Room {
        self.ledger().left().beyond(self.ledger().reserve())
    }

    pub fn look_now(&self) {
        self.is_look_due.set(true);
        self.look.notify();
    }

    pub async fn watch_forever<E: Env>(cx: Rc<Context<E>>) {
        let (space, interval) = (&cx.space, cx.tuning.space_interval);
        while !cx.has_failed() {
            space.keep_ballast(&cx.env).await;
            let pause = if space.is_full() { interval.min(LOOK_WHILE_FULL_EVERY) } else { interval };
            timeout(&cx.env, pause, space.look.until(|| space.is_look_due.get())).await;
            space.measure(&cx.env).await;
        }
    }

    /// Says whether the file system can tell. If it does not, a write that finds no room is still waited out.
    pub async fn measure(&self, env: &impl Env) -> bool {
        let ledger = self.ledger();
        self.is_look_due.set(false);
        ledger.settle(Room::bytes(self.credit.take()));
        let measured = ledger.measure(self.shards, env.space(&self.root)).await;
        let until_next = (self.above_reserve().bytes / 4).clamp(BYTES_BETWEEN_LOOKS.0, BYTES_BETWEEN_LOOKS.1);
        self.look_below.set(ledger.left().bytes.saturating_sub(until_next));
        self.review_level();
        !measured.is_err_and(|error| error.kind() == io::ErrorKind::Unsupported)
    }

    fn review_level(&self) {
        let (left, reserve, before) = (self.ledger().left(), self.ledger().reserve(), self.level.get());
        if left.bytes < self.look_below.get() {
            self.look_now();
        }
        let level = level_at(left.bytes, reserve.bytes, before).max(level_at(left.inodes, reserve.inodes, before));
        if self.level.replace(level) == level {
            return;
        }
        let (shard, dir) = (self.shard, self.root.display());
        if before == Level::Enough {
            let (left, reserve, unit) = match left.inodes < reserve.inodes {
                true => (left.inodes, reserve.inodes, "inodes"),
                false => (left.bytes, reserve.bytes, "bytes"),
            };
            error!(
                "the disk of {dir} is full: {left} {unit} are left and {reserve} are kept in reserve. Shard {shard} \
                 refuses writes until retention, deleting a topic or the operator frees space"
            );
            self.fillings.update(|count| count + 1);
        } else if level == Level::Enough {
            info!("the disk of {dir} has room again, and shard {shard} takes writes");
        }
        self.look_now();
        self.changed.notify();
    }

    /// Returns when the disk is next measured to have become full.
    pub async fn next_filling(&self) {
        let before = self.fillings.get();
        self.changed.until(|| self.fillings.get() > before).await;
    }

    /// A disk that is far from full needs none.
    async fn keep_ballast(&self, env: &impl Env) {
        let path = layout::ballast(&self.root);
        let (has_it, left, reserve) = (&self.shared.has_ballast, self.ledger().left(), self.ledger().reserve());
        if self.level() == Level::Exhausted && has_it.swap(false, SeqCst) {
            has_it.store(if_present(env.remove(&path).await).is_err(), SeqCst);
            return self.look_now();
        }
        let is_wanted = (2 * reserve.bytes..8 * reserve.bytes).contains(&left.bytes) && !self.is_full();
        if self.shard != 0 || !is_wanted || has_it.load(SeqCst) {
            return;
        }
        let bytes = align_up(reserve.bytes / 2);
        let Some(_room) = self.take_room(Room { bytes, inodes: 1 }, Purpose::Optional) else { return };
        let make = async { env.create(&path).await?.allocate(bytes).await };
        if let Err(error) = make.await.at(&path) {
            warn!("cannot set room aside for a full disk: {error}");
        }
        has_it.store(true, SeqCst);
    }

    pub fn waiting_write(&self) -> WaitingWrite<'_> {
        WaitingWrite { space: self, retries: 0 }
    }
}

/// From a write's first retry for lack of room until its end, the disk counts as full.
pub struct WaitingWrite<'a> {
    space: &'a Space,
    retries: u32,
}

impl WaitingWrite<'_> {
    pub fn is_stuck(&self) -> bool {
        self.retries >= RETRIES_BEFORE_STUCK
    }

    pub fn count_retry(&mut self, error: &StorageError) {
        let space = self.space;
        self.retries += 1;
        if self.retries == 1 && space.waiting_writes.replace(space.waiting_writes.get() + 1) == 0 {
            warn!("shard {} refuses writes until there is room for {error}", space.shard);
            space.look_now();
        }
        space.stuck_writes.update(|count| count + u32::from(self.retries == RETRIES_BEFORE_STUCK));
        space.changed.notify();
    }
}

impl Drop for WaitingWrite<'_> {
    fn drop(&mut self) {
        if self.retries > 0 {
            self.space.waiting_writes.update(|count| count - 1);
            self.space.stuck_writes.update(|count| count - u32::from(self.is_stuck()));
            self.space.changed.notify();
        }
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
