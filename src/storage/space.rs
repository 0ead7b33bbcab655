//! Keeps a filling disk usable. Batches are refused while enough is still free for those already taken, and for the
//! checkpoints that retention needs. If others fill the disk, a file that holds room for that is given up.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use tracing::{error, info, warn};

use super::{At, StorageError, Store, if_present, layout};
use crate::env::{Capacity, Env, File, Signal, align_up, timeout};
use crate::types::ShardId;

/// A full journal, the produces in flight and a step of a segment's growth.
const RESERVE_PER_SHARD: u64 = 256 << 20;
const LOOK_EVERY: Duration = Duration::from_secs(5);
const LOOK_WHILE_FULL_EVERY: Duration = Duration::from_millis(250);
const BYTES_BETWEEN_LOOKS: (u64, u64) = (64 << 10, 1 << 30);
const RETRY_WRITE: Duration = Duration::from_millis(100);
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

pub struct Space {
    level: Cell<Level>,
    /// This store's part of what was free above the reserve.
    spare: Cell<u64>,
    above_reserve: Cell<u64>,
    until_next_look: Cell<u64>,
    look: Signal,
    waiting_writes: Cell<u32>,
    stuck_writes: Cell<u32>,
}

impl Default for Space {
    fn default() -> Self {
        let (level, look, waiting_writes, stuck_writes) = Default::default();
        let [spare, above_reserve, until_next_look] = [u64::MAX; 3].map(Cell::new);
        Self { level, spare, above_reserve, until_next_look, look, waiting_writes, stuck_writes }
    }
}

impl Space {
    pub fn level(&self) -> Level {
        if self.waiting_writes.get() > 0 { Level::Exhausted } else { self.level.get() }
    }

    pub fn has_stuck_writes(&self) -> bool {
        self.stuck_writes.get() > 0
    }

    pub fn spend(&self, bytes: u64) {
        self.until_next_look.update(|left| left.saturating_sub(bytes));
        if self.until_next_look.get() == 0 {
            self.look.notify();
        }
    }

    /// A disk that is full already has nothing more to lose.
    pub fn would_be_filled_by(&self, bytes: u64) -> bool {
        self.level() == Level::Enough && bytes > self.above_reserve.get()
    }

    /// Room that is reserved ahead for one partition is lost to the others.
    pub fn largest_growth(&self) -> u64 {
        self.spare.get() / 16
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
        let (space, shards, mut has_ballast) = (&self.space, self.tuning.shards, false);
        while !self.failed.get() && !self.checkpointer.is_stopping() {
            space.until_next_look.set(BYTES_BETWEEN_LOOKS.1);
            match self.env.space(&self.root).await {
                Ok(Capacity { bytes: size @ 1.., free_bytes: free, .. }) => {
                    let reserve = (size / 8).min(shards * RESERVE_PER_SHARD);
                    space.above_reserve.set(free.saturating_sub(reserve));
                    space.spare.set(space.above_reserve.get() / shards);
                    let next = (space.spare.get() / 4).clamp(BYTES_BETWEEN_LOOKS.0, BYTES_BETWEEN_LOOKS.1);
                    let spent_meanwhile = BYTES_BETWEEN_LOOKS.1 - space.until_next_look.get();
                    space.until_next_look.set(next.saturating_sub(spent_meanwhile));
                    self.note_level(level_at(free, reserve, space.level.get()), free, reserve);
                    if self.shard == ShardId(0) {
                        has_ballast = self.keep_ballast(has_ballast, free, reserve).await;
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::Unsupported => return,
                // A write that finds no room is still waited out.
                _ => {}
            }
            let pause = if space.level() == Level::Enough { LOOK_EVERY } else { LOOK_WHILE_FULL_EVERY };
            timeout(&self.env, pause, space.look.until(|| space.until_next_look.get() == 0)).await;
        }
    }

    fn note_level(&self, level: Level, free: u64, reserve: u64) {
        let (before, shard, dir) = (self.space.level.replace(level), self.shard.0, self.root.display());
        if before == Level::Enough && level != before {
            error!(
                "the disk of {dir} is full: {free} bytes are free and {reserve} are kept in reserve. Shard {shard} \
                 refuses writes until retention, deleting a topic or the operator frees space"
            );
        } else if level == Level::Enough && level != before {
            info!("the disk of {dir} has room again, and shard {shard} takes writes");
        }
        if level != before {
            self.intake_changed.notify();
        }
    }

    /// Says whether the file is there now. A disk that is far from full needs none.
    async fn keep_ballast(&self, has_it: bool, free: u64, reserve: u64) -> bool {
        let path = layout::ballast(&self.root);
        if has_it && self.space.level() == Level::Exhausted {
            return if_present(self.env.remove(&path).await).is_err();
        }
        if has_it || !(2 * reserve..8 * reserve).contains(&free) || self.space.level() != Level::Enough {
            return has_it;
        }
        let make = async { self.env.create(&path).await?.allocate(align_up(reserve / 2)).await };
        if let Err(error) = make.await.at(&path) {
            warn!("cannot set room aside for a full disk: {error}");
        }
        true
    }

    /// Makes a write again while it fails for lack of room. That is no retry of a sync: `write` brings all its bytes
    /// anew, and only its success counts.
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
            if !is_wanted() || self.failed.get() || self.checkpointer.is_stopping() {
                break Err(error);
            }
            retries += 1;
            if retries == 1 && space.waiting_writes.replace(space.waiting_writes.get() + 1) == 0 {
                warn!("shard {} refuses writes until there is room for {error}", self.shard.0);
                space.spend(u64::MAX);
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
