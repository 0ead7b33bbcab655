//! The responses that a shard's clients have not taken. The more there are, the less a new one may hold.

use std::cell::Cell;

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::env::Signal;

/// A fetch may always be answered with this much.
const LEAST_FETCH_BYTES: usize = 16 << 10;
const COLLECTING_AT_ONCE: usize = 8;

pub struct Backlog {
    unsent: Cell<usize>,
    /// The records of fetches that wait for more.
    parked: Cell<usize>,
    share: usize,
    relief: Signal,
    /// It serves those who wait in the order of their coming.
    building: Semaphore,
    collecting: Semaphore,
}

pub(super) struct Parked<'a>(&'a Backlog, usize);

impl Drop for Parked<'_> {
    fn drop(&mut self) {
        self.0.parked.update(|parked| parked - self.1);
    }
}

impl Backlog {
    pub fn new(shard_memory: usize) -> Self {
        let (unsent, parked, relief) = Default::default();
        let (building, collecting) = (Semaphore::new(1), Semaphore::new(COLLECTING_AT_ONCE));
        Self { unsent, parked, share: shard_memory / 4, relief, building, collecting }
    }

    /// What requests and responses may hold together before connections that stall are closed.
    pub fn share(&self) -> usize {
        self.share
    }

    /// One connection's part has changed.
    pub fn replace(&self, before: usize, now: usize) {
        self.unsent.set(self.unsent.get() - before + now);
        if now < before && !self.is_full() {
            self.relief.notify();
        }
    }

    /// Not even a first batch may then take a fetch past its limit.
    pub(super) fn is_full(&self) -> bool {
        self.unsent.get() > self.share
    }

    pub(super) fn max_fetch_bytes(&self) -> usize {
        (self.share.saturating_sub(self.unsent.get()) / 2).max(LEAST_FETCH_BYTES)
    }

    /// `None` if a fetch must be answered with the records that it has.
    pub(super) fn park(&self, bytes: usize) -> Option<Parked<'_>> {
        (self.parked.get() + bytes <= self.share / 2).then(|| {
            self.parked.update(|parked| parked + bytes);
            Parked(self, bytes)
        })
    }

    /// For a request that gathers its answer from the shards before its size is known.
    pub(super) async fn turn_to_collect(&self) -> SemaphorePermit<'_> {
        self.collecting.acquire().await.expect("the semaphore is never closed")
    }

    /// Large responses are built one at a time, and only while there is room.
    pub(super) async fn turn_to_build(&self) -> SemaphorePermit<'_> {
        let turn = self.building.acquire().await.expect("the semaphore is never closed");
        self.relief.until(|| !self.is_full()).await;
        turn
    }
}
